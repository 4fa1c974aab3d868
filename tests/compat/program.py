"""A user's program, written against the released interface alone. It runs unchanged under every later release.

    python program.py PART...

It runs in a folder with `inputs/` and `workspace/`, and writes what each part observes to `PART.json` there.
"""

import contextlib
import hashlib
import inspect
import io
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import spanwise

# Keys hash the paths of inputs, and this one is the same wherever the archive is unpacked.
INPUTS = "/proc/self/cwd/inputs"
WORKSPACE = "workspace"

# Between them, these make every kind of artifact, rows of every table, and units of every stage.
WORKFLOWS = {
    "index": "index @corpus.jsonl --name books --tokenizer @model --shard-tokens 400",
    "distill": "distill @corpus.jsonl --name small --teacher @model --layers 1 --dimensions 8 --window 16 --tokens 64"
    " --steps 4 --batch-size 2",
    "embed": "embed books --matcher small --keep-vectors",
    "evaluate": "evaluate @held-out.jsonl --index books --matcher small --llm @model --context-length 32 --ablate"
    " --typos 0.1 --fit-gate @validation.jsonl --gate tuned --neighbours 8",
    "trace": "trace @held-out.jsonl --index books --min-length 3",
    "generate": "generate @prompts.txt --model @model --index books --max-new-tokens 24 --draft none,gim,prompt-lookup",
    "agreement": "agreement @held-out.jsonl --model @model --matcher small --positions 1 --context-length 12 --steps 2",
    "finetune": "finetune @reviews @similarity --model @model --variants off,small+gim --steps 3 --rank 2"
    " --dtype float32 --workers 1",
    "style": "style @authors --model @model --parts 2 --tokens 32 --window 16 --dtype float32 --workers 1",
    "concepts": "concepts @labelled --model @model --name words --layers 1,2 --vectors linear,sae --sae @sae"
    " --prompt-model @chat --prompt-samples 4 --explainers cosine --explain-samples 1",
    "concepts transferred": "concepts @labelled --model @model --name again --layers 1 --transfer words",
    "concepts of images": "concepts @photos --model @tower --name colours --layers 1",
    "detect": "detect words @held-out.jsonl @labelled/test.jsonl @sentences.conll --negatives @corpus.jsonl",
    "detect in images": "detect colours @photos/images",
    "encode": "encode --responses @scans --words @events --test third --name text --mask @mask.nii --atlas @atlas.nii"
    " --features rate,embedding,llm,concepts,induction --embeddings @model --llm @model --detector words"
    " --matcher small --dimensions 3 --components 3 --neighbours 4 --weightings 2 --permutations 20 --audio-onset 0",
    "encode a forecast": "encode --responses @scans --words @events --test third --name forecast --mask @mask.nii"
    " --setting forecast --features embedding --embeddings @vectors.txt --arrays loudness=@loudness --matcher small"
    " --components 3 --weightings 2 --permutations 20 --audio-onset 0 --slack 20",
    "run": "run @study.yaml --parallel 1",
}
QUERIES = {
    "count": "count books 'w1 w2'",
    "search": "search books 'w1 w2' --limit 2",
    "search --fuzzy": "search books 'w1 w2' --fuzzy --limit 2",
    "explain": "explain 'w4 w1 w2 w5 w1 w2' --index books --matcher small --gate tuned --neighbours 8 --top 2",
    "run --check": "run @study.yaml --check",
    "run --dry-run": "run @study.yaml --dry-run",
    "runs": "runs",
    "sql": "sql 'select method, accuracy from latest_lm_scores order by all'",
    "usage": "usage",
    "remove": "remove --older-than 0 --dry-run",
    "verify": "verify",
    "report": "report words",
}


def printed(*words):
    sys.argv = ["spanwise", *words]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_module("spanwise", run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise
    return output.getvalue()


def command_json(line):
    words = shlex.split(line.replace("@", f"{INPUTS}/"))
    return json.loads(printed(*words, "--workspace", WORKSPACE, "--json"))


def workflows():
    with spanwise.connect():
        return {name: command_json(line) for name, line in WORKFLOWS.items()}


def queries():
    with spanwise.connect():
        return {name: command_json(line) for name, line in QUERIES.items()}


def tables():
    """Return each view's columns, and the count and a checksum of each column's values in the table itself."""
    described = {}
    for name in spanwise.sql("show tables", workspace=WORKSPACE)["name"].to_pylist():
        rows = spanwise.sql(f"from {name}", workspace=WORKSPACE)
        described[name] = {"rows": len(rows), "columns": {field.name: str(field.type) for field in rows.schema}}
        columns = {column: sorted(map(repr, rows[column].to_pylist())) for column in rows.column_names}
        described[name]["checksums"] = {
            column: hashlib.sha256(repr(values).encode()).hexdigest()[:8] for column, values in columns.items()
        }
    return described


def artifacts():
    """Return what each kind of artifact answers."""
    import numpy as np
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    index = spanwise.open_index("books", WORKSPACE)
    query = index.encode("w4 w1 w2 w5 w1 w2")
    answers = {
        "index": {
            "counts": index.count_many(["w1", "w1 w2", query]).tolist(),
            "scan": {name: values.tolist() for name, values in vars(index.scan(query)).items()},
            "document": index.document("d3").text,
        }
    }

    for name in ("reviews-off-seed0", "reviews-small-gim-seed0"):
        adapter = spanwise.load_adapter(name, WORKSPACE)
        answers[name] = adapter.predict(["w21 w10", "w22 w30 w12"])
    answers["regression"] = spanwise.load_adapter("similarity-small-gim-seed0", WORKSPACE).predict([("w5", "w21 w10")])
    adapter.save("adapter")
    model = AutoModelForCausalLM.from_pretrained(f"{INPUTS}/model")
    tokenizer = AutoTokenizer.from_pretrained(f"{INPUTS}/model")
    settings = {"index": index, "matcher": "small", "workspace": WORKSPACE, "max_new_tokens": 8}
    generation = spanwise.speculate(model, tokenizer, "w1 w2 w1 w2", **settings)
    answers["speculate"] = generation.token_ids
    spanwise.load_gim_head(spanwise.load_twikers(model, "adapter"), "adapter")
    with torch.no_grad():
        answers["kernels and head"] = model(torch.tensor([query])).logits[0, -1, :8].tolist()

    detector = spanwise.load_detector("words", WORKSPACE)
    texts = ["w20 w1 w30 w40", "w50 w60 w2"]
    answers["detector"] = detector.detect(texts).to_pylist() + detector.scores(texts).to_pylist()
    answers["sae"] = spanwise.load_detector("words", WORKSPACE, vector="sae").scores(texts).to_pylist()
    photo = f"{INPUTS}/photos/images/0.png"
    answers["image detector"] = spanwise.load_detector("colours", WORKSPACE).scores([photo]).to_pylist()

    words = f"{INPUTS}/events/third.tsv"
    encoding = spanwise.load_encoding("text", WORKSPACE)
    answers["encoding"] = encoding.predict(words)[20].tolist()
    answers["passages"] = encoding.explain(words, voxel=0, volume=20).to_pylist()[:2]
    forecast = spanwise.load_encoding("forecast", WORKSPACE)
    responses = np.random.default_rng(0).normal(size=(40, forecast.voxels))
    arrays = {"loudness": np.load(f"{INPUTS}/loudness/third.npy")}
    answers["forecast"] = forecast.predict(words, responses=responses, arrays=arrays)[20].tolist()

    opened = (index, adapter, detector, encoding, generation, index.document("d3"), index.next_tokens(query))
    answers["attributes"] = {type(each).__name__: public(dir(each)) for each in opened}
    return answers


def interface():
    """Return the commands with their flags, and the signatures of all that is in `spanwise.__all__`."""
    commands = re.findall(r"^  (\w+)  ", printed("--help").partition("Commands:")[2], re.MULTILINE)
    flags = {name: re.findall(r"^  (?:-h, )?(--[\w-]+)", printed(name, "--help"), re.MULTILINE) for name in commands}
    signatures = {}
    for name in spanwise.__all__:
        member = getattr(spanwise, name)
        if not inspect.isclass(member):
            signatures[name] = parameters(member)
            continue
        signatures[name] = parameters(member) if inspect.isfunction(member.__init__) else {}
        for attribute in public(set(dir(member)) - set(dir(Exception))):
            method = getattr(member, attribute)
            signatures[f"{name}.{attribute}"] = parameters(method) if inspect.isfunction(method) else {}
    return {"flags": flags, "signatures": signatures}


def parameters(function):
    """Describe each parameter by all that a call can depend on: its place if it has one, and its default."""
    described = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = f"place {place}" if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else parameter.kind.description
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        described[parameter.name] = kind + default
    return described


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def main(parts):
    for part in parts:
        Path(f"{part}.json").write_text(json.dumps(globals()[part](), indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
