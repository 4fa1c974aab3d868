"""`embed`: add a fuzzy index to an index."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from spanwise.storage.artifacts import Artifacts
from spanwise.storage.commits import Output, UnitStore
from spanwise.storage.hashing import content_key
from spanwise.tasks.matcher import fuzzy_index
from spanwise.tasks.matcher.matcher import Matcher
from spanwise.tasks.ngram.index import Index
from spanwise.workflows.configs import EmbedConfig
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.sources import resolve_matcher
from spanwise.workflows.vectors import vector_unit

STAGE = "corpus-vectors"

_RUN_TOKENS = 2048
_RUNS_IN_A_UNIT = 16
_UNITS_IN_A_PART = 512
# Uncompressed vectors wait in the workspace until their part is built, so only about this many units do at once.
_UNITS_IN_A_WAVE = 2048
_UNITS_TO_TRAIN_ON = 64
# The quantiser is kept while the corpus grows to this many times what it was trained for.
_GROWTH = 4


@dataclass(frozen=True)
class Part:
    shard: Output
    units: Sequence[Unit]
    positions: int


def embed(config: EmbedConfig) -> Run:
    job = Job("embed", config)
    index = Index(job.workspace, config.index)
    matcher, _ = resolve_matcher(job.workspace, config.matcher, config.dtype)
    index.stored_tokenizer.identity.require_same(
        matcher.tokenizer, f"the index {index.name!r}", f"the matcher {matcher.name!r}"
    )
    fuzzy = job.workspace.artifacts(fuzzy_index.KIND)
    store, waiting = fuzzy.parts(index.name), job.workspace.units(STAGE)

    with job.running(index.name):
        job.inputs |= {"index": index.reference, "matcher": matcher.reference}
        parts = list(plan_parts(index, matcher, config.fraction))
        positions = sum(part.positions for part in parts)
        shards = [shard.output.key for shard in index.shards]
        trained: dict[str, Any] = {
            "matcher": matcher.key,
            "seed": config.seed,
            "algorithm": fuzzy_index.ALGORITHM_VERSION,
        }
        trained |= {"positions": positions, "shards": shards}
        quantiser, trained = _earlier_quantiser(fuzzy, index.name, trained) or (
            _train_quantiser(job, config, parts, store),
            trained,
        )
        keys = [
            content_key(fuzzy_index.ALGORITHM_VERSION, quantiser.key, [unit.key for unit in part.units])
            for part in parts
        ]
        outputs: list[Output] = []
        for wave in _waves(parts, keys):
            needed = [(part, key) for part, key in wave if config.keep_vectors or not store.sound(key)]
            embedded = iter(
                job.compute(STAGE, [unit for part, _ in needed for unit in part.units], gpus=config.gpus, actors=True)
            )
            found = {key: [next(embedded) for _ in part.units] for part, key in needed}
            units = [
                Unit(key, partial(fuzzy_index.compress, quantiser, part.shard, found.get(key, [])))
                for part, key in wave
            ]
            outputs += job.compute("compress", units, store)
            for unit in () if config.keep_vectors else (unit for part, _ in wave for unit in part.units):
                waiting.remove(unit.key)

        sizes = {"positions": sum(output.summary["positions"] for output in outputs)}
        details = sizes | {
            "index_version": index.version,
            "quantiser": trained,
            "fraction": config.fraction,
        }
        details |= {"matcher": matcher.locator, "matcher_key": matcher.key, "dtype": config.dtype}
        manifest = fuzzy.publish(index.name, [quantiser, *outputs], details)
        sizes["bytes"] = sum(file["size"] for part in manifest.parts for file in part.files.values())
        for name, value in sizes.items():
            job.metric(name, value=value)
        job.summary |= sizes | {
            "version": manifest.version,
            "parts": len(outputs),
            "parts_reused": job.reused("compress"),
        }
    return job.result()


def plan_parts(index: Index, matcher: Matcher, fraction: float) -> Iterator[Part]:
    """Cover runs of tokens spread evenly over each shard, so that a new shard moves none of the others'."""
    for shard in index.shards:
        count = math.ceil(shard.size / _RUN_TOKENS)
        wanted = max(1, round(fraction * count))
        starts = [number * count // wanted * _RUN_TOKENS for number in range(wanted)]
        runs = [(start, min(start + _RUN_TOKENS, shard.size)) for start in starts]
        step = _RUNS_IN_A_UNIT * _UNITS_IN_A_PART
        for own in (runs[first : first + step] for first in range(0, len(runs), step)):
            groups = (own[first : first + _RUNS_IN_A_UNIT] for first in range(0, len(own), _RUNS_IN_A_UNIT))
            units = [vector_unit(matcher, shard.output, group) for group in groups]
            yield Part(shard.output, units, sum(stop - start for start, stop in own))


def _earlier_quantiser(fuzzy: Artifacts, name: str, now: dict[str, Any]) -> tuple[Output, dict[str, Any]] | None:
    """Return a quantiser, with what it was trained for, whose shards are mostly still there and not far outgrown."""
    for manifest in fuzzy.versions(name):
        then, quantiser = manifest.details["quantiser"], fuzzy.parts(name).sound(manifest.parts[0].key)
        alike = all(then[key] == now[key] for key in ("matcher", "seed", "algorithm"))
        kept = 2 * len({*then["shards"]} & {*now["shards"]}) >= len(then["shards"])
        if quantiser and alike and kept and 1 / _GROWTH <= now["positions"] / then["positions"] <= _GROWTH:
            return quantiser, then
    return None


def _train_quantiser(job: Job, config: EmbedConfig, parts: Sequence[Part], store: UnitStore) -> Output:
    units = [unit for part in parts for unit in part.units]
    sample = units[:: math.ceil(len(units) / _UNITS_TO_TRAIN_ON)]
    lists = fuzzy_index.lists_for(sum(part.positions for part in parts))
    key = content_key(fuzzy_index.ALGORITHM_VERSION, [unit.key for unit in sample], lists, config.seed)
    embedded = [] if store.sound(key) else job.compute(STAGE, sample, gpus=config.gpus, actors=True)
    unit = Unit(key, partial(fuzzy_index.train_quantiser, embedded, lists, config.seed))
    return job.compute("quantiser", [unit], store)[0]


def _waves(parts: Sequence[Part], keys: Sequence[str]) -> list[list[tuple[Part, str]]]:
    waves: dict[int, list[tuple[Part, str]]] = {}
    units = 0
    for part, key in zip(parts, keys, strict=True):
        waves.setdefault(units // _UNITS_IN_A_WAVE, []).append((part, key))
        units += len(part.units)
    return list(waves.values())
