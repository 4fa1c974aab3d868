"""The items of an audit, prepared: their words, what each word weighs, and the grams that lead to copies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.keys import keyed
from spanwise.storage.readers.benchmarks.items import Item
from spanwise.tasks.audit.folding import audit_folding
from spanwise.tasks.audit.grams import Characters, Grams, GramSet, find_grams

SEED_WORDS = 5

# A gram of more items than this leads to none of them, unless an item has no rarer one.
_MOST_SHARED_SEED = 4
# An answer of so many times the fewest words is evidence without its question. Shorter ones are often stock code.
_LONG_ANSWER = 4


@keyed("mask_numbers min_words")
@dataclass(frozen=True)
class Matching:
    mask_numbers: bool = False
    min_words: int = 8

    @property
    def long_answer(self) -> int:
        """The words of an answer that counts without its question."""
        return _LONG_ANSWER * self.min_words


class Catalog:
    """Fields are numbered through all the items, and words through all the fields.

    field_bounds: (items + 1,), where each item's fields start. word_bounds: (fields + 1,), likewise for words.
    weights: (words,), 1/k² for a word in a gram that k items of its benchmark share, and 0 if all of them do.
    is_question, is_answer: (fields,). Choices are answers, but beside a question that says little they are part of it.
    too_short: (items,).
    """

    def __init__(self, items: Sequence[Item], matching: Matching) -> None:
        self.items = items
        self.matching = matching
        self.folding = audit_folding(matching.mask_numbers)
        self.fields = [field for item in items for field in item.fields]
        self.field_bounds = np.cumsum([0, *(len(item.fields) for item in items)])
        self.item_of_field = np.repeat(np.arange(len(items)), np.diff(self.field_bounds))

        characters = self.characters()
        self.words = find_grams(characters, self.folding, 1)
        self.word_bounds = np.searchsorted(self.words.text, np.arange(len(self.fields) + 1))
        grams = find_grams(characters, self.folding, SEED_WORDS)
        sharers, gram_weights = self._sharing(grams.hash, grams.text)
        self.weights = self._short_field_weights()
        self.lower(self.weights, grams, SEED_WORDS, gram_weights)

        roles = np.array([field.role for field in self.fields])
        field_weights = np.bincount(self.words.text, self.weights, len(self.fields))
        says_little = self.by_item(field_weights * (roles == "question")) < matching.min_words
        self.is_question = (roles == "question") | ((roles == "choice") & says_little[self.item_of_field])
        self.is_answer = ~self.is_question & (roles != "context")

        seeds = self._choose_seeds(grams[gram_weights > 0], sharers[gram_weights > 0])
        self.seeds = GramSet(self.folding, SEED_WORDS, seeds.hash)
        pairs = np.unique(self.seeds.ranks(seeds.hash) * len(self.fields) + seeds.text)
        self.seed_fields = pairs % len(self.fields)  # Those of each seed start at its entry of `seed_bounds`.
        self.seed_bounds = np.searchsorted(pairs // len(self.fields), np.arange(len(self.seeds) + 1))
        self.seed_counts = np.bincount(self.seed_fields, minlength=len(self.fields))

        self.word_counts = self.by_item(np.diff(self.word_bounds) * (roles != "context")).astype(np.int64)
        self.too_short = self.word_counts < matching.min_words
        self.too_short |= (self.by_item(self.seed_counts) == 0) | (self.by_item(field_weights * self.is_question) == 0)

    def characters(self) -> Characters:
        """Return the text of every field."""
        return Characters([field.text for field in self.fields])

    def by_item(self, values: Floats | Ints) -> Floats:
        """Return (items,): the sums of (fields,) values."""
        return np.bincount(self.item_of_field, values, len(self.items)).astype(float)

    def fields_of(self, item: int) -> range:
        """Return the numbers of an item's fields."""
        return range(self.field_bounds[item], self.field_bounds[item + 1])

    def words_of(self, field: int) -> slice:
        """Return the numbers of a field's words."""
        return slice(self.word_bounds[field], self.word_bounds[field + 1])

    def lower(self, values: Floats, grams: Grams, length: int, limits: Floats | float) -> None:
        """Lower (words,) `values` in place to the limit of each gram of the fields that holds the word."""
        firsts = self.word_bounds[grams.text] + grams.word
        for offset in range(length):
            values[firsts + offset] = np.minimum(values[firsts + offset], limits)

    def _sharing(self, hashes: Ints, fields: Ints) -> tuple[Ints, Floats]:
        """Return how many distinct items of its benchmark have each hash, and the weight that this gives it."""
        first_of: dict[object, int] = {}
        original = np.array([first_of.setdefault((each.dataset, each.fields), n) for n, each in enumerate(self.items)])
        sizes = Counter(self.items[number].dataset for number in first_of.values())
        _, datasets = np.unique([item.dataset for item in self.items], return_inverse=True)
        items = self.item_of_field[fields]
        _, ranks = np.unique(hashes + datasets[items], return_inverse=True)
        sharers = np.bincount(np.unique(ranks * len(self.items) + original[items]) // len(self.items))[ranks]
        in_all = (sharers > 1) & (sharers == np.array([sizes[item.dataset] for item in self.items])[items])
        return sharers, np.where(in_all, 0, 1 / sharers**2)

    def _short_field_weights(self) -> Floats:
        """A field that is too short for a gram counts as one."""
        hashes = np.zeros(len(self.fields), np.int64)
        np.add.at(hashes, self.words.text, self.words.hash * (2 * self.words.word + 1))
        _, weights = self._sharing(hashes, np.arange(len(self.fields)))
        return np.where(np.diff(self.word_bounds) < SEED_WORDS, weights, 1)[self.words.text]

    def _choose_seeds(self, grams: Grams, sharers: Ints) -> Grams:
        """Return the rarer grams of questions, of long answers, and of any answer whose question has none."""
        items = self.item_of_field[grams.text]
        in_question = self.is_question[grams.text]
        is_long = np.diff(self.word_bounds)[grams.text] >= self.matching.long_answer
        usable = in_question | (self.is_answer[grams.text] & (is_long | ~np.isin(items, items[in_question])))
        rarest = np.full(len(self.items), len(self.items))
        np.minimum.at(rarest, items[usable], sharers[usable])
        return grams[usable & (sharers <= np.maximum(rarest[items], _MOST_SHARED_SEED))]
