"""The settings of `count`, `search` and `explain`."""

from pydantic import Field

from spanwise.workflows.config import PathText, Text
from spanwise.workflows.settings import (
    DEFAULT_THRESHOLD,
    INDEX_HELP,
    HostedConfig,
    Method,
    NeighboursConfig,
    SourcesConfig,
)


class CountConfig(HostedConfig):
    """Count the occurrences of a text in an index."""

    arguments = ("index", "text")
    index: Text = Field(description=INDEX_HELP)
    text: Text = Field(min_length=1, description="The text. Most words need their leading space: ' the cat'.")


class SearchConfig(CountConfig, NeighboursConfig):
    """Show the occurrences of a text in an index, in context and with their documents."""

    limit: int | None = Field(10, ge=0, description="How many occurrences to show. From Python, None is all.")
    context: int = Field(12, ge=0, lt=1 << 40, description="How many tokens to show on either side.")
    fuzzy: bool = Field(False, description="Find passages that continue alike, in the fuzzy index that `embed` built.")


class ExplainConfig(SourcesConfig, HostedConfig):
    """Predict the token after a text, and show the spans behind the prediction."""

    arguments = ("text",)
    outputs = ("html",)
    text: Text = Field(min_length=1, description="The text to continue.")
    method: Method | None = Field(None, description="How to predict. Default: mixture with a matcher, else gim.")
    threshold: int = Field(DEFAULT_THRESHOLD, ge=0, description="The shortest exact match that gim prefers to fuzzy.")
    html: PathText | None = Field(None, description="Also write the explanation to this file, as one page.")
    top: int = Field(5, gt=0, description="How many candidate tokens to show.")
    spans: int = Field(3, ge=0, description="How many spans to show for each candidate and source.")
