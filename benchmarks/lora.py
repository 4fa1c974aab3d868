"""What sharing passes, packing and quantizing give a fine-tune.

    python -m benchmarks.lora DATA FOLDER [PART...]

DATA holds `glue/`. FOLDER is for what the parts write, and should be empty.
"""

import csv
import json
import os
import random
import time
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.measure import Report, peak_bytes, run_parts, seconds
from spanwise.tasks.twikers.finetune import memory
from spanwise.tasks.twikers.finetune.preparing import SCORED
from spanwise.tasks.twikers.finetune.quantization import import_without_remote_code
from spanwise.tasks.twikers.finetune.team import Team
from spanwise.workflows.engine.lane import keep_freed_memory
from tests.gpu.parts import Setup, Shape
from tests.support.tasks_on_disk import Bench

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARED = {"sentence-transformers/all-MiniLM-L6-v2": 120, "distilbert/distilgpt2": 40, CHAT_MODEL: 24}  # Their steps.
SHEARED_LLAMA = Shape(2560, 32, 20, 20, 6912, 32000, "bfloat16", 256, 0)
# SmolLM2's own, with the tags that TRL needs to find the assistant's turns.
TAGGED_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}{% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ message.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
)
TRL_SETTINGS = {
    "packed to 1,024": {"packing": True, "max_length": 1024, "per_device_train_batch_size": 1},
    "packed to 512": {"packing": True, "max_length": 512, "per_device_train_batch_size": 2},
    "grouped by length": {"train_sampling_strategy": "group_by_length", "per_device_train_batch_size": 8},
}


def train_side_by_side(options: Namespace, model: str, rates: Sequence[float], threads: int) -> dict[bool, Any]:
    """Return a worker's seconds and each trial's losses, without sharing and with it. Loading is not timed."""
    keep_freed_memory()
    torch.set_num_threads(threads)
    bench = Bench(options.data / "glue/CoLA", model, options.folder / f"shared-{os.getpid()}")
    settings = {"steps": SHARED[model], "batch_size": 4, "rank": 16, "lora_targets": ()}
    bench.begin("off", **settings).train_step()
    results = {}
    for shares in (False, True):
        trials = [bench.begin("off", **settings, learning_rate=rate) for rate in rates]
        started = time.perf_counter()
        if shares:
            team = Team()
            steps = [team.backward(trials) or [trial.train_step() for trial in trials] for _ in range(SHARED[model])]
            losses = torch.tensor(steps).T
        else:
            losses = torch.tensor([[trial.train_step() for _ in range(trial.steps)] for trial in trials])
        results[shares] = time.perf_counter() - started, losses.tolist()
    return results


def shared(report: Report, options: Namespace) -> None:
    """Eight rates on CoLA in float32: on two workers of one core, as by default, and on one worker of two."""
    rates = [number * 5e-5 for number in range(1, 9)]
    for model, workers in product(SHARED, (2, 1)):
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            work = partial(train_side_by_side, options, model, threads=2 // workers)
            results = list(pool.map(work, [rates[worker::workers] for worker in range(workers)]))
        alone, together = (max(each[shares][0] for each in results) for shares in (False, True))
        gap = max((torch.tensor(each[True][1]) - torch.tensor(each[False][1])).abs().max() for each in results)
        result = f"{alone / together:.2f} times faster; every loss within {gap:.0e}"
        times = f"{together:.1f} s", f"one at a time {alone:.1f} s"
        report.add(f"Eight trials of {model}, {workers} workers", *times, result, "1.5 times", alone >= 1.5 * together)


def write_chats(glue: Path, folder: Path) -> Path:
    """Write chats of one to four of QNLI's questions, each answered by its sentence from Wikipedia."""
    with (glue / "QNLI/train.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    answered = iter([row for row in rows if row["label"] == "entailment"])
    chooser = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 192), ("dev", 32)):
        with (folder / f"{split}.jsonl").open("w") as file:
            for _ in range(count):
                messages = [{"role": "system", "content": "Answer with one sentence."}]
                for row in (next(answered) for _ in range(chooser.randint(1, 4))):
                    messages.append({"role": "user", "content": row["question"]})
                    messages.append({"role": "assistant", "content": row["sentence"]})
                print(json.dumps({"messages": messages}), file=file)
    return folder


def chat(report: Report, options: Namespace) -> None:
    """One epoch in bfloat16 on all the cores. Both adapters are then scored by the same code."""
    keep_freed_memory()
    task = write_chats(options.data / "glue", options.folder / "chats")
    bench = Bench(task, CHAT_MODEL, options.folder / "chat-units", "bfloat16", template=None)
    trial = bench.begin("off", steps=24, rank=16, learning_rate=1e-3, lora_targets=(), pack=True)
    scored = bench.data.read_table(SCORED).to_pylist()
    tokens = sum(map(trial.objective.weight, trial.examples.to_pylist()))

    @torch.no_grad()
    def loss_of(network: Any) -> float:
        objective = replace(trial.objective, network=network.eval())
        return sum(objective.losses([row]).item() for row in scored) / sum(map(objective.weight, scored))

    print(f"untrained: loss {loss_of(trial.network):.3f}")
    trial.network.train()
    ours = sum(seconds(trial.train_step) for _ in range(trial.steps))
    here = f"{ours:.1f} s, {tokens:,} tokens, loss {loss_of(trial.network):.3f}"
    for name, settings in TRL_SETTINGS.items():
        trainer = trl_trainer(task, options.folder / "trl", settings)
        theirs = seconds(trainer.train)
        labels = (batch["labels"] for batch in trainer.get_train_dataloader())
        tokens = sum(int((each != -100).sum()) for each in labels)
        there = f"{theirs:.1f} s, {tokens:,} tokens, loss {loss_of(trainer.model):.3f}"
        report.add(f"Against TRL, {name}", here, there, f"{theirs / ours:.2f} times faster", "1", theirs >= ours)


def trl_trainer(task: Path, folder: Path, settings: dict[str, Any]) -> Any:
    from datasets import Dataset
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    import_without_remote_code()
    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    tokenizer.chat_template = TAGGED_TEMPLATE
    model = AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.bfloat16)
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32))
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    recipe = {"num_train_epochs": 1, "learning_rate": 1e-3, "warmup_steps": 0.06, "assistant_only_loss": True}
    speed = {"use_cpu": not torch.cuda.is_available(), "bf16": True, "gradient_checkpointing": False}
    chats = Dataset.from_list(list(map(json.loads, (task / "train.jsonl").read_text().splitlines())))
    arguments = SFTConfig(str(folder), **quiet, **recipe, **speed, **settings)
    return SFTTrainer(model, arguments, train_dataset=chats, processing_class=tokenizer)


def trial_peak(folder: Path, bits: str | None) -> tuple[int, int, float]:
    """Return the process's peak memory over two steps, the estimate of it, and the second step's seconds."""
    setup = Setup(SHEARED_LLAMA, folder)
    trial = setup.text_bench().begin("small", rank=16, batch_size=1, gradient_checkpointing=True, quantize=bits)
    # While it loads, the checkpoint's pages count as the process's too, though the system can drop them at any time.
    Path("/proc/self/clear_refs").write_text("5")
    trial.train_step()
    started = time.perf_counter()
    trial.train_step()
    taken = time.perf_counter() - started
    return peak_bytes(psutil.Process()), memory.estimate(trial.recipe, 0, int(trial.lengths.max())).total, taken


def quantize(report: Report, options: Namespace) -> None:
    folder = options.folder / "2.7b"
    folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        fresh.submit(Setup, SHEARED_LLAMA, folder).result()
        whole = 0
        for bits in (None, "4bit"):
            peak, estimate, taken = fresh.submit(trial_peak, folder, bits).result()
            whole = whole or peak
            here = f"{peak / 2**30:.2f} GiB, {taken:.1f} s a step"
            result = f"{peak / whole:.0%} of bfloat16's; the estimate is {estimate / peak - 1:+.0%}"
            met = abs(estimate / peak - 1) <= 0.15 and (bits != "4bit" or peak < whole / 2)
            report.add(f"2.7B weights in {bits or 'bfloat16'}", here, f"{estimate / 2**30:.2f} GiB", result, "", met)


if __name__ == "__main__":
    run_parts(str(__doc__), ["data", "folder"], [shared, chat, quantize])
