"""From the stages of `concepts` to its tables, metrics and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from spanwise.tasks.concepts.diagnostics import figures, gallery
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.recipe import Choice, leading
from spanwise.tasks.plotting import Figure
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.workflows.concepts import tables
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job

_SPAN_MEASURES = "f1", "sample_f1", "token_f1", "iou", "false_positive_rate"


def report(
    job: Job, embedding: Embedding, choices: Sequence[Choice], unfit: Mapping[str, str], rows: ConceptRows, vector: str
) -> tuple[list[Row], list[Row] | None, list[Row] | None]:
    """Publish `rows`, draw those of one `vector`, and return the mean scores of detectors, explainers and spans."""
    model = {"model": embedding.encoder.model.name}
    notes = [{"concept": name, "note": reason} for name, reason in unfit.items()]
    chosen = {(choice.concept, choice.vector, choice.layer) for choice in leading(choices)}
    rows = replace(
        rows,
        scores=[model | row for row in rows.scores + notes],
        averages=sorted((model | row for row in rows.averages), key=lambda row: row["supervision"], reverse=True),
        tails=[row | {"chosen": (row["concept"], row["vector"], row["layer"]) in chosen} for row in rows.tails],
    )
    for table, of_table in (
        (tables.CONCEPT_SCORES, rows.scores),
        (tables.CONCEPT_AVERAGES, rows.averages),
        (tables.CONCEPT_CURVES, rows.curves),
        (tables.CONCEPT_TAILS, rows.tails),
        (tables.CONCEPT_HISTOGRAMS, rows.histograms),
        (tables.CONCEPT_SINKS, rows.sinks),
        (tables.CONCEPT_OVERLAPS, rows.overlaps),
        (tables.CONCEPT_ERRORS, rows.errors),
        (tables.CONCEPT_EXAMPLES, rows.examples),
        (tables.CONCEPT_SHIFTS, rows.shifts),
        (tables.SPAN_SCORES, rows.spans),
        (tables.LOCALISATION_SCORES, rows.localisation),
    ):
        if of_table:
            job.publish(table, of_table)

    for row in rows.averages:
        for measure in ("f1", "baseline_f1", "false_positive_rate", "auroc", "average_precision"):
            name = filter(None, (row["supervision"], row["vector"], row["detector"]))
            job.metric(measure, *name, value=row.get(measure))
    spans = _mean_over_concepts(rows.spans, ("vector", "method", "unit"), _SPAN_MEASURES)
    for row in spans:
        for measure in _SPAN_MEASURES:
            job.metric("spans", measure, row["vector"], row["method"], value=row[measure])
    led = {(choice.concept, choice.detector) for choice in leading(choices) if choice.vector == vector}
    for row in rows.scores:
        if row.get("vector") == vector and (row["concept"], row["detector"]) in led:
            job.metric("concept_f1", row["concept"], value=row["f1"])
    measures = "f1", "insertion", "deletion", "baseline_f1"
    if localisation := _mean_over_concepts(rows.localisation, ("explainer", "target"), measures):
        job.figure("localisation", figures.localisation(localisation))
    for row in localisation:
        job.metric("token_f1", row["explainer"], row["target"], value=row["f1"])
    _draw(job, rows, vector, embedding.has_images)
    return rows.averages, localisation or None, spans or None


def _draw(job: Job, rows: ConceptRows, vector: str, images: bool) -> None:
    rank = {row["concept"]: -row.get("positives", 0) for row in reversed(rows.scores)}
    baselines = {row["concept"]: row.get("baseline_f1") for row in rows.scores if row.get("vector") == vector}

    def shown(all_rows: Rows) -> Rows:
        """Return the rows of `vector`, and of a transferred detector, the most frequent concept first."""
        of_this_run = None, "plain", "preamble"
        kept = [row for row in all_rows if row["vector"] == vector or row.get("condition") not in of_this_run]
        return sorted(kept, key=lambda row: rank[row["concept"]])

    drawings: list[tuple[str, Callable[[Rows], Figure], Rows]] = [
        ("detectors", figures.detectors, [row for row in rows.averages if row["f1"] is not None]),
        ("spans", figures.spans, shown(rows.spans)),
        ("distributions", partial(figures.distributions, tails=shown(rows.tails)), shown(rows.histograms)),
        ("sparsity", partial(figures.sparsity, baselines=baselines), shown(rows.curves)),
        ("tails", figures.tails, shown(rows.tails)),
        ("sinks", figures.sinks, shown(rows.sinks)),
        ("overlaps", figures.overlaps, shown(rows.overlaps)),
        ("errors", figures.errors, shown(rows.errors)),
        ("shifts", figures.shifts, shown(rows.shifts)),
        ("gallery", gallery.photos if images else gallery.sentences, shown(rows.gallery)),
    ]
    for name, draw, drawn in drawings:
        if drawn:
            job.figure(name, draw(drawn))


def _mean_over_concepts(rows: Rows, keys: Sequence[str], measures: Sequence[str]) -> list[Row]:
    means = []
    for key, of_key in grouped(rows, *keys).items():
        mean: Row = dict(zip(keys, key, strict=True))
        for measure in measures:
            known = [row[measure] for row in of_key if row.get(measure) is not None]
            mean[measure] = fmean(known) if known else None
        means.append(mean)
    return means
