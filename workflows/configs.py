"""The settings of GIM's and the kernels' commands. Nothing heavy is imported, so help and mistakes come at once."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from spanwise.storage.labelled.layouts import Kind
from spanwise.tasks.twiker.design import Causal
from spanwise.workflows.engine.config import (
    COMMA_SEPARATED,
    WITHOUT_REPEATS,
    Amount,
    Config,
    DataPath,
    Paths,
    PathText,
    Text,
)
from spanwise.workflows.settings import (
    MODEL,
    DeviceConfig,
    NeighboursConfig,
    PrecisionConfig,
    RecordsConfig,
    Seed,
    TextsConfig,
    TrialsConfig,
)

DEFAULT_TOKENIZER = "openai-community/gpt2"

Method = Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture"]
ModelMethod = Literal[Method, "llm", "llm+corpus"]
Variant = Literal["off", "small", "large", "gim", "small+gim", "large+gim"]
DEFAULT_THRESHOLD = 5
Rates = Annotated[list[Annotated[float, Field(gt=0)]], COMMA_SEPARATED, WITHOUT_REPEATS, Field(min_length=1)]

_FILES = "Text, JSONL or Parquet: files, folders or globs."
_INDEX = "An index: NAME, or NAME@VERSION."
_MATCHER = f"A distilled matcher's name, or a language model to use directly: {MODEL}."


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


class IndexConfig(TextsConfig):
    """Build the exact index of a corpus.

    Run again, it builds only the shards that are new, changed or damaged.
    """

    arguments = ("corpus",)
    corpus: Paths = Field(description=_FILES)
    name: Text = Field(description="What to call the index.")
    tokenizer: PathText = Field(DEFAULT_TOKENIZER, description="A hub name, a folder or a tokenizer.json.")
    revision: Text | None = Field(None, description="The tokenizer's revision on the hub.")
    shard_tokens: Amount = Field(
        10_000_000, description="About how many tokens a shard holds. Queries take time in proportion to the shards."
    )


class HostedConfig(Config):
    """A question for an index, which may stay on a cluster."""

    address: Text | None = Field(
        None,
        description="A Ray cluster, as HOST:PORT or auto, whose nodes hold the shards. Default: this machine does.",
    )


class CountConfig(HostedConfig):
    """Count the occurrences of a text in an index."""

    arguments = ("index", "text")
    index: Text = Field(description=_INDEX)
    text: Text = Field(min_length=1, description="The text. Most words need their leading space: ' the cat'.")


class SearchConfig(CountConfig, NeighboursConfig):
    """Show the occurrences of a text in an index, in context and with their documents."""

    limit: int = Field(10, ge=0, description="How many occurrences to show.")
    context: int = Field(12, ge=0, lt=1 << 40, description="How many tokens to show on either side.")
    fuzzy: bool = Field(False, description="Find passages that continue alike, in the fuzzy index that `embed` built.")


class SourcesConfig(NeighboursConfig, PrecisionConfig):
    """What predictions may draw on."""

    index: Text | None = Field(None, description=f"{_INDEX} Without one, only the context is searched.")
    tokenizer: PathText | None = Field(None, description="A tokenizer. Default: the index's, else GPT-2's.")
    matcher: PathText | None = Field(None, description=f"{_MATCHER} Without one, only exact matches are used.")
    gate: Text | None = Field(
        None, description="A gate that `evaluate --fit-gate` stored. Default: the one that ships."
    )
    temperature: float | None = Field(
        None, ge=1e-3, description="Of the context's fuzzy weights. Default: 0.04, or 0.1 with a model as matcher."
    )
    corpus_temperature: float = Field(0.04, ge=1e-3, description="Of the fuzzy weights in the corpus.")
    neighbours: int = Field(256, gt=0, le=16384, description="How many corpus positions `corpus-fuzzy` weighs.")


class ExplainConfig(SourcesConfig, HostedConfig):
    """Predict the token after a text, and show the spans behind the prediction."""

    arguments = ("text",)
    text: Text = Field(min_length=1, description="The text to continue.")
    method: Method | None = Field(None, description="How to predict. Default: mixture with a matcher, else gim.")
    threshold: int = Field(DEFAULT_THRESHOLD, ge=0, description="The shortest exact match that gim prefers to fuzzy.")
    html: PathText | None = Field(None, description="Also write the explanation to this file, as one page.")
    top: int = Field(5, gt=0, description="How many candidate tokens to show.")
    spans: int = Field(3, ge=0, description="How many spans to show for each candidate and source.")


class EvaluateConfig(SourcesConfig, DeviceConfig, TextsConfig):
    """Score next-token prediction on texts.

    Each file is a data set, and so is each folder as a whole.
    """

    arguments = ("texts",)
    texts: Paths = Field(description=_FILES)
    methods: Annotated[list[ModelMethod], COMMA_SEPARATED, WITHOUT_REPEATS] | None = Field(
        None, min_length=1, description="The methods to score. Default: all that the other settings allow."
    )
    context_length: Annotated[list[Annotated[Amount, Field(ge=2)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [1024], min_length=1, description="The tokens in a window; several lengths are each scored."
    )
    stride: Amount | None = Field(None, description="The tokens from one window to the next. Default: half a window.")
    max_tokens: Amount | None = Field(None, description="Score only the first so many positions of each data set.")
    threshold: Annotated[list[Annotated[int, Field(ge=0, lt=1 << 40)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [DEFAULT_THRESHOLD], min_length=1, description="The shortest exact match that gim prefers to fuzzy; or several."
    )
    llm: PathText | None = Field(None, description=f"A language model to score beside the methods: {MODEL}.")
    llm_weight: float = Field(0.8, gt=0, lt=1, description="The model's weight in llm+corpus.")
    ablate: bool = Field(False, description="Also score gim and mixture with each source dropped in turn.")
    typos: float = Field(0, ge=0, le=1, description="First put a typo into this share of the texts' words.")
    fit_gate: Annotated[list[DataPath], COMMA_SEPARATED] = Field(
        [], description="Refit the mixture's gate on these texts, and store it as --gate, or else as `fitted`."
    )
    fit_tokens: Amount = Field(50_000, description="Fit the gate on the first so many positions of each data set.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seeds the bootstrap, the typos and the gate's fit.")
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")

    @model_validator(mode="after")
    def _windows_overlap(self) -> Self:
        if self.stride and self.stride >= min(self.context_length):
            raise ValueError(f"--stride {self.stride} leaves no context: it must be less than --context-length.")
        return self


class DistillConfig(DeviceConfig, TextsConfig):
    """Train a small matcher to rank positions as a language model does.

    Run again after a stop, it goes on from its last checkpoint.
    """

    arguments = ("corpus",)
    corpus: Paths = Field(description=_FILES)
    name: Text = Field(description="What to call the matcher.")
    teacher: PathText = Field(DEFAULT_TOKENIZER, description=f"A causal language model: {MODEL}.")
    student: PathText | None = Field(
        None, description="The model whose first layers start the student. Default: the teacher."
    )
    layers: int = Field(4, gt=0, description="The student's layers.")
    dimensions: int = Field(240, gt=0, le=2048, description="The length of its vectors.")
    window: int = Field(256, ge=8, description="The most tokens that it reads at once.")
    loss: Literal["embedding", "pairwise"] = Field("embedding", description="What it learns to match.")
    tokens: Amount = Field(160_000, description="How many tokens of the corpus the teacher reads.")
    epochs: float = Field(6, gt=0, description="How often the student reads them.")
    steps: Amount | None = Field(None, description="A number of steps, in place of --epochs.")
    batch_size: int = Field(4, gt=0, description="The windows in a step, over all workers.")
    learning_rate: float = Field(2e-3, gt=0, description="The head's, at its peak.")
    train_layers: bool = Field(False, description="Train the student's layers too, and not only its head. For GPUs.")
    train_workers: int = Field(1, gt=0, description="How many Ray Train workers share each batch.")
    checkpoint_every: Amount = Field(100, description="The steps between checkpoints.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seeds the head and the order of the windows.")

    @model_validator(mode="after")
    def _workers_share_evenly(self) -> Self:
        if self.batch_size % self.train_workers:
            raise ValueError(
                f"--batch-size {self.batch_size} must be a multiple of --train-workers {self.train_workers}."
            )
        return self


class EmbedConfig(DeviceConfig):
    """Add a fuzzy index to an index, for `corpus-fuzzy` and `search --fuzzy`.

    Run again, it embeds only what is new or unfinished.
    """

    arguments = ("index",)
    index: Text = Field(description=_INDEX)
    matcher: PathText = Field(description=_MATCHER)
    fraction: float = Field(1, gt=0, le=1, description="The share of the corpus to cover, spread evenly over it.")
    keep_vectors: bool = Field(False, description="Keep the uncompressed vectors too, under units/corpus-vectors.")
    seed: int = Field(0, ge=0, description="Seeds the quantiser.")


class TraceConfig(RecordsConfig):
    """Find the spans of texts, or of each record of a benchmark, that occur verbatim in an index."""

    arguments = ("texts",)
    texts: Paths = Field(description=_FILES)
    index: Text = Field(description=_INDEX)
    min_length: Amount = Field(8, description="The fewest tokens that count as a span.")
    fields: Annotated[list[Text], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [], description="The fields of each record to trace, such as question,choices.text. Default: its text."
    )
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")


class FinetuneConfig(TrialsConfig):
    """Fine-tune with LoRA, with kernels and without: one trial for each task, variant and seed.

    Run again, it does only the trials that are missing, each from its last checkpoint.
    """

    arguments = ("tasks",)
    tasks: Paths = Field(description="For each task, a folder with its train and dev files, or a single file.")
    model: PathText = Field(description=f"A causal language model or a text encoder: {MODEL}.")
    variants: Annotated[list[Variant], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        ["off", "small", "large"], min_length=1, description="What to compare: kernels, a GIM head, or both."
    )
    seeds: Annotated[list[Seed], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [0], min_length=1, description="Each seeds a head, LoRA and the order of the examples."
    )
    learning_rate: Rates = Field([1e-3], description="LoRA's and the head's, at its peak; or several.")
    kernel_learning_rate: Rates = Field([0.1], description="The kernels', at its peak; or several.")
    rank: Annotated[list[Annotated[int, Field(gt=0, le=4096)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [16], min_length=1, description="LoRA's rank, or several. Its alpha is twice that."
    )
    max_examples: Amount | None = Field(None, description="Use a random sample of at most so many from each split.")
    max_scored: Amount | None = Field(None, description="The same for the scored split. Default: --max-examples.")
    max_length: Annotated[Amount, Field(ge=8)] | None = Field(
        None, description="The tokens kept of an input. Default: 128 for classification and regression, else 256."
    )
    max_new_tokens: Amount = Field(256, description="The most tokens in an answer.")
    kernel_layers: Annotated[list[int | Literal["all"]], COMMA_SEPARATED] = Field(
        [0], description="The layers with kernels, or all."
    )
    kernel_size: int | None = Field(None, le=63, description="An odd size, in place of each variant's own.")
    share_kernels: bool = Field(False, description="Give all those layers one table.")
    causal: Causal | None = Field(None, description="What a token near the query reads. Default: shrink, or none.")
    kind: Kind | None = Field(None, description="The kind of task. Default: told from the columns.")
    text_columns: Annotated[list[Text], COMMA_SEPARATED] = Field([], description="The input's columns. Default: found.")
    label_column: Text | None = Field(None, description="The column to predict. Default: found.")
    split: Text | None = Field(
        None, description="The split to score, such as dev_mismatched. Default: dev or the like."
    )
    skip_bad_records: bool = Field(False, description="Leave out records that cannot be read, and count them.")
    name: Text | None = Field(None, description="What to call the run. It also starts each adapter's name.")

    @property
    def kernels(self) -> dict[str, Any]:
        layers = "all" if "all" in self.kernel_layers else self.kernel_layers
        return {"layers": layers, "size": self.kernel_size, "share": self.share_kernels, "causal": self.causal}


class StyleConfig(TrialsConfig):
    """Learn kernels on each part of each text, and cluster the parts by how their parts of speech deviate."""

    arguments = ("texts",)
    texts: Paths = Field(description="Plain English texts: files, folders or globs.")
    model: PathText = Field("distilbert/distilgpt2", description=f"A causal language model: {MODEL}.")
    parts: int = Field(3, gt=0, le=1000, description="How many parts each text is cut into.")
    labels: DataPath | None = Field(None, description="A table with the columns file and label. Default: the stems.")
    clusters: int | None = Field(None, ge=2, description="How many clusters to find. Default: one for each label.")
    tokens: Amount = Field(16384, description="The tokens sampled from each part, if the shortest has so many.")
    window: int = Field(256, ge=8, description="The tokens in a sample.")
    strip: Annotated[Text, AfterValidator(_compiles)] | None = Field(
        None, description="A regular expression for what is not the text, such as footnotes."
    )
    train: Literal["kernels", "lora"] = Field("kernels", description="Train the kernels alone, or LoRA with them.")
    learning_rate: float = Field(1e-3, gt=0, description="LoRA's, at its peak.")
    kernel_learning_rate: float = Field(0.1, gt=0, description="The kernels', at its peak.")
    epochs: float = Field(1, gt=0, description="How often a trial reads its samples.")
    batch_size: int = Field(1, gt=0, description="The samples in a step.")
    seed: Seed = Field(0, description="Seeds the training and the k-means starts.")
    name: Text | None = Field(None, description="What to call the run. Default: after its texts.")
