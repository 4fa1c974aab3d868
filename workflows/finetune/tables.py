"""The tables of `finetune`."""

from collections.abc import Sequence
from dataclasses import dataclass

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table
from spanwise.tasks.rows import Row

_SETTING = {"task": TEXT, "variant": TEXT, "learning_rate": FLOAT, "kernel_learning_rate": FLOAT, "rank": INT}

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
