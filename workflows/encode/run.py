"""`encode`: features for each story, a design for each split, and ridge over blocks of voxels."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

from spanwise.storage.keys import unit_key
from spanwise.storage.readers.fmri.companions import atlas_version
from spanwise.storage.workspace.artifacts import as_name, check_name
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri import groups, matching
from spanwise.tasks.fmri.features import WORD_FEATURES, Story
from spanwise.tasks.fmri.fitting import WEIGHTS, Design, Scoring, Search, fit_block, write_bases
from spanwise.tasks.fmri.plan import CONTROLS, ENCODING_FIT, INDUCTION, Models, Split
from spanwise.tasks.fmri.responses import RESPONSES, Responses
from spanwise.tasks.fmri.results import write_results
from spanwise.tasks.fmri.saved import write_recipe
from spanwise.workflows.encode import ENCODING_MODEL
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.encode.report import report
from spanwise.workflows.encode.sources import Opened, open_arrays, open_features
from spanwise.workflows.encode.subjects import Subject, find_inputs, prepare
from spanwise.workflows.encode.tables import EncodeSummary
from spanwise.workflows.engine.chains import Chain, Stage, compute_chains
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit

_BASES = "decompositions"
_BLOCKS = "ridge"
# What a fit keeps beside its groups of features, whose names have no plus sign.
_MATCHES = "+matches"
_COMPONENTS = "+components"
# Decompositions are large, so only those of this many fits are in the workspace at once.
_FITS_AT_ONCE = 4

_Values = dict[str, dict[Story, Output[Any]]]  # Of each feature, for the words of each story.
_NamedUnits = Iterator[tuple[str, Unit[Any]]]


@dataclass
class _Fit:
    """One subject and one split, with the outputs that it has so far: of its blocks of voxels, and others by name."""

    subject: Subject
    split: Split
    outputs: dict[str, Output[Any]] = field(default_factory=dict)
    blocks: list[Output] = field(default_factory=list)

    @property
    def responses(self) -> list[Responses]:
        return [self.subject.responses[story.name] for story in self.split.stories]


def encode(job: Job, config: EncodeConfig) -> EncodeSummary:
    """Fit every subject's models, and return their scores on the test stories."""
    left_out = Counter[str]()
    models = Models(config.groups, config.forecast)
    check_name(config.name or "unnamed")
    inputs = find_inputs(job, config, left_out)
    arrays = open_arrays(config, sorted({story for subject in inputs for story in subject.words}))
    job.name = config.name or ", ".join(subject.name for subject in inputs[:3]) + ", ..." * (len(inputs) > 3)
    opened = open_features(job.workspace, config, config.groups, job.store_tokenizer)
    opened.features.update(arrays)

    job.start()
    job.inputs |= opened.pinned
    job.leave_out(left_out)
    subjects = prepare(job, config, inputs)
    values = _compute_features(job, config, opened, [story for each in subjects for story in each.stories.values()])
    fits = [_Fit(subject, split) for subject in subjects for split in subject.splits]
    _stage(job, "designs", fits, partial(_from_words, config, opened, values))
    _stage(job, "designs", fits, partial(_from_responses, config, models))
    _fit(job, config, models, fits)
    scored = iter(job.compute("voxel-scores", [_results_unit(config, models, fit) for fit in fits]))
    results = {subject.name: [next(scored) for _ in subject.splits] for subject in subjects}
    is_one_each = len(fits) == len(subjects)
    saved = [_save(job, config, models, opened, fit, len(fits) > 1) for fit in fits] if is_one_each else None
    return report(job, models, results, [subject.timing for subject in subjects], saved)


def _stage(job: Job, name: str, fits: Sequence[_Fit], plan: Callable[[_Fit], _NamedUnits]) -> None:
    """Run the units of all `fits` side by side, and keep each output under the name that `plan` gave it."""
    planned = [(fit, *named) for fit in fits for named in plan(fit)]
    for (fit, kept_as, _), output in zip(planned, job.compute(name, [unit for *_, unit in planned]), strict=True):
        fit.outputs[kept_as] = output


def _unit(kind: str, work: Callable[[Attempt], Any], key: object) -> Unit[Any]:
    """kind: tells the units of one algorithm apart. It is hashed, so it stays though a function is renamed."""
    return Unit(unit_key(ENCODING_FIT, kind, key), work)


def _contents(responses: Sequence[Output]) -> list[str]:
    return [story.files[RESPONSES]["sha256"] for story in responses]


def _compute_features(job: Job, config: EncodeConfig, opened: Opened, stories: Sequence[Story]) -> _Values:
    outputs: _Values = {}
    for name, source in opened.sources.items():
        settings = WORD_FEATURES, source.label
        units = [Unit(unit_key(settings, source.key(story)), partial(source.write, story)) for story in stories]
        gpus = config.gpus if source.runs_model else 0
        outputs[name] = dict(zip(stories, job.compute("features", units, gpus=gpus), strict=True))
    embedded = [output.summary for output in outputs.get("embedding", {}).values()]
    zeros = sum(summary.zeros for summary in embedded)
    words = sum(summary.rows for summary in embedded)
    if zeros * 10 > words:
        job.warn(f"{zeros / words:.0%} of the words are not in {config.embeddings}, and have zeros.")
    return outputs


def _from_words(config: EncodeConfig, opened: Opened, values: _Values, fit: _Fit) -> _NamedUnits:
    split = fit.split
    work: Callable[[Attempt], object]
    for name, by_story in values.items():
        outputs = [by_story[story] for story in split.stories]
        if name != INDUCTION:
            dimensions = config.dimensions * opened.features[name].reduced
            work = partial(groups.write_word_group, split, outputs, dimensions)
            yield name, _unit("write_word_group", work, (split, outputs, dimensions))
        elif config.forecast:
            work = partial(matching.match_earlier_moments, split, outputs, config.seed)
            yield _MATCHES, _unit("match_earlier_moments", work, (split, outputs, config.seed))
        else:
            work = partial(matching.match_training_stories, split, outputs, config.neighbours)
            yield _MATCHES, _unit("match_training_stories", work, (split, outputs, config.neighbours))
    if INDUCTION in values:  # In `text`, no response to a test story is in reach of any feature.
        train = fit.responses[: len(split.train)]
        later = fit.responses[len(split.train) :] * config.forecast
        work = partial(groups.write_components, train, later, config.components)
        yield _COMPONENTS, _unit("write_components", work, (_contents(train), _contents(later), config.components))


def _from_responses(config: EncodeConfig, models: Models, fit: _Fit) -> _NamedUnits:
    for group in (group for group in models.groups if group in (INDUCTION, *CONTROLS)):
        sources = fit.outputs[_COMPONENTS], fit.outputs[_MATCHES]
        settings = config.forecast, len(config.delays)
        work = partial(groups.write_response_group, fit.split, group, *sources, *settings)
        yield group, _unit("write_response_group", work, (group, sources, settings))


def _design(config: EncodeConfig, models: Models, fit: _Fit) -> Design:
    return Design(fit.split, models, fit.responses, {name: fit.outputs[name] for name in models.groups}, config.delays)


def _fit(job: Job, config: EncodeConfig, models: Models, fits: Sequence[_Fit]) -> None:
    """Decompose the designs of the fits that lack a block, fit their blocks, and drop the decompositions."""
    search = Search(sorted(config.penalties, reverse=True), config.weightings, config.seed)
    scoring = Scoring(config.block_volumes, config.permutations, config.seed)

    chains = [_fit_chain(config, models, search, scoring, fit) for fit in fits]
    stages = Stage(_BASES, job.workspace.units(_BASES)), Stage(_BLOCKS, job.workspace.units(_BLOCKS))
    memory = max(_design(config, models, fit).memory(config.block_voxels) for fit in fits)
    by_fit = compute_chains(job, chains, *stages, Needs(config.gpus, memory), _FITS_AT_ONCE * len(models.fitted))
    for fit, outputs in zip(fits, by_fit, strict=True):
        fit.blocks = outputs


def _fit_chain(config: EncodeConfig, models: Models, search: Search, scoring: Scoring, fit: _Fit) -> Chain:
    design = _design(config, models, fit)
    widest_first = sorted(models.fitted, key=lambda model: -sum(map(design.width, model)))
    bases = []
    for model in widest_first:
        key = [fit.outputs[group] for group in model], config.delays, search.of(model).tolist()
        bases.append(_unit("write_bases", partial(write_bases, design, model, search), key))

    def blocks(decompositions: Sequence[Output]) -> list[Unit[Any]]:
        shared = bases, models, _contents(fit.responses), search, scoring
        decomposed = dict(zip(widest_first, decompositions, strict=False))
        units = []
        for start in range(0, fit.responses[0].summary.voxels, config.block_voxels):
            voxels = range(start, min(start + config.block_voxels, fit.responses[0].summary.voxels))
            work = partial(fit_block, design, decomposed, voxels, search, scoring)
            units.append(_unit("fit_block", work, (shared, voxels.start, voxels.stop)))
        return units

    return Chain(bases, blocks)


def _results_unit(config: EncodeConfig, models: Models, fit: _Fit) -> Unit[Any]:
    about = {"subject": fit.subject.name, "setting": config.setting}
    atlas = fit.subject.atlas
    tested = fit.responses[len(fit.split.train) :]
    work = partial(write_results, about, _design(config, models, fit), fit.blocks, atlas, fit.outputs.get(_MATCHES))
    return _unit("write_results", work, (about, [*fit.blocks, *tested], atlas_version(atlas)))


def _save(job: Job, config: EncodeConfig, models: Models, opened: Opened, fit: _Fit, several: bool) -> str:
    subject = fit.subject.name
    name = as_name(config.name if config.name and not several else "-".join(filter(None, (config.name, subject))))
    timings = [story.timing for story in fit.split.train]
    details = config.model_dump(include={"setting", "delays", "neighbours", "block_voxels", "slack"}) | {
        "subject": subject,
        "features": list(models.main),
        "voxels": fit.responses[0].summary.voxels,
        "tr": timings[0].tr,
        "audio_onset": median(timing.audio_onset for timing in timings),
        "reading": config.word_reading,
        "sources": opened.pinned,
        "versions": opened.versions,
    }
    if start_times := [timing.start_time for timing in timings if timing.start_time is not None]:
        details["start_time"] = median(start_times)
    induction = fit.outputs.get(_COMPONENTS), fit.outputs.get(_MATCHES)
    work = partial(write_recipe, _design(config, models, fit), *induction)
    recipe = _unit("write_recipe", work, (fit.blocks, fit.responses[0], details))
    copies = [Unit(block.key, partial(_copy_weights, block)) for block in fit.blocks]
    parts = job.compute("model", [recipe, *copies], job.workspace.artifacts(ENCODING_MODEL).parts(name))
    return job.save_artifact(ENCODING_MODEL, name, parts, details).reference


def _copy_weights(block: Output, attempt: Attempt) -> None:
    attempt.copy(block.folder / WEIGHTS)
