"""Which stories train and which test, which models are fitted, and which penalties each may choose from."""

from collections.abc import Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.keys import Algorithm, keyed
from spanwise.tasks.fmri.features import Story

ENCODING_FIT = Algorithm("fitting and scoring encoding models", 1)

INDUCTION = "induction"
AUTOREGRESSION = "autoregression"
CONTROLS = (AUTOREGRESSION, "fixed-lag", "lag-matched", "uniform", "ngram")
SHUFFLED_WORDS = "shuffled-words"
NO_TEXT = "no-text"
RELEASED_CONTROLS = (SHUFFLED_WORDS, NO_TEXT, AUTOREGRESSION)

# One group's penalty is at most this many times another's, unless the group is left out.
_WIDEST_RATIO = 1000

Groups = tuple[str, ...]


@keyed("number count gap")
@dataclass(frozen=True)
class Block:
    """One of `count` contiguous parts of a story, from 0. The `gap` rows at either side of it do not train."""

    number: int
    count: int
    gap: int

    def tested(self, rows: int) -> range:
        """Return its rows, in a story of so many."""
        return range(rows * self.number // self.count, rows * (self.number + 1) // self.count)

    def trained(self, rows: int) -> Ints:
        """Return the rows that train while it is held out."""
        tested = self.tested(rows)
        return np.concatenate([np.arange(tested.start - self.gap), np.arange(tested.stop + self.gap, rows)])


@dataclass(frozen=True)
class Split:
    """With a `block`, one story is both `train` and `test`, and each of the two uses some of its rows."""

    train: Sequence[Story]
    test: Sequence[Story]
    folds: int
    block: Block | None = None

    @property
    def stories(self) -> list[Story]:
        """The training stories, and then the test stories."""
        return [*self.train, *self.test]

    @property
    def lengths(self) -> list[int]:
        """Each story's number of rows."""
        return [story.timing.rows for story in self.stories]

    @property
    def starts(self) -> list[int]:
        """Each story's first row, and last the number of rows."""
        return np.cumsum([0, *self.lengths]).tolist()  # type: ignore[no-any-return]

    @property
    def key(self) -> object:
        """All that a design takes from the split."""
        return ENCODING_FIT, self.train, self.test, self.folds, *filter(None, [self.block])

    @property
    def test_names(self) -> list[str]:
        """What the results call each test story, or the block."""
        return [f"{story.name}_block-{self.block.number + 1}" if self.block else story.name for story in self.test]

    def used(self, number: int) -> slice | Ints:
        """Return which rows of one of `stories` are fitted or scored."""
        if not self.block:
            return slice(None)
        rows = self.lengths[number]
        return np.array(self.block.tested(rows)) if number else self.block.trained(rows)

    def row_folds(self) -> Ints:
        """Return each training row's fold: whole stories, dealt out evenly, or the long blocks of a single story."""
        lengths = [len(self.block.trained(self.lengths[0]))] if self.block else self.lengths[: len(self.train)]
        if len(lengths) == 1:
            return np.arange(lengths[0]) * min(self.folds, lengths[0]) // lengths[0]
        sizes = np.zeros(min(self.folds, len(lengths)), int)
        folds = np.zeros(len(lengths), int)
        for story in np.argsort(lengths, kind="stable")[::-1]:
            folds[story] = sizes.argmin()
            sizes[folds[story]] += lengths[story]
        return np.repeat(folds, lengths)


@keyed("main forecast", added="released")
@dataclass(frozen=True)
class Models:
    """Each model is some groups of features. It may also give any voxel the fit of a smaller model within it."""

    main: Groups
    forecast: bool
    released: bool = False  # Whether a forecast's matches are those of the paper's released code.

    @property
    def controls(self) -> Groups:
        """The groups that each stand in for induction."""
        return RELEASED_CONTROLS if self.released else CONTROLS if self.forecast else ()

    @property
    def words(self) -> Groups:
        """The main model's groups that come from the words alone."""
        return tuple(group for group in self.main if group != INDUCTION)

    @property
    def reported(self) -> list[Groups]:
        """The models that get scores: the main one, the words alone, and in a forecast the controls."""
        models = [self.main, self.words, *((*self.words, control) for control in self.controls)]
        if self.forecast and not self.released:
            models.append((*self.words, AUTOREGRESSION, INDUCTION))
        return [model for model in dict.fromkeys(models) if model]

    @property
    def fitted(self) -> list[Groups]:
        """Those that are reported, and the main one without each of its groups, which gives that group's share."""
        return [model for model in dict.fromkeys([*self.reported, *map(self.without, self.main)]) if model]

    @property
    def groups(self) -> list[str]:
        """Every group that some model has."""
        return list(dict.fromkeys(group for model in self.reported for group in model))

    @property
    def comparisons(self) -> list[tuple[Groups, Groups]]:
        """Each model against the words; induction against its controls; and the main model without each group."""
        pairs = [(model, self.words) for model in self.reported if self.words and model != self.words]
        pairs += [(self.main, (*self.words, control)) for control in self.controls]
        if self.forecast and not self.released:
            pairs += [((*self.words, AUTOREGRESSION, INDUCTION), (*self.words, AUTOREGRESSION))]
        return pairs + [(self.main, self.without(g)) for g in self.words if len(self.main) > 1]

    def without(self, group: str) -> Groups:
        """Return the main model less one group."""
        return tuple(other for other in self.main if other != group)

    def within(self, model: Groups) -> list[Groups]:
        """Return the fits that a voxel of `model` chooses among. Induction has no more of them than a control has."""
        among = self.reported if INDUCTION in self.main else self.fitted
        return [other for other in dict.fromkeys([model, *among]) if {*other} <= {*model}]


def model_name(groups: Groups) -> str:
    """Return a model's name, such as `rate+embedding`."""
    return "+".join(groups)


def weightings(groups: Groups, count: int, seed: int) -> Floats:
    """Return (weightings, groups): what divides each group's penalty. The first is all ones, and each has a one.

    The others are a Latin hypercube. A group's draws do not depend on its company, and a control has those of
    induction, so models are compared on equal terms.
    """

    def draws(group: str) -> Floats:
        stands_for = INDUCTION if group in CONTROLS + RELEASED_CONTROLS and INDUCTION not in groups else group
        steps = np.random.default_rng([seed, crc32(stands_for.encode())]).permutation(count - 1)
        return np.append(1, float(_WIDEST_RATIO) ** (steps / max(1, count - 2)))

    drawn = np.column_stack([draws(group) for group in groups])
    drawn = (drawn / drawn.max(axis=1, keepdims=True)).round(9)
    return np.asarray(drawn[np.sort(np.unique(drawn, axis=0, return_index=True)[1])])
