"""Asking sources for their whole distributions at each position of a batch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.matcher.parts import Neighbours
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.matches import Matches, match_prefixes
from spanwise.tasks.gim.predict.batch import Batch
from spanwise.tasks.gim.predict.block import Block
from spanwise.tasks.gim.predict.catalogue import FAMILIES, NAMED, Source, Tuning
from spanwise.tasks.gim.predict.context import shared_suffixes
from spanwise.tasks.gim.predict.continuations import Continuations, Distributions
from spanwise.tasks.gim.predict.likeness import Comparison, Layout, standard_scores, weights_of
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.tasks.gim.predict.track_record import HISTORY, TrackRecord

# Positions are taken a block at a time, so that comparing them with a whole book needs only this many pairs at once.
_PAIRS_AT_ONCE = 1 << 22
_BLOCK_POSITIONS = range(16, 512 + 1)


def gather(
    sources: Sources, batch: Batch, tuning: Tuning, names: Collection[str], *, records: bool = False
) -> Iterator[Block]:
    """Yield the continuations of each source in `names`. Places are positions in the corpus, or in the document.

    records: also ask at the window's `HISTORY` positions before each, for the sources' track records.
    """
    wanted = {family: [NAMED[name] for name in names if NAMED[name].family == family] for family in FAMILIES}
    asked = batch.starting_earlier(HISTORY if records else 0)
    corpus = _in_corpus(sources.index, asked, wanted["corpus"]) if sources.index and wanted["corpus"] else {}
    fuzzy = sources.fuzzy_index if wanted["corpus-fuzzy"] else None
    done = 0
    yielded = 0
    for (window, text), scored in zip(asked, (each.scored - each.start for each in batch.windows), strict=True):
        vectors = batch.vectors(window) if batch.vectors and wanted["fuzzy"] + wanted["corpus-fuzzy"] else None
        if sources.stand_in and wanted["fuzzy"]:
            vectors = sources.stand_in.embed(text, np.arange(len(text) - 1))
        layout = Layout.of(text, sources.tokenizer)
        in_context = wanted["context"] + ([] if vectors is None else wanted["fuzzy"])
        track_records: dict[str, TrackRecord] = defaultdict(TrackRecord)
        for positions in (*_blocks(window.scored - window.start, scored, text), *_blocks(scored, len(text), text)):
            by_source = {name: continuations[done : done + len(positions)] for name, continuations in corpus.items()}
            by_source |= _in_context(
                Comparison(layout, vectors, positions), window.start, in_context, tuning.temperature
            )
            if fuzzy and (fuzzy.own_matcher or vectors is not None):
                queries = fuzzy.queries(text, positions, vectors)
                near = fuzzy.search(queries, tuning.neighbours, tuning.probes).by_token()
                by_source |= _among_neighbours(near, wanted["corpus-fuzzy"], tuning.corpus_temperature)
            done += len(positions)
            block = Block(slice(yielded, yielded + len(positions)), text, positions, by_source)
            for name, continuations in by_source.items() if records else ():
                block.records[name] = track_records[name].advance(continuations, block.targets)
            if positions.start >= scored:
                yield block
                yielded += len(positions)


def _blocks(start: int, stop: int, text: Ints) -> list[range]:
    size = int(np.clip(_PAIRS_AT_ONCE // len(text), _BLOCK_POSITIONS[0], _BLOCK_POSITIONS[-1]))
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


def _in_corpus(index: Index, batch: Batch, wanted: Sequence[Source]) -> dict[str, Continuations]:
    text, positions = batch.joined(index.end_of_text)
    longest = Matches.join(list(match_prefixes(index.shards, text, index.end_of_text)))[positions]
    by_source = {}
    for source in wanted:
        matches = longest
        if source.length:
            matches = Matches.everywhere(index.shards, longest.length >= source.length)
            for back in range(source.length, 0, -1):
                matches = matches.followed_by(text[np.maximum(positions - back, 0)])
        distinct, copies = matches.distinct()
        bounds, tokens, counts, places = matches[distinct].continuations(index.vocabulary)
        by_source[source.name] = Continuations(
            Distributions.of(bounds, tokens, counts.astype(float), places), copies, matches.length
        )
    return by_source


def _in_context(
    comparison: Comparison, start: int, wanted: Sequence[Source], temperature: float
) -> dict[str, Continuations]:
    """start: of the window, in its document."""
    text = comparison.layout.tokens
    positions = comparison.positions
    earlier = comparison.layout.by_token[comparison.layout.by_token < positions[-1]]
    shared = shared_suffixes(text, positions)
    by_source = {}
    for source in wanted:
        weights: NDArray[Any]
        strength: NDArray[Any]
        if source.likeness:
            scores = comparison.scores(source.likeness)
            weights = weights_of(scores)
            strength = np.nan_to_num(scores.max(axis=1), neginf=0)
        elif source.is_fuzzy:
            weights, strength = _tempered(comparison.cosines(1), source.sharpness / temperature)
        else:
            strength = shared.max(axis=1) if source.length is None else np.full(len(shared), source.length, np.int32)
            weights = shared >= strength[:, None]
        distributions = Distributions.from_spans(
            weights.take(earlier, axis=1), text[earlier][None], earlier[None] + start
        )
        by_source[source.name] = Continuations.each(distributions, strength)
    return by_source


def _among_neighbours(near: Neighbours, wanted: Sequence[Source], temperature: float) -> dict[str, Continuations]:
    by_source = {}
    for source in wanted:
        weights, best = _tempered(near.similarity, source.sharpness / temperature)
        if source.likeness:
            scores = np.float32(source.likeness.similarity[0]) * standard_scores(near.similarity)
            weights = weights_of(np.where(np.isfinite(near.similarity), scores, -np.inf))
        by_source[source.name] = Continuations.each(
            Distributions.from_spans(weights, near.tokens, near.positions), best
        )
    return by_source


def _tempered(similarity: Vectors, sharpness: float) -> tuple[Vectors, Vectors]:
    """Return the weights exp(sharpness * cosine) over the best one's, and each row's best cosine."""
    best = np.maximum(similarity.max(axis=1), -1)
    return np.exp((similarity - best[:, None]) * np.float32(sharpness)), best
