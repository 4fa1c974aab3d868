"""The warnings of `concepts`: scores that mean less than they seem to, and concepts that have none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.recipe import FAULTS, Choice, leading
from spanwise.tasks.rows import grouped
from spanwise.workflows.concepts.data import Embedding
from spanwise.workflows.engine.job import Job

_MOST_LISTED = 5
_REMEDIES = {
    "zero": "The states do not differ between the classes: try other --layers.",
    "unconverged": "Its scores may be lower than they could be: try a larger --penalty.",
}


def warn_of_results(
    job: Job, embedding: Embedding, choices: Sequence[Choice], unfit: Mapping[str, str], rows: ConceptRows, vector: str
) -> None:
    """Warn of what a reader of `rows` should know. Single concepts are named for one `vector`."""
    for message in chain(against_baselines(choices, rows, vector), of_faults(choices)):
        job.warn(message)
    untested = {row["concept"]: row["note"] for row in rows.scores if row["vector"] and not row["positives"]}
    if unscored := {**unfit, **untested}:
        listed = _listed((f"{name!r} has {reason}" for name, reason in unscored.items()), "; ")
        job.warn(f"concepts not scored: {len(unscored)}. {listed}.")
    if silent := sorted({choice.concept for choice in choices if choice.threshold is None and choice.fault != "zero"}):
        job.warn(f"conformal never fires for {_listed(silent)}: too few calibration negatives for --alpha.")
    if unseen := sum(part.labels.summary.unseen for part in chain(*embedding.parts.values())):
        cause = " The model's crop leaves them out: try --whole-image." if embedding.has_images else ""
        job.warn(f"{unseen:,} labels touch no token, and still count for their samples.{cause}")


def against_baselines(choices: Sequence[Choice], rows: ConceptRows, vector: str) -> Iterator[str]:
    """Yield a message for the detectors, the concepts and the spans whose F1 does not beat a trivial one's."""
    for (supervision, kind), of_kind in grouped(rows.averages, "supervision", "vector").items():
        if failed := [row for row in of_kind if row.get("beats_baseline") is False]:
            names = "every detector" if len(failed) == len(of_kind) > 1 else ", ".join(r["detector"] for r in failed)
            setting = f"labels on {supervision}" + f" and {kind} vectors" * bool(kind)
            yield (
                f"not clearly better than the baseline of always saying yes, whose F1 is {failed[0]['baseline_f1']:.2f}"
                f": {names} (with {setting}). Go by AUROC and the false-positive rate."
            )
    leaders = {(choice.concept, vector, choice.detector) for choice in leading(choices) if choice.vector == vector}
    led = [row for row in rows.scores if (row["concept"], row["vector"], row["detector"]) in leaders]
    marked = [row for row in rows.spans if (row["vector"], row["method"]) == (vector, "spans")]
    for what, baseline, scored in (
        ("leading detector is", "always saying yes", led if len(led) > 1 else []),
        ("spans or masks are", "marking everything", marked),
    ):
        if failed := [row for row in scored if row.get("beats_baseline") is False]:
            listed = _listed(f"{row['concept']!r} ({row['f1']:.2f} against {row['baseline_f1']:.2f})" for row in failed)
            yield f"concepts whose {what} not clearly better than {baseline}: {len(failed)}. {listed}."


def of_faults(choices: Sequence[Choice]) -> Iterator[str]:
    """Yield a message for each way in which fits went wrong."""
    for fault, problem in FAULTS.items():
        if faulty := [choice for choice in choices if choice.fault == fault]:
            listed = _listed(f"{each.concept!r} ({each.vector} {each.detector}, layer {each.layer})" for each in faulty)
            yield f"{problem}: {listed}. {_REMEDIES[fault]}"


def _listed(items: Iterable[str], separator: str = ", ") -> str:
    every = list(items)
    return separator.join(every[:_MOST_LISTED] + ["..."] * (len(every) > _MOST_LISTED))
