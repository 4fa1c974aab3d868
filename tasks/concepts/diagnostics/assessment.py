"""One kind of vector on the whole test split: its scores, where it fails, and what its concepts share."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import permutations

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.diagnostics.span_scores import count_spans, span_rows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import FAULTS, Choice
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.concepts.inference import scoring
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.rows import Row, grouped_by

ASSESSMENT = Algorithm("assessing detectors", 1)

_EXAMPLES = 5
_CONCEPTS_IN_THE_GALLERY = 6
_TOKENS_AROUND = 14

_Example = tuple[int, Row]  # A sample's number, and its row of `concept_examples`.


def score_shard(part: Part, fitted: Fitted, spans: Fitted, seed: int, attempt: Attempt) -> None:
    """Write one test part's verdicts, and the counts for its spans."""
    scoring.score_part(part, fitted, seed, attempt)
    if spans.choices:
        count_spans(part, spans, fitted.leaders(), attempt)


def assess(
    test: Sequence[Part], scored: Sequence[Output], fitted: Fitted, spans: Fitted, images: bool, seed: int, _: Attempt
) -> ConceptRows:
    """Return the scores of `fitted` on the test split, with the leading detectors' errors and examples.

    scored: what `score_shard` wrote for each part of `test`.
    """
    stream = Stream(test, fitted.choices[0].layer)
    scores = np.concatenate([output.read_array(scoring.SCORES) for output in scored])
    verdicts = Verdicts(scores >= fitted.cutoffs, fitted.sample_labels(test), scores)
    about = [
        choice.row("detector", "layer", "sparsity", "threshold", "unit")
        | {"selection_f1": choice.merit, "supervision": fitted.concepts[column].supervision}
        | ({"converged": False, "note": FAULTS[choice.fault]} if choice.fault else {"converged": True})
        for choice, column in zip(fitted.choices, fitted.columns, strict=True)
    ]
    rows = score_rows(about, verdicts, seed)
    if not (leaders := fitted.leaders()).choices:
        return rows
    leader_columns = [fitted.choices.index(choice) for choice in leaders.choices]
    leader_verdicts = Verdicts(verdicts.detected[:, leader_columns], verdicts.labels[:, leader_columns])
    sizes = np.concatenate([output.read_array(scoring.SIZES) for output in scored])
    sizes *= [fitted.concepts[column].located for column in leaders.columns]
    examples = list(_examples(leaders.choices, scores[:, leader_columns], leader_verdicts, stream.about()))
    shared = reduce(np.add, (output.read_array(scoring.OVERLAPS) for output in scored))
    return rows + ConceptRows(
        spans=list(span_rows(test, scored, spans, leaders, images, seed)),
        sinks=_sum_sinks(scored),
        overlaps=list(_overlaps(leaders.choices, shared)),
        errors=list(_errors(leaders.choices, leader_verdicts, stream.lengths(), sizes)),
        examples=[row for _, row in examples],
        gallery=list(_gallery(test, leaders, leader_verdicts, examples)),
    )


def score_rows(about: Sequence[Row], verdicts: Verdicts, seed: int) -> ConceptRows:
    """Return the rows of `concept_scores` and `concept_averages`. `about` describes each column of `verdicts`."""
    keys = ("vector", "detector", "supervision")
    groups = grouped_by(range(len(about)), lambda column: tuple(about[column][key] for key in keys))
    rows, averages = verdicts.describe(groups, seed)
    notes = [{} if row["positives"] else {"note": "no positives in the test split"} for row in rows]
    scores = [first | second | note for first, second, note in zip(about, rows, notes, strict=True)]
    return ConceptRows(scores, averages=[dict(zip(keys, key, strict=True)) | row for key, row in averages.items()])


def _sum_sinks(scored: Sequence[Output]) -> list[Row]:
    keys = ["concept", "vector", "measure", "bucket"]
    counts = ["superactivators", "tokens"]
    table = pa.concat_tables(output.read_table(scoring.SINKS) for output in scored)
    summed = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in counts])
    return list(summed.rename_columns({f"{name}_sum": name for name in counts}).to_pylist())


def _overlaps(leaders: Sequence[Choice], shared: Floats) -> Iterator[Row]:
    """shared: (2, concepts, concepts) tokens that are SuperActivators of both, and that are labelled with both."""
    for first, second in permutations(range(len(leaders)), 2):
        both = shared[:, first, second]
        either = shared[:, first, first] + shared[:, second, second]
        jaccard = [part / (whole - part) if whole else None for part, whole in zip(both, either, strict=True)]
        shares = {"superactivators": jaccard[0], "labels": jaccard[1]}
        yield leaders[first].row() | {"other": leaders[second].concept} | shares


def _errors(leaders: Sequence[Choice], verdicts: Verdicts, lengths: Ints, sizes: Ints) -> Iterator[Row]:
    """Count the errors by the tokens in a sample, and by the labelled ones among them, in powers of two."""
    for column, choice in enumerate(leaders):
        outcomes = verdicts.outcomes(column)
        for measure, values in (("length", lengths), ("size", sizes[:, column])):
            buckets = (2.0 ** (np.frexp(values)[1] - 1)).astype(int)
            for least in np.unique(buckets).tolist() if values.any() else ():
                counts = {name: int(each[buckets == least].sum()) for name, each in outcomes.items()}
                yield choice.row() | {"measure": measure, "at_least": least} | counts


def _examples(leaders: Sequence[Choice], scores: Scores, verdicts: Verdicts, about: pa.Table) -> Iterator[_Example]:
    """Yield the clearest hits, and the misses and false alarms furthest from the threshold, with their numbers."""
    for column, choice in enumerate(leaders):
        outcomes = verdicts.outcomes(column)
        falling = np.argsort(-scores[:, column])
        for outcome, among, order in (
            ("hit", outcomes["positives"] & ~outcomes["missed"], falling),
            ("miss", outcomes["missed"], falling[::-1]),
            ("false alarm", outcomes["false_alarms"], falling),
        ):
            for number in order[among[order]][:_EXAMPLES].tolist():
                sample = {"document": about["id"][number].as_py(), "content": about["content"][number].as_py()}
                verdict = {"outcome": outcome, "score": float(scores[number, column]), "threshold": choice.threshold}
                yield number, choice.row() | sample | verdict


def _gallery(test: Sequence[Part], leaders: Fitted, verdicts: Verdicts, examples: Sequence[_Example]) -> Iterator[Row]:
    """Yield the first example of each outcome for the commonest concepts, with its tokens' scores and places."""
    for column in np.argsort(-(verdicts.labels == 1).sum(axis=0), kind="stable")[:_CONCEPTS_IN_THE_GALLERY]:
        choice = leaders.choices[column]
        label_column = leaders.columns[column]
        probe = leaders.probe_of(choice)
        of_concept = [(number, row) for number, row in examples if row["concept"] == choice.concept]
        firsts = {row["outcome"]: (number, row) for number, row in reversed(of_concept)}
        for number, row in reversed(firsts.values()):
            states, places, truth = Stream(test, choice.layer).sample(number)
            scores = probe(states)[:, 0].cpu().numpy()
            inside = (truth[:, label_column] == 1) & leaders.concepts[label_column].located
            centre = int(inside.argmax() if row["outcome"] == "miss" and inside.any() else scores.argmax())
            first = max(0, min(centre - _TOKENS_AROUND, len(scores) - 2 * _TOKENS_AROUND))
            shown = slice(first, first + 2 * _TOKENS_AROUND) if places.shape[1] == 2 else slice(None)
            by_token = {"scores": scores, "places": places, "inside": inside}
            yield row | {name: values[shown].tolist() for name, values in by_token.items()}
