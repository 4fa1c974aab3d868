"""The settings of `index`."""

from pydantic import Field

from spanwise.workflows.config import Amount, Paths, PathText, Text
from spanwise.workflows.settings import FILES, GPT2, TextsConfig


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
