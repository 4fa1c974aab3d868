"""Each command's settings. This module imports nothing heavy, so that help and mistakes come at once."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.workflows.engine.config import COMMA_SEPARATED, WITHOUT_REPEATS, Amount, Config, Paths, PathText, Text
from spanwise.workflows.settings import RecordsConfig, TextsConfig

DEFAULT_TOKENIZER = "openai-community/gpt2"

Method = Literal["infinigram", "exact", "gim"]

_FILES = "Text, JSONL or Parquet: files, folders or globs."
_INDEX = "An index: NAME, or NAME@VERSION."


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


class CountConfig(Config):
    """Count the occurrences of a text in an index."""

    arguments = ("index", "text")
    index: Text = Field(description=_INDEX)
    text: Text = Field(min_length=1, description="The text. Most words need their leading space: ' the cat'.")


class SearchConfig(CountConfig):
    """Show the occurrences of a text in an index, in context and with their documents."""

    limit: int = Field(10, ge=0, description="How many occurrences to show.")
    context: int = Field(12, ge=0, lt=1 << 40, description="How many tokens to show on either side.")


class SourcesConfig(Config):
    """What predictions may draw on."""

    index: Text | None = Field(None, description=f"{_INDEX} Without one, only the context is searched.")
    tokenizer: PathText | None = Field(None, description="A tokenizer. Default: the index's, else GPT-2's.")


class ExplainConfig(SourcesConfig):
    """Predict the token after a text, and show the spans behind the prediction."""

    arguments = ("text",)
    text: Text = Field(min_length=1, description="The text to continue.")
    method: Method = Field("gim", description="How to predict.")
    top: int = Field(5, gt=0, description="How many candidate tokens to show.")
    spans: int = Field(3, ge=0, description="How many spans to show for each candidate.")


class EvaluateConfig(SourcesConfig, TextsConfig):
    """Score next-token prediction on texts.

    Each file is a data set, and so is each folder as a whole.
    """

    arguments = ("texts",)
    texts: Paths = Field(description=_FILES)
    methods: Annotated[list[Method], COMMA_SEPARATED, WITHOUT_REPEATS] | None = Field(
        None, min_length=1, description="The methods to score. Default: all that the other settings allow."
    )
    context_length: Annotated[list[Annotated[Amount, Field(ge=2)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [1024], min_length=1, description="The tokens in a window; several lengths are each scored."
    )
    stride: Amount | None = Field(None, description="The tokens from one window to the next. Default: half a window.")
    max_tokens: Amount | None = Field(None, description="Score only the first so many positions of each data set.")
    seed: int = Field(0, ge=0, description="Seeds the bootstrap.")
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")

    @model_validator(mode="after")
    def _windows_overlap(self) -> Self:
        if self.stride and self.stride >= min(self.context_length):
            raise ValueError(f"--stride {self.stride} leaves no context: it must be less than --context-length.")
        return self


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


class RunsConfig(Config):
    """List the workspace's runs, newest first."""

    limit: int | None = Field(None, gt=0, description="How many runs to list. Default: all.")


class SqlConfig(Config):
    """Query the result tables with DuckDB."""

    arguments = ("query",)
    query: Text = Field(min_length=1, description="The SQL. `show tables` lists what there is.")


class UiConfig(Config):
    """Serve the MLflow UI for the workspace, until Ctrl-C."""

    port: int = Field(5000, gt=0, lt=65536, description="The port, on 127.0.0.1.")


class VerifyConfig(Config):
    """Check every stored file against its checksum.

    What is damaged is marked, so that the command that made it rebuilds that part and nothing else.
    """


class DemoConfig(Config):
    """Take the tour: index Python's standard library, score held-out files, explain a prediction, query the scores."""

    max_files: int | None = Field(None, ge=2, description="Use only so many of the library's files.")
