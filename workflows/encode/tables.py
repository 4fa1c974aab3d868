"""The tables of `encode`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, INT, INTERVAL, TEXT, Table, describe
from spanwise.tasks.rows import Row

_HEARD = {"subject": TEXT, "setting": TEXT, "story": TEXT}
_MODEL = {**_HEARD, "model": TEXT}
_PLACE = {**dict.fromkeys("ijk", INT), **dict.fromkeys("xyz", FLOAT), "structure": TEXT, "vertex": INT, "region": TEXT}
_TEST = {**INTERVAL, "t": FLOAT, "p": FLOAT, "q": FLOAT}

VOXEL_SCORES = Table(
    "voxel_scores",
    **_MODEL,
    voxel=INT,
    r=FLOAT,
    p=FLOAT,
    q=FLOAT,
    ceiling=FLOAT,
    r_normalised=FLOAT,
    cv_r2=FLOAT,
    **_PLACE,
)

POOLED_SCORES = Table(
    "pooled_scores", subject=TEXT, setting=TEXT, model=TEXT, voxel=INT, stories=INT, r=FLOAT, p=FLOAT, q=FLOAT, **_PLACE
)

GROUP_SCORES = Table(
    "group_scores",
    setting=TEXT,
    model=TEXT,
    region=TEXT,
    subjects=INT,
    r=FLOAT,
    **_TEST,
    ceiling=FLOAT,
    ceiling_upper=FLOAT,
)

GROUP_DIFFERENCES = Table(
    "group_differences",
    setting=TEXT,
    model=TEXT,
    against=TEXT,
    subjects=INT,
    difference=FLOAT,
    **INTERVAL,
    t=FLOAT,
    p=FLOAT,
)

LAYER_SCORES = Table(
    "layer_scores", subject=TEXT, setting=TEXT, layer=INT, r=FLOAT, **INTERVAL, cv_r2=FLOAT, chosen=INT
)

ENCODING_SCORES = Table(
    "encoding_scores", **_MODEL, voxels=INT, r=FLOAT, **INTERVAL, significant=INT, r_normalised=FLOAT, cv_r2=FLOAT
)

ENCODING_DIFFERENCES = Table("encoding_differences", **_MODEL, against=TEXT, difference=FLOAT, **INTERVAL)

REGION_SCORES = Table("region_scores", **_MODEL, region=TEXT, voxels=INT, r=FLOAT)

FEATURE_SHARES = Table("feature_shares", **_HEARD, feature=TEXT, voxel=INT, unique_r2=FLOAT, penalty=FLOAT)

INDUCTION_MATCHES = Table(
    "induction_matches",
    **_HEARD,
    volume=INT,
    text=TEXT,
    rank=INT,
    similarity=FLOAT,
    match_story=TEXT,
    match_volume=INT,
    match_text=TEXT,
    lag=INT,
)

STORY_TIMINGS = Table(
    "story_timings",
    subject=TEXT,
    story=TEXT,
    tr=FLOAT,
    audio_onset=FLOAT,
    **dict.fromkeys(("volumes", "rows", "repeats", "words", "words_before", "words_after"), INT),
)

BRAIN_MAPS = Table("brain_maps", subject=TEXT, story=TEXT, model=TEXT, measure=TEXT, path=TEXT)

describe(
    {
        ENCODING_SCORES: "A model's means over a subject's voxels.",
        ENCODING_DIFFERENCES: "The mean r of one model less another's.",
        VOXEL_SCORES: "A voxel, under a model, in a test story.",
        POOLED_SCORES: "A voxel, under a model, over several test stories or blocks.",
        GROUP_SCORES: "A model's mean across people.",
        GROUP_DIFFERENCES: "One model's r less another's, across people.",
        LAYER_SCORES: "A subject's main model, with one of several layers.",
        REGION_SCORES: "A model's mean in a region.",
        FEATURE_SHARES: "A group of features, in a voxel.",
        INDUCTION_MATCHES: "A match of a test volume.",
        STORY_TIMINGS: "How a subject's story lines up with its volumes.",
        BRAIN_MAPS: "A file of a map.",
    },
    {
        "subject": "The person.",
        "setting": "What the induction features may read, such as `text` or `forecast`.",
        "story": "The story or run. NULL stands for all the test stories together.",
        "model": "Its groups of features, joined by +.",
        "voxel": "Its number among the subject's voxels, vertices or regions.",
        "voxels": "How many there are.",
        "r": "The correlation of prediction and response, on held-out volumes.",
        "p": "Against chance.",
        "q": "That p-value, adjusted for the false discovery rate.",
        "ceiling": "The noise ceiling, from repeats of the story.",
        "r_normalised": "`r` over that ceiling.",
        "cv_r2": "The variance that is explained in cross-validation on the training volumes.",
        **dict.fromkeys("ijk", "The voxel's index."),
        **dict.fromkeys("xyz", "Its place, in millimetres."),
        "structure": "That of a vertex.",
        "vertex": "Its number there.",
        "region": "Its name.",
        "group_scores.region": "Its name. NULL stands for all the voxels.",
        "stories": "How many are pooled.",
        "subjects": "How many there are.",
        "t": "Of the test across people.",
        "group_scores.ceiling": "The between-subject ceiling's lower bound.",
        "ceiling_upper": "Its upper bound.",
        "against": "The other model.",
        "difference": "In mean r.",
        "layer": "The language model's.",
        "chosen": "By how many fits.",
        "significant": "The voxels with q under 0.05.",
        "feature": "The group's name.",
        "unique_r2": "The variance that only this group explains.",
        "penalty": "Its ridge penalty. NULL if the voxel left the group out.",
        "volume": "Its number in the story.",
        "text": "The words that were heard then.",
        "rank": "Among the volume's matches, from 1.",
        "similarity": "Of the two.",
        "match_story": "Where the match is.",
        "match_volume": "Its volume there.",
        "match_text": "Its words.",
        "lag": "In a forecast, how many volumes earlier it is.",
        "tr": "The seconds from one volume to the next.",
        "audio_onset": "When the audio starts, in seconds after volume 0 does.",
        "volumes": "How many the scan has.",
        "rows": "Those that were kept.",
        "repeats": "How often the story was scanned.",
        "words": "How many it has.",
        "words_before": "Those before the first volume that was kept.",
        "words_after": "Those after the last.",
        "measure": "What the map shows.",
        "path": "Within the workspace.",
    },
)


@dataclass(frozen=True)
class TimingSummary:
    """How one subject's words and volumes line up, over all its stories."""

    subject: str
    stories: int
    tr: float | None
    trim: tuple[int, int]
    audio_onset: list[float]  # The earliest and the latest.
    rows: int
    words: int
    words_before: int
    words_after: int
    events: bool = False  # Whether the words are events that last.


@dataclass(frozen=True)
class EncodeSummary:
    timing: list[TimingSummary]
    maps: str
    scores: list[Row]
    differences: list[Row]
    voxels_left_out: dict[str, int]
    saved: list[str] | None = None
    cross_validation: str | None = None  # How it was done, if no --test was given.
    subjects_left_out: list[str] | None = None
    group: list[Row] | None = None
    group_differences: list[Row] | None = None
    layers: list[Row] | None = None
    regions: bool | None = None  # Whether every subject's voxels are the time courses of regions.

    @property
    def voxel_noun(self) -> str:
        """What a person calls a column of these responses."""
        return "region" if self.regions else "voxel"
