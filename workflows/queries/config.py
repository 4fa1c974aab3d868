"""The settings of `count`, `search` and `explain`."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from spanwise.tasks.gim.ngram.metadata import written_conditions
from spanwise.workflows.config import VERBATIM, PathText, Text, flag
from spanwise.workflows.settings import (
    DEFAULT_THRESHOLD,
    INDEX_HELP,
    HostedConfig,
    Method,
    NeighboursConfig,
    Seed,
    SourcesConfig,
)

Term = Annotated[Text, Field(min_length=1)]
CONDITIONS = BeforeValidator(written_conditions)


class SelectionConfig(HostedConfig):
    """A question about the occurrences of a text."""

    arguments = ("index", "text")
    index: Text = Field(description=INDEX_HELP)
    text: Text = Field(min_length=1, description="The text. Most words need their leading space: ' the cat'.")
    substring: bool = Field(
        False, description="Match characters, wherever the tokenizer cuts them. The next three flags imply it."
    )
    ignore_case: bool = Field(False, description="Match in upper or lower case.")
    ignore_spacing: bool = Field(False, description="Let any run of spaces and line breaks match any other.")
    whole_words: bool = Field(False, description="Leave out matches that start or end inside a word.")
    and_: Annotated[list[Term], VERBATIM] = Field([], description="Only in documents that also have this. Repeatable.")
    not_: Annotated[list[Term], VERBATIM] = Field([], description="Only in documents that lack this. Repeatable.")
    where: Annotated[list[Text], VERBATIM, CONDITIONS] = Field(
        [], description="Only in documents with FIELD=VALUE; or !=, <, <=, > or >=. Repeatable."
    )

    def selection(self) -> dict[str, Any]:
        """Return the options of `Index.select` that are in use."""
        own = SelectionConfig.model_fields.keys() - {*HostedConfig.model_fields, *self.arguments}
        return self.model_dump(include=own, exclude_defaults=True)


class CountConfig(SelectionConfig):
    """Count the occurrences of a text in an index."""

    documents: bool = Field(False, description="Count the documents that have the text.")
    by: Term | None = Field(None, description="Also count for each value of this field of the metadata, or of @file.")


class SearchConfig(SelectionConfig, NeighboursConfig):
    """Show the occurrences of a text in an index, in context and with their documents."""

    limit: int | None = Field(10, ge=0, description="How many occurrences to show. From Python, None is all.")
    context: int = Field(12, ge=0, lt=1 << 40, description="How many tokens to show on either side.")
    fuzzy: bool = Field(False, description="Find passages that continue alike, in the fuzzy index that `embed` built.")
    documents: bool = Field(False, description="Count documents, and show the first occurrence in each.")
    offset: int = Field(0, ge=0, lt=1 << 62, description="How many occurrences to pass over, for a later page.")
    sample: int | None = Field(None, gt=0, description="Show so many occurrences at random, in place of a page.")
    seed: Seed = Field(0, description="Decides the sample.")

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys()
        if self.fuzzy and (exact := changed & {*self.selection(), "documents", "offset", "sample"}):
            raise ValueError(f"--fuzzy takes no {flag(min(exact))}.\nLeave out one of the two.")
        if self.sample and (paging := changed & {"limit", "offset"}):
            raise ValueError(f"--sample takes no {flag(min(paging))}.\nLeave out one of the two.")
        return self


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
