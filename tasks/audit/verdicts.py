"""From the words of an item that one region holds to the item's scores and its verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import keyed
from spanwise.tasks.audit.catalog import Catalog
from spanwise.tasks.audit.regions import WordRun

Verdict = Literal["too_short", "clean", "partial", "contaminated"]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)  # From the least to the worst.
LEAKED: tuple[Verdict, ...] = ("partial", "contaminated")

_ANSWER_SHARE = 0.25  # Of an item's score.


@keyed("threshold partial_threshold boilerplate_documents")
@dataclass(frozen=True)
class Thresholds:
    threshold: float = 0.8
    partial_threshold: float = 0.5
    boilerplate_documents: int = 10


@dataclass(frozen=True)
class Judgement:
    """Each score is the share of the words' weight that was found. One of no weight is None."""

    verdict: Verdict
    score: float
    question: float
    answer: float | None
    fields: dict[int, float | None]
    has_question: bool  # Whether the question is there, with no more than light edits.

    @property
    def rank(self) -> tuple[int, float]:
        """Greater for a worse leak."""
        return VERDICTS.index(self.verdict), self.score


def judge(catalog: Catalog, weights: Floats, item: int, runs: Iterable[WordRun], thresholds: Thresholds) -> Judgement:
    """Judge an item by the runs of one region. weights: (words,), for the whole catalog."""
    matching = catalog.matching
    fields = catalog.fields_of(item)
    own = slice(catalog.word_bounds[fields.start], catalog.word_bounds[fields.stop])
    weights = weights[own]
    owners = catalog.words.text[own]
    found = np.zeros(len(weights), bool)
    for run in runs:
        found[run.word - own.start :][: run.words] = True

    def share(chosen: np.ndarray) -> float | None:
        total = weights[chosen].sum()
        return float(weights[chosen & found].sum() / total) if total else None

    scores = {field: share(owners == field) for field in fields}
    asked = catalog.is_question[owners]
    question = share(asked) or 0
    answers = {field: score for field in fields if catalog.is_answer[field] and (score := scores[field]) is not None}
    answer = max(answers.values(), default=None)
    sizes = {field: int(found[owners == field].sum()) for field in answers}
    given = [field for field in answers if answers[field] >= thresholds.partial_threshold]
    is_evidence = found[asked].sum() + sum(sizes[field] for field in given) >= matching.min_words

    # Edits leave small gaps. A long one means that what is there may be a preamble which other texts have too.
    longest_gap = np.bincount(np.cumsum(found[asked]), (weights * ~found)[asked]).max(initial=0)
    has_question = bool(question >= thresholds.threshold and longest_gap < matching.min_words)
    answer_alone = any(answers[each] >= thresholds.threshold and sizes[each] >= matching.long_answer for each in given)
    verdict: Verdict = "clean"
    if is_evidence and has_question and (given or not answers):
        verdict = "contaminated"
    elif answer_alone or (is_evidence and question >= thresholds.partial_threshold):
        verdict = "partial"
    score = question if answer is None else (1 - _ANSWER_SHARE) * question + _ANSWER_SHARE * answer
    return Judgement(verdict, score, question, answer, scores, has_question)
