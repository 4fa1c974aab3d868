"""Other tools' rules, which stand beside the verdict. Each asks which of an item's grams are anywhere in the corpus."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.audit.catalog import Catalog
from spanwise.tasks.audit.folding import Folding, character_folding, datatrove_folding, harness_folding
from spanwise.tasks.audit.grams import Characters, Grams, GramSet, find_grams

PHRASES = "share_in_8_grams"  # Its grams also tell what is boilerplate in the corpus.
PHRASE_WORDS = 8

_SUBSTRINGS = 3
_SUBSTRING_CHARACTERS = 50


@dataclass(frozen=True)
class Rule:
    """The grams of `texts` count, and `owners` has each text's item."""

    folding: Folding
    length: int
    texts: Characters
    owners: Ints

    def grams(self) -> Grams:
        """Return the items' grams."""
        return find_grams(self.texts, self.folding, self.length)

    def gram_set(self) -> GramSet:
        """Return them as a set to look for."""
        return GramSet(self.folding, self.length, self.grams().hash)

    def counted(self, documents: Ints, least: int) -> Grams:
        """Return the items' grams that `least` documents hold. documents: a count for each rank of `gram_set`."""
        grams = self.grams()
        return grams[documents[np.unique(grams.hash, return_inverse=True)[1]] >= least]


def rules_of(catalog: Catalog) -> dict[str, Rule]:
    """Return the rules by their columns' names."""
    fields = catalog.characters(), catalog.item_of_field
    return {
        "any_50_characters": Rule(character_folding(), _SUBSTRING_CHARACTERS, *_substrings(catalog)),
        "any_13_gram": Rule(harness_folding(), 13, *fields),
        "any_12_gram": Rule(datatrove_folding(), 12, *fields),
        PHRASES: Rule(catalog.folding, PHRASE_WORDS, *fields),
    }


def rule_columns(catalog: Catalog, documents: Mapping[str, Ints]) -> dict[str, pa.Array]:
    """Return each rule's value for each item. It is null for an item that is too short to have such a gram."""
    columns = {}
    for name, rule in rules_of(catalog).items():
        seen = rule.counted(documents[name], 1)
        if name == PHRASES:
            missing = np.ones(len(catalog.words))
            catalog.lower(missing, seen, rule.length, 0)
            covered = catalog.by_item(np.bincount(catalog.words.text, 1 - missing, len(catalog.fields)))
            values = (covered / np.maximum(1, catalog.by_item(np.diff(catalog.word_bounds)))).tolist()
        else:
            values = np.isin(np.arange(len(catalog.items)), rule.owners[seen.text]).tolist()
        columns[name] = pa.array(values, mask=~np.isin(np.arange(len(catalog.items)), rule.owners[rule.grams().text]))
    return columns


def _substrings(catalog: Catalog) -> tuple[Characters, Ints]:
    """The draw is seeded by the item's text, so it is the same in every run."""
    texts = []
    owners = []
    for number, item in enumerate(catalog.items):
        fields = ["".join(filter(str.isalnum, field.text)) for field in item.fields]
        places = [max(0, len(field) - _SUBSTRING_CHARACTERS + 1) for field in fields]
        draw = random.Random("".join(fields))
        for field in draw.choices(fields, places, k=_SUBSTRINGS) if any(places) else ():
            start = draw.randint(0, len(field) - _SUBSTRING_CHARACTERS)
            texts.append(field[start : start + _SUBSTRING_CHARACTERS])
            owners.append(number)
    return Characters(texts), np.array(owners, np.int64)
