"""What GIM expects after each word of a story, from the story so far."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.features import Story, spell
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import NUMBER, Family, Tuning
from spanwise.tasks.gim.predict.evidence import gather
from spanwise.tasks.gim.predict.methods import gim_choice
from spanwise.tasks.gim.predict.sources import PinnedSources, Sources
from spanwise.tasks.gim.predict.windows import Window

_SPARSE = "expected.npz"

# A fuzzy distribution gives every earlier word something. Dropping shares this small keeps it sparse.
_LEAST_SHARE = 1e-4
_RESTART_WORDS = 64


@dataclass(frozen=True)
class Expectations:
    """The method `gim` on the context alone: exact matches, and with a matcher fuzzy ones below `threshold`."""

    label: ClassVar[str] = "Expectations"

    sources: PinnedSources
    tuning: Tuning
    threshold: int
    # As in the paper's released code: the context begins anew every 64 words, and no match gives zeros, not unigrams.
    as_released: bool = False
    shuffle: int | None = None  # A seed with which each story's words change places first.

    @property
    def runs_model(self) -> bool:
        """Whether computing it runs a matcher."""
        return self.sources.matcher is not None

    def key(self, story: Story) -> object:
        """Return all that decides a story's values."""
        matcher = self.sources.matcher
        fuzzy = matcher and (matcher.key, self.tuning.temperature, self.threshold)
        return self.sources.tokenizer.identity.key, fuzzy, self._words(story), *["as released"] * self.as_released

    def values(self, story: Story) -> sparse.csr_array:
        """Return (words, vocabulary): the distribution of the token after each word, scaled to unit length."""
        sources = self.sources.open()
        words = self._words(story)
        step = _RESTART_WORDS if self.as_released else len(words)
        return sparse.vstack([self._after(sources, words[at : at + step]) for at in range(0, len(words), step)], "csr")

    def write(self, story: Story, attempt: Attempt) -> None:
        """Write a story's values."""
        write_sparse(self.values(story), attempt)

    def _words(self, story: Story) -> Sequence[str]:
        words = story.words.texts
        if self.shuffle is None:
            return words
        return [words[at] for at in np.random.default_rng([self.shuffle, len(words)]).permutation(len(words))]

    def _after(self, sources: Sources, words: Sequence[str]) -> sparse.csr_array:
        ids, firsts = spell(sources.tokenizer, words)
        text = np.append(ids, sources.tokenizer.end_of_text)  # So that there is a position after the last word.
        vectors = sources.matcher.embed(ids) if sources.matcher else None
        batch = Batch([Window(0, 0, 1, len(text))], [text], None if vectors is None else lambda _: vectors)
        families: list[Family] = ["context"] if vectors is None else ["context", "fuzzy"]
        parts = []
        for block in gather(sources, batch, self.tuning, families):
            exact = block.by_source["context"]
            fuzzy = block.by_source.get("fuzzy")
            taken = gim_choice(None, exact.strength, fuzzy.top() >= 0 if fuzzy else None, self.threshold)
            dense = np.zeros((len(taken), sources.tokenizer.identity.vocabulary), np.float32)
            for name in families:
                block.by_source[name].add_to(dense, (taken == NUMBER[name]).astype(float))
            if self.as_released and not fuzzy:
                dense[exact.strength == 0] = 0
            used = np.unique(ids)
            of_used = sparse.csr_array(np.where(dense[:, used] < _LEAST_SHARE, 0, dense[:, used]))
            parts.append(sparse.csr_array((of_used.data, used[of_used.indices], of_used.indptr), dense.shape))
        return unit_rows(sparse.vstack(parts, "csr")[firsts[1:] - 1])


def unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return `matrix` with each row at unit length. A row of zeros stays so."""
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    return sparse.csr_array(matrix.multiply(1 / np.maximum(lengths, 1e-12)[:, None]), dtype=np.float32)


def write_sparse(matrix: sparse.csr_array, attempt: Attempt) -> None:
    """Write a sparse matrix."""
    buffer = io.BytesIO()
    sparse.save_npz(buffer, matrix, compressed=False)
    attempt.write(_SPARSE, buffer.getbuffer())


def read_sparse(output: Output) -> sparse.csr_array:
    """Return the matrix that `write_sparse` wrote."""
    return sparse.load_npz(output.local(_SPARSE))
