"""What kernels add to a LoRA training step, in time and in memory.

python -m benchmarks.kernel_cost
"""

import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import psutil
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import spanwise
from benchmarks.measure import Report, peak_bytes, seconds

MODEL = "HuggingFaceTB/SmolLM2-135M"
ROUNDS = 20
LENGTHS = (512, 1024, 2048)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stepper(variant: Any, shape: tuple[int, int], **design: Any) -> Callable[[], None]:
    """Return one step: forward, backward and the update."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(DEVICE)
    model = spanwise.add_twikers(
        get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16)), variant, **design
    ).train()
    optimiser = torch.optim.Adam([value for value in model.parameters() if value.requires_grad], 1e-4, fused=True)
    ids = torch.randint(model.config.vocab_size, shape, device=DEVICE)

    def step() -> None:
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        loss.item()  # Waits for a GPU.

    return step


def step_megabytes(variant: str, length: int) -> float:
    """Return the peak of one step, above what the model itself takes."""
    step = stepper(variant, (1, length), layers="all")
    if DEVICE == "cuda":
        before = torch.cuda.memory_allocated()
        step()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    before = psutil.Process().memory_info().rss
    step()
    return (peak_bytes(psutil.Process()) - before) / 1e6  # Not `ru_maxrss`, which starts at the parent's peak.


def main() -> None:
    report = Report()
    steps = {variant: stepper(variant, (2, 128)) for variant in ("off", "small", "large")}
    # In turn, and compared round by round, because a shared machine's speed drifts. The first two rounds warm up.
    rounds = [{variant: seconds(step) for variant, step in steps.items()} for _ in range(2 + ROUNDS)][2:]
    for variant, most in (("small", 0.03), ("large", 0.08)):
        ours, plain = (f"{statistics.median(times[name] for times in rounds):.2f} s" for name in (variant, "off"))
        low, extra, high = statistics.quantiles(times[variant] / times["off"] - 1 for times in rounds)
        result = f"{extra:+.1%} (quartiles {low:+.1%}, {high:+.1%})"
        report.add(f"A step with `{variant}`", ours, f"peft {plain}", result, f"at most +{most:.0%}", extra <= most)
    steps.clear()

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        peaks = [fresh.submit(step_megabytes, "large", length).result() for length in LENGTHS]
        plain_peak = fresh.submit(step_megabytes, "off", LENGTHS[-1]).result()
    # Doubling a doubled length adds twice as much again if growth is linear, and four times if it is quadratic.
    growth = (peaks[2] - peaks[1]) / (peaks[1] - peaks[0])
    ours = " / ".join(f"{peak:,.0f}" for peak in peaks) + " MB"
    against = f"peft {plain_peak:,.0f} MB at the last"
    report.add(f"Memory, `large` in every layer, {LENGTHS}", ours, against, f"{growth:.2f}", "2, linear", growth < 2.3)
    report.print()


if __name__ == "__main__":
    main()
