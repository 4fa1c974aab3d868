"""The tables of `concepts`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table
from spanwise.tasks.concepts.inference.columns import PLACE_COLUMNS
from spanwise.tasks.rows import Row

_CONCEPT = {"concept": TEXT, "vector": TEXT}

_F1 = {"f1": FLOAT, **INTERVAL}

_RATES = {"precision": FLOAT, "recall": FLOAT, "false_positive_rate": FLOAT, "positives": INT, "samples": INT}

_BASELINE = {"baseline_f1": FLOAT, "beats_baseline": BOOL}

_RANKING = {"auroc": FLOAT, "average_precision": FLOAT}

_CHECKS = {**_BASELINE, **_RANKING, "prevalence": FLOAT}

_VERDICT = {"score": FLOAT, "threshold": FLOAT}

CONCEPT_SCORES = Table(
    "concept_scores",
    **_CONCEPT,
    detector=TEXT,
    layer=INT,
    sparsity=FLOAT,
    **_F1,
    **_RATES,
    threshold=FLOAT,
    selection_f1=FLOAT,
    unit=INT,
    supervision=TEXT,
    note=TEXT,
    model=TEXT,
    **_CHECKS,
    converged=BOOL,
)

CONCEPT_AVERAGES = Table(
    "concept_averages",
    vector=TEXT,
    detector=TEXT,
    supervision=TEXT,
    **_F1,
    concepts=INT,
    positives=INT,
    model=TEXT,
    false_positive_rate=FLOAT,
    **_CHECKS,
)

SPAN_SCORES = Table(
    "span_scores",
    **_CONCEPT,
    method=TEXT,
    unit=TEXT,
    layer=INT,
    threshold=FLOAT,
    **_F1,
    sample_f1=FLOAT,
    token_f1=FLOAT,
    iou=FLOAT,
    **_RATES,
    **_BASELINE,
    **_RANKING,
)

CONCEPT_PREDICTIONS = Table(
    "concept_predictions", document=TEXT, **_CONCEPT, detector=TEXT, **_VERDICT, detected=BOOL, label=BOOL
)

SUPERACTIVATORS = Table(
    "superactivators", document=TEXT, **_CONCEPT, token=INT, **_VERDICT, **PLACE_COLUMNS, label=BOOL
)

CONCEPT_SPLITS = Table("concept_splits", document=TEXT, split=TEXT, given=BOOL)

CONCEPT_CURVES = Table(
    "concept_curves", **_CONCEPT, detector=TEXT, layer=INT, sparsity=FLOAT, calibration_f1=FLOAT, f1=FLOAT
)

CONCEPT_TAILS = Table(
    "concept_tails",
    **_CONCEPT,
    layer=INT,
    chosen=BOOL,
    inside_mean=FLOAT,
    inside_sd=FLOAT,
    outside_mean=FLOAT,
    outside_sd=FLOAT,
    outside_p99=FLOAT,
    token_share=FLOAT,
    null_token_share=FLOAT,
    sample_share=FLOAT,
    null_sample_share=FLOAT,
    threshold_percentile=FLOAT,
    f1_at_p99=FLOAT,
)

CONCEPT_HISTOGRAMS = Table("concept_histograms", **_CONCEPT, layer=INT, score=FLOAT, inside=FLOAT, outside=FLOAT)

CONCEPT_SINKS = Table("concept_sinks", **_CONCEPT, measure=TEXT, bucket=TEXT, superactivators=INT, tokens=INT)

CONCEPT_OVERLAPS = Table("concept_overlaps", **_CONCEPT, other=TEXT, superactivators=FLOAT, labels=FLOAT)

CONCEPT_ERRORS = Table(
    "concept_errors", **_CONCEPT, measure=TEXT, at_least=INT, positives=INT, missed=INT, negatives=INT, false_alarms=INT
)

CONCEPT_EXAMPLES = Table("concept_examples", **_CONCEPT, outcome=TEXT, document=TEXT, **_VERDICT, content=TEXT)

CONCEPT_SHIFTS = Table("concept_shifts", **_CONCEPT, detector=TEXT, condition=TEXT, **_F1, **_RATES, **_CHECKS)

_EXPLAINED = {**_CONCEPT, "explainer": TEXT, "target": TEXT}

LOCALISATION_SCORES = Table(
    "localisation_scores",
    **_EXPLAINED,
    f1=FLOAT,
    insertion=FLOAT,
    deletion=FLOAT,
    cutoff=FLOAT,
    samples=INT,
    baseline_f1=FLOAT,
)

CONCEPT_ATTRIBUTIONS = Table(
    "concept_attributions",
    document=TEXT,
    split=TEXT,
    **_EXPLAINED,
    insertion=FLOAT,
    deletion=FLOAT,
    attributions=pa.list_(FLOAT),
    labels=pa.list_(BOOL),
    places=pa.list_(pa.list_(INT)),
)


@dataclass(frozen=True)
class ConceptsSummary:
    samples: dict[str, int]  # By split.
    concepts: list[str]
    layers: list[int]
    version: str
    averages: list[Row]
    localisation: list[Row] | None = None
    spans: list[Row] | None = None
