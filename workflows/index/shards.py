"""From a corpus's packs of pieces to its shards: each pack is a unit, and units are merged in tiers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.artifacts import Artifacts
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.ngram import tiers
from spanwise.tasks.gim.ngram.build import build_shard
from spanwise.tasks.gim.ngram.texts import TOKENISING, TextsSummary, write_texts
from spanwise.tasks.gim.ngram.units import TextUnit, units_of
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.index import INDEX
from spanwise.workflows.index.config import IndexConfig
from spanwise.workflows.index.merging import merge_shards
from spanwise.workflows.reading import compute_packs, pack_key

# On one CPU, from the benchmark.
_BUILT_A_SECOND = 1.7e6
_TOKENISED_A_SECOND = 4e6


@dataclass(frozen=True)
class BuiltShards:
    shards: list[Output[TextsSummary]]
    unit_keys: Sequence[str]  # In the order of the corpus's positions.
    tokenised: list[Output[TextsSummary]]  # Units that the shards now hold.


def build_shards(
    job: Job,
    config: IndexConfig,
    packs: Sequence[Sequence[Piece]],
    tokenizer: StoredTokenizer,
    earlier: Sequence[Sequence[TextUnit]],
) -> BuiltShards:
    """Return the shards of `packs` in order. `earlier` has the units of each shard of the current version."""
    indices = job.workspace.artifacts(INDEX)
    settings = TOKENISING, tokenizer.identity
    keys = [pack_key(settings, pieces) for pieces in packs]
    groups = _group_units(job, config, packs, keys, earlier)
    in_order = [keys[number] for group in groups for number in group]

    alone = [packs[group[0]] for group in groups if len(group) == 1]
    work = partial(build_shard, tokenizer)
    parts = indices.parts(config.name)
    built = compute_packs(job, "shards", alone, work, lambda _: settings, parts, tokens_a_second=_BUILT_A_SECOND)
    together = [number for group in groups if len(group) > 1 for number in group]
    if not together:
        return BuiltShards(built, in_order, [])

    units = _stored_units(indices, config.name, {keys[number] for number in together})
    job.leave_out(*(units[keys[number]].summary.left_out for number in together if keys[number] in units))
    new = [number for number in together if keys[number] not in units]
    # These are removed once they are merged, so their keys are this index's own.
    own = *settings, config.name
    tokenise = partial(_tokenise, tokenizer)
    new_packs = [packs[number] for number in new]
    tokenised = compute_packs(job, "texts", new_packs, tokenise, lambda _: own, tokens_a_second=_TOKENISED_A_SECOND)
    for number, output in zip(new, tokenised, strict=True):
        units[keys[number]] = TextUnit(keys[number], output.summary, output)

    # Only now are the sizes known, and not estimated.
    runs = [
        tiers.cut((units[keys[number]] for number in group), _size, config.largest_shard) if len(group) > 1 else []
        for group in groups
    ]
    to_merge = [run for of_group in runs for run in of_group]
    merged = iter(merge_shards(job, config.name, to_merge, tokenizer, config.unit_tokens))
    shards: list[Output[TextsSummary]] = []
    for of_group in runs:
        shards += [next(merged) for _ in of_group] or [built.pop(0)]
    return BuiltShards(shards, in_order, tokenised)


def _group_units(
    job: Job,
    config: IndexConfig,
    packs: Sequence[Sequence[Piece]],
    keys: Sequence[str],
    earlier: Sequence[Sequence[TextUnit]],
) -> list[list[int]]:
    """Return the numbers of the units that belong together."""
    if config.shard_tokens:
        return [[number] for number in range(len(packs))]
    known = {unit.key: _size(unit) for units in earlier for unit in units}
    estimates = (sum(piece.cut.tokens for piece in pieces) for pieces in packs)
    sizes = list(map(known.get, keys, estimates))
    kept = sorted(tiers.keep_shards(keys, ([unit.key for unit in units] for units in earlier)), key=min)
    merged = tiers.merge_tier(kept, sizes, config.unit_tokens // 5, config.largest_shard)
    if sorted(keys) != sorted(unit.key for units in earlier for unit in units):
        return merged
    # The same corpus keeps its version, and with it all that was computed from that.
    if len(merged) < len(kept):
        job.warn(f"the index has {len(kept):,} shards. Queries would be faster after `spanwise compact {config.name}`.")
    return kept


def _stored_units(indices: Artifacts, name: str, keys: set[str]) -> dict[str, TextUnit]:
    """Return those of the units that some whole shard of the index holds."""
    parts = indices.parts(name)
    units: dict[str, TextUnit] = {}
    for shard in filter(None, parts.root.map(parts.valid_output, parts.stored_keys())):
        units |= {unit.key: unit for unit in units_of(shard) if unit.key in keys}
    return units


def _size(unit: TextUnit) -> int:
    return unit.summary.size


def _tokenise(tokenizer: StoredTokenizer, pieces: Sequence[Piece], attempt: Attempt) -> TextsSummary:
    return write_texts(attempt, pieces, tokenizer.load()).summary
