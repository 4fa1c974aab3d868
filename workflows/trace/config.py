"""The settings of `trace`."""

from pydantic import Field

from spanwise.workflows.config import Amount, Names, Paths, Text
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
