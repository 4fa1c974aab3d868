"""A sweep of six trials, against a loop over the transformers `Trainer` with the same examples and steps.

python -m benchmarks.sweep_speed glue/SST-2
"""

import csv
import random
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.measure import Report, run_spanwise

MODEL = "distilbert/distilgpt2"
EXAMPLES = 1000
VARIANTS = ("off", "small", "large")
SEEDS = (0, 1)


def trainer_loop(training: list[dict[str, str]], scored: list[dict[str, str]], folder: Path) -> list[float]:
    """The usual script: dynamic padding, and all the cores for one trial at a time. It has no dropout either."""
    import torch
    import transformers
    from peft import LoraConfig, get_peft_model

    import spanwise

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token

    def encode(rows: list[dict[str, str]]) -> list[dict[str, Any]]:
        return [{**tokenizer(row["sentence"].strip()), "label": int(row["label"])} for row in rows]

    examples = encode(training)
    held = encode(scored)
    accuracies = []
    settings = {"pad_token_id": tokenizer.pad_token_id, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    for seed, variant in product(SEEDS, VARIANTS):
        transformers.set_seed(seed)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2, **settings)
        lora = LoraConfig(task_type="SEQ_CLS", r=16, lora_alpha=32, fan_in_fan_out=True)
        model = spanwise.add_twikers(get_peft_model(model, lora), variant)
        trained = [(name, value) for name, value in model.named_parameters() if value.requires_grad]
        groups = [{"params": [value], "lr": 0.1 if "twiker" in name else 1e-3} for name, value in trained]
        arguments = transformers.TrainingArguments(
            folder / "trainer",
            num_train_epochs=2,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=16,
            warmup_steps=0.06,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=seed,
        )
        optimisers = torch.optim.Adam(groups, fused=True), None
        trainer = transformers.Trainer(
            model, arguments, train_dataset=examples, processing_class=tokenizer, optimizers=optimisers
        )
        trainer.train()
        found = trainer.predict(held)
        accuracies.append(fmean(found.predictions.argmax(1) == found.label_ids))
        model.save_pretrained(folder / f"{variant}-{seed}")
    return accuracies


def main() -> None:
    def read(name: str) -> list[dict[str, str]]:
        with Path(sys.argv[1], name).open() as file:
            return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))

    training = random.Random(0).sample(read("train.tsv"), EXAMPLES)
    scored = read("dev.tsv")
    with tempfile.TemporaryDirectory() as name:
        task = Path(name, "task")
        task.mkdir()
        for split, rows in (("train", training), ("dev", scored)):
            (task / f"{split}.tsv").write_text("\n".join(map("\t".join, [rows[0], *(row.values() for row in rows)])))
        seeds = ",".join(map(str, SEEDS))
        ours = run_spanwise(
            "finetune", task, "--model", MODEL, "--seeds", seeds, "--workspace", Path(name, "workspace")
        )
        start = time.perf_counter()
        accuracies = trainer_loop(training, scored, Path(name))
        theirs = time.perf_counter() - start

    report = Report()
    ratio = theirs / ours.wall_seconds
    here = f"{ours.wall_seconds:.0f} s, accuracy {fmean(row['mean'] for row in ours.result['scores']):.3f}"
    there = f"`Trainer` {theirs:.0f} s, accuracy {fmean(accuracies):.3f}"
    report.add("Six trials, start-up included", here, there, f"{ratio:.2f} times faster", "3 times", ratio >= 3)
    report.print()


if __name__ == "__main__":
    main()
