"""What a dry run of `finetune` says of memory."""

from collections.abc import Sequence
from dataclasses import replace

from spanwise.storage.readers.finetune.layouts import HEAD_KINDS, QUESTION_KINDS, Kind, Layout
from spanwise.tasks.models.causal import Model
from spanwise.tasks.twikers.finetune.preparing import Limits
from spanwise.tasks.twikers.finetune.recipe import Recipe
from spanwise.tasks.twikers.kernels.design import Design
from spanwise.workflows.finetune.config import FinetuneConfig


def memory_needed(
    config: FinetuneConfig, model: Model, designs: Sequence[Design | None], layouts: Sequence[Layout], limits: Limits
) -> Sequence[str]:
    """Return lines on the sweep's largest trial. No cluster is asked, so GPUs are assumed unless `--gpus 0`."""
    from spanwise.tasks.twikers.finetune.memory import describe

    kinds = {layout.kind for layout in layouts}
    has_head = kinds.issubset(HEAD_KINDS)
    length = max(_longest_example(limits, kind) for kind in kinds)
    recipe = config.fill(
        Recipe,
        model=replace(model, dtype=config.dtype or ("float32" if config.gpus == 0 else "bfloat16")),
        design=max(designs, key=lambda design: (design.per_head, design.size) if design else (False, 0)),
        lora_targets=tuple(config.lora_targets),
        rank=max(config.rank),
        seed=0,
    )
    return describe(recipe, int(has_head), length, config.train_workers)


def _longest_example(limits: Limits, kind: Kind) -> int:
    prompt, answer = limits.lengths(kind)
    return prompt + answer if kind in QUESTION_KINDS else prompt
