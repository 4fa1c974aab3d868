"""The GLUE tables, stage by stage. Finished trials are reused.

python -m benchmarks.twikers DATA WORKSPACE [STAGE...]

DATA holds `glue/`. The stage `tune_kernels` sees no dev file.
"""

import argparse
import logging
import os
from pathlib import Path

import spanwise

DECODER = "distilbert/distilgpt2"
ENCODER = "distilbert/distilbert-base-uncased"


def tune_kernels(data: Path) -> None:
    settings = {
        "variants": "off,large",
        "kernel_learning_rate": "0.03,0.1,0.3",
        "max_examples": 3000,
        "max_scored": 2000,
    }
    show(spanwise.finetune(data / "glue/SST-2/train.tsv", model=DECODER, dtype="bfloat16", name="tune", **settings))


def sst2(data: Path) -> None:
    show(spanwise.finetune(data / "glue/SST-2", model=DECODER, max_examples=4000))


def glue(data: Path) -> None:
    tasks = [data / "glue/MRPC", data / "glue/CoLA"]
    show(spanwise.finetune(tasks, model=ENCODER, seeds="0,1,2", epochs=1, dtype="bfloat16", name="glue"))


def show(run: spanwise.Run) -> None:
    for row in run.table("finetune_comparison").to_pylist():
        if row["headline"] or row["metric"] in ("loss", "f1"):
            cells = [row[key] for key in ("task", "metric", "kernel_learning_rate", "variant", "examples")]
            print(
                *cells,
                *(
                    f"{row[key]:.4f}"
                    for key in ("mean", "sd", "difference", "ci_low", "ci_high")
                    if row[key] is not None
                ),
            )
    for row in run.table("finetune_scores").to_pylist():
        if row["metric"] == "mean_deviation":
            print(row["trial"], f"mean_deviation {row['value']:.4f}", flush=True)


def main() -> None:
    stages = {stage.__name__: stage for stage in (tune_kernels, sst2, glue)}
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
