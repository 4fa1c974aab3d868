"""Every draft on four kinds of prompt, and sampled writing, where there is nothing to copy.

python -m benchmarks.generation DATA [copying,sampled] [PROMPTS]    # a folder with corpus/ and glue/
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import spanwise
from benchmarks.measure import Report
from benchmarks.prompts import COPYING, make_prompts
from spanwise.tasks.gim.generate.scores import LOOPING, draft_name
from spanwise.tasks.rows import grouped

# Whether each model chats, and its assistant.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (True, None),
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
    plain, gim = ([row for row in rows if row["draft"] == draft] for draft in ("none", "gim"))
    loops = sum(row["repeated_share"] > LOOPING for row in plain)
    same = sum(row["same_as_none"] for row in gim)
    cells = [f"{draft} {each:.2f}, {speed:.2f}x" for draft, (each, speed) in by_draft(rows).items() if draft != "none"]
    print(f"| {model} | {name} | {loops} of {len(plain)} loop, {same} the same | {' | '.join(cells)} |", flush=True)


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
    sets = grouped(greedy, "dataset") | {"the first three": [row for row in greedy if row["dataset"] in COPYING]}
    sets["those, without loops"] = [row for row in sets["the first three"] if row["repeated_share"] <= LOOPING]
    for name, rows in sets.items():
        if rows:
            show(short, name, rows)
    judge(report, short, greedy)


def sampled(report, folder, data, count, model):
    """Other openings than the greedy ones. One worker, so that no neighbour's passes compete for memory."""
    files = write_prompts(folder, {"sampled": make_prompts(data, 2 * count, MODELS[model][0])["writing"][count:]})
    run = spanwise.generate(files, model=model, temperature=1, workers=1, workspace=folder / "workspace")
    show(short := model.partition("/")[2], "writing, sampled", run.table("generations").to_pylist())
    gim = run.summary["scores"][-1]
    found = f"{gim['speedup']:.3f}x", "plain", f"{gim['ci_low']:.3f} to {gim['ci_high']:.3f}"
    report.add(f"{short}: nothing to copy", *found, "at most 3% slower", 1 / gim["speedup"] <= 1.03)


def main(data, parts="copying,sampled", count=6):
    report = Report()
    with tempfile.TemporaryDirectory() as temporary, spanwise.connect():
        for model, part in product(MODELS, parts.split(",")):
            {"copying": copying, "sampled": sampled}[part](report, Path(temporary), data, int(count), model)
    report.print()


if __name__ == "__main__":
    main(*sys.argv[1:])
