"""The settings of `ngrams`."""

from typing import Annotated

from pydantic import Field

from spanwise.workflows.config import Amount, Distinct, Text, WorkflowConfig
from spanwise.workflows.settings import INDEX_HELP


class NgramsConfig(WorkflowConfig):
    """List the most frequent n-grams of an index, with their exact counts."""

    arguments = ("index",)
    index: Text = Field(description=INDEX_HELP)
    length: Distinct[Annotated[int, Field(gt=0, le=1000)]] = Field(
        min_length=1, description="The tokens in an n-gram: one length, or several."
    )
    top: Amount = Field(20, le=100_000, description="How many n-grams of each length to list.")
    skip_punctuation: bool = Field(False, description="Only n-grams whose every token has a letter or a digit.")
