"""Packing pieces into units of about equal size."""

import math
from collections.abc import Iterable, Sequence

from spanwise.storage.readers.corpus.pieces import Piece


def pack(pieces: Sequence[Piece], tokens: int, earlier: Iterable[Sequence[str]] = ()) -> list[list[Piece]]:
    """Group `pieces`, in order, into the fewest even packs of about `tokens` tokens or less.

    earlier: the keys of packs made before. One whose pieces are all still there is kept as it is, so adding a
    file moves no boundary.
    """
    order = {id(piece): number for number, piece in enumerate(pieces)}

    free = {piece.key: piece for piece in pieces}
    packs = [[free.pop(key) for key in keys] for keys in earlier if len({*keys} & free.keys()) == len(keys)]
    packed = {id(piece) for group in packs for piece in group}
    packs += _evenly([piece for piece in pieces if id(piece) not in packed], tokens)
    return sorted(packs, key=lambda group: order[id(group[0])])


def _evenly(pieces: list[Piece], tokens: int) -> list[list[Piece]]:
    total = max(1, sum(piece.cut.tokens for piece in pieces))
    size = total / math.ceil(total / tokens)
    packs: dict[int, list[Piece]] = {}
    before = 0
    for piece in pieces:
        # A piece goes to the pack in which its middle falls.
        packs.setdefault(int(min(before + piece.cut.tokens / 2, total - 0.5) / size), []).append(piece)
        before += piece.cut.tokens
    return list(packs.values())


def by_dataset(pieces: Iterable[Piece]) -> dict[str, list[Piece]]:
    """Return `pieces` grouped by their data sets' names."""
    datasets: dict[str, list[Piece]] = {}
    for piece in pieces:
        datasets.setdefault(piece.file.dataset, []).append(piece)
    return datasets


def pack_by_content(pieces: Sequence[Piece], tokens: int) -> list[list[Piece]]:
    """Group `pieces` into packs of `tokens` tokens on average, where there is no earlier packing to keep to.

    A piece's own key decides whether a pack ends with it, so adding a file disturbs only the pack that it falls in.
    """
    packs: list[list[Piece]] = [[]]
    size = 0
    for piece in pieces:
        packs[-1].append(piece)
        size += piece.cut.tokens
        if int(piece.key[:8], 16) / 16**8 < piece.cut.tokens / tokens or size > 3 * tokens:
            packs.append([])
            size = 0
    return [group for group in packs if group]
