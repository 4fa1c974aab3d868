"""`distill`: train a small matcher to rank positions as a language model does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

from spanwise.storage.errors import InputError, SpanwiseError
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.corpus.packing import pack
from spanwise.storage.results.tables import CURVES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.figures import loss_curves
from spanwise.tasks.gim.matcher.matcher import EMBEDDING, Matcher, StudentSummary
from spanwise.tasks.gim.matcher.recipe import DISTILLATION, Recipe
from spanwise.tasks.gim.matcher.targets import (
    REDUCTION,
    Places,
    TargetsSummary,
    sample_windows,
    write_directions,
    write_reduced_targets,
    write_targets,
)
from spanwise.tasks.gim.ngram.texts import TextsSummary
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.workflows.distill import MATCHER
from spanwise.workflows.distill.config import DistillConfig
from spanwise.workflows.distill.tables import DistillSummary
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.trainee import Trainee, Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.reading import PACK_TOKENS, find_pieces, find_texts, tokenise

_UNIT_TOKENS = 4096
_SAMPLE_TOKENS = 16_384  # Their whole vectors give the directions along which all the others are stored.
# A large corpus is sampled: only one pack of it is tokenised for every so many training tokens.
_TOKENS_FROM_A_PACK = 5000


def distill(job: Job, config: DistillConfig) -> DistillSummary:
    """Have the teacher read a sample of the corpus, train the student on that, and return how it went."""
    matchers = job.workspace.artifacts(MATCHER)
    parts = matchers.parts(config.name)
    files = find_texts(job, config.corpus, config.reading)
    teacher, loaded = resolve_model(config.teacher, config.dtype)
    student = _student(config, teacher)

    job.start(config.name)
    job.inputs |= {"teacher": teacher.reference, "student": student.reference}
    tokenizer = job.store_tokenizer(loaded)
    packs = pack(find_pieces(job, files, config.reading, tokenizer, PACK_TOKENS), PACK_TOKENS)
    packs = packs[:: math.ceil(len(packs) * _TOKENS_FROM_A_PACK / config.tokens) or 1]
    targets = _targets(job, config, Matcher.of_model(teacher), tokenise(job, packs, tokenizer))

    windows = sum(output.summary.windows for output in targets)
    steps = config.steps or math.ceil(config.epochs * windows / config.batch_size)
    recipe = config.fill(Recipe, student=student, steps=steps)
    key = unit_key((DISTILLATION, recipe), targets)
    training = Training(key, partial(_begin, recipe, targets), steps, config.checkpoint_every)
    (output,) = train(job, [training], parts, config.train_workers, Needs(config.gpus, student.memory()))
    if isinstance(output, SpanwiseError):
        raise output

    details = {"tokenizer": asdict(tokenizer.identity), "window": config.window, "dimensions": config.dimensions}
    job.store_tokenizer(loaded, matchers.tokenizers(config.name))
    manifest = job.save_artifact(MATCHER, config.name, [output], details | job.inputs)
    curves = (output.folder / "curves.json").read_json()
    job.publish(CURVES, curves)
    job.figure("loss", loss_curves(curves, config.loss))
    trained = output.typed(StudentSummary).summary
    return DistillSummary(manifest.version, windows * config.window, steps, trained.validation_loss, trained.resumed_at)


def _student(config: DistillConfig, teacher: Model) -> Model:
    student = resolve_model(config.student, config.dtype)[0] if config.student else teacher
    teacher.tokenizer.require_same(student.tokenizer, f"the teacher {teacher.name!r}", "the student")
    if config.layers > student.layers:
        raise InputError(f"{student.name!r} has {student.layers} layers, not {config.layers}.\nLower --layers.")
    if config.window >= (most := min(teacher.max_positions, student.max_positions)):
        raise InputError(f"the models read at most {most} tokens, one of them a start token.\nLower --window.")
    return student


def _targets(
    job: Job, config: DistillConfig, teacher: Matcher, packs: Sequence[Output[TextsSummary]]
) -> list[Output[TargetsSummary]]:
    places = list(sample_windows(packs, config.window, max(2, config.tokens // config.window)))
    if len(places) < 2:
        raise InputError(
            f"the corpus is shorter than two windows of {config.window} tokens.\nAdd text, or lower --window."
        )
    compute = partial(job.compute, "teacher", gpus=config.gpus, memory=teacher.memory())
    whole = partial(_units, config.window, (EMBEDDING, teacher, config.window), partial(write_targets, teacher))
    dimensions = max(config.teacher_dimensions, config.dimensions)
    every = math.ceil(len(places) * config.window / _SAMPLE_TOKENS)
    stored_whole = all(map(job.workspace.units("teacher").valid_output, (unit.key for unit in whole(places))))
    if every == 1 or dimensions == teacher.dimensions or stored_whole:
        return compute(whole(places))

    sample = compute(whole(places[::every]))
    key = unit_key(REDUCTION, sample, dimensions)
    (directions,) = compute([Unit(key, partial(write_directions, sample, dimensions))])
    others = [place for number, place in enumerate(places) if number % every]
    reduced = _units(
        config.window, (REDUCTION, directions), partial(write_reduced_targets, teacher, directions), others
    )
    return [directions, *compute(reduced)]


def _units(
    window: int, settings: object, write: Callable[..., TargetsSummary], places: Places
) -> list[Unit[TargetsSummary]]:
    size = max(1, _UNIT_TOKENS // window)
    groups = [places[first : first + size] for first in range(0, len(places), size)]
    return [Unit(unit_key(settings, group), partial(write, group, window)) for group in groups]


def _begin(recipe: Recipe, targets: Sequence[Output[TargetsSummary]], rank: int, workers: int) -> Trainee:
    from spanwise.tasks.gim.matcher.training import Distillation

    return Distillation(recipe, targets, rank, workers)
