"""The settings of `trace`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import ADDED, Amount, Names, Paths, Text
from spanwise.workflows.settings import FILES, INDEX_HELP, RecordsConfig


class TraceConfig(RecordsConfig):
    """Find the spans of texts, or of each record of a benchmark, that occur verbatim in an index."""

    arguments = ("texts",)
    texts: Paths = Field(description=FILES)
    index: Text = Field(description=INDEX_HELP)
    min_length: Amount = Field(8, description="The fewest tokens that count as a span.")
    fields: Names = Field(
        [], description="The fields of each record to trace, such as question,choices.text. Default: its text."
    )
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")
    rare: Annotated[bool, ADDED] = Field(
        False, description="Keep only the rarest spans of whole words, and rank their documents, as OLMoTrace does."
    )
    rare_share: Annotated[float, ADDED] = Field(
        0.05, gt=0, le=1, description="With --rare: how many spans an item keeps for each of its tokens."
    )
    span_documents: Annotated[int, ADDED] = Field(
        10, gt=0, le=1000, description="With --rare: the most documents to rank for each span."
    )

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        if not self.rare and self.model_dump(include={"rare_share", "span_documents"}, exclude_defaults=True):
            raise ValueError("--rare-share and --span-documents apply only with --rare.\nPass that too.")
        return self
