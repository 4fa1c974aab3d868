"""The GLUE table and the style study, stage by stage. Finished trials are reused.

python -m benchmarks.twikers DATA WORKSPACE [STAGE...]

DATA holds `corpus/`, `glue/` and `translations/`.
The stages that start with `tune` see neither GLUE's dev files nor the Iliad.
"""

import argparse
import logging
import os
from pathlib import Path
from typing import Any

import spanwise

DECODER = "distilbert/distilgpt2"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SEEDS = {"0,1,2": ["RTE", "MRPC", "SST-2"], "0": ["STS-B", "CoLA", "QNLI", "QQP", "MNLI"]}
VERSE_MARKS = r"\[\d+:\d+\]|\{[^}]*\}"
EDITORS_NOTES = r"\[(Footnote|Illustration)(?:[^][]|\[[^][]*\])*\]|\[\d+\]|\(\d+\)"


def tune_kernels(data: Path) -> None:
    settings = {
        "variants": "off,large",
        "kernel_learning_rate": "0.03,0.1,0.3",
        "max_examples": 3000,
        "max_scored": 2000,
    }
    show(spanwise.finetune(data / "glue/SST-2/train.tsv", model=DECODER, dtype="bfloat16", name="tune", **settings))


def tune_style(data: Path) -> None:
    for train in ("kernels", "lora"):
        show_style(
            train,
            data / "translations/bible",
            strip=VERSE_MARKS,
            tokens=4096,
            epochs=2,
            train=train,
            kernel_learning_rate=0.1,
        )


def tune_rate(data: Path) -> None:
    novels = sorted((data / "corpus/eval-books").glob("*.txt"))[:4]
    for rate in (0.1, 0.3):  # Half the tokens of a default run, in as many steps.
        show_style(f"rate {rate}", novels, tokens=8192, window=128, kernel_learning_rate=rate)


def sst2(data: Path) -> None:
    show(spanwise.finetune(data / "glue/SST-2", model=DECODER, max_examples=4000))


def glue(data: Path) -> None:
    for seeds, tasks in SEEDS.items():
        settings = {"seeds": seeds, "max_examples": 1200, "dtype": "bfloat16", "name": "glue"}
        show(spanwise.finetune([data / "glue" / task for task in tasks], model=ENCODER, **settings))


def iliad(data: Path) -> None:
    show_style("iliad", data / "translations/iliad", strip=EDITORS_NOTES)


def show(run: spanwise.Run) -> None:
    for row in run.table("finetune_comparison").to_pylist():
        if row["headline"] or row["metric"] == "loss":
            cells = [row[key] for key in ("task", "metric", "kernel_learning_rate", "variant", "examples")]
            print(
                *cells,
                *(f"{row[key]:.4f}" for key in ("mean", "difference", "ci_low", "ci_high") if row[key] is not None),
            )
    for row in run.table("finetune_scores").to_pylist():
        if row["metric"] == "mean_deviation":
            print(row["trial"], f"mean_deviation {row['value']:.4f}", flush=True)


def show_style(name: str, texts: Path | list[Path], **settings: Any) -> None:
    for row in spanwise.style(texts, name=name, dtype="bfloat16", **settings).summary["scores"]:
        print(
            name,
            *(f"{key} {value:.2f}" if isinstance(value, float) else value for key, value in row.items()),
            flush=True,
        )


def main() -> None:
    stages = {stage.__name__: stage for stage in (tune_kernels, tune_style, tune_rate, sst2, glue, iliad)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; all by default")
    options = parser.parse_args()
    os.environ["SPANWISE_WORKSPACE"] = str(options.workspace.resolve())
    logging.basicConfig(level=logging.WARNING)
    with spanwise.connect():
        for name in options.stages or stages:
            stages[name](options.data.resolve())


if __name__ == "__main__":
    main()
