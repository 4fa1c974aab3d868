"""The declared schema of every table. Columns are only ever added, at the end."""

from dataclasses import dataclass

import pyarrow as pa

TEXT, INT, FLOAT, BOOL, TIME = pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us")


@dataclass(frozen=True)
class Table:
    name: str
    schema: pa.Schema
    version: int


def _table(table: str, format_version: int = 1, /, **columns: pa.DataType) -> Table:
    metadata = {"spanwise.table": table, "spanwise.format_version": str(format_version)}
    return Table(table, pa.schema({"run_id": TEXT, **columns}, metadata), format_version)


RUN_RECORDS = _table(
    "run_records",
    event=TEXT,
    recorded_at=TIME,
    workflow=TEXT,
    name=TEXT,
    status=TEXT,
    config=TEXT,
    config_key=TEXT,
    environment=TEXT,
    inputs=TEXT,
    summary=TEXT,
    metrics=TEXT,
    error=TEXT,
    mlflow_run_id=TEXT,
)

TIMINGS = _table("timings", stage=TEXT, seconds=FLOAT, units=INT, reused=INT)

CURVES = _table("curves", metric=TEXT, step=INT, value=FLOAT, trial=TEXT)

TRIALS = _table(
    "trials",
    trial=TEXT,
    status=TEXT,
    error=TEXT,
    settings=TEXT,
    metrics=TEXT,
    steps=INT,
    seconds=FLOAT,
    adapter=TEXT,
    node=TEXT,
    gpu_ids=TEXT,
)

STUDY_STEPS = _table("study_steps", step=TEXT, workflow=TEXT, status=TEXT, step_run_id=TEXT, seconds=FLOAT, error=TEXT)

INPUT_FILES = _table("input_files", path=TEXT, bytes=INT, sha256=TEXT)

_SCORED = {"dataset": TEXT, "method": TEXT, "context_length": INT, "threshold": INT}
_ACCURACY = {"tokens": INT, "accuracy": FLOAT, "ci_low": FLOAT, "ci_high": FLOAT}

LM_SCORES = _table(
    "lm_scores",
    **_SCORED,
    **_ACCURACY,
    perplexity=FLOAT,
    verbatim_share=FLOAT,
    tokenizer=TEXT,
    index_name=TEXT,
    index_version=TEXT,
    matcher=TEXT,
    fuzzy_index=TEXT,
    llm=TEXT,
    gate=TEXT,
    typos=FLOAT,
    gap_closed=FLOAT,
)

LM_MATCH_LENGTHS = _table("lm_match_lengths", **_SCORED, match_length=INT, **_ACCURACY)

LM_SOURCES = _table("lm_sources", **_SCORED, source=TEXT, **_ACCURACY)

LM_ABLATIONS = _table("lm_ablations", **_SCORED, dropped=TEXT, difference=FLOAT, **_ACCURACY)

PREDICTIONS = _table(
    "predictions",
    **_SCORED,
    document=TEXT,
    position=INT,
    target=INT,
    target_text=TEXT,
    predicted=INT,
    predicted_text=TEXT,
    correct=BOOL,
    probability=FLOAT,
    target_probability=FLOAT,
    source=TEXT,
    match_length=INT,
    occurrences=INT,
    evidence_document=TEXT,
    evidence_position=INT,
)

TRACES = _table(
    "traces",
    dataset=TEXT,
    item=TEXT,
    field=TEXT,
    char_start=INT,
    char_end=INT,
    text=TEXT,
    tokens=INT,
    count=INT,
    document=TEXT,
    document_position=INT,
    index_name=TEXT,
)

TRACE_SCORES = _table(
    "trace_scores", dataset=TEXT, item=TEXT, coverage=FLOAT, longest=INT, tokens=INT, spans=INT, index_name=TEXT
)

_DRAFT = {"dataset": TEXT, "draft": TEXT, "lookup_tokens": INT}

GENERATIONS = _table(
    "generations",
    prompt_id=TEXT,
    **_DRAFT,
    text=TEXT,
    tokens=INT,
    forward_passes=INT,
    seconds=FLOAT,
    repeated_share=FLOAT,
    same_as_none=BOOL,
    prompt=TEXT,
    prompt_tokens=INT,
    token_ids=pa.list_(INT),
    model=TEXT,
)

GENERATION_SCORES = _table(
    "generation_scores",
    **_DRAFT,
    prompts=INT,
    tokens=INT,
    tokens_per_pass=FLOAT,
    tokens_per_second=FLOAT,
    speedup=FLOAT,
    ci_low=FLOAT,
    ci_high=FLOAT,
    same_as_none=INT,
    looping=INT,
    model=TEXT,
)

DRAFT_SPANS = _table(
    "draft_spans",
    prompt_id=TEXT,
    dataset=TEXT,
    position=INT,
    tokens=INT,
    drafted=INT,
    text=TEXT,
    char_start=INT,
    source=TEXT,
    match_length=INT,
    match=TEXT,
    document=TEXT,
    source_position=INT,
)

_POSITION = {"dataset": TEXT, "document": TEXT, "position": INT}
_AGREEMENT = {"measure": TEXT, "scope": TEXT, "gim": FLOAT, "random": FLOAT, "recent": FLOAT}

AGREEMENT_SCORES = _table(
    "agreement_scores",
    matches=TEXT,
    predictions=TEXT,
    positions=INT,
    **_AGREEMENT,
    random_low=FLOAT,
    random_high=FLOAT,
    recent_low=FLOAT,
    recent_high=FLOAT,
    model=TEXT,
)

AGREEMENT_POSITIONS = _table("agreement_positions", **_POSITION, matches=TEXT, alike=BOOL, **_AGREEMENT)

ATTRIBUTIONS = _table(
    "attributions",
    **_POSITION,
    method=TEXT,
    match_length=INT,
    predicted_text=TEXT,
    probability=FLOAT,
    gim_text=TEXT,
    token_texts=pa.list_(TEXT),
    attributions=pa.list_(FLOAT),
    in_spans=pa.list_(BOOL),
)

_SETTING = {"task": TEXT, "variant": TEXT, "learning_rate": FLOAT, "kernel_learning_rate": FLOAT, "rank": INT}

FINETUNE_SCORES = _table("finetune_scores", **_SETTING, seed=INT, metric=TEXT, value=FLOAT, trial=TEXT, model=TEXT)

FINETUNE_PREDICTIONS = _table(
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

FINETUNE_COMPARISON = _table(
    "finetune_comparison",
    **_SETTING,
    metric=TEXT,
    headline=BOOL,
    seeds=INT,
    examples=INT,
    mean=FLOAT,
    sd=FLOAT,
    difference=FLOAT,
    ci_low=FLOAT,
    ci_high=FLOAT,
    model=TEXT,
)

_PART = {"text": TEXT, "part": INT, "label": TEXT}

STYLE_SCORES = _table(
    "style_scores",
    features=TEXT,
    v_measure=FLOAT,
    v_low=FLOAT,
    v_median=FLOAT,
    v_high=FLOAT,
    attribution=FLOAT,
    parts=INT,
    clusters=INT,
)

STYLE_CLUSTERS = _table("style_clusters", features=TEXT, **_PART, cluster=INT, nearest_label=TEXT, x=FLOAT, y=FLOAT)

STYLE_PROFILES = _table("style_profiles", **_PART, pos=TEXT, deviation=FLOAT, share=FLOAT, types=INT)

STYLE_KERNELS = _table(
    "style_kernels", **_PART, token=INT, token_text=TEXT, pos=TEXT, count=INT, kernel=pa.list_(FLOAT), deviation=FLOAT
)

_CONCEPT = {"concept": TEXT, "vector": TEXT}
_F1 = {"f1": FLOAT, "ci_low": FLOAT, "ci_high": FLOAT}
_RATES = {"precision": FLOAT, "recall": FLOAT, "false_positive_rate": FLOAT, "positives": INT, "samples": INT}
_VERDICT = {"score": FLOAT, "threshold": FLOAT}
_PLACE = {"char_start": INT, "char_end": INT, "text": TEXT, "x0": INT, "y0": INT, "x1": INT, "y1": INT}

CONCEPT_SCORES = _table(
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
)

CONCEPT_AVERAGES = _table(
    "concept_averages", vector=TEXT, detector=TEXT, supervision=TEXT, **_F1, concepts=INT, positives=INT, model=TEXT
)

CONCEPT_PREDICTIONS = _table(
    "concept_predictions", document=TEXT, **_CONCEPT, detector=TEXT, **_VERDICT, detected=BOOL, label=BOOL
)

SUPERACTIVATORS = _table("superactivators", document=TEXT, **_CONCEPT, token=INT, **_VERDICT, **_PLACE, label=BOOL)

CONCEPT_SPLITS = _table("concept_splits", document=TEXT, split=TEXT, given=BOOL)

CONCEPT_CURVES = _table(
    "concept_curves", **_CONCEPT, detector=TEXT, layer=INT, sparsity=FLOAT, calibration_f1=FLOAT, f1=FLOAT
)

CONCEPT_TAILS = _table(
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

CONCEPT_HISTOGRAMS = _table("concept_histograms", **_CONCEPT, layer=INT, score=FLOAT, inside=FLOAT, outside=FLOAT)

CONCEPT_SINKS = _table("concept_sinks", **_CONCEPT, measure=TEXT, bucket=TEXT, superactivators=INT, tokens=INT)

CONCEPT_OVERLAPS = _table("concept_overlaps", **_CONCEPT, other=TEXT, superactivators=FLOAT, labels=FLOAT)

CONCEPT_ERRORS = _table(
    "concept_errors", **_CONCEPT, measure=TEXT, at_least=INT, positives=INT, missed=INT, negatives=INT, false_alarms=INT
)

CONCEPT_EXAMPLES = _table("concept_examples", **_CONCEPT, outcome=TEXT, document=TEXT, **_VERDICT, content=TEXT)

CONCEPT_SHIFTS = _table("concept_shifts", **_CONCEPT, detector=TEXT, condition=TEXT, **_F1, **_RATES)

_EXPLAINED = {**_CONCEPT, "explainer": TEXT, "target": TEXT}

LOCALISATION_SCORES = _table(
    "localisation_scores", **_EXPLAINED, f1=FLOAT, insertion=FLOAT, deletion=FLOAT, cutoff=FLOAT, samples=INT
)

CONCEPT_ATTRIBUTIONS = _table(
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

DETECTIONS = _table("detections", document=TEXT, concept=TEXT, **_VERDICT, **_PLACE, tokens=INT, detector_name=TEXT)

DETECTION_SCORES = _table(
    "detection_scores",
    document=TEXT,
    concept=TEXT,
    **_VERDICT,
    detected=BOOL,
    tokens=INT,
    windows=INT,
    windows_detected=INT,
    detector_name=TEXT,
)

_HEARD = {"subject": TEXT, "setting": TEXT, "story": TEXT}

VOXEL_SCORES = _table(
    "voxel_scores",
    **_HEARD,
    model=TEXT,
    voxel=INT,
    r=FLOAT,
    p=FLOAT,
    q=FLOAT,
    ceiling=FLOAT,
    r_normalised=FLOAT,
    cv_r2=FLOAT,
    **dict.fromkeys("ijk", INT),
    **dict.fromkeys("xyz", FLOAT),
    structure=TEXT,
    vertex=INT,
    region=TEXT,
)

ENCODING_SCORES = _table(
    "encoding_scores",
    **_HEARD,
    model=TEXT,
    voxels=INT,
    r=FLOAT,
    ci_low=FLOAT,
    ci_high=FLOAT,
    significant=INT,
    r_normalised=FLOAT,
    cv_r2=FLOAT,
)

ENCODING_DIFFERENCES = _table(
    "encoding_differences", **_HEARD, model=TEXT, against=TEXT, difference=FLOAT, ci_low=FLOAT, ci_high=FLOAT
)

REGION_SCORES = _table("region_scores", **_HEARD, model=TEXT, region=TEXT, voxels=INT, r=FLOAT)

FEATURE_SHARES = _table("feature_shares", **_HEARD, feature=TEXT, voxel=INT, unique_r2=FLOAT, penalty=FLOAT)

INDUCTION_MATCHES = _table(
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

STORY_TIMINGS = _table(
    "story_timings",
    subject=TEXT,
    story=TEXT,
    tr=FLOAT,
    audio_onset=FLOAT,
    **dict.fromkeys(("volumes", "rows", "repeats", "words", "words_before", "words_after"), INT),
)

BRAIN_MAPS = _table("brain_maps", subject=TEXT, story=TEXT, model=TEXT, measure=TEXT, path=TEXT)

RESULT_TABLES = (
    TIMINGS,
    INPUT_FILES,
    STUDY_STEPS,
    CURVES,
    TRIALS,
    LM_SCORES,
    LM_MATCH_LENGTHS,
    LM_SOURCES,
    LM_ABLATIONS,
    PREDICTIONS,
    TRACES,
    TRACE_SCORES,
    GENERATIONS,
    GENERATION_SCORES,
    DRAFT_SPANS,
    AGREEMENT_SCORES,
    AGREEMENT_POSITIONS,
    ATTRIBUTIONS,
    FINETUNE_SCORES,
    FINETUNE_PREDICTIONS,
    FINETUNE_COMPARISON,
    STYLE_SCORES,
    STYLE_CLUSTERS,
    STYLE_PROFILES,
    STYLE_KERNELS,
    CONCEPT_SCORES,
    CONCEPT_AVERAGES,
    CONCEPT_PREDICTIONS,
    SUPERACTIVATORS,
    CONCEPT_SPLITS,
    CONCEPT_CURVES,
    CONCEPT_TAILS,
    CONCEPT_HISTOGRAMS,
    CONCEPT_SINKS,
    CONCEPT_OVERLAPS,
    CONCEPT_ERRORS,
    CONCEPT_EXAMPLES,
    CONCEPT_SHIFTS,
    LOCALISATION_SCORES,
    CONCEPT_ATTRIBUTIONS,
    DETECTIONS,
    DETECTION_SCORES,
    VOXEL_SCORES,
    ENCODING_SCORES,
    ENCODING_DIFFERENCES,
    REGION_SCORES,
    FEATURE_SHARES,
    INDUCTION_MATCHES,
    STORY_TIMINGS,
    BRAIN_MAPS,
)
ALL_TABLES = (RUN_RECORDS, *RESULT_TABLES)
