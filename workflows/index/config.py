"""The settings of `index` and `compact`."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import ADDED, Amount, Paths, PathText, Text, WorkflowConfig
from spanwise.workflows.settings import FILES, GPT2, TextsConfig

UnitTokens = Annotated[
    Amount, ADDED, Field(description="About how many tokens a step takes. A worker's memory follows it.")
]
LargestShard = Annotated[
    Amount, ADDED, Field(lt=1 << 32, description="The most tokens of a merged shard, which takes 6 bytes for each.")
]


class IndexConfig(TextsConfig):
    """Build the exact index of a corpus.

    Run again, it tokenises only what is new, changed or damaged.
    """

    arguments = ("corpus",)
    corpus: Paths = Field(description=FILES)
    name: Text = Field(description="What to call the index.")
    tokenizer: PathText = Field(GPT2, description="A hub name, a folder or a tokenizer.json.")
    revision: Text | None = Field(None, description="The tokenizer's revision on the hub.")
    unit_tokens: UnitTokens = 10_000_000
    largest_shard: LargestShard = 4_000_000_000
    shard_tokens: Amount | None = Field(
        None, description="Build shards of about this many tokens, and merge none. Each one slows every query."
    )

    @model_validator(mode="after")
    def _merges_or_not(self) -> Self:
        defaults = type(self).model_fields
        if self.shard_tokens and any(
            getattr(self, key) != defaults[key].default for key in ("unit_tokens", "largest_shard")
        ):
            raise ValueError("--shard-tokens merges nothing, so it takes no --unit-tokens or --largest-shard.")
        return self

    def result_settings(self) -> dict[str, Any]:
        """Merging changes no answer, so a run that merges replaces one with shards of its units' size."""
        return super().result_settings() | {"shard_tokens": self.shard_tokens or self.unit_tokens}


class CompactConfig(WorkflowConfig):
    """Merge an index's shards into as few as can be, as a new version. It needs no corpus, and changes no answer."""

    arguments = ("index",)
    index: Text = Field(description="The name of an index.")
    unit_tokens: UnitTokens = 10_000_000
    largest_shard: LargestShard = 4_000_000_000
