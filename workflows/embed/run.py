"""`embed`: add a fuzzy index to an index."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.artifacts import Artifacts
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.tasks.gim.matcher import fuzzy_index
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyPartSummary
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.matcher.vectors import VectorsSummary
from spanwise.tasks.gim.ngram.index import Index
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.embed.config import EmbedConfig
from spanwise.workflows.embed.tables import EmbedSummary
from spanwise.workflows.engine.chains import Chain, Stage, compute_chains
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.index import INDEX
from spanwise.workflows.sources import resolve_matcher
from spanwise.workflows.vectors import vector_unit

STAGE = "corpus-vectors"

_RUN_TOKENS = 2048
_RUNS_IN_A_UNIT = 16
_UNITS_IN_A_PART = 512
# Uncompressed vectors wait in the workspace until their part is built, so only about this many units do at once.
_UNITS_AT_ONCE = 2048
_UNITS_TO_TRAIN_ON = 64
# The quantiser is kept while the corpus grows to this many times what it was trained for.
_GROWTH = 4


@dataclass(frozen=True)
class Part:
    shard: Output
    units: Sequence[Unit[VectorsSummary]]
    positions: int


def embed(job: Job, config: EmbedConfig) -> EmbedSummary:
    """Embed and compress the parts that are missing, and return the fuzzy index's size."""
    index = Index(job.workspace.artifacts(INDEX), config.index)
    matcher, _ = resolve_matcher(job.workspace, config.matcher, config.dtype)
    index.stored_tokenizer.identity.require_same(
        matcher.tokenizer, f"the index {index.name!r}", f"the matcher {matcher.name!r}"
    )
    fuzzy = job.workspace.artifacts(FUZZY_INDEX)
    store = fuzzy.parts(index.name)

    job.start(index.name)
    job.inputs |= {"index": index.reference, "matcher": matcher.reference}
    parts = list(plan_parts(index, matcher, config.fraction))
    purpose = _purpose(parts, matcher, config.seed)
    earlier = _earlier_quantiser(fuzzy, index.name, purpose)
    needs = Needs(config.gpus, matcher.memory(), actors=True)
    quantiser, purpose = earlier or (_train_quantiser(job, config, parts, store, needs), purpose)
    outputs = _build(job, config, parts, quantiser, store, needs)

    positions = sum(output.summary.positions for output in outputs)
    covered = {"positions": positions, "index_version": index.version, "fraction": config.fraction}
    embedder = {"quantiser": purpose, "matcher": matcher.locator, "matcher_key": matcher.key, "dtype": config.dtype}
    manifest = job.save_artifact(FUZZY_INDEX, index.name, [quantiser, *outputs], covered | embedder)
    job.metric("positions", value=positions)
    job.metric("bytes", value=manifest.size_in_bytes)
    return EmbedSummary(positions, manifest.size_in_bytes, len(outputs), job.reused("compress"), manifest.version)


def plan_parts(index: Index, matcher: Matcher, fraction: float) -> Iterator[Part]:
    """Cover runs of tokens spread evenly over each shard, so that a new shard moves none of the others'."""
    for shard in index.shards:
        count = math.ceil(shard.size / _RUN_TOKENS)
        wanted = max(1, round(fraction * count))
        starts = [number * count // wanted * _RUN_TOKENS for number in range(wanted)]
        runs = [(start, min(start + _RUN_TOKENS, shard.size)) for start in starts]
        step = _RUNS_IN_A_UNIT * _UNITS_IN_A_PART
        for part in (runs[first : first + step] for first in range(0, len(runs), step)):
            groups = (part[first : first + _RUNS_IN_A_UNIT] for first in range(0, len(part), _RUNS_IN_A_UNIT))
            units = [vector_unit(matcher, shard.output, group) for group in groups]
            yield Part(shard.output, units, sum(stop - start for start, stop in part))


def _purpose(parts: Sequence[Part], matcher: Matcher, seed: int) -> dict[str, Any]:
    """Describe what a quantiser is trained for."""
    corpus = {"positions": sum(part.positions for part in parts), "shards": sorted({part.shard.key for part in parts})}
    return corpus | {"matcher": matcher.key, "seed": seed, "algorithm": fuzzy_index.COMPRESSION.version}


def _earlier_quantiser(fuzzy: Artifacts, name: str, purpose: dict[str, Any]) -> tuple[Output, dict[str, Any]] | None:
    """Return a quantiser, with what it was trained for, whose shards are mostly still there and not far outgrown."""
    for manifest in fuzzy.versions(name):
        trained_for = manifest.details["quantiser"]
        quantiser = fuzzy.parts(name).valid_output(manifest.parts[0].key)
        alike = all(trained_for[key] == purpose[key] for key in ("matcher", "seed", "algorithm"))
        kept = 2 * len({*trained_for["shards"]} & {*purpose["shards"]}) >= len(trained_for["shards"])
        if quantiser and alike and kept and 1 / _GROWTH <= purpose["positions"] / trained_for["positions"] <= _GROWTH:
            return quantiser, trained_for
    return None


def _train_quantiser(job: Job, config: EmbedConfig, parts: Sequence[Part], store: UnitStore, needs: Needs) -> Output:
    units = [unit for part in parts for unit in part.units]
    sample = units[:: math.ceil(len(units) / _UNITS_TO_TRAIN_ON)]
    lists = fuzzy_index.lists_for(sum(part.positions for part in parts))
    key = unit_key(fuzzy_index.COMPRESSION, sample, lists, config.seed)
    embedded = [] if store.valid_output(key) else job.compute(STAGE, sample, **vars(needs))
    unit = Unit(key, partial(fuzzy_index.train_quantiser, embedded, lists, config.seed))
    return job.compute("quantiser", [unit], store)[0]


def _build(
    job: Job, config: EmbedConfig, parts: Sequence[Part], quantiser: Output, store: UnitStore, needs: Needs
) -> list[Output[FuzzyPartSummary]]:
    """Embed the parts that are missing, compress each as soon as it is embedded, and drop its vectors."""

    def compression(part: Part, vectors: Sequence[Output[VectorsSummary]]) -> list[Unit[FuzzyPartSummary]]:
        key = unit_key(fuzzy_index.COMPRESSION, quantiser, part.units)
        return [Unit(key, partial(fuzzy_index.compress, quantiser, part.shard, vectors))]

    chains = [Chain(part.units, partial(compression, part)) for part in parts]
    stages = Stage(STAGE, job.workspace.units(STAGE)), Stage("compress", store)
    built = compute_chains(job, chains, *stages, needs, _UNITS_AT_ONCE, keep=config.keep_vectors)
    return [output for (output,) in built]
