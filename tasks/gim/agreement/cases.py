"""Choosing the positions to explain: a random sample at each length of match, since long matches are rare."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.gim.predict.context import shared_suffixes

CASE_SAMPLING = Algorithm("sampling positions to explain", 1)

# Each group of match lengths by its name, with the shortest in it.
MATCHES = {"0": 0, "1": 1, "2": 2, "3-4": 3, "5+": 5}

_TRIED_FOR_EACH = 1000


@dataclass(frozen=True)
class Case:
    dataset: str
    document: str
    position: int  # In the document, of the token to predict.
    context: list[int]
    matches: str
    priority: float  # Uniform from 0 to 1. The lowest are taken, from whichever pack.


@dataclass(frozen=True)
class SampledCases:
    cases: list[Case]


def shared_with_end(context: Ints) -> Ints:
    """Return, for each token, how many tokens before it are those that end the context."""
    return np.asarray(shared_suffixes(context, range(len(context), len(context) + 1))[0], np.int64)


def sample_cases(pack: Output, dataset: str, length: int, count: int, seed: int, _: Attempt) -> SampledCases:
    """Find up to `count` positions of each group that have `length` tokens of their document before them."""
    texts = Texts(pack)
    random = np.random.default_rng([seed, int(pack.key[:8], 16)])
    size = len(texts.tokens)
    names = list(MATCHES)
    ids = texts.ids()
    tried = random.choice(size, min(size, count * _TRIED_FOR_EACH), replace=False)
    groups: dict[str, list[Case]] = {name: [] for name in names}
    for rank, (at, number) in enumerate(zip(tried.tolist(), texts.numbers(tried).tolist(), strict=True)):
        if texts.starts[number] + length <= at < texts.starts[number + 1] - 1:
            context = texts.tokens[at - length : at].astype(np.int64)
            name = names[np.searchsorted(list(MATCHES.values()), shared_with_end(context).max(), side="right") - 1]
            if len(groups[name]) < count:
                place = dataset, ids[number].as_py(), at - int(texts.starts[number])
                groups[name].append(Case(*place, context.tolist(), name, (rank + random.random()) / size))
            elif all(len(group) == count for group in groups.values()):
                break
    return SampledCases([case for group in groups.values() for case in group])


def merge_samples(samples: Iterable[SampledCases], count: int, unmatched: bool) -> list[Case]:
    """Return `count` random cases of each group of match lengths; of length 0 only if `unmatched`."""
    cases = sorted((case for sample in samples for case in sample.cases), key=lambda case: case.priority)
    names = [name for name, shortest in MATCHES.items() if shortest or unmatched]
    return [case for name in names for case in [each for each in cases if each.matches == name][:count]]
