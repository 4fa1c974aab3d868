"""The style study on the texts that its settings were chosen with, and on authors who had no part in that.

python -m benchmarks.style DATA WORKSPACE [STAGE...]

DATA holds `corpus/` and `translations/`. Finished work is reused.
"""

import argparse
import gzip
import json
import logging
import random
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import spanwise
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.rows import Row, grouped
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.tasks.twikers.style.chance import chance_levels
from spanwise.tasks.twikers.style.clustering import cluster
from spanwise.tasks.twikers.style.gradient import Setup, kernel_gradients
from spanwise.tasks.twikers.style.layout import normalise
from spanwise.tasks.twikers.style.parts import Shape

MODEL = "distilbert/distilgpt2"
NOT_THE_TEXT = {
    "iliad": r"\[(Footnote|Illustration)(?:[^][]|\[[^][]*\])*\]|\[\d+\]|\(\d+\)",
    "bible": r"\[\d+:\d+\]|\{[^}]*\}",
}
AUTHORS = 6
NOVELS = 3


def choose(data: Path, workspace: Path) -> None:
    """Score read-outs of the gradient on the translations, from one pass with kernels in every layer."""
    for work in NOT_THE_TEXT:
        files = sorted((data / "translations" / work).glob("*.txt"))
        parts = [part for file in files for part in gradients_of(file, workspace / "choose")]
        labels = [file.stem for file in files for _ in range(3)]
        common = np.argsort(-sum(counts for counts, _ in parts), kind="stable")
        for tokens in (25, 50, 100, 200):
            counts = np.array([counts[common[:tokens]] for counts, _ in parts])
            summed = np.array([gradients[common[:tokens]] for _, gradients in parts])
            show(f"{work}, {tokens} tokens, counts", score(counts, labels))
            forms = {"sum": summed, "mean": summed / counts.clip(1)[:, :, None, None]}
            for form, (name, layers) in product(forms, {"first layer": 1, "every layer": None}.items()):
                show(f"{work}, {tokens} tokens, {form}, {name}", score(forms[form][:, :, :layers], labels))


def gradients_of(file: Path, cache: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each of three parts' counts, (vocabulary,), and gradients, (vocabulary, layers, heads and taps)."""
    saved = cache / f"{file.stem}.npz"
    if not saved.exists():
        model, tokenizer = resolve_model(MODEL, "bfloat16")
        setup = Setup(model, design_for(model.config(), "small", layers="all", per_head=True), Vocabulary.of(model))
        shape = Shape(3, 16, 256, setup.vocabulary.start)
        ids = tokenizer.encode(normalise(file.read_text(encoding="utf-8"), NOT_THE_TEXT[file.parent.name])).ids
        counts = np.zeros((3, tokenizer.identity.vocabulary), np.int32)
        gradients = np.zeros((*counts.shape, model.layers, 2 * model.config().num_attention_heads), np.float32)
        for part in range(3):
            windows = ids[shape.firsts(len(ids), part)[0][:, None] + np.arange(shape.size)]
            types, occurrences = np.unique(windows, return_counts=True)
            counts[part, types] = occurrences
            taps = np.stack(kernel_gradients(windows, setup, shape.task), -1)
            gradients[part, types] = taps.reshape(len(types), model.layers, -1)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(saved, counts=counts, gradients=gradients)
    with np.load(saved) as arrays:
        return list(zip(arrays["counts"], arrays["gradients"], strict=True))


def score(features: np.ndarray, labels: list[str]) -> Row:
    found = cluster(features.reshape(len(labels), -1), labels, len(set(labels)), 0, standardise=True)
    return found.scores | chance_levels(labels, found.clusters, 0)


def show(name: str, scores: Row) -> None:
    print(
        name, *(f"{key} {value:.2f}" for key, value in scores.items() if isinstance(value, float)), sep="  ", flush=True
    )


def write_held_out(data: Path, folder: Path) -> None:
    """Write the novels of authors who are drawn by lot, and a table of their labels."""
    novels = defaultdict(dict)
    for file in sorted((data / "corpus/reference").glob("*.jsonl.gz")):
        with gzip.open(file, "rt", encoding="utf-8") as lines:
            for novel in map(json.loads, lines):
                novels[novel["id"].partition("_")[0]][novel["id"]] = novel["text"]
    eligible = sorted(author for author in novels if len(novels[author]) == NOVELS)
    labels = ["file,label"]
    folder.mkdir(parents=True, exist_ok=True)
    for author in random.Random(0).sample(eligible, AUTHORS):
        for name, text in novels[author].items():
            (folder / f"{name}.txt").write_text(text, encoding="utf-8")
            labels.append(f"{name}.txt,{author}")
    (folder / "labels.csv").write_text("\n".join(labels))


def gradient(data: Path, workspace: Path) -> None:
    """Score the gradient and the baselines on the held-out authors, and the gradient for each occurrence."""
    run = on_held_out(data, workspace, features="gradient,pos,embedding,delta", tokens=8192)
    rows = run.table("style_gradients").to_pylist()
    tokens = list(grouped(rows, "token"))
    parts = list(grouped(rows, "text").values())
    means = np.zeros((len(parts), len(tokens), 2 * len(rows[0]["left_tap"])))
    for of_part, types in zip(means, parts, strict=True):
        for row in types:
            of_part[tokens.index(row["token"])] = np.array(row["left_tap"] + row["right_tap"]) / row["count"]
    show("gradient over counts", score(means, [types[0]["label"] for types in parts]))


def twiker(data: Path, workspace: Path) -> None:
    """Score trained kernels and the baselines on the held-out authors."""
    on_held_out(data, workspace, tokens=4096)


def on_held_out(data: Path, workspace: Path, **settings: Any) -> spanwise.Run:
    """Run `style` with each novel as one part, so that no two parts share a story."""
    novels = workspace / "novels"
    labels = novels / "labels.csv"
    if not labels.exists():
        write_held_out(data, novels)
    run = spanwise.style(novels, labels=labels, parts=1, dtype="bfloat16", workspace=workspace / "runs", **settings)
    for row in run.summary["scores"]:
        show(row["features"], row)
    return run


def main() -> None:
    stages = {stage.__name__: stage for stage in (choose, gradient, twiker)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; all by default")
    options = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    for name in options.stages or stages:
        stages[name](options.data.resolve(), options.workspace.resolve())


if __name__ == "__main__":
    main()
