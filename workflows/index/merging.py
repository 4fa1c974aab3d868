"""The stages of a merge. Each step is a unit, so a merge that is killed goes on from where it was."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram import merge
from spanwise.tasks.gim.ngram.units import ShardSummary, TextUnit
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.index import INDEX

# On one CPU, from the benchmark.
_COPIED_A_SECOND = 50e6
_SORTED_A_SECOND = 5e6
_WORKER_BYTES = 400 << 20
_BYTES_A_SUFFIX = 24


def merge_shards(
    job: Job, name: str, shards: Sequence[Sequence[TextUnit]], tokenizer: StoredTokenizer, unit_tokens: int
) -> list[Output[ShardSummary]]:
    """Return the shard of each list of units, and merge those that the index lacks."""
    parts = job.workspace.artifacts(INDEX).parts(name)
    keys = [merge.shard_key(units) for units in shards]
    stored = parts.root.map(parts.valid_output, keys)
    missing = [units for units, output in zip(shards, stored, strict=True) if not output]
    job.announce("merge", 0, len(shards) - len(missing))
    if missing:
        try:
            _merge(job, name, missing, tokenizer, unit_tokens)
        except (OSError, SpanwiseError):
            if not all(map(parts.valid_output, keys)):  # Or else another job has finished, and cleared the steps away.
                raise
        stored = parts.root.map(parts.valid_output, keys)
    return [output.typed(ShardSummary) for output in stored if output]


def discard(job: Job, stage: str, outputs: Sequence[Output]) -> None:
    """Remove the outputs of a stage, now that a shard holds them."""
    store = job.workspace.units(stage)
    job.write(store.root.map, store.remove, {output.key for output in outputs})


def _merge(
    job: Job, name: str, shards: Sequence[Sequence[TextUnit]], tokenizer: StoredTokenizer, unit_tokens: int
) -> None:
    vocabulary = tokenizer.identity.vocabulary
    sizes = [sum(unit.summary.size for unit in units) for units in shards]
    job.prepare_workers(partial(merge.load_sort, tokenizer.load().dtype))

    joins = []
    for units, size in zip(shards, sizes, strict=True):
        ranges = math.ceil(size / _range_tokens(size, unit_tokens))
        work = partial(merge.join_tokens, units, vocabulary, ranges)
        joins.append(Unit(unit_key(merge.MERGING, name, units, ranges), work, size / _COPIED_A_SECOND))
    joined = job.compute("join", joins)

    sorts = [_sorts(output, size, vocabulary) for output, size in zip(joined, sizes, strict=True)]
    # Every worker reads all of a shard's tokens, but those of one machine share them.
    memory = _WORKER_BYTES + _BYTES_A_SUFFIX * _range_tokens(max(sizes), unit_tokens)
    ranges_sorted = job.compute("sort", [unit for units in sorts for unit in units], memory=memory)

    writes = []
    remaining = iter(ranges_sorted)
    for units, size, output, of_shard in zip(shards, sizes, joined, sorts, strict=True):
        write = partial(merge.write_shard, units, output, list(islice(remaining, len(of_shard))), vocabulary)
        writes.append(Unit(merge.shard_key(units), write, size / _COPIED_A_SECOND))
    job.compute("merge", writes, job.workspace.artifacts(INDEX).parts(name))
    discard(job, "sort", ranges_sorted)
    discard(job, "join", joined)


def _range_tokens(size: int, unit_tokens: int) -> int:
    """Ranges are small enough to share a small merge out, and otherwise large, since each reads the whole text."""
    return min(max(size // 8, unit_tokens // 4, 1), 3 * unit_tokens)


def _sorts(joined: Output[merge.Joined], size: int, vocabulary: int) -> list[Unit[None]]:
    count = len(joined.summary.bounds) - 1
    return [
        Unit(
            unit_key(merge.MERGING, joined, joined.summary.bounds[number : number + 2]),
            partial(merge.sort_suffixes, joined, vocabulary, number),
            size / count / _SORTED_A_SECOND,
        )
        for number in range(count)
    ]
