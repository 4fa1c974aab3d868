"""The settings of `audit`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.storage.readers.formats.options import ReadOptions, TextDocuments
from spanwise.workflows.config import ADDED, DataPath, Listed, Names, Paths, PathText, Text
from spanwise.workflows.settings import FILES, INDEX_HELP, Encoding, TextsConfig


class AuditConfig(TextsConfig):
    """Find which items of benchmarks are in a corpus, also when they are reformatted or lightly edited.

    --format, --encoding, --text-column, --id-column and --text-documents say how to read the corpus.
    """

    arguments = ("benchmarks",)
    outputs = ("clean_benchmark", "clean_corpus")
    benchmarks: Paths = Field(description=f"{FILES} Each file or folder is one benchmark.")
    index: Text | None = Field(None, description=INDEX_HELP)
    corpus: Listed[DataPath] = Field([], description="In place of an index: files, folders, or globs in quotes.")
    fields: Names = Field([], description="The items' fields, such as question,answer. Default: the usual ones.")
    clean_benchmark: PathText | None = Field(
        None, description="Write the benchmark without its leaked items: to this file, or for several to this folder."
    )
    clean_corpus: PathText | None = Field(
        None, description="Write the --corpus without the documents that leak, to this folder."
    )
    report: Annotated[bool, ADDED] = Field(False, description="Also write the run's report, with the evidence.")
    scores: Listed[DataPath] = Field(
        [], description="A model's score on each item: lm-evaluation-harness's samples, or a table of id and score."
    )
    mask_numbers: bool = Field(False, description="Count every number as the same word.")
    min_words: int = Field(8, ge=5, le=1000, description="The fewest matching words that are evidence.")
    threshold: float = Field(0.8, gt=0, le=1, description="The share of its question that a contaminated item has.")
    partial_threshold: float = Field(0.5, gt=0, le=1, description="The share from which a text counts as found.")
    boilerplate_documents: int = Field(
        10, gt=1, lt=1 << 62, description="A phrase weighs nothing if so many documents have it without its question."
    )
    item_id_column: Text | None = Field(None, description="The column with each item's id. Default: id, or the like.")
    item_encoding: Encoding | None = Field(None, description="The benchmarks' encoding. Default: as for --encoding.")
    text_items: TextDocuments = Field("line", description="What counts as one item in plain text.")
    name: Text | None = Field(None, description="What to call the run. Default: after its benchmarks.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if bool(self.index) == bool(self.corpus):
            raise ValueError("say what to search, with either --index or --corpus.")
        if self.clean_corpus and self.index:
            raise ValueError("--clean-corpus copies the corpus's own files. Pass them with --corpus, and no --index.")
        if self.partial_threshold > self.threshold:
            raise ValueError("--partial-threshold cannot be above --threshold.")
        return self

    @property
    def wants_report(self) -> bool:
        """Whether --report was given."""
        return self.report

    @property
    def item_reading(self) -> ReadOptions:
        """How to read the benchmarks."""
        columns = tuple(self.fields), self.item_id_column
        return ReadOptions("auto", self.item_encoding or self.encoding, self.text_items, *columns)
