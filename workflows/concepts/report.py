"""From the stages of `concepts` to its tables, metrics, warnings and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from statistics import fmean

from spanwise.tasks.concepts.diagnostics import figures, gallery
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.recipe import Choice, leading
from spanwise.tasks.plotting import Figure
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.workflows.concepts import tables
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job


def report(
    job: Job, embedding: Embedding, choices: Sequence[Choice], unfit: Mapping[str, str], rows: ConceptRows, vector: str
) -> tuple[list[Row], list[Row] | None]:
    """Publish `rows`, draw those of one `vector`, and return the detectors' and the explainers' mean scores."""
    _warn(job, embedding, choices, unfit, rows.scores)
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
        (tables.LOCALISATION_SCORES, rows.localisation),
    ):
        if of_table:
            job.publish(table, of_table)

    for row in rows.averages:
        job.metric("f1", *filter(None, (row["supervision"], row["vector"], row["detector"])), value=row["f1"])
    led = {(choice.concept, choice.detector) for choice in leading(choices) if choice.vector == vector}
    for row in rows.scores:
        if row.get("vector") == vector and (row["concept"], row["detector"]) in led:
            job.metric("concept_f1", row["concept"], value=row["f1"])
    if localisation := _mean_over_concepts(rows.localisation):
        job.figure("localisation", figures.localisation(localisation))
    for row in localisation:
        job.metric("token_f1", row["explainer"], row["target"], value=row["f1"])
    _draw(job, rows, vector, embedding.has_images)
    return rows.averages, localisation or None


def _warn(job: Job, embedding: Embedding, choices: Sequence[Choice], unfit: Mapping[str, str], scores: Rows) -> None:
    untested = {row["concept"]: row["note"] for row in scores if row["vector"] and "note" in row}
    if unscored := {**unfit, **untested}:
        listed = "; ".join(f"{name!r} has {reason}" for name, reason in list(unscored.items())[:5])
        job.warn(f"concepts not scored: {len(unscored)}. {listed}{'; ...' * (len(unscored) > 5)}.")
    if silent := sorted({choice.concept for choice in choices if choice.threshold is None}):
        job.warn(f"conformal never fires for {', '.join(silent[:5])}: too few calibration negatives for --alpha.")
    if unseen := sum(part.labels.summary.unseen for part in chain(*embedding.parts.values())):
        cause = " The model's crop leaves them out: try --whole-image." if embedding.has_images else ""
        job.warn(f"{unseen:,} labels touch no token, and still count for their samples.{cause}")


def _draw(job: Job, rows: ConceptRows, vector: str, images: bool) -> None:
    rank = {row["concept"]: -row.get("positives", 0) for row in reversed(rows.scores)}

    def shown(all_rows: Rows) -> Rows:
        """Return the rows of `vector`, and of a transferred detector, the most frequent concept first."""
        of_this_run = None, "plain", "preamble"
        kept = [row for row in all_rows if row["vector"] == vector or row.get("condition") not in of_this_run]
        return sorted(kept, key=lambda row: rank[row["concept"]])

    drawings: list[tuple[str, Callable[[Rows], Figure], Rows]] = [
        ("detectors", figures.detectors, [row for row in rows.averages if row["f1"] is not None]),
        ("distributions", partial(figures.distributions, tails=shown(rows.tails)), shown(rows.histograms)),
        ("sparsity", figures.sparsity, shown(rows.curves)),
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


def _mean_over_concepts(rows: Rows) -> list[Row]:
    means = []
    for (explainer, target), of_pair in grouped(rows, "explainer", "target").items():
        mean: Row = {"explainer": explainer, "target": target}
        for measure in ("f1", "insertion", "deletion"):
            known = [row[measure] for row in of_pair if row[measure] is not None]
            mean[measure] = fmean(known) if known else None
        means.append(mean)
    return means
