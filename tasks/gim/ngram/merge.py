"""Making one shard of several units, in three steps that each hold little: join, sort by ranges, and write.

The suffixes are sorted anew, and not merged pairwise. That is no slower, needs no suffix array of a new unit, and
lets every range go to another worker.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.arrays import map_array, pack
from spanwise.storage.keys import Algorithm, UnitKey, unit_key
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.ngram.build import write_buckets
from spanwise.tasks.gim.ngram.texts import Texts, write_documents
from spanwise.tasks.gim.ngram.units import MergedUnit, ShardSummary, TextUnit

MERGING = Algorithm("merging shards", 1)


@dataclass(frozen=True)
class Joined:
    """Range i starts with the suffix at `bounds[i]`, and stops at that of the next. None is either end of the order."""

    bounds: list[int | None]


def shard_key(units: Sequence[TextUnit]) -> UnitKey:
    """Return the key of the shard that holds `units`."""
    return cast(UnitKey, units[0].key) if len(units) == 1 else unit_key(MERGING, units)


def load_sort(dtype: type) -> None:
    """Load the compiled sort, or compile it after an install."""
    from spanwise.tasks.gim.ngram.suffix_sort import choose_splitters, sort_range

    choose_splitters(np.zeros(64, dtype), 1, 2)
    sort_range(np.zeros(64, dtype), 1, None, None)


def join_tokens(units: Sequence[TextUnit], vocabulary: int, ranges: int, attempt: Attempt) -> Joined:
    """Write the units' tokens as one file, and return the bounds of up to so many ranges of its suffixes."""
    from spanwise.tasks.gim.ngram.suffix_sort import choose_splitters

    _require_whole(unit.holder for unit in units)
    attempt.write_rows("tokens.npy", sum(unit.summary.size for unit in units), map(TextUnit.tokens, units))
    tokens = Texts(Output(attempt.key, attempt.folder, attempt.files, None)).tokens
    return Joined([None, *(choose_splitters(tokens, vocabulary, ranges) if ranges > 1 else ()), None])


def sort_suffixes(joined: Output[Joined], vocabulary: int, number: int, attempt: Attempt) -> None:
    """Write one range of the suffix array."""
    from spanwise.tasks.gim.ngram.suffix_sort import sort_range

    tokens = Texts(joined).tokens
    suffixes = sort_range(tokens, vocabulary, *joined.summary.bounds[number : number + 2])
    attempt.write_array("suffixes.npy", pack(suffixes, len(tokens)))


def write_shard(
    units: Sequence[TextUnit], joined: Output, ranges: Sequence[Output], vocabulary: int, attempt: Attempt
) -> ShardSummary:
    """Write the files that `build_shard` would write for all the units' documents."""
    _require_whole([joined, *ranges])
    tokens = Texts(joined).tokens
    attempt.write_array("tokens.npy", tokens)
    write_buckets(attempt, tokens, vocabulary)
    attempt.write_rows("suffixes.npy", len(tokens), (map_array(each.local("suffixes.npy")) for each in ranges))
    attempt.write_rows("starts.npy", sum(unit.summary.documents for unit in units) + 1, _starts(units))
    write_documents(attempt, _documents(units))
    return _summary(units)


def _require_whole(outputs: Iterable[Output]) -> None:
    """A damaged byte would be given a new checksum, and never be found again."""
    for output in {output.folder: output for output in outputs}.values():
        if problem := output.verify():
            raise SpanwiseError(f"nothing was merged, since {problem}.\nRun `spanwise index` again to rebuild it.")


def _starts(units: Sequence[TextUnit]) -> Iterator[np.ndarray]:
    offset = 0
    for unit in units:
        yield unit.starts()[:-1] + offset
        offset += unit.summary.size
    yield np.array([offset], np.int64)


def _documents(units: Sequence[TextUnit]) -> Iterator[pa.Table]:
    holders = {unit.holder.folder: Texts(unit.holder) for unit in units}
    for unit in units:
        yield holders[unit.holder.folder].rows(unit.first_document + np.arange(unit.summary.documents))


def _summary(units: Sequence[TextUnit]) -> ShardSummary:
    summaries = [unit.summary for unit in units]
    if len(units) == 1:
        return ShardSummary(**asdict(summaries[0]))
    return ShardSummary(
        documents=sum(each.documents for each in summaries),
        tokens=sum(each.tokens for each in summaries),
        longest=max(each.longest for each in summaries),
        left_out=dict(sum((Counter(each.left_out) for each in summaries), Counter[str]())),
        tokenised_by=" and ".join(sorted({each.tokenised_by for each in summaries})),
        pieces=[],
        units=[MergedUnit(unit.key, unit.summary) for unit in units],
    )
