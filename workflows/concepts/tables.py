"""The tables of `concepts`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, INTERVAL, TEXT, Table, describe
from spanwise.tasks.concepts.inference.columns import PLACE_COLUMNS, PLACE_MEANINGS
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

describe(
    {
        CONCEPT_SCORES: "A detector of a concept.",
        CONCEPT_AVERAGES: "A detector, over the concepts with one kind of label, each weighted by its positives.",
        SPAN_SCORES: "A way to mark a concept, over the whole test split.",
        CONCEPT_PREDICTIONS: "A detector's verdict on a test sample.",
        SUPERACTIVATORS: "A test token that reaches its concept's threshold.",
        CONCEPT_SPLITS: "A sample.",
        CONCEPT_CURVES: "A concept at a layer and a sparsity.",
        CONCEPT_TAILS: "A concept at a layer.",
        CONCEPT_HISTOGRAMS: "A bin of token scores.",
        CONCEPT_SINKS: "A bucket of tokens.",
        CONCEPT_OVERLAPS: "Two concepts.",
        CONCEPT_ERRORS: "A bucket of samples.",
        CONCEPT_EXAMPLES: "One of a concept's five clearest hits, worst misses or worst false alarms.",
        CONCEPT_SHIFTS: "A detector in a condition.",
        LOCALISATION_SCORES: "An explainer of a concept.",
        CONCEPT_ATTRIBUTIONS: "An explained sample.",
    },
    {
        **PLACE_MEANINGS,
        "concept": "Its name.",
        "vector": "How the concept's direction was fitted, such as `linear`.",
        "detector": "Such as `superactivator`, `sweep` or `pooled`.",
        "layer": "The model's.",
        "sparsity": "The share of the concept's tokens that reach the threshold.",
        "f1": "On the test split.",
        "precision": "On the test split.",
        "recall": "On the test split.",
        "false_positive_rate": "On the test split.",
        "positives": "Those that have the concept.",
        "samples": "How many were scored.",
        "score": "The sample's or the token's.",
        "threshold": "The score at which the concept is detected.",
        "selection_f1": "What it was chosen by: its F1 on calibration, or for `conformal` on train.",
        "concept_scores.unit": "The cluster, or the autoencoder's unit.",
        "supervision": "Whether `tokens` or `samples` are labelled.",
        "note": "Why it is not scored, or what is wrong with its fit.",
        "baseline_f1": "That of always saying yes, or of marking everything.",
        "beats_baseline": "Whether its F1 is clearly above that.",
        "auroc": "Of the scores, with no threshold.",
        "average_precision": "Of the scores, with no threshold.",
        "prevalence": "The share of positives, which is the average precision of chance.",
        "converged": "Whether its fit did.",
        "concepts": "How many there are.",
        "method": "`spans`, `superactivators` or `everything`.",
        "span_scores.unit": "What is counted: `characters` or `pixels`.",
        "sample_f1": "The mean of the samples' own F1s.",
        "token_f1": "Over tokens or patches.",
        "iou": "Intersection over union.",
        "detected": "Whether the score reaches the threshold.",
        "label": "Whether the sample has the concept.",
        "superactivators.label": "Whether the token is in one of its spans or masks.",
        "token": "Its number in the sample.",
        "split": "`train`, `calibration` or `test`.",
        "given": "Whether the files gave the split.",
        "calibration_f1": "On the calibration split.",
        "chosen": "Whether this is the concept's layer.",
        "inside_mean": "Of the scores of calibration tokens in the concept.",
        "inside_sd": "Their standard deviation.",
        "outside_mean": "Of the scores of the other calibration tokens.",
        "outside_sd": "Their standard deviation.",
        "outside_p99": "Their 99th percentile.",
        "token_share": "The share of the concept's tokens past that.",
        "null_token_share": "The same, as two Gaussians would give it.",
        "sample_share": "The share of the concept's samples with a token past that.",
        "null_sample_share": "The same, as two Gaussians would give it.",
        "threshold_percentile": "Where the threshold lies among the other tokens.",
        "f1_at_p99": "With `outside_p99` as the threshold.",
        "concept_histograms.score": "The bin's.",
        "inside": "The share of the concept's tokens in the bin.",
        "outside": "The share of the other tokens in it.",
        "concept_sinks.measure": "`position`, or `norm` over the sample's median.",
        "bucket": "A range of that measure.",
        "concept_sinks.superactivators": "Those in the bucket.",
        "tokens": "All those in the bucket.",
        "other": "The second concept.",
        "concept_overlaps.superactivators": "The Jaccard index of their superactivators.",
        "concept_overlaps.labels": "That of their labelled tokens.",
        "concept_errors.measure": "`length`, or `size` in labelled tokens.",
        "at_least": "Where the bucket starts.",
        "missed": "Those of them that were not detected.",
        "negatives": "Those that lack the concept.",
        "false_alarms": "Those of them that were detected.",
        "outcome": "Which of the three it is.",
        "content": "The text, or the image's path.",
        "condition": "`plain`, `preamble`, `transferred` or `recalibrated`.",
        "explainer": "Such as `cosine` or `lime`.",
        "target": "What it explains: `global` or `local`.",
        "localisation_scores.f1": "Over the tokens of the explained test samples.",
        "insertion": "The mean objective as tokens come, highest first. Higher is more faithful.",
        "deletion": "The same as they go. Lower is more faithful.",
        "cutoff": "The attribution from which a token is marked.",
        "attributions": "One for each token.",
        "labels": "For each token, whether it is in the concept.",
        "places": "Each token's characters or box.",
    },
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
