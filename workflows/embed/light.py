"""A fuzzy index with a light matcher, which is trained on the index's own tokens."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.keys import content_key, unit_key
from spanwise.storage.results.tables import CURVES
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.tasks.gim.matcher.light import BATCH_SIZE, LIGHT_TRAINING, LightMatcher
from spanwise.tasks.gim.matcher.light_parts import LIGHT_COMPRESSION, train_centroids, write_part
from spanwise.tasks.gim.matcher.parts import RUN_TOKENS, FuzzyPartSummary, covered_runs, lists_for
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.units import TextUnit
from spanwise.tasks.models.pretrained import WORKER_BYTES
from spanwise.tasks.models.tokenizer import TokenizerIdentity
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.embed.config import EmbedConfig
from spanwise.workflows.embed.quantisers import Built, earlier_quantiser, purpose_of
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.trainee import Trainee, Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.engine.units import Unit

_RUNS_IN_A_PART = 2048
_MOST_PASSES = 2
# A large corpus is sampled: training draws from evenly spread units that hold about this many times its tokens.
_SAMPLED = 16
# Finding a position's list costs as much as embedding it at half of this.
_MOST_LISTS = 8192
_POSITIONS_A_SECOND = 50_000  # On one CPU, from the benchmark.


def build(job: Job, config: EmbedConfig, index: Index) -> Built:
    """Train the matcher and the centroids, unless earlier ones still serve, and write the parts that are missing."""
    fuzzy = job.workspace.artifacts(FUZZY_INDEX)
    store = fuzzy.parts(index.name)
    tokenizer = index.stored_tokenizer.identity
    units = [unit for unit in index.units if unit.summary.documents]
    positions = math.ceil(config.fraction * index.token_count)
    recipe = content_key(LIGHT_TRAINING.version, config.train_tokens, tokenizer)
    purpose = purpose_of((unit.key for unit in units), positions, recipe, config.seed, LIGHT_COMPRESSION)

    job.start(index.name)
    earlier = earlier_quantiser(fuzzy, index.name, purpose, 2)
    trained, purpose = earlier or (_train(job, config, units, tokenizer, positions, store), purpose)
    weights, centroids = trained
    job.publish(CURVES, (weights.folder / "curves.json").read_json())
    matcher = LightMatcher.of(weights, tokenizer)
    parts = [part for unit in units for part in _parts(matcher, centroids, unit, config.fraction)]
    return Built(trained, purpose, job.compute("compress", parts, store, memory=WORKER_BYTES))


def _train(
    job: Job,
    config: EmbedConfig,
    units: Sequence[TextUnit],
    tokenizer: TokenizerIdentity,
    positions: int,
    store: UnitStore,
) -> list[Output]:
    """Return a new matcher and its centroids."""
    size = sum(unit.summary.size for unit in units)
    sample = units[:: max(1, size // (_SAMPLED * config.train_tokens))]
    steps = math.ceil(min(config.train_tokens, _MOST_PASSES * size) / BATCH_SIZE)
    key = unit_key(LIGHT_TRAINING, sample, tokenizer, steps, config.seed)
    training = Training(key, partial(_begin, sample, tokenizer, steps, config.seed), steps, None)
    (weights,) = train(job, [training], store, 1, Needs(memory=WORKER_BYTES))
    if isinstance(weights, SpanwiseError):
        raise weights

    matcher = LightMatcher.of(weights, tokenizer)
    lists = min(lists_for(positions), _MOST_LISTS)
    key = unit_key(LIGHT_COMPRESSION, matcher, sample, lists, config.seed)
    unit = Unit(key, partial(train_centroids, matcher, sample, lists, config.seed))
    return [weights, *job.compute("quantiser", [unit], store)]


def _begin(
    units: Sequence[TextUnit], tokenizer: TokenizerIdentity, steps: int, seed: int, _rank: int, _workers: int
) -> Trainee:
    from spanwise.tasks.gim.matcher.light_training import LightTraining

    return LightTraining(units, tokenizer, steps, seed)


def _parts(
    matcher: LightMatcher, centroids: Output, unit: TextUnit, fraction: float
) -> Iterator[Unit[FuzzyPartSummary]]:
    """Cut the runs that cover a unit into parts of equal size."""
    runs = len(covered_runs(unit.summary.size, fraction))
    size = math.ceil(runs / math.ceil(runs / _RUNS_IN_A_PART))
    for first in range(0, runs, size):
        key = unit_key(LIGHT_COMPRESSION, matcher, centroids, unit, runs, first, size)
        work = partial(write_part, matcher, centroids, unit, fraction, slice(first, first + size))
        yield Unit(key, work, size * RUN_TOKENS / _POSITIONS_A_SECOND)
