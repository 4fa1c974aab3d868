"""`encode`: features for each story, a design for each split, and ridge over blocks of voxels."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from spanwise.storage.hashing import content_key
from spanwise.storage.readers.fmri.companions import atlas_version
from spanwise.storage.workspace.artifacts import as_name, check_name
from spanwise.storage.workspace.commits import Attempt, Output, Summary
from spanwise.tasks.fmri import features, groups, matching, saved
from spanwise.tasks.fmri.expectations import Expectations
from spanwise.tasks.fmri.features import Feature, Story
from spanwise.tasks.fmri.fitting import WEIGHTS, Design, Scoring, Search, fit_block, write_bases
from spanwise.tasks.fmri.plan import ALGORITHM_VERSION, CONTROLS, INDUCTION, Groups, Models, Split
from spanwise.tasks.fmri.responses import RESPONSES
from spanwise.tasks.fmri.results import write_results
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.encode.report import report
from spanwise.workflows.encode.sources import Opened, open_arrays, open_features
from spanwise.workflows.encode.subjects import Subject, find_inputs, prepare
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run

_BASES, _BLOCKS = "decompositions", "ridge"
# What a fit keeps beside its groups of features, whose names have no plus sign.
_MATCHES, _COMPONENTS, _RESULTS = "+matches", "+components", "+results"
# Decompositions are large, so only those of this many fits are in the workspace at once.
_FITS_IN_A_WAVE = 4


@dataclass
class _Fit:
    """One subject and one split, with the outputs that it has so far, by name."""

    subject: Subject
    split: Split
    made: dict[object, Output] = field(default_factory=dict)

    @property
    def responses(self) -> list[Output]:
        return [self.subject.responses[story.name] for story in self.split.stories]


def encode(config: EncodeConfig) -> Run:
    job, left_out, models = Job("encode", config), Counter[str](), Models(config.groups, config.forecast)
    check_name(config.name or "unnamed")
    inputs = find_inputs(job, config, left_out)
    arrays = open_arrays(config, sorted({story for subject in inputs for story in subject.words}))
    opened = open_features(job.workspace, config, config.groups)
    opened.features.update(arrays)

    with job.running(config.name or ", ".join(subject.name for subject in inputs[:3]) + ", ..." * (len(inputs) > 3)):
        job.inputs |= opened.pinned
        subjects = prepare(job, config, inputs, left_out)
        values = _compute_features(job, config, opened, [story for each in subjects for story in each.stories.values()])
        fits = [_Fit(subject, split) for subject in subjects for split in subject.splits]
        _stage(job, "designs", fits, partial(_from_words, config, opened, values))
        _stage(job, "designs", fits, partial(_from_responses, config, models))
        for start in range(0, len(fits), _FITS_IN_A_WAVE):
            _fit(job, config, models, fits[start : start + _FITS_IN_A_WAVE])
        _stage(job, "voxel-scores", fits, partial(_results, config, models))
        if len(fits) == len(subjects):
            job.summary["saved"] = [_save(job, config, models, opened, fit, len(fits) > 1) for fit in fits]
        report(job, models, [(fit.subject.name, fit.made[_RESULTS]) for fit in fits])
    return job.result()


def _stage(
    job: Job,
    name: str,
    fits: Sequence[_Fit],
    plan: Callable[[_Fit], Iterator[tuple[object, Unit]]],
    gpus: float | None = 0,
) -> None:
    """Run the units of all `fits` side by side, and keep each output under the name that `plan` gave it."""
    planned = [(fit, *named) for fit in fits for named in plan(fit)]
    for (fit, kept_as, _), output in zip(
        planned, job.compute(name, [unit for *_, unit in planned], gpus=gpus), strict=True
    ):
        fit.made[kept_as] = output


def _unit(work: Callable[..., Summary], *arguments: object, key: object) -> Unit:
    return Unit(content_key(ALGORITHM_VERSION, work.__name__, key), partial(work, *arguments))


def _contents(responses: Sequence[Output]) -> list[str]:
    return [story.files[RESPONSES]["sha256"] for story in responses]


def _compute_features(
    job: Job, config: EncodeConfig, opened: Opened, stories: Sequence[Story]
) -> dict[str, dict[Story, Output]]:
    found = {}
    sources: dict[str, Feature | Expectations] = {**opened.features}
    if opened.expectations:
        sources[INDUCTION] = opened.expectations
    for name, source in sources.items():
        settings = features.ALGORITHM_VERSION, type(source).__name__
        units = [Unit(content_key(settings, source.key(story)), partial(source.write, story)) for story in stories]
        gpus = config.gpus if source.runs_model else 0
        found[name] = dict(zip(stories, job.compute("features", units, gpus=gpus), strict=True))
    zeros, words = (sum(own.summary[key] for own in found.get("embedding", {}).values()) for key in ("zeros", "rows"))
    if zeros * 10 > words:
        job.warn(f"{zeros / words:.0%} of the words are not in {config.embeddings}, and have zeros.")
    return found


def _from_words(
    config: EncodeConfig, opened: Opened, values: Mapping[str, Mapping[Story, Output]], fit: _Fit
) -> Iterator[tuple[object, Unit]]:
    split = fit.split
    work: Callable[..., Summary]
    for name, by_story in values.items():
        own = [by_story[story] for story in split.stories]
        if name != INDUCTION:
            work, kept_as, setting = groups.write_word_group, name, config.dimensions * opened.features[name].reduced
        elif config.forecast:
            work, kept_as, setting = matching.match_earlier_moments, _MATCHES, config.seed
        else:
            work, kept_as, setting = matching.match_training_stories, _MATCHES, config.neighbours
        yield kept_as, _unit(work, split, own, setting, key=(split.key, [output.key for output in own], setting))
    if INDUCTION in values:  # In `text`, no response to a test story is in reach of any feature.
        train, later = fit.responses[: len(split.train)], fit.responses[len(split.train) :] * config.forecast
        key = _contents(train), _contents(later), config.components
        yield _COMPONENTS, _unit(groups.write_components, train, later, config.components, key=key)


def _from_responses(config: EncodeConfig, models: Models, fit: _Fit) -> Iterator[tuple[object, Unit]]:
    for group in (group for group in models.groups if group in (INDUCTION, *CONTROLS)):
        sources, settings = (fit.made[_COMPONENTS], fit.made[_MATCHES]), (config.forecast, len(config.delays))
        key = group, [output.key for output in sources], settings
        yield group, _unit(groups.write_response_group, fit.split, group, *sources, *settings, key=key)


def _design(config: EncodeConfig, models: Models, fit: _Fit) -> Design:
    return Design(fit.split, {group: fit.made[group] for group in models.groups}, config.delays)


def _blocks(config: EncodeConfig, fit: _Fit) -> list[range]:
    count = fit.responses[0].summary["voxels"]
    return [range(start, min(start + config.block_voxels, count)) for start in range(0, count, config.block_voxels)]


def _fit(job: Job, config: EncodeConfig, models: Models, fits: Sequence[_Fit]) -> None:
    """Decompose the designs of the fits that lack a block, fit their blocks, and drop the decompositions."""
    search = Search(sorted(config.penalties, reverse=True), config.weightings, config.seed)
    scoring = Scoring(config.block_volumes, config.permutations, config.seed)

    def bases(fit: _Fit) -> Iterator[tuple[object, Unit]]:
        design = _design(config, models, fit)
        for model in sorted(models.fitted, key=lambda model: -sum(map(design.width, model))):
            key = [fit.made[group].key for group in model], config.delays, search.of(model).tolist()
            yield ("bases", model), _unit(write_bases, design, model, search, key=key)

    def blocks(fit: _Fit) -> Iterator[tuple[object, Unit]]:
        shared = (
            [unit.key for _, unit in bases(fit)],
            vars(models),
            _contents(fit.responses),
            vars(search),
            vars(scoring),
        )
        decomposed: dict[Groups, Output | None] = {model: fit.made.get(("bases", model)) for model in models.fitted}
        for voxels in _blocks(config, fit):
            arguments = _design(config, models, fit), models, decomposed, fit.responses, voxels, search, scoring
            yield voxels, _unit(fit_block, *arguments, key=(shared, voxels.start, voxels.stop))

    lacking = [fit for fit in fits if job.missing([unit for _, unit in blocks(fit)], job.workspace.units(_BLOCKS))]
    _stage(job, _BASES, lacking, bases, config.gpus)
    _stage(job, _BLOCKS, fits, blocks, config.gpus)
    for _, unit in (named for fit in lacking for named in bases(fit)):
        job.workspace.units(_BASES).remove(unit.key)


def _results(config: EncodeConfig, models: Models, fit: _Fit) -> Iterator[tuple[object, Unit]]:
    about, atlas = {"subject": fit.subject.name, "setting": config.setting}, fit.subject.atlas
    blocks, tested = [fit.made[voxels] for voxels in _blocks(config, fit)], fit.responses[len(fit.split.train) :]
    key = about, [output.key for output in (*blocks, *tested)], atlas_version(atlas)
    yield (
        _RESULTS,
        _unit(write_results, about, fit.split, models, blocks, tested, atlas, fit.made.get(_MATCHES), key=key),
    )


def _save(job: Job, config: EncodeConfig, models: Models, opened: Opened, fit: _Fit, several: bool) -> str:
    subject, artifacts = fit.subject.name, job.workspace.artifacts(saved.KIND)
    name = as_name(config.name if config.name and not several else "-".join(filter(None, (config.name, subject))))
    timings, blocks = [story.timing for story in fit.split.train], [fit.made[voxels] for voxels in _blocks(config, fit)]
    details = config.model_dump(include={"setting", "delays", "neighbours", "block_voxels", "slack"}) | {
        "subject": subject,
        "features": list(models.main),
        "voxels": fit.responses[0].summary["voxels"],
        "tr": timings[0].tr,
        "audio_onset": median(timing.audio_onset for timing in timings),
        "reading": config.word_reading,
        "sources": opened.pinned,
        "versions": opened.versions,
    }
    induction = (fit.made[_COMPONENTS], fit.made[_MATCHES]) if INDUCTION in models.main else None
    arguments = _design(config, models, fit), models.main, fit.responses[0], induction
    recipe = _unit(saved.write_recipe, *arguments, key=([block.key for block in blocks], fit.responses[0].key, details))
    copies = [Unit(block.key, partial(_copy_weights, block)) for block in blocks]
    return artifacts.publish(name, job.compute("model", [recipe, *copies], artifacts.parts(name)), details).reference


def _copy_weights(block: Output, attempt: Attempt) -> Summary:
    attempt.write(WEIGHTS, (block.folder / WEIGHTS).read_bytes())
    return {}
