# Written by `make stubs` from the configs. Do not edit.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypeAlias, overload

from pyarrow.lib import Table

from spanwise.tasks.gim.predict.explanation import Explanation
from spanwise.workflows.admin.removal import Removal
from spanwise.workflows.admin.verify import Verification
from spanwise.workflows.demo.run import Tour
from spanwise.workflows.doctor.run import Diagnosis
from spanwise.workflows.engine.dry_run import Plan
from spanwise.workflows.engine.jobs_api import Submission
from spanwise.workflows.engine.result import Run
from spanwise.workflows.export.run import Export
from spanwise.workflows.queries.lookup import Count, FuzzySearch, Search
from spanwise.workflows.report.run import Report
from spanwise.workflows.study.run import StudyPlan

class _ArrowTable(Protocol):
    def __arrow_c_stream__(self) -> object: ...

class _Dataset(Protocol):
    def with_format(self) -> object: ...

_Path: TypeAlias = str | PathLike[str]
_Table: TypeAlias = _ArrowTable | _Dataset | Mapping[str, Any]
_InMemory: TypeAlias = _Table | Sequence[_Table | _Path]

@overload
def agreement(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    methods: Sequence[Literal["attnlrp", "integrated-gradients", "occlusion"]] | str = [
        "attnlrp",
        "integrated-gradients",
        "occlusion",
    ],
    positions: int = 25,
    context_length: int = 128,
    matcher: _Path | None = None,
    threshold: int = 5,
    steps: int = 32,
    seed: int = 0,
    name: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Measure how far the spans behind GIM's predictions are those to which a model's own are attributed."""

@overload
def agreement(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    methods: Sequence[Literal["attnlrp", "integrated-gradients", "occlusion"]] | str = [
        "attnlrp",
        "integrated-gradients",
        "occlusion",
    ],
    positions: int = 25,
    context_length: int = 128,
    matcher: _Path | None = None,
    threshold: int = 5,
    steps: int = 32,
    seed: int = 0,
    name: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Measure how far the spans behind GIM's predictions are those to which a model's own are attributed."""

@overload
def audit(
    benchmarks: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    index: str | None = None,
    corpus: Sequence[_Path] | _Path | str | _InMemory = [],
    fields: Sequence[str] | str = [],
    clean_benchmark: _Path | None = None,
    clean_corpus: _Path | None = None,
    report: bool = False,
    scores: Sequence[_Path] | _Path | str | _InMemory = [],
    mask_numbers: bool = False,
    min_words: int = 8,
    threshold: float = 0.8,
    partial_threshold: float = 0.5,
    boilerplate_documents: int = 10,
    item_id_column: str | None = None,
    item_encoding: str | None = None,
    text_items: Literal["file", "paragraph", "line"] = "line",
    name: str | None = None,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Find which items of benchmarks are in a corpus, also when they are reformatted or lightly edited."""

@overload
def audit(
    benchmarks: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    index: str | None = None,
    corpus: Sequence[_Path] | _Path | str | _InMemory = [],
    fields: Sequence[str] | str = [],
    clean_benchmark: _Path | None = None,
    clean_corpus: _Path | None = None,
    report: bool = False,
    scores: Sequence[_Path] | _Path | str | _InMemory = [],
    mask_numbers: bool = False,
    min_words: int = 8,
    threshold: float = 0.8,
    partial_threshold: float = 0.5,
    boilerplate_documents: int = 10,
    item_id_column: str | None = None,
    item_encoding: str | None = None,
    text_items: Literal["file", "paragraph", "line"] = "line",
    name: str | None = None,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Find which items of benchmarks are in a corpus, also when they are reformatted or lightly edited."""

@overload
def compact(
    index: str,
    *,
    unit_tokens: int | str = 10000000,
    largest_shard: int | str = 4000000000,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Merge an index's shards into as few as can be, as a new version. It needs no corpus, and changes no answer."""

@overload
def compact(
    index: str,
    *,
    unit_tokens: int | str = 10000000,
    largest_shard: int | str = 4000000000,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Merge an index's shards into as few as can be, as a new version. It needs no corpus, and changes no answer."""

@overload
def concepts(
    data: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    name: str,
    concepts: Sequence[str] | str = [],
    layers: Sequence[int | Literal["all"]] | int | str = [],
    vectors: Sequence[Literal["mean", "linear", "kmeans", "kmeans-linear", "sae"]] | str = ["linear"],
    detectors: Sequence[
        Literal["superactivator", "sweep", "conformal", "max", "mean", "last", "random", "cls", "pooled", "prompt"]
    ]
    | str = ...,
    sparsities: Sequence[float] | float | str = ...,
    alpha: float = 0.05,
    penalty: float = 1.0,
    clusters: int = 1000,
    sae: _Path | None = None,
    sample_labels: bool = False,
    prompt_model: _Path | None = None,
    question: str | None = None,
    prompt_samples: int | str | None = None,
    explainers: Sequence[
        Literal["cosine", "lime", "kernelshap", "rise", "integrated-gradients", "grad-cam", "random", "all"]
    ]
    | str = [],
    explain_samples: int | str = 20,
    perturbations: int = 256,
    faithfulness: bool = True,
    preamble: str = "The train left the station at noon.",
    transfer: str | None = None,
    window: int = 510,
    whole_image: bool = False,
    supercategories: bool = False,
    text_column: str | None = None,
    label_columns: Sequence[str] | str = [],
    id_column: str | None = None,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    minus_one: Literal["auto", "label", "unlabelled"] = "auto",
    offset_unit: Literal["code-points", "utf-16", "utf-8"] | None = None,
    span_label: str | None = None,
    background: Sequence[str] | str = [],
    ignore: Sequence[str] | str = [],
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Fit a detector for each concept in labelled texts or images, score it, and save it."""

@overload
def concepts(
    data: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    name: str,
    concepts: Sequence[str] | str = [],
    layers: Sequence[int | Literal["all"]] | int | str = [],
    vectors: Sequence[Literal["mean", "linear", "kmeans", "kmeans-linear", "sae"]] | str = ["linear"],
    detectors: Sequence[
        Literal["superactivator", "sweep", "conformal", "max", "mean", "last", "random", "cls", "pooled", "prompt"]
    ]
    | str = ...,
    sparsities: Sequence[float] | float | str = ...,
    alpha: float = 0.05,
    penalty: float = 1.0,
    clusters: int = 1000,
    sae: _Path | None = None,
    sample_labels: bool = False,
    prompt_model: _Path | None = None,
    question: str | None = None,
    prompt_samples: int | str | None = None,
    explainers: Sequence[
        Literal["cosine", "lime", "kernelshap", "rise", "integrated-gradients", "grad-cam", "random", "all"]
    ]
    | str = [],
    explain_samples: int | str = 20,
    perturbations: int = 256,
    faithfulness: bool = True,
    preamble: str = "The train left the station at noon.",
    transfer: str | None = None,
    window: int = 510,
    whole_image: bool = False,
    supercategories: bool = False,
    text_column: str | None = None,
    label_columns: Sequence[str] | str = [],
    id_column: str | None = None,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    minus_one: Literal["auto", "label", "unlabelled"] = "auto",
    offset_unit: Literal["code-points", "utf-16", "utf-8"] | None = None,
    span_label: str | None = None,
    background: Sequence[str] | str = [],
    ignore: Sequence[str] | str = [],
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Fit a detector for each concept in labelled texts or images, score it, and save it."""

def count(
    index: str,
    text: str,
    *,
    documents: bool = False,
    by: str | None = None,
    substring: bool = False,
    ignore_case: bool = False,
    ignore_spacing: bool = False,
    whole_words: bool = False,
    and_: Sequence[str] | str = [],
    not_: Sequence[str] | str = [],
    where: Sequence[str] | Mapping[str, Any] = [],
    address: str | None = None,
    workspace: _Path | None = None,
) -> Count:
    """Count the occurrences of a text in an index."""

def demo(
    *,
    max_files: int | None = None,
    teacher: _Path = "distilbert/distilgpt2",
    encoder: _Path = "sentence-transformers/all-MiniLM-L6-v2",
    workspace: _Path | None = None,
) -> Tour:
    """Take the tour: every workflow on Python's standard library, ending with a report to open."""

@overload
def detect(
    saved: str,
    data: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    negatives: Sequence[_Path] | _Path | str | _InMemory = [],
    draw: Sequence[str] | str = [],
    name: str | None = None,
    concepts: Sequence[str] | str = [],
    vector: Literal["mean", "linear", "kmeans", "kmeans-linear", "sae"] | None = None,
    detector: Literal["superactivator", "sweep", "conformal", "max"] | None = None,
    model: _Path | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    alpha: float = 0.05,
    hold_rate: Literal["long", "all", "none"] = "long",
    token_spans: bool = False,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Apply a saved detector to new texts or images, and write the spans or boxes that it finds."""

@overload
def detect(
    saved: str,
    data: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    negatives: Sequence[_Path] | _Path | str | _InMemory = [],
    draw: Sequence[str] | str = [],
    name: str | None = None,
    concepts: Sequence[str] | str = [],
    vector: Literal["mean", "linear", "kmeans", "kmeans-linear", "sae"] | None = None,
    detector: Literal["superactivator", "sweep", "conformal", "max"] | None = None,
    model: _Path | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    alpha: float = 0.05,
    hold_rate: Literal["long", "all", "none"] = "long",
    token_spans: bool = False,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Apply a saved detector to new texts or images, and write the spans or boxes that it finds."""

@overload
def distill(
    corpus: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    name: str,
    teacher: _Path = "openai-community/gpt2",
    student: _Path | None = None,
    layers: int = 4,
    dimensions: int = 240,
    window: int = 256,
    loss: Literal["embedding", "pairwise"] = "embedding",
    tokens: int | str = 160000,
    teacher_dimensions: int = 256,
    epochs: float = 6,
    steps: int | str | None = None,
    batch_size: int = 4,
    learning_rate: float = 0.002,
    train_layers: bool = False,
    train_workers: int = 1,
    checkpoint_every: int | str = 100,
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Train a small matcher to rank positions as a language model does."""

@overload
def distill(
    corpus: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    name: str,
    teacher: _Path = "openai-community/gpt2",
    student: _Path | None = None,
    layers: int = 4,
    dimensions: int = 240,
    window: int = 256,
    loss: Literal["embedding", "pairwise"] = "embedding",
    tokens: int | str = 160000,
    teacher_dimensions: int = 256,
    epochs: float = 6,
    steps: int | str | None = None,
    batch_size: int = 4,
    learning_rate: float = 0.002,
    train_layers: bool = False,
    train_workers: int = 1,
    checkpoint_every: int | str = 100,
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Train a small matcher to rank positions as a language model does."""

def doctor(
    *,
    address: str | None = None,
    models: Sequence[str] | str = [],
    start_nodes: bool = False,
    workspace: _Path | None = None,
) -> Diagnosis:
    """Check what each node has and lacks, before a long job: versions, GPUs that work, the workspace and models."""

@overload
def embed(
    index: str,
    *,
    matcher: _Path | None = None,
    train_tokens: int | str = 8000000,
    fraction: float = 1,
    keep_vectors: bool = False,
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Add a fuzzy index to an index, for `corpus-fuzzy` and `search --fuzzy`."""

@overload
def embed(
    index: str,
    *,
    matcher: _Path | None = None,
    train_tokens: int | str = 8000000,
    fraction: float = 1,
    keep_vectors: bool = False,
    seed: int = 0,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Add a fuzzy index to an index, for `corpus-fuzzy` and `search --fuzzy`."""

@overload
def encode(
    *,
    responses: _Path | None = None,
    words: _Path | None = None,
    test: Sequence[str] | str = [],
    pairs: _Path | None = None,
    subjects: Sequence[str] | str = [],
    train: Sequence[str] | str = [],
    exclude: Sequence[str] | str = [],
    setting: Literal["text", "forecast", "released"] = "text",
    arrays: Sequence[str] | str = [],
    dimensions: int = 100,
    components: int = 100,
    neighbours: int = 50,
    delays: Sequence[int] | int | str = [1, 2, 3, 4],
    preset: Literal["lebel"] | None = None,
    tr: float | None = None,
    audio_onset: float | None = None,
    trim: Sequence[int] | int | str = [0],
    slack: float = 30,
    milliseconds: bool = False,
    tier: str | None = None,
    word_column: str | None = None,
    durations: Literal["auto", "use", "ignore"] = "auto",
    regions: Sequence[str] | str = [],
    mask: _Path | None = None,
    atlas: _Path | None = None,
    anatomy: _Path | None = None,
    confounds: Sequence[str] | str = [],
    denoise: Literal["simple", "scrubbing", "compcor"] | None = None,
    detrend: bool = False,
    high_pass: float | None = None,
    penalties: Sequence[float] | float | str = ...,
    weightings: int = 10,
    folds: int = 5,
    gap: int = 10,
    block_volumes: int = 10,
    permutations: int | str = 5000,
    block_voxels: int | str = 2048,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    seed: int = 0,
    name: str | None = None,
    features: Sequence[Literal["rate", "embedding", "llm", "induction", "concepts"]] | str = ["rate", "embedding"],
    embeddings: _Path = "openai-community/gpt2",
    llm: _Path = "openai-community/gpt2",
    layer: Sequence[int] | int | str | None = None,
    context: int = 256,
    matcher: _Path | None = None,
    threshold: int = 5,
    detector: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Predict each voxel's response from the words that were heard, and score that on held-out stories."""

@overload
def encode(
    *,
    responses: _Path | None = None,
    words: _Path | None = None,
    test: Sequence[str] | str = [],
    pairs: _Path | None = None,
    subjects: Sequence[str] | str = [],
    train: Sequence[str] | str = [],
    exclude: Sequence[str] | str = [],
    setting: Literal["text", "forecast", "released"] = "text",
    arrays: Sequence[str] | str = [],
    dimensions: int = 100,
    components: int = 100,
    neighbours: int = 50,
    delays: Sequence[int] | int | str = [1, 2, 3, 4],
    preset: Literal["lebel"] | None = None,
    tr: float | None = None,
    audio_onset: float | None = None,
    trim: Sequence[int] | int | str = [0],
    slack: float = 30,
    milliseconds: bool = False,
    tier: str | None = None,
    word_column: str | None = None,
    durations: Literal["auto", "use", "ignore"] = "auto",
    regions: Sequence[str] | str = [],
    mask: _Path | None = None,
    atlas: _Path | None = None,
    anatomy: _Path | None = None,
    confounds: Sequence[str] | str = [],
    denoise: Literal["simple", "scrubbing", "compcor"] | None = None,
    detrend: bool = False,
    high_pass: float | None = None,
    penalties: Sequence[float] | float | str = ...,
    weightings: int = 10,
    folds: int = 5,
    gap: int = 10,
    block_volumes: int = 10,
    permutations: int | str = 5000,
    block_voxels: int | str = 2048,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    seed: int = 0,
    name: str | None = None,
    features: Sequence[Literal["rate", "embedding", "llm", "induction", "concepts"]] | str = ["rate", "embedding"],
    embeddings: _Path = "openai-community/gpt2",
    llm: _Path = "openai-community/gpt2",
    layer: Sequence[int] | int | str | None = None,
    context: int = 256,
    matcher: _Path | None = None,
    threshold: int = 5,
    detector: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Predict each voxel's response from the words that were heard, and score that on held-out stories."""

@overload
def evaluate(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    methods: Sequence[Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture", "llm", "llm+corpus"]]
    | str
    | None = None,
    context_length: Sequence[int | str] | int | str = [1024],
    stride: int | str | None = None,
    max_tokens: int | str | None = None,
    threshold: Sequence[int] | int | str = [5],
    llm: _Path | None = None,
    llm_weight: float = 0.8,
    ablate: bool = False,
    typos: float = 0,
    fit_gate: Sequence[_Path] | _Path | str | _InMemory = [],
    fit_tokens: int | str = 50000,
    seed: int = 0,
    name: str | None = None,
    index: str | None = None,
    tokenizer: _Path | None = None,
    matcher: _Path | None = None,
    gate: str | None = None,
    classic_gate: bool = False,
    gim_rule: Literal["gated", "paper"] | None = None,
    temperature: float | None = None,
    corpus_temperature: float = 0.04,
    neighbours: int = 256,
    probes: int = 16,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Score next-token prediction on texts."""

@overload
def evaluate(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    methods: Sequence[Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture", "llm", "llm+corpus"]]
    | str
    | None = None,
    context_length: Sequence[int | str] | int | str = [1024],
    stride: int | str | None = None,
    max_tokens: int | str | None = None,
    threshold: Sequence[int] | int | str = [5],
    llm: _Path | None = None,
    llm_weight: float = 0.8,
    ablate: bool = False,
    typos: float = 0,
    fit_gate: Sequence[_Path] | _Path | str | _InMemory = [],
    fit_tokens: int | str = 50000,
    seed: int = 0,
    name: str | None = None,
    index: str | None = None,
    tokenizer: _Path | None = None,
    matcher: _Path | None = None,
    gate: str | None = None,
    classic_gate: bool = False,
    gim_rule: Literal["gated", "paper"] | None = None,
    temperature: float | None = None,
    corpus_temperature: float = 0.04,
    neighbours: int = 256,
    probes: int = 16,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Score next-token prediction on texts."""

def explain(
    text: str,
    *,
    method: Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture"] | None = None,
    threshold: int = 5,
    html: _Path | None = None,
    top: int = 5,
    spans: int = 3,
    index: str | None = None,
    tokenizer: _Path | None = None,
    matcher: _Path | None = None,
    gate: str | None = None,
    classic_gate: bool = False,
    gim_rule: Literal["gated", "paper"] | None = None,
    temperature: float | None = None,
    corpus_temperature: float = 0.04,
    neighbours: int = 256,
    probes: int = 16,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workspace: _Path | None = None,
) -> Explanation:
    """Predict the token after a text, and show the spans behind the prediction."""

def export(
    adapter: str,
    folder: _Path,
    *,
    dtype: Literal["float32", "bfloat16", "float16"] | None = None,
    workspace: _Path | None = None,
) -> Export:
    """Merge an adapter into its model, and write a plain transformers folder."""

@overload
def finetune(
    tasks: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    variants: Sequence[Literal["off", "small", "large", "gim", "small+gim", "large+gim", "gim-control"]] | str = [
        "off",
        "small",
        "large",
    ],
    seeds: Sequence[int] | int | str = [0],
    learning_rate: Sequence[float] | float | str = [0.001],
    kernel_learning_rate: Sequence[float] | float | str = [0.1],
    rank: Sequence[int] | int | str = [16],
    max_examples: int | str | None = None,
    max_scored: int | str | None = None,
    max_length: int | str | None = None,
    max_new_tokens: int | str = 256,
    pack: bool = False,
    quantize: Literal["4bit", "8bit"] | None = None,
    sharded: bool = False,
    stop_early: bool = False,
    kernel_layers: Sequence[int | Literal["all"]] | int | str = [0],
    kernel_size: int | None = None,
    share_kernels: bool = False,
    causal: Literal["shrink", "truncate", "left", "none"] | None = None,
    kind: Literal["classification", "regression", "choice", "generation", "text", "chat"] | None = None,
    chat_template: _Path | None = None,
    text_columns: Sequence[str] | str = [],
    label_column: str | None = None,
    split: str | None = None,
    skip_bad_records: bool = False,
    minus_one: Literal["auto", "label", "unlabelled"] = "auto",
    name: str | None = None,
    dtype: Literal["float32", "bfloat16"] | None = None,
    encoding: str | None = None,
    epochs: float = 2,
    steps: int | str | None = None,
    batch_size: int = 16,
    lora_targets: Sequence[str] | str = [],
    gradient_checkpointing: bool = False,
    train_workers: int = 1,
    trials_per_pass: int | str | None = None,
    checkpoint_every: int | str | None = None,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Fine-tune with LoRA, with kernels and without: one trial for each task, variant and seed."""

@overload
def finetune(
    tasks: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path,
    variants: Sequence[Literal["off", "small", "large", "gim", "small+gim", "large+gim", "gim-control"]] | str = [
        "off",
        "small",
        "large",
    ],
    seeds: Sequence[int] | int | str = [0],
    learning_rate: Sequence[float] | float | str = [0.001],
    kernel_learning_rate: Sequence[float] | float | str = [0.1],
    rank: Sequence[int] | int | str = [16],
    max_examples: int | str | None = None,
    max_scored: int | str | None = None,
    max_length: int | str | None = None,
    max_new_tokens: int | str = 256,
    pack: bool = False,
    quantize: Literal["4bit", "8bit"] | None = None,
    sharded: bool = False,
    stop_early: bool = False,
    kernel_layers: Sequence[int | Literal["all"]] | int | str = [0],
    kernel_size: int | None = None,
    share_kernels: bool = False,
    causal: Literal["shrink", "truncate", "left", "none"] | None = None,
    kind: Literal["classification", "regression", "choice", "generation", "text", "chat"] | None = None,
    chat_template: _Path | None = None,
    text_columns: Sequence[str] | str = [],
    label_column: str | None = None,
    split: str | None = None,
    skip_bad_records: bool = False,
    minus_one: Literal["auto", "label", "unlabelled"] = "auto",
    name: str | None = None,
    dtype: Literal["float32", "bfloat16"] | None = None,
    encoding: str | None = None,
    epochs: float = 2,
    steps: int | str | None = None,
    batch_size: int = 16,
    lora_targets: Sequence[str] | str = [],
    gradient_checkpointing: bool = False,
    train_workers: int = 1,
    trials_per_pass: int | str | None = None,
    checkpoint_every: int | str | None = None,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Fine-tune with LoRA, with kernels and without: one trial for each task, variant and seed."""

@overload
def generate(
    prompts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path | None = None,
    adapter: str | None = None,
    draft: Sequence[Literal["none", "gim", "gim-tree", "prompt-lookup", "assistant"]] | str = ["none", "gim"],
    index: str | None = None,
    matcher: _Path | None = None,
    assistant: _Path | None = None,
    lookup_tokens: Sequence[int] | int | str = [10],
    max_new_tokens: int | str = 128,
    temperature: float = 0,
    top_p: float = 1,
    top_k: int = 0,
    stop: Sequence[str] | str = [],
    no_chat: bool = False,
    text_column: str | None = None,
    system_column: str | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    seed: int = 0,
    name: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Continue prompts with speculative decoding, and compare kinds of draft."""

@overload
def generate(
    prompts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path | None = None,
    adapter: str | None = None,
    draft: Sequence[Literal["none", "gim", "gim-tree", "prompt-lookup", "assistant"]] | str = ["none", "gim"],
    index: str | None = None,
    matcher: _Path | None = None,
    assistant: _Path | None = None,
    lookup_tokens: Sequence[int] | int | str = [10],
    max_new_tokens: int | str = 128,
    temperature: float = 0,
    top_p: float = 1,
    top_k: int = 0,
    stop: Sequence[str] | str = [],
    no_chat: bool = False,
    text_column: str | None = None,
    system_column: str | None = None,
    id_column: str | None = None,
    encoding: str | None = None,
    skip_bad_records: bool = False,
    seed: int = 0,
    name: str | None = None,
    gpus: float | None = None,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Continue prompts with speculative decoding, and compare kinds of draft."""

@overload
def index(
    corpus: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    name: str,
    tokenizer: _Path = "openai-community/gpt2",
    revision: str | None = None,
    unit_tokens: int | str = 10000000,
    largest_shard: int | str = 4000000000,
    shard_tokens: int | str | None = None,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Build the exact index of a corpus."""

@overload
def index(
    corpus: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    name: str,
    tokenizer: _Path = "openai-community/gpt2",
    revision: str | None = None,
    unit_tokens: int | str = 10000000,
    largest_shard: int | str = 4000000000,
    shard_tokens: int | str | None = None,
    text_column: str | None = None,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Build the exact index of a corpus."""

def jobs(
    *, follow: str | None = None, stop: str | None = None, address: str | None = None, workspace: _Path | None = None
) -> Table | Submission:
    """List a cluster's Ray jobs, or follow or stop one."""

@overload
def ngrams(
    index: str,
    *,
    length: Sequence[int] | int | str,
    top: int | str = 20,
    skip_punctuation: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """List the most frequent n-grams of an index, with their exact counts."""

@overload
def ngrams(
    index: str,
    *,
    length: Sequence[int] | int | str,
    top: int | str = 20,
    skip_punctuation: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """List the most frequent n-grams of an index, with their exact counts."""

def remove(
    items: Sequence[str] | str = [],
    *more: str,
    older_than: float | None = None,
    dry_run: bool = False,
    workspace: _Path | None = None,
) -> Removal:
    """Remove artifacts, versions, runs or reusable work. There is no way back."""

def report(
    run: str = "latest",
    other: str | None = None,
    *,
    out: _Path | None = None,
    rows: int = 50,
    workspace: _Path | None = None,
) -> Report:
    """Write a run's findings, figures, evidence and tables as one HTML page, or compare two runs."""

def run(
    study: _Path,
    *,
    set: Sequence[str] | str = [],
    only: Sequence[str] | str = [],
    parallel: int = 4,
    check: bool = False,
    dry_run: bool = False,
    address: str | None = None,
    workers: int | None = None,
    workspace: _Path | None = None,
) -> Run | StudyPlan:
    """Run the steps of a study file, side by side where they do not need each other."""

def runs(*, limit: int | None = None, workspace: _Path | None = None) -> Table:
    """List the workspace's runs, newest first."""

def search(
    index: str,
    text: str,
    *,
    limit: int | None = 10,
    context: int = 12,
    fuzzy: bool = False,
    documents: bool = False,
    offset: int = 0,
    sample: int | None = None,
    seed: int = 0,
    substring: bool = False,
    ignore_case: bool = False,
    ignore_spacing: bool = False,
    whole_words: bool = False,
    and_: Sequence[str] | str = [],
    not_: Sequence[str] | str = [],
    where: Sequence[str] | Mapping[str, Any] = [],
    address: str | None = None,
    probes: int = 16,
    workspace: _Path | None = None,
) -> Search | FuzzySearch:
    """Show the occurrences of a text in an index, in context and with their documents."""

def sql(
    query: str, *, index: Sequence[str] | str = [], address: str | None = None, workspace: _Path | None = None
) -> Table:
    """Query the result tables, or the documents of an index, with DuckDB."""

@overload
def style(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path = "distilbert/distilgpt2",
    features: Sequence[Literal["twiker", "gradient", "counts", "pos", "embedding", "delta"]] | str = [
        "twiker",
        "pos",
        "embedding",
        "delta",
    ],
    parts: int = 3,
    labels: _Path | None = None,
    clusters: int | None = None,
    tokens: int | str = 16384,
    window: int = 256,
    samples: int | str | None = None,
    strip: str | None = None,
    train: Literal["kernels", "lora", "full"] = "kernels",
    learning_rate: float = 0.001,
    kernel_learning_rate: float = 0.1,
    epochs: float = 1,
    plain_epochs: float = 0,
    batch_size: int = 1,
    seed: int = 0,
    name: str | None = None,
    dtype: Literal["float32", "bfloat16"] | None = None,
    encoding: str | None = None,
    steps: int | str | None = None,
    lora_targets: Sequence[str] | str = [],
    gradient_checkpointing: bool = False,
    train_workers: int = 1,
    trials_per_pass: int | str | None = None,
    checkpoint_every: int | str | None = None,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Cluster the parts of texts by the kernels that are learned on each, or by the kernels' gradient."""

@overload
def style(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    model: _Path = "distilbert/distilgpt2",
    features: Sequence[Literal["twiker", "gradient", "counts", "pos", "embedding", "delta"]] | str = [
        "twiker",
        "pos",
        "embedding",
        "delta",
    ],
    parts: int = 3,
    labels: _Path | None = None,
    clusters: int | None = None,
    tokens: int | str = 16384,
    window: int = 256,
    samples: int | str | None = None,
    strip: str | None = None,
    train: Literal["kernels", "lora", "full"] = "kernels",
    learning_rate: float = 0.001,
    kernel_learning_rate: float = 0.1,
    epochs: float = 1,
    plain_epochs: float = 0,
    batch_size: int = 1,
    seed: int = 0,
    name: str | None = None,
    dtype: Literal["float32", "bfloat16"] | None = None,
    encoding: str | None = None,
    steps: int | str | None = None,
    lora_targets: Sequence[str] | str = [],
    gradient_checkpointing: bool = False,
    train_workers: int = 1,
    trials_per_pass: int | str | None = None,
    checkpoint_every: int | str | None = None,
    gpus: float | None = None,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Cluster the parts of texts by the kernels that are learned on each, or by the kernels' gradient."""

def submit(
    command: Sequence[str] | str,
    *more: str,
    detach: bool = False,
    ship_mb: float = 100,
    address: str | None = None,
    workspace: _Path | None = None,
) -> Submission:
    """Run any command as a Ray job, follow its log, and exit as it does. `jobs` lists and stops them."""

@overload
def trace(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    index: str,
    min_length: int | str = 8,
    fields: Sequence[str] | str = [],
    name: str | None = None,
    rare: bool = False,
    rare_share: float = 0.05,
    span_documents: int = 10,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[False] = False,
    workspace: _Path | None = None,
) -> Run:
    """Find the spans of texts, or of each record of a benchmark, that occur verbatim in an index."""

@overload
def trace(
    texts: Sequence[_Path] | _Path | _InMemory,
    *more: _Path,
    index: str,
    min_length: int | str = 8,
    fields: Sequence[str] | str = [],
    name: str | None = None,
    rare: bool = False,
    rare_share: float = 0.05,
    span_documents: int = 10,
    format: Literal["auto", "text", "jsonl", "csv", "parquet"] = "auto",
    encoding: str | None = None,
    text_documents: Literal["file", "paragraph", "line"] = "file",
    id_column: str | None = None,
    skip_bad_records: bool = False,
    address: str | None = None,
    workers: int | None = None,
    dry_run: Literal[True],
    workspace: _Path | None = None,
) -> Plan:
    """Find the spans of texts, or of each record of a benchmark, that occur verbatim in an index."""

def ui(*, port: int = 5000, workspace: _Path | None = None) -> dict[str, str]:
    """Serve the MLflow UI for the workspace, until Ctrl-C."""

def usage(*, workspace: _Path | None = None) -> Table:
    """List what the workspace holds, with sizes: artifacts' versions, runs, and finished work that a rerun reuses."""

def verify(*, address: str | None = None, workspace: _Path | None = None) -> Verification:
    """Check every stored file against its checksum."""
