"""The rows that scoring and the diagnostics give."""

from dataclasses import dataclass, field, fields

from spanwise.tasks.rows import Row


@dataclass(frozen=True)
class ConceptRows:
    """Each field has rows of the table `concept_FIELD`, but for the last three."""

    scores: list[Row] = field(default_factory=list)
    averages: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    tails: list[Row] = field(default_factory=list)
    histograms: list[Row] = field(default_factory=list)
    sinks: list[Row] = field(default_factory=list)
    overlaps: list[Row] = field(default_factory=list)
    errors: list[Row] = field(default_factory=list)
    examples: list[Row] = field(default_factory=list)
    shifts: list[Row] = field(default_factory=list)
    spans: list[Row] = field(default_factory=list)  # Of `span_scores`.
    localisation: list[Row] = field(default_factory=list)  # Of `localisation_scores`.
    gallery: list[Row] = field(default_factory=list)  # Examples with their tokens' scores, to draw.

    def __add__(self, other: "ConceptRows") -> "ConceptRows":
        return ConceptRows(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))
