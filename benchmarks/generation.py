"""Every draft on four kinds of prompt, and sampled writing, where there is nothing to copy.

python -m benchmarks.generation DATA [copying,trees,ablation,sampled] [PROMPTS]    # a folder with corpus/ and glue/
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import spanwise
from benchmarks.measure import Report, require
from benchmarks.prompts import COPYING, make_prompts
from spanwise.tasks.gim.generate.generation import continue_prompt, drafter_for
from spanwise.tasks.gim.generate.linear import narrow_products
from spanwise.tasks.gim.generate.memory import Memory
from spanwise.tasks.gim.generate.prompting import encode_prompt
from spanwise.tasks.gim.generate.scores import LOOPING, draft_name
from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter
from spanwise.tasks.rows import grouped

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Whether each model chats, and its assistant.
MODELS = {
    SMOLLM: (True, None),
    "openai-community/gpt2": (False, "distilbert/distilgpt2"),
}


def write_prompts(folder, prompts):
    for kind, own in prompts.items():
        (folder / f"{kind}.jsonl").write_text("".join(json.dumps({"prompt": prompt}) + "\n" for prompt in own))
    return [folder / f"{kind}.jsonl" for kind in prompts]


def by_draft(rows):
    """Return each draft's tokens for each pass, and its speed-up."""
    groups = grouped([row | {"name": draft_name(row)} for row in rows], "name")
    totals = {
        name: [sum(row[key] for row in own) for key in ("tokens", "forward_passes", "seconds")]
        for name, own in groups.items()
    }
    plain = totals["none"][0] / totals["none"][2]
    return {name: (tokens / passes, tokens / seconds / plain) for name, (tokens, passes, seconds) in totals.items()}


def show(model, name, rows):
    plain = [row for row in rows if row["draft"] == "none"]
    loops = sum(row["repeated_share"] > LOOPING for row in plain)
    other = sum(not row["same_as_none"] for row in rows if row["draft"].startswith("gim"))
    cells = [f"{draft} {each:.2f}, {speed:.2f}x" for draft, (each, speed) in by_draft(rows).items() if draft != "none"]
    print(f"| {model} | {name} | {loops} of {len(plain)} loop, {other} differ | {' | '.join(cells)} |", flush=True)


def show_kinds(model, rows):
    sets = grouped(rows, "dataset") | {"the first three": [row for row in rows if row["dataset"] in COPYING]}
    looping = {(row["dataset"], row["prompt_id"]) for row in rows if row["repeated_share"] > LOOPING}
    for name in ("the first three", "writing"):
        sets[f"{name}, without loops"] = [r for r in sets[name] if (r["dataset"], r["prompt_id"]) not in looping]
    for name, own in sets.items():
        if own:
            show(model, name, own)


def judge(report, model, greedy):
    together = by_draft([row for row in greedy if row["dataset"] in COPYING])
    ours, speed = together["gim"]
    lookups = [name for name in together if name.startswith("prompt-lookup")]
    for chosen_by, column in (("fastest", 1), ("fewest passes", 0)):
        best = max(lookups, key=lambda name: together[name][column])
        theirs = together[best][0]
        found = f"{ours:.2f}", f"{best} ({chosen_by}): {theirs:.2f}", f"{ours / theirs - 1:+.0%}"
        report.add(f"{model}: tokens for each pass", *found, "+15%", ours >= 1.15 * theirs)
    report.add(f"{model}: speed-up", f"{speed:.2f}x", "plain", "", "2x", speed >= 2)
    for kind in COPYING:
        own = by_draft([row for row in greedy if row["dataset"] == kind])
        ours = own["gim"][1]
        theirs = max(own[name][1] for name in lookups)
        report.add(f"{model}: {kind}", f"{ours:.2f}x", f"the fastest lookup: {theirs:.2f}x", "", "ahead", ours > theirs)


def copying(report, folder, data, count, model):
    chat, assistant = MODELS[model]
    files = write_prompts(folder, make_prompts(data, count, chat))
    short = model.partition("/")[2]
    drafts = {"draft": "none,gim,prompt-lookup" + ",assistant" * bool(assistant), "lookup_tokens": "4,10,30"}
    run = spanwise.generate(files, model=model, assistant=assistant, workspace=folder / "workspace", **drafts)
    greedy = run.table("generations").to_pylist()
    show_kinds(short, greedy)
    judge(report, short, greedy)


def trees(report, folder, data, count, model):
    files = write_prompts(folder, make_prompts(data, count, MODELS[model][0]))
    run = spanwise.generate(files, model=model, draft="none,gim,gim-tree", workspace=folder / "workspace")
    rows = run.table("generations").to_pylist()
    show_kinds(short := model.partition("/")[2], rows)
    spans = [span for span in run.table("draft_spans").to_pylist() if span["draft"] == "gim-tree"]
    accepted = {source: sum(span["tokens"] for span in own) for source, own in grouped(spans, "source").items()}
    print(f"{short}: tokens accepted from each source: {accepted}")
    for kinds, target in ((COPYING, 2.5), (("writing",), 1.7)) if model == SMOLLM else ():
        speeds = by_draft([row for row in rows if row["dataset"] in kinds])
        ours = speeds["gim-tree"][1]
        found = f"{ours:.2f}x", f"gim: {speeds['gim'][1]:.2f}x", ""
        report.add(f"{short}: gim-tree on {', '.join(kinds)}", *found, f"{target}x", ours >= target)


class OneBranch(TreeDrafter):
    def draft(self, limit, can_branch):
        return super().draft(limit, False)


def ablated_rows(name, prompts):
    """Continue each (number, kind, prompt) with and without each part of `gim-tree`, on one core."""
    torch.set_num_threads(1)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    continue_prompt(model, tokenizer, [0, 0], {"max_new_tokens": 2}, TreeDrafter(Memory()))
    whole = Memory()
    chains = Memory()
    costs = Memory().costs
    rows = []
    for number, kind, prompt in prompts:
        ids = encode_prompt(tokenizer, prompt, None)
        drafters = {
            "none": None,
            "none, narrow products": None,
            "gim, narrow products": drafter_for(model, None, None),
            "gim-tree, one branch": OneBranch(chains),
            "gim-tree, no earlier prompts": TreeDrafter(Memory(costs)),
            "gim-tree": TreeDrafter(whole),
        }
        made = {}
        for draft, drafter in drafters.items():
            with narrow_products(model) if "narrow" in draft else nullcontext():
                made[draft] = own = continue_prompt(model, tokenizer, ids, {"max_new_tokens": 128}, drafter)
            require(own.token_ids == made["none"].token_ids, f"{draft} on {kind} {number}")
            about = {"dataset": kind, "prompt_id": number, "draft": draft, "lookup_tokens": None, "same_as_none": True}
            measures = {key: getattr(own, key) for key in ("forward_passes", "seconds", "repeated_share")}
            rows.append(about | measures | {"tokens": len(own.token_ids)})
    return rows


def ablation(_report, _folder, data, count, model):
    """Two processes, as `trees` has two workers. Only for SmolLM2, since GPT-2 loops."""
    if model == SMOLLM:
        kinds = make_prompts(data, count, chat=True)
        prompts = [(number, kind, prompt) for kind, own in kinds.items() for number, prompt in enumerate(own)]
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            halves = list(pool.map(partial(ablated_rows, model), [prompts[::2], prompts[1::2]]))
        show_kinds(model.partition("/")[2], halves[0] + halves[1])


def sampled(report, folder, data, count, model):
    """Other openings than the greedy ones. One worker, so that no neighbour's passes compete for memory."""
    files = write_prompts(folder, {"sampled": make_prompts(data, 2 * count, MODELS[model][0])["writing"][count:]})
    run = spanwise.generate(
        files, model=model, draft="none,gim,gim-tree", temperature=1, workers=1, workspace=folder / "workspace"
    )
    show(short := model.partition("/")[2], "writing, sampled", run.table("generations").to_pylist())
    for row in run.summary["scores"][1:]:
        found = f"{row['speedup']:.3f}x", "plain", f"{row['ci_low']:.3f} to {row['ci_high']:.3f}"
        report.add(f"{short}: {row['draft']}, nothing to copy", *found, "at most 3% slower", 1 / row["speedup"] <= 1.03)


PARTS = {part.__name__: part for part in (copying, trees, ablation, sampled)}


def main(data, parts="copying,trees,ablation,sampled", count=6):
    report = Report()
    with tempfile.TemporaryDirectory() as temporary, spanwise.connect():
        for model, part in product(MODELS, parts.split(",")):
            PARTS[part](report, Path(temporary), data, int(count), model)
    report.print()


if __name__ == "__main__":
    main(*sys.argv[1:])
