"""A fuzzy index of a user's matcher. Its vectors are costly, so they are stored in small units until compressed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.tasks.gim.matcher import faiss_parts
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.matcher.parts import FuzzyPartSummary, covered_runs, lists_for
from spanwise.tasks.gim.matcher.vectors import VectorsSummary
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.units import TextUnit
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.embed.config import EmbedConfig
from spanwise.workflows.embed.quantisers import Built, earlier_quantiser, purpose_of
from spanwise.workflows.engine.chains import Chain, Stage, compute_chains
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.vectors import vector_unit

STAGE = "corpus-vectors"

_RUNS_IN_A_UNIT = 16
_UNITS_IN_A_PART = 512
# Uncompressed vectors wait in the workspace until their part is built, so only about this many units do at once.
_UNITS_AT_ONCE = 2048
_UNITS_TO_TRAIN_ON = 64


@dataclass(frozen=True)
class Part:
    text: TextUnit
    units: Sequence[Unit[VectorsSummary]]
    positions: int


def build(job: Job, config: EmbedConfig, index: Index, matcher: Matcher) -> Built:
    """Train the quantiser, unless an earlier one still serves, and write the parts that are missing."""
    fuzzy = job.workspace.artifacts(FUZZY_INDEX)
    store = fuzzy.parts(index.name)
    job.start(index.name)
    parts = list(_plan_parts(index, matcher, config.fraction))
    positions = sum(part.positions for part in parts)
    purpose = purpose_of(
        (part.text.key for part in parts), positions, matcher.key, config.seed, faiss_parts.COMPRESSION
    )
    earlier = earlier_quantiser(fuzzy, index.name, purpose, 1)
    needs = Needs(config.gpus, matcher.memory(), actors=True)
    (quantiser,), purpose = earlier or ([_train_quantiser(job, config, parts, store, needs)], purpose)
    return Built([quantiser], purpose, _compress(job, config, parts, quantiser, store, needs))


def _plan_parts(index: Index, matcher: Matcher, fraction: float) -> Iterator[Part]:
    for text in index.units:
        runs = covered_runs(text.summary.size, fraction)
        step = _RUNS_IN_A_UNIT * _UNITS_IN_A_PART
        for part in (runs[first : first + step] for first in range(0, len(runs), step)):
            groups = (part[first : first + _RUNS_IN_A_UNIT] for first in range(0, len(part), _RUNS_IN_A_UNIT))
            units = [vector_unit(matcher, text, group) for group in groups]
            yield Part(text, units, sum(stop - start for start, stop in part))


def _train_quantiser(job: Job, config: EmbedConfig, parts: Sequence[Part], store: UnitStore, needs: Needs) -> Output:
    units = [unit for part in parts for unit in part.units]
    sample = units[:: math.ceil(len(units) / _UNITS_TO_TRAIN_ON)]
    lists = lists_for(sum(part.positions for part in parts))
    key = unit_key(faiss_parts.COMPRESSION, sample, lists, config.seed)
    embedded = [] if store.valid_output(key) else job.compute(STAGE, sample, **vars(needs))
    unit = Unit(key, partial(faiss_parts.train_quantiser, embedded, lists, config.seed))
    return job.compute("quantiser", [unit], store)[0]


def _compress(
    job: Job, config: EmbedConfig, parts: Sequence[Part], quantiser: Output, store: UnitStore, needs: Needs
) -> list[Output[FuzzyPartSummary]]:
    """Embed the parts that are missing, compress each as soon as it is embedded, and drop its vectors."""

    def compression(part: Part, vectors: Sequence[Output[VectorsSummary]]) -> list[Unit[FuzzyPartSummary]]:
        key = unit_key(faiss_parts.COMPRESSION, quantiser, part.units)
        return [Unit(key, partial(faiss_parts.compress, quantiser, part.text, vectors))]

    chains = [Chain(part.units, partial(compression, part)) for part in parts]
    stages = Stage(STAGE, job.workspace.units(STAGE)), Stage("compress", store)
    built = compute_chains(job, chains, *stages, needs, _UNITS_AT_ONCE, keep=config.keep_vectors)
    return [output for (output,) in built]
