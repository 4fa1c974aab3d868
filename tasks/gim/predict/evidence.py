"""Asking every source for its whole distribution at each position of a batch."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.matches import Matches, match_prefixes
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.catalogue import SOURCES, Family, Source, Tuning
from spanwise.tasks.gim.predict.context import shared_suffixes
from spanwise.tasks.gim.predict.findings import Distributions, Findings
from spanwise.tasks.gim.predict.sources import Sources

# Positions are taken a block at a time, so that comparing them with a whole book needs only this many pairs at once.
_PAIRS_AT_ONCE = 1 << 22
_BLOCK_POSITIONS = range(16, 512 + 1)


@dataclass(frozen=True)
class Block:
    """What the sources found at some neighbouring positions of one window."""

    rows: slice  # In the batch.
    text: Ints  # The window's tokens.
    positions: range  # In the window.
    findings: dict[str, Findings]  # By the sources' names.


def gather(sources: Sources, batch: Batch, tuning: Tuning, families: Collection[Family]) -> Iterator[Block]:
    """Yield the findings of `families`. Places are positions in the corpus, or else in the document."""
    corpus = _in_corpus(sources.index, batch) if sources.index and "corpus" in families else {}
    done = 0
    for window, text in batch:
        vectors = batch.vectors(window) if batch.vectors and {"fuzzy", "corpus-fuzzy"} & {*families} else None
        by_token = np.argsort(text, kind="stable")
        size = int(np.clip(_PAIRS_AT_ONCE // len(text), _BLOCK_POSITIONS[0], _BLOCK_POSITIONS[-1]))
        for first in range(window.scored - window.start, len(text), size):
            positions = range(first, min(first + size, len(text)))
            rows = slice(done, done + len(positions))
            earlier = by_token[by_token < positions[-1]]
            spans = text[earlier][None], earlier[None] + window.start
            by_source = {name: findings[rows] for name, findings in corpus.items()}
            if "context" in families:
                by_source |= _exactly(shared_suffixes(text, positions).take(earlier, axis=1), *spans)
            if vectors is not None and "fuzzy" in families:
                queries = np.asarray(vectors[positions.start - 1 : positions.stop - 1])
                similarity = _similarities(queries, vectors, positions).take(earlier, axis=1)
                by_source |= _by_similarity("fuzzy", similarity, tuning.temperature, *spans)
            if (
                (fuzzy := sources.fuzzy_index)
                and "corpus-fuzzy" in families
                and (fuzzy.own_matcher or vectors is not None)
            ):
                near = fuzzy.search(
                    fuzzy.queries(text, positions, vectors), tuning.neighbours, tuning.probes
                ).by_token()
                by_source |= _by_similarity(
                    "corpus-fuzzy", near.similarity, tuning.corpus_temperature, near.tokens, near.positions
                )
            yield Block(rows, text, positions, by_source)
            done += len(positions)


def _family(family: Family) -> list[Source]:
    return [source for source in SOURCES if source.family == family]


def _in_corpus(index: Index, batch: Batch) -> dict[str, Findings]:
    text, positions = batch.joined(index.end_of_text)
    longest = Matches.join(list(match_prefixes(index.shards, text, index.end_of_text)))[positions]
    by_source = {}
    for source in _family("corpus"):
        matches = longest
        if source.length:
            matches = Matches.everywhere(index.shards, longest.length >= source.length)
            for back in range(source.length, 0, -1):
                matches = matches.followed_by(text[np.maximum(positions - back, 0)])
        distinct, copies = matches.distinct()
        bounds, tokens, counts, places = matches[distinct].continuations(index.vocabulary)
        by_source[source.name] = Findings(
            Distributions.of(bounds, tokens, counts.astype(float), places), copies, matches.length
        )
    return by_source


def _exactly(shared: NDArray[np.int32], tokens: Ints, places: Ints) -> dict[str, Findings]:
    """shared: (positions, spans) how many tokens before each span match the position's, or -1 if it is not earlier."""
    by_source = {}
    for source in _family("context"):
        length = shared.max(axis=1) if source.length is None else np.full(len(shared), source.length, np.int32)
        by_source[source.name] = Findings.each(
            Distributions.from_spans(shared >= length[:, None], tokens, places), length
        )
    return by_source


def _similarities(queries: Vectors, vectors: Vectors, positions: range) -> Vectors:
    """Return (positions, earlier tokens): the cosine between what precedes each, or minus infinity."""
    similarity = np.full((len(positions), positions[-1]), -np.inf, np.float32)
    similarity[:, 1:] = queries @ vectors[: positions[-1] - 1].T  # Nothing precedes the window's first token.
    later = np.arange(positions.start, positions[-1]) >= np.array(positions)[:, None]
    similarity[:, positions.start :][later] = -np.inf
    return similarity


def _by_similarity(
    family: Family, similarity: Vectors, temperature: float, tokens: Ints, places: Ints
) -> dict[str, Findings]:
    best = np.maximum(similarity.max(axis=1), -1)
    by_source = {}
    for source in _family(family):
        # These are exp((cos - 1) / T) over the best one's, which gives the same shares and cannot underflow.
        weights = np.exp((similarity - best[:, None]) * np.float32(source.sharpness / temperature))
        by_source[source.name] = Findings.each(Distributions.from_spans(weights, tokens, places), best)
    return by_source
