"""The settings of `embed`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import ADDED, Amount, PathText, Text
from spanwise.workflows.settings import INDEX_HELP, MATCHER_HELP, DeviceConfig


class EmbedConfig(DeviceConfig):
    """Add a fuzzy index to an index, for `corpus-fuzzy` and `search --fuzzy`.

    Run again, it embeds only what is new or unfinished.
    """

    arguments = ("index",)
    index: Text = Field(description=INDEX_HELP)
    matcher: PathText | None = Field(
        None, description=f"{MATCHER_HELP} Default: a light one, far faster, which is trained on the index's text."
    )
    train_tokens: Annotated[Amount, ADDED] = Field(
        8_000_000, description="How many positions the light matcher trains on, up to twice the corpus."
    )
    fraction: float = Field(1, gt=0, le=1, description="The share of the corpus to cover, spread evenly over it.")
    keep_vectors: bool = Field(
        False, description="Keep --matcher's uncompressed vectors too, under units/corpus-vectors."
    )
    seed: int = Field(0, ge=0, lt=1 << 64, description="Seeds the light matcher and the quantiser.")

    @model_validator(mode="after")
    def _vectors_are_stored(self) -> Self:
        if self.keep_vectors and not self.matcher:
            raise ValueError(
                "the light matcher stores no vectors to keep. Leave out --keep-vectors, or pass --matcher."
            )
        return self
