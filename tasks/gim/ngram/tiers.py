"""Which shards to merge, so that an index has few of them, and a token is merged only a few times."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")

# A shard is left alone while it has this many times the tokens of all the smaller ones.
_RATIO = 8


def keep_shards(keys: Sequence[str], earlier: Iterable[Sequence[str]]) -> list[list[int]]:
    """Group the numbers of units as the `earlier` shards whose units are all still there. Any other stands alone."""
    free: dict[str, list[int]] = {}
    for number, key in enumerate(keys):
        free.setdefault(key, []).append(number)
    shards = []
    for shard in earlier:
        if all(len(free.get(key, ())) >= count for key, count in Counter(shard).items()):
            shards.append([free[key].pop(0) for key in shard])
    return shards + [[number] for numbers in free.values() for number in numbers]


def merge_tier(shards: Sequence[list[int]], sizes: Sequence[int], small: int, largest: int) -> list[list[int]]:
    """Return `shards`, the numbers of units of these `sizes`, with the smallest made one if they have grown enough.

    A shard of under `small` tokens is too cheap to keep apart, and one of over half of `largest` is full.
    """
    by_size = sorted(((sum(sizes[unit] for unit in shard), shard) for shard in shards), reverse=True)
    kept = []
    smaller = sum(size for size, _ in by_size)
    for size, shard in by_size:
        smaller -= size
        if smaller and 2 * size <= largest and size < max(small, _RATIO * smaller):
            break
        kept.append(shard)
    merged = sorted(unit for _, shard in by_size[len(kept) :] for unit in shard)
    return sorted(filter(None, [*kept, merged]), key=min)


def cut(items: Iterable[Item], size: Callable[[Item], int], largest: int) -> list[list[Item]]:
    """Cut `items`, in order, into the fewest runs of at most `largest` tokens. A larger item stands alone."""
    runs: list[list[Item]] = []
    room = 0
    for item in items:
        if not runs or size(item) > room:
            runs.append([])
            room = largest
        runs[-1].append(item)
        room -= size(item)
    return runs
