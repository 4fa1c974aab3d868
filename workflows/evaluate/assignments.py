"""From users' files to the ranges of positions that units predict: tokenised, embedded, and split."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import by_dataset, pack_by_content
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.ngram.texts import Texts, TextsSummary
from spanwise.tasks.gim.predict.assignment import Assignment
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.evaluate.config import EvaluateConfig
from spanwise.workflows.reading import PACK_TOKENS, find_pieces, tokenise
from spanwise.workflows.vectors import vector_unit

_VECTORS_IN_A_UNIT = 8192
_BLOCK_POSITIONS = 512
_FEWEST_BLOCKS = 8


def assign(
    job: Job,
    config: EvaluateConfig,
    files: Sequence[InputFile],
    tokenizer: StoredTokenizer,
    matcher: Matcher | None,
    unit_tokens: int,
) -> list[Assignment]:
    """Split each data set's positions, at each context length, into ranges whose windows hold about `unit_tokens`."""
    wanted = []  # (data set, pack's number, pack, its positions to score, the data set's)
    for name, packs in _tokenised(job, config, files, tokenizer).items():
        total = sum(map(_positions, packs))
        total = min(total, config.max_tokens or total)
        before = accumulate(map(_positions, packs), initial=0)
        counts = (min(total - done, _positions(texts)) for texts, done in zip(packs, before, strict=False))
        wanted += [(name, number, packs[number], count, total) for number, count in enumerate(counts) if count > 0]

    units = [
        [vector_unit(matcher, texts, [run]) for run in _runs(texts, count)] if matcher else []
        for _, _, texts, count, _ in wanted
    ]
    listed = [unit for of_pack in units for unit in of_pack]
    embedded = iter(job.compute("vectors", listed, gpus=config.gpus, memory=matcher.memory()) if matcher else ())
    plan = []
    for (name, number, texts, count, total), of_pack in zip(wanted, units, strict=True):
        vectors = [next(embedded) for _ in of_pack]
        block = max(1, min(_BLOCK_POSITIONS, total // _FEWEST_BLOCKS))
        for length in config.context_length:
            stride = config.stride or length // 2
            size = max(length, unit_tokens * stride // length)
            plan += [
                Assignment(name, number, texts, vectors, start, min(start + size, count), length, stride, block)
                for start in range(0, count, size)
            ]
    return plan


def _tokenised(
    job: Job, config: EvaluateConfig, files: Sequence[InputFile], tokenizer: StoredTokenizer
) -> dict[str, list[Output[TextsSummary]]]:
    """Return each data set's tokenised texts: all of them, or enough for `max_tokens`."""
    pieces = {file.dataset: list[Piece]() for file in files}
    pieces |= by_dataset(find_pieces(job, files, config.reading, tokenizer, PACK_TOKENS))
    waiting = {name: pack_by_content(of_dataset, PACK_TOKENS) for name, of_dataset in pieces.items()}
    done: dict[str, list[Output[TextsSummary]]] = {name: [] for name in pieces}
    while any(waiting.values()):  # Sizes are estimates, so one round may fall short.
        batch = []
        for name, packs in waiting.items():
            wanted = (config.max_tokens or float("inf")) - sum(map(_positions, done[name]))
            before = accumulate((sum(piece.cut.tokens for piece in group) for group in packs), initial=0)
            count = min(len(packs), sum(tokens < wanted for tokens in before))
            batch += [(name, group) for group in packs[:count]]
            waiting[name] = packs[count:] if count else []
        outputs = tokenise(job, [group for _, group in batch], tokenizer, config.typos, config.seed)
        for (name, _), output in zip(batch, outputs, strict=True):
            done[name].append(output)
    for name, outputs in done.items():
        if not sum(map(_positions, outputs)):
            where = next(file.location for file in files if file.dataset == name)
            raise InputError(f"{where} has nothing to score: no document of two tokens or more.\nLeave it out.")
    return done


def _positions(texts: Output[TextsSummary]) -> int:
    return texts.summary.tokens - texts.summary.documents


def _runs(texts: Output, positions: int) -> Iterator[tuple[int, int]]:
    """Yield the runs of stored tokens that cover a pack's first so many positions."""
    # A document's first token and its end are stored too, and are no positions.
    starts = Texts(texts).starts
    documents = int(np.searchsorted(starts - 2 * np.arange(len(starts)), positions))
    stop = positions + 2 * documents - 1
    return ((start, min(start + _VECTORS_IN_A_UNIT, stop)) for start in range(0, stop, _VECTORS_IN_A_UNIT))
