"""One kind of vector on the whole test split: its scores, where it fails, and what its concepts share."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import permutations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Concept, Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.diagnostics.rows import ConceptRows
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Choice, leading
from spanwise.tasks.concepts.fitting.thresholds import Scores
from spanwise.tasks.concepts.inference import scoring
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.rows import Row

ASSESSMENT = Algorithm("assessing detectors", 0)

_EXAMPLES = 5
_CONCEPTS_IN_THE_GALLERY = 6
_TOKENS_AROUND = 14


def assess(
    test: Sequence[Part],
    scored: Sequence[Output],
    fits: Sequence[Output],
    choices: Sequence[Choice],
    concepts: Sequence[Concept],
    seed: int,
    _: Attempt,
) -> ConceptRows:
    """Return the scores of `choices` on the test split, with the leading detectors' errors and examples.

    scored: what `score_part` wrote for each part of `test`.
    """
    fitted = Fitted.read(fits, choices)
    stream = Stream(test, choices[0].layer)
    columns = scoring.columns_of(choices, concepts)
    scores = np.concatenate([np.load(output.local(scoring.SCORES)) for output in scored])
    verdicts = Verdicts(scores >= fitted.cutoffs, stream.sample_labels()[:, columns])
    about = [
        {
            name: getattr(choice, name)
            for name in ("concept", "vector", "detector", "layer", "sparsity", "threshold", "unit")
        }
        | {"selection_f1": choice.merit, "supervision": concepts[column].supervision}
        for choice, column in zip(choices, columns, strict=True)
    ]
    rows = score_rows(about, verdicts, seed)
    if not (leaders := leading(choices)):
        return rows
    leader_columns = [choices.index(choice) for choice in leaders]
    leader_verdicts = Verdicts(verdicts.detected[:, leader_columns], verdicts.labels[:, leader_columns])
    sizes = np.concatenate([np.load(output.local(scoring.SIZES)) for output in scored])
    sizes *= [concepts[columns[number]].located for number in leader_columns]
    examples = list(_examples(leaders, scores[:, leader_columns], leader_verdicts, stream.about()))
    shared = reduce(np.add, (np.load(output.local(scoring.OVERLAPS)) for output in scored))
    return rows + ConceptRows(
        sinks=_sum_sinks(scored),
        overlaps=list(_overlaps(leaders, shared)),
        errors=list(_errors(leaders, leader_verdicts, stream.lengths(), sizes)),
        examples=[row for _, row in examples],
        gallery=list(_gallery(test, fitted.only(leaders), concepts, leader_verdicts, examples)),
    )


def score_rows(about: Sequence[Row], verdicts: Verdicts, seed: int) -> ConceptRows:
    """Return the rows of `concept_scores` and `concept_averages`. `about` describes each column of `verdicts`."""
    keys = ("vector", "detector", "supervision")
    groups: dict[tuple[str, ...], list[int]] = {}
    for number, row in enumerate(about):
        groups.setdefault(tuple(row[key] for key in keys), []).append(number)
    rows, averages = verdicts.describe(groups, seed)
    notes = [{} if row["positives"] else {"note": "no positives in the test split"} for row in rows]
    return ConceptRows(
        scores=[first | second | note for first, second, note in zip(about, rows, notes, strict=True)],
        averages=[dict(zip(keys, key, strict=True)) | row for key, row in averages.items()],
    )


def _named(choice: Choice) -> Row:
    return {"concept": choice.concept, "vector": choice.vector}


def _sum_sinks(scored: Sequence[Output]) -> list[Row]:
    keys = ["concept", "vector", "measure", "bucket"]
    counts = ["superactivators", "tokens"]
    table = pa.concat_tables(output.read_table(scoring.SINKS) for output in scored)
    summed = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in counts])
    return list(summed.rename_columns({f"{name}_sum": name for name in counts}).to_pylist())


def _overlaps(leaders: Sequence[Choice], shared: NDArray[np.float64]) -> Iterator[Row]:
    """shared: (2, concepts, concepts) tokens that are SuperActivators of both, and that are labelled with both."""
    for first, second in permutations(range(len(leaders)), 2):
        both = shared[:, first, second]
        either = shared[:, first, first] + shared[:, second, second]
        jaccard = [part / (whole - part) if whole else None for part, whole in zip(both, either, strict=True)]
        yield _named(leaders[first]) | {
            "other": leaders[second].concept,
            "superactivators": jaccard[0],
            "labels": jaccard[1],
        }


def _errors(leaders: Sequence[Choice], verdicts: Verdicts, lengths: Ints, sizes: Ints) -> Iterator[Row]:
    """Count the errors by the tokens in a sample, and by the labelled ones among them, in powers of two."""
    for column, choice in enumerate(leaders):
        truth = verdicts.labels[:, column]
        detected = verdicts.detected[:, column]
        outcomes = {"positives": truth == 1, "missed": (truth == 1) & ~detected}
        outcomes |= {"negatives": truth == 0, "false_alarms": (truth == 0) & detected}
        for measure, values in (("length", lengths), ("size", sizes[:, column])):
            buckets = (2.0 ** (np.frexp(values)[1] - 1)).astype(int)
            for least in np.unique(buckets).tolist() if values.any() else ():
                counts = {name: int(each[buckets == least].sum()) for name, each in outcomes.items()}
                yield _named(choice) | {"measure": measure, "at_least": least} | counts


def _examples(
    leaders: Sequence[Choice], scores: Scores, verdicts: Verdicts, about: pa.Table
) -> Iterator[tuple[int, Row]]:
    """Yield the clearest hits, and the misses and false alarms furthest from the threshold, with their numbers."""
    for column, choice in enumerate(leaders):
        truth = verdicts.labels[:, column]
        detected = verdicts.detected[:, column]
        falling = np.argsort(-scores[:, column])
        for outcome, among, order in (
            ("hit", (truth == 1) & detected, falling),
            ("miss", (truth == 1) & ~detected, falling[::-1]),
            ("false alarm", (truth == 0) & detected, falling),
        ):
            for number in order[among[order]][:_EXAMPLES].tolist():
                sample = {"document": about["id"][number].as_py(), "content": about["content"][number].as_py()}
                verdict = {"outcome": outcome, "score": float(scores[number, column]), "threshold": choice.threshold}
                yield number, _named(choice) | sample | verdict


def _gallery(
    test: Sequence[Part],
    leaders: Fitted,
    concepts: Sequence[Concept],
    verdicts: Verdicts,
    examples: Sequence[tuple[int, Row]],
) -> Iterator[Row]:
    """Yield the first example of each outcome for the commonest concepts, with its tokens' scores and places."""
    for column in np.argsort(-(verdicts.labels == 1).sum(axis=0), kind="stable")[:_CONCEPTS_IN_THE_GALLERY]:
        choice = leaders.choices[column]
        (label_column,) = scoring.columns_of([choice], concepts)
        probe = leaders.probes[choice.probe].take([choice.column])
        firsts = {
            row["outcome"]: (number, row) for number, row in reversed(examples) if row["concept"] == choice.concept
        }
        for number, row in reversed(firsts.values()):
            states, places, truth = Stream(test, choice.layer).sample(number)
            scores = probe(states)[:, 0].cpu().numpy()
            inside = (truth[:, label_column] == 1) & concepts[label_column].located
            centre = int(inside.argmax() if row["outcome"] == "miss" and inside.any() else scores.argmax())
            first = max(0, min(centre - _TOKENS_AROUND, len(scores) - 2 * _TOKENS_AROUND))
            shown = slice(first, first + 2 * _TOKENS_AROUND) if places.shape[1] == 2 else slice(None)
            by_token = {"scores": scores, "places": places, "inside": inside}
            yield row | {name: values[shown].tolist() for name, values in by_token.items()}
