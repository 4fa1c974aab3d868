"""The tables of `style`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import FLOAT, INT, TEXT, Table, describe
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

describe(
    {
        STYLE_SCORES: "One way to describe the parts of the texts.",
        STYLE_CLUSTERS: "A part, so described.",
        STYLE_PROFILES: "A part of speech in a part.",
        STYLE_KERNELS: "A token type in a part.",
        STYLE_GRADIENTS: "One of the commonest tokens in a part.",
    },
    {
        "features": "The description, such as `twiker`, `gradient` or `delta`.",
        "v_measure": "How well the clusters agree with the labels, from 0 to 1.",
        "v_low": "The lowest over the clustering's 100 starts.",
        "v_median": "Their median.",
        "v_high": "Their highest.",
        "attribution": "The share of the parts whose `nearest_label` is their own.",
        "parts": "How many there are.",
        "clusters": "How many there are.",
        "v_chance": "The mean V-measure under shuffled labels.",
        "v_chance_high": "Its 95th percentile.",
        "attribution_chance": "The mean attribution under shuffled labels.",
        "text": "The text's name.",
        "part": "Its number in the text, from 1.",
        "label": "The text's author or class.",
        "cluster": "The one that it was put in.",
        "nearest_label": "That of the nearest other labelled part, by Manhattan distance.",
        "x": "Its first principal component.",
        "y": "Its second.",
        "pos": "The part of speech.",
        "deviation": "The kernel's distance from the identity.",
        "style_profiles.deviation": "The distance of its whole words' kernels from the identity.",
        "share": "Its whole words' share of the tokens.",
        "types": "How many different whole words it has.",
        "token": "Its id.",
        "token_text": "Its text.",
        "count": "How often the part has it.",
        "kernel": "Its left, centre and right taps.",
        "words": "How often it is a whole word there.",
        "left_tap": "The gradient at the left tap, in nats, for each head of each layer in turn.",
        "right_tap": "The same at the right tap.",
    },
)


@dataclass(frozen=True)
class StyleSummary(TrialsSummary):
    tokens: int  # Of each part.
    parts: int
    scores: list[Row]
