"""The tables of `encode`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import FLOAT, INT, INTERVAL, TEXT, Table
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
