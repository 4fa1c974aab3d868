"""What a run of `concepts` found: the tail's detector against always saying yes and against a probe, and its spans."""

from collections.abc import Iterator

import numpy as np

from spanwise.tasks.concepts.fitting.thresholds import f1_of_counts, mean_by_positives
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.tasks.stats.intervals import interval, resamples
from spanwise.workflows.concepts.tables import ConceptsSummary
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding, Outcome, estimate, outcome_of, with_interval

_PROBES = {"pooled": "a probe of the mean state", "cls": "a probe of the whole sample's state"}
_GROUPS = 500  # Test samples are resampled in so many random groups.
_COUNTS = f"""
select hash(document) % {_GROUPS} as sample, dense_rank() over (order by concept) - 1 as concept,
    (detector = $probe)::int as side, count(*) filter (detected and label) as hits,
    count(*) filter (detected and not label) as alarms, count(*) filter (label) as positives
from concept_predictions semi join (
    select concept from concept_scores where (vector, detector, supervision) = ($vector, $detector, $supervision)
) using (concept)
where vector = $vector and detector in ($detector, $probe) group by sample, concept_predictions.concept, side
"""


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the findings of the first kind of vector."""
    summary = run.summary_as(ConceptsSummary)
    scored = [row for row in summary.averages if row["f1"] is not None]
    for rows in grouped(scored, "supervision").values():
        by_detector = {row["detector"]: row for row in rows if row["vector"] == rows[0]["vector"]}
        ours = by_detector.get("superactivator") or by_detector.get("sweep") or rows[0]
        question = f"Does {ours['detector']} detect {counted(ours['concepts'], 'concept')} in test samples?"
        yield _against_trivial(question, ours)
        if ours["vector"] and (name := next((name for name in _PROBES if name in by_detector), None)):
            yield _against_probe(run, ours, by_detector[name])
    if summary.spans:
        yield from _marking(run, summary.spans)


def _marking(run: StoredRun, means: Rows) -> Iterator[Finding]:
    """The mean over concepts has no interval, so it beats the baseline only if each concept does."""
    vector = means[0]["vector"]
    by_method = {row["method"]: row for row in means if row["vector"] == vector and row["f1"] is not None}
    concepts = run.rows("from span_scores where method = 'spans' and vector = $vector and f1 >= 0", vector=vector)
    if not concepts:
        return
    beaten = sum(bool(row["beats_baseline"]) for row in concepts)
    ours = concepts[0] if len(concepts) == 1 else by_method["spans"]
    answer = f"F1 {estimate(ours, 'f1')} over {ours['unit']}, against {by_method['everything']['f1']:.3f} for marking "
    answer += f"everything; clearly higher for {beaten:,} of {counted(len(concepts), 'concept')}."
    outcome: Outcome = "better" if beaten == len(concepts) else "unclear"
    yield Finding("Does it mark the right places?", answer, "marking everything", outcome)


def _against_trivial(question: str, row: Row) -> Finding:
    answer = f"F1 {estimate(row, 'f1')}"
    baseline = "always saying yes"
    if row.get("baseline_f1") is None:  # A run of an earlier release.
        return Finding(question, f"{answer}.")
    outcome: Outcome = outcome_of(row.get("ci_low"), row.get("ci_high"), row["baseline_f1"])
    if (beats := row.get("beats_baseline")) is not None and outcome != "worse":  # It is paired, and so sharper.
        outcome = "better" if beats else "unclear"
    return Finding(question, f"{answer}, against {row['baseline_f1']:.3f} for {baseline}.", baseline, outcome)


def _against_probe(run: StoredRun, ours: Row, probe: Row) -> Finding:
    """Both weighted F1s are taken on the same resamples of the test split."""
    settings = {name: ours[name] for name in ("vector", "detector", "supervision")}
    rows = np.array([list(row.values()) for row in run.rows(_COUNTS, probe=probe["detector"], **settings)])
    _, samples = np.unique(rows[:, 0], return_inverse=True)
    counts = np.zeros((samples.max() + 1, 3, 2, rows[:, 1].max() + 1))
    counts[samples, :, rows[:, 2], rows[:, 1]] = rows[:, 3:]
    differences = []
    for weights in resamples(len(counts), seed=0):
        hits, alarms, positives = np.tensordot(weights, counts, 1).swapaxes(0, 1)
        f1 = mean_by_positives(f1_of_counts(hits, alarms, positives), positives)
        differences.append(f1[:, 0] - f1[:, 1])
    low, high = interval(np.concatenate(differences)).values()
    name = _PROBES[probe["detector"]]
    gain = with_interval(ours["f1"] - probe["f1"], low, high, "+.3f")
    answer = f"F1 {ours['f1']:.3f}, against {probe['f1']:.3f} for {name}: {gain}."
    return Finding("Does the tail detect them better than a probe?", answer, name, outcome_of(low, high))
