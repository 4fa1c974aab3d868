"""From the stages of `concepts` to its tables, metrics, warnings and figures."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from statistics import fmean

from spanwise.storage.results import tables as schemas
from spanwise.storage.workspace.commits import Output, Summary
from spanwise.tasks.concepts.diagnostics import figures, gallery
from spanwise.tasks.concepts.fitting.recipe import Choice, leading
from spanwise.tasks.rows import Row, grouped
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job

_TABLES = {
    "scores": schemas.CONCEPT_SCORES,
    "averages": schemas.CONCEPT_AVERAGES,
    "curves": schemas.CONCEPT_CURVES,
    "tails": schemas.CONCEPT_TAILS,
    "histograms": schemas.CONCEPT_HISTOGRAMS,
    "sinks": schemas.CONCEPT_SINKS,
    "overlaps": schemas.CONCEPT_OVERLAPS,
    "errors": schemas.CONCEPT_ERRORS,
    "examples": schemas.CONCEPT_EXAMPLES,
    "shifts": schemas.CONCEPT_SHIFTS,
    "localisation": schemas.LOCALISATION_SCORES,
}


class Report:
    """Gathers the rows that each stage returns, under the keys of `_TABLES`."""

    def __init__(self, job: Job, embedding: Embedding, choices: Sequence[Choice], unfit: Mapping[str, str]) -> None:
        self._job, self._embedding, self._choices, self._unfit = job, embedding, choices, unfit
        self._rows = defaultdict[str, list[Row]](list)

    def add(self, results: Iterable[Output | Summary]) -> None:
        for result in results:
            for name, rows in (result.summary if isinstance(result, Output) else result).items():
                self._rows[name] += rows

    def publish(self, vector: str) -> None:
        """vector: the one to draw."""
        job, rows, model = self._job, self._rows, {"model": self._embedding.encoder.model.name}
        self._warn()
        rows["scores"] += [{"concept": name, "note": reason} for name, reason in self._unfit.items()]
        rows["scores"], rows["averages"] = ([model | row for row in rows[name]] for name in ("scores", "averages"))
        rows["averages"].sort(key=lambda row: row["supervision"], reverse=True)
        chosen = {(choice.concept, choice.vector, choice.layer) for choice in leading(self._choices)}
        rows["tails"] = [
            row | {"chosen": (row["concept"], row["vector"], row["layer"]) in chosen} for row in rows["tails"]
        ]
        for name, table in _TABLES.items():
            if rows[name]:
                job.publish(table, rows[name])
        job.summary["averages"] = rows["averages"]
        for row in rows["averages"]:
            job.metric("f1", *filter(None, (row["supervision"], row["vector"], row["detector"])), value=row["f1"])
        led = {(choice.concept, choice.detector) for choice in leading(self._choices) if choice.vector == vector}
        for row in rows["scores"]:
            if row.get("vector") == vector and (row["concept"], row["detector"]) in led:
                job.metric("concept_f1", row["concept"], value=row["f1"])
        if rows["localisation"]:
            job.summary["localisation"] = _mean_over_concepts(rows["localisation"])
            job.figure("localisation", figures.localisation(job.summary["localisation"]))
            for row in job.summary["localisation"]:
                job.metric("token_f1", row["explainer"], row["target"], value=row["f1"])
        self._draw(vector)

    def _warn(self) -> None:
        untested = {row["concept"]: row["note"] for row in self._rows["scores"] if row["vector"] and "note" in row}
        if unscored := {**self._unfit, **untested}:
            listed = "; ".join(f"{name!r} has {reason}" for name, reason in list(unscored.items())[:5])
            self._job.warn(f"concepts not scored: {len(unscored)}. {listed}{'; ...' * (len(unscored) > 5)}.")
        if mute := sorted({choice.concept for choice in self._choices if choice.threshold is None}):
            self._job.warn(
                f"conformal never fires for {', '.join(mute[:5])}: too few calibration negatives for --alpha."
            )
        parts = chain(*self._embedding.parts.values())
        if unseen := sum(part.labels.summary["unseen"] for part in parts):
            cause = " The model's crop leaves them out: try --whole-image." if self._embedding.has_images else ""
            self._job.warn(f"{unseen:,} labels touch no token, and still count for their samples.{cause}")

    def _draw(self, vector: str) -> None:
        rank = {row["concept"]: -row.get("positives", 0) for row in reversed(self._rows["scores"])}
        own = defaultdict[str, list[Row]](list)
        for name in self._rows.keys() - {"averages", "scores"}:
            kept = (row for row in self._rows[name] if row["vector"] == vector or name == "shifts")
            own[name] = sorted(kept, key=lambda row: rank[row["concept"]])
        own["shifts"] = [
            r for r in own["shifts"] if r["vector"] == vector or r["condition"] not in ("plain", "preamble")
        ]
        own["averages"] = [row for row in self._rows["averages"] if row["f1"] is not None]
        for name, draw, tables in (
            ("detectors", figures.detectors, ["averages"]),
            ("distributions", figures.distributions, ["histograms", "tails"]),
            ("sparsity", figures.sparsity, ["curves"]),
            ("tails", figures.tails, ["tails"]),
            ("sinks", figures.sinks, ["sinks"]),
            ("overlaps", figures.overlaps, ["overlaps"]),
            ("errors", figures.errors, ["errors"]),
            ("shifts", figures.shifts, ["shifts"]),
            ("gallery", gallery.photos if self._embedding.has_images else gallery.sentences, ["gallery"]),
        ):
            if own[tables[0]]:
                self._job.figure(name, draw(*(own[table] for table in tables)))


def _mean_over_concepts(rows: Sequence[Row]) -> list[Row]:
    means = []
    for explainer, some in grouped(rows, "explainer").items():
        for target, own in grouped(some, "target").items():
            known = {name: [r[name] for r in own if r[name] is not None] for name in ("f1", "insertion", "deletion")}
            means.append(
                {"explainer": explainer, "target": target} | {n: fmean(v) if v else None for n, v in known.items()}
            )
    return means
