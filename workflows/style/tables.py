"""The tables of `style`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import FLOAT, INT, TEXT, Table
from spanwise.tasks.rows import Row
from spanwise.workflows.finetune.tables import TrialsSummary

_PART = {"text": TEXT, "part": INT, "label": TEXT}
_TYPE = {"token": INT, "token_text": TEXT, "pos": TEXT, "count": INT}

STYLE_SCORES = Table(
    "style_scores",
    features=TEXT,
    v_measure=FLOAT,
    v_low=FLOAT,
    v_median=FLOAT,
    v_high=FLOAT,
    attribution=FLOAT,
    parts=INT,
    clusters=INT,
    v_chance=FLOAT,
    v_chance_high=FLOAT,
    attribution_chance=FLOAT,
)

STYLE_CLUSTERS = Table("style_clusters", features=TEXT, **_PART, cluster=INT, nearest_label=TEXT, x=FLOAT, y=FLOAT)

STYLE_PROFILES = Table("style_profiles", **_PART, pos=TEXT, deviation=FLOAT, share=FLOAT, types=INT)

STYLE_KERNELS = Table("style_kernels", **_PART, **_TYPE, kernel=pa.list_(FLOAT), deviation=FLOAT, words=INT)

STYLE_GRADIENTS = Table(
    "style_gradients", **_PART, **_TYPE, words=INT, left_tap=pa.list_(FLOAT), right_tap=pa.list_(FLOAT)
)


@dataclass(frozen=True)
class StyleSummary(TrialsSummary):
    tokens: int  # Of each part.
    parts: int
    scores: list[Row]
