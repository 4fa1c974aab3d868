"""The tables of `finetune`."""

from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table, describe
from spanwise.tasks.rows import Row

SWEPT_COLUMNS = {"learning_rate": FLOAT, "kernel_learning_rate": FLOAT, "rank": INT}
_SETTING = {"task": TEXT, "variant": TEXT, **SWEPT_COLUMNS}

FINETUNE_SCORES = Table("finetune_scores", **_SETTING, seed=INT, metric=TEXT, value=FLOAT, trial=TEXT, model=TEXT)

FINETUNE_PREDICTIONS = Table(
    "finetune_predictions",
    **_SETTING,
    seed=INT,
    example=TEXT,
    text=TEXT,
    target=TEXT,
    predicted=TEXT,
    correct=BOOL,
    probability=FLOAT,
    loss=FLOAT,
    tokens=INT,
    generated=TEXT,
)

FINETUNE_COMPARISON = Table(
    "finetune_comparison",
    **_SETTING,
    metric=TEXT,
    headline=BOOL,
    seeds=INT,
    examples=INT,
    mean=FLOAT,
    sd=FLOAT,
    difference=FLOAT,
    **INTERVAL,
    model=TEXT,
)

describe(
    {
        FINETUNE_SCORES: "A trial's metric.",
        FINETUNE_PREDICTIONS: "An example that a trial was scored on.",
        FINETUNE_COMPARISON: "A variant's metric, over seeds.",
    },
    {
        "task": "Which is named after its file or folder.",
        "variant": "Such as `off`, which is plain LoRA, `small` or `large`.",
        "learning_rate": "LoRA's.",
        "kernel_learning_rate": "The kernels'.",
        "rank": "LoRA's.",
        "seed": "The trial's.",
        "metric": "Such as `accuracy` or `loss`.",
        "value": "The metric's.",
        "trial": "The trial's name.",
        "example": "Its file and line.",
        "text": "What the model read.",
        "target": "The right answer.",
        "predicted": "The model's answer.",
        "correct": "Whether the two are the same.",
        "probability": "Of the model's answer.",
        "loss": "Summed over its `tokens`; for regression, the squared error.",
        "tokens": "Those that the loss is over.",
        "generated": "What the model wrote, if it was asked to.",
        "headline": "Whether the task is known by this metric.",
        "seeds": "How many there are.",
        "examples": "How many were scored.",
        "mean": "Over the seeds.",
        "sd": "The standard deviation over the seeds.",
        "difference": "From `off`. Its interval is NULL with under 20 examples, or where every resample agrees.",
    },
)


@dataclass(frozen=True)
class TrialsSummary:
    trials: int
    trials_reused: int
    failed: list[str]


@dataclass(frozen=True)
class FinetuneSummary(TrialsSummary):
    tasks: dict[str, Row]
    adapters: dict[str, str]
    scores: list[Row]
    stopped: Sequence[str] = ()  # The trials that were stopped early.
