"""The settings of `embed`."""

from pydantic import Field

from spanwise.workflows.config import PathText, Text
from spanwise.workflows.settings import INDEX_HELP, MATCHER_HELP, DeviceConfig


class EmbedConfig(DeviceConfig):
    """Add a fuzzy index to an index, for `corpus-fuzzy` and `search --fuzzy`.

    Run again, it embeds only what is new or unfinished.
    """

    arguments = ("index",)
    index: Text = Field(description=INDEX_HELP)
    matcher: PathText = Field(description=MATCHER_HELP)
    fraction: float = Field(1, gt=0, le=1, description="The share of the corpus to cover, spread evenly over it.")
    keep_vectors: bool = Field(False, description="Keep the uncompressed vectors too, under units/corpus-vectors.")
    seed: int = Field(0, ge=0, description="Seeds the quantiser.")
