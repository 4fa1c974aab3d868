"""The settings of the commands that build, query and score an index or a matcher."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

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
    FILES,
    GPT2,
    MODEL,
    DeviceConfig,
    NeighboursConfig,
    PrecisionConfig,
    RecordsConfig,
    TextsConfig,
)

Method = Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture"]
ModelMethod = Literal[Method, "llm", "llm+corpus"]

DEFAULT_THRESHOLD = 5


_INDEX = "An index: NAME, or NAME@VERSION."
_MATCHER = f"A distilled matcher's name, or a language model to use directly: {MODEL}."


class IndexConfig(TextsConfig):
    """Build the exact index of a corpus.

    Run again, it builds only the shards that are new, changed or damaged.
    """

    arguments = ("corpus",)
    corpus: Paths = Field(description=FILES)
    name: Text = Field(description="What to call the index.")
    tokenizer: PathText = Field(GPT2, description="A hub name, a folder or a tokenizer.json.")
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
    texts: Paths = Field(description=FILES)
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
    corpus: Paths = Field(description=FILES)
    name: Text = Field(description="What to call the matcher.")
    teacher: PathText = Field(GPT2, description=f"A causal language model: {MODEL}.")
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
    texts: Paths = Field(description=FILES)
    index: Text = Field(description=_INDEX)
    min_length: Amount = Field(8, description="The fewest tokens that count as a span.")
    fields: Annotated[list[Text], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [], description="The fields of each record to trace, such as question,choices.text. Default: its text."
    )
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")
