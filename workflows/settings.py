"""Groups of settings that several commands share. No config imports anything heavy, so help comes at once."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, field_validator

from spanwise.storage.readers.formats.options import Format, ReadOptions, TextDocuments
from spanwise.workflows.config import ADDED, CLUSTER, Config, PathText, Text, WorkflowConfig


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("Python knows no such encoding") from None
    return codecs.lookup(name).name


Encoding = Annotated[str, AfterValidator(_known_encoding)]
Seed = Annotated[int, Field(ge=0, lt=1 << 32)]
Dtype = Literal["float32", "bfloat16", "float16"]

GPT2 = "openai-community/gpt2"
FILES = "Text, JSONL, CSV or Parquet: files, folders or globs."
MODEL = "a hub name, NAME@REVISION, or a folder"
ENCODING = "The files' encoding. Default: UTF-8, or what a byte-order mark says."
MINUS_ONE_HELP = "Whether -1 is a label, or marks a record without one. Default: told from the other labels."


class RecordsConfig(WorkflowConfig):
    """A workflow that reads users' files."""

    format: Format = Field("auto", description="How to read the files. Default: by their names and first bytes.")
    encoding: Encoding | None = Field(None, description=ENCODING)
    text_documents: TextDocuments = Field("file", description="What counts as one document in plain text.")
    id_column: Text | None = Field(None, description="The column with each record's id. Default: id, or the like.")
    skip_bad_records: bool = Field(False, description="Leave out records that cannot be read, and count them.")

    def read_options(self, text_columns: tuple[str, ...], flag: str) -> ReadOptions:
        """Return how to read the files. `flag` is what an error offers for naming `text_columns`."""
        shared = self.format, self.encoding, self.text_documents
        return ReadOptions(*shared, text_columns, self.id_column, self.skip_bad_records, flag)


class TextsConfig(RecordsConfig):
    """A workflow that reads one text from each record."""

    text_column: Text | None = Field(None, description="The column with the text, such as meta.body. Default: found.")

    @property
    def reading(self) -> ReadOptions:
        """How to read the files."""
        return self.read_options((self.text_column,) if self.text_column else (), "--text-column")


class NeighboursConfig(Config):
    """A command that can search a fuzzy index."""

    probes: int = Field(
        16,
        gt=0,
        lt=1 << 31,
        description="The lists of the fuzzy index that a search visits: more is slower and nearer to exact.",
    )


class PrecisionConfig(Config):
    """A command that can load a language model."""

    dtype: Dtype = Field("float32", description="The precision of language models.")


class DeviceConfig(PrecisionConfig, WorkflowConfig):
    """A workflow whose workers can run models."""

    gpus: float | None = Field(
        None,
        ge=0,
        description="The GPUs of each worker that runs a model: a fraction, or several. Default: 1 if there are any.",
    )

    @field_validator("gpus")
    @classmethod
    def _whole_above_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and not gpus.is_integer():
            raise ValueError("above 1, it must be a whole number")
        return gpus


Method = Literal["infinigram", "exact", "fuzzy", "corpus-fuzzy", "gim", "mixture"]

DEFAULT_THRESHOLD = 5

INDEX_HELP = "An index: NAME, or NAME@VERSION."

MATCHER_HELP = f"A distilled matcher's name, or a language model to use directly: {MODEL}."


class HostedConfig(Config):
    """A command that runs on this machine, unless it is given a cluster's address."""

    address: Text | None = Field(
        None, description=f"{CLUSTER}, whose nodes hold the shards. Default: this machine does."
    )


class SourcesConfig(NeighboursConfig, PrecisionConfig):
    """What predictions may draw on."""

    index: Text | None = Field(None, description=f"{INDEX_HELP} Without one, only the context is searched.")
    tokenizer: PathText | None = Field(None, description="A tokenizer. Default: the index's, else GPT-2's.")
    matcher: PathText | None = Field(None, description=f"{MATCHER_HELP} Without one, only exact matches are used.")
    gate: Text | None = Field(
        None, description="A gate that `evaluate --fit-gate` stored. Default: the one that ships."
    )
    classic_gate: Annotated[bool, ADDED] = Field(
        False, description="Use the shipped classic gate, which has fewer sources and no emphases; or fit from it."
    )
    gim_rule: Annotated[Literal["gated", "paper"] | None, ADDED] = Field(
        None,
        description="Where gim's exact match is short, take fuzzy if the gate agrees, or as in the paper always. "
        "Default: gated, but paper with another --threshold or a classic gate.",
    )
    temperature: float | None = Field(
        None, ge=1e-3, description="Of the context's fuzzy weights. Default: 0.04, or 0.1 with a model as matcher."
    )
    corpus_temperature: float = Field(0.04, ge=1e-3, description="Of the fuzzy weights in the corpus.")
    neighbours: int = Field(256, gt=0, le=16384, description="How many corpus positions `corpus-fuzzy` weighs.")
