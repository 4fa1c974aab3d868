"""`encode`: features for each story, a design for each split, and ridge over blocks of voxels."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any

from spanwise.storage.keys import UnitKey, unit_key
from spanwise.storage.readers.fmri.companions import atlas_version
from spanwise.storage.workspace.artifacts import as_name, check_name
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri import groups, matching, released
from spanwise.tasks.fmri.features import WORD_FEATURES, FeatureSummary, HiddenState, Story
from spanwise.tasks.fmri.fitting import WEIGHTS, Design, Scoring, Search, fit_block, write_bases
from spanwise.tasks.fmri.plan import ENCODING_FIT, INDUCTION, SHUFFLED_WORDS, Models, Split
from spanwise.tasks.fmri.responses import RESPONSES, Responses
from spanwise.tasks.fmri.results import write_results
from spanwise.tasks.fmri.saved import write_recipe
from spanwise.tasks.rows import grouped_by
from spanwise.workflows.encode import ENCODING_MODEL
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.encode.report import report
from spanwise.workflows.encode.scored import Scored
from spanwise.workflows.encode.sources import FeatureSources, Source, open_arrays, open_features
from spanwise.workflows.encode.subjects import Subject, find_inputs, prepare
from spanwise.workflows.encode.tables import EncodeSummary
from spanwise.workflows.engine.chains import Chain, Stage, compute_chains
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.units import Unit

_LAYERS = "layers"
_BASES = "decompositions"
_BLOCKS = "ridge"
# What a fit keeps beside its groups of features, whose names have no plus sign.
_MATCHES = "+matches"
_COMPONENTS = "+components"
# Decompositions are large, so only those of this many fits are in the workspace at once.
_FITS_AT_ONCE = 4
# Likewise for the stories whose states at all the layers are there beside the copy of each layer.
_STORIES_AT_ONCE = 64

_Values = dict[str, dict[Story, Output[Any]]]  # Of each feature, for the words of each story.
_NamedUnits = Iterator[tuple[str, Unit[Any]]]


@dataclass
class _Fit:
    """One subject, split and layer, with its outputs so far: of its blocks of voxels, and others by name."""

    subject: Subject
    split: Split
    opened: FeatureSources
    values: _Values
    outputs: dict[str, Output[Any]] = field(default_factory=dict)
    blocks: list[Output] = field(default_factory=list)

    @property
    def responses(self) -> list[Responses]:
        return [self.subject.responses[story.name] for story in self.split.stories]


def encode(job: Job, config: EncodeConfig) -> EncodeSummary:
    """Fit every subject's models, and return their scores on the test stories."""
    left_out = Counter[str]()
    models = Models(config.groups, config.forecast, config.setting == "released")
    check_name(config.name or "unnamed")
    inputs = find_inputs(job, config, left_out)
    arrays = open_arrays(config, sorted({story for subject in inputs for story in subject.words}))
    job.name = config.name or ", ".join(subject.name for subject in inputs[:3]) + ", ..." * (len(inputs) > 3)
    opened = open_features(job.workspace, config, config.groups, job.store_tokenizer)
    opened.features.update(arrays)
    opened = opened.as_released(config.seed) if models.released else opened

    job.start()
    job.inputs |= opened.pinned
    job.leave_out(left_out)
    subjects = prepare(job, config, inputs)
    stories = list(dict.fromkeys(story for subject in subjects for story in subject.stories.values()))
    layers = _features_by_layer(job, config, opened, stories)
    fits = [_Fit(subject, split, *layer) for subject in subjects for split in subject.splits for layer in layers]
    _stage(job, "designs", fits, partial(_from_words, config, models))
    _stage(job, "designs", fits, partial(_from_responses, config, models))
    _fit(job, config, models, fits)
    results = iter(job.compute("voxel-scores", [_results_unit(config, models, fit) for fit in fits]))
    scored = [Scored(subject, [[next(results) for _ in layers] for _ in subject.splits]) for subject in subjects]

    by_subject = grouped_by(fits, lambda fit: fit.subject.name)
    saved = None
    if all(len(subject.splits) == 1 for subject in subjects) and not models.released:
        chosen = [by_subject[each.subject.name][each.chosen[0]] for each in scored]
        saved = [_save(job, config, models, fit, len(chosen) > 1) for fit in chosen]
    unusable = [subject.name for subject in inputs if subject.name not in by_subject]
    return replace(report(job, config, models, scored), saved=saved, subjects_left_out=unusable or None)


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


def _features_by_layer(
    job: Job, config: EncodeConfig, opened: FeatureSources, stories: Sequence[Story]
) -> list[tuple[FeatureSources, _Values]]:
    """Return the features with each layer. Several layers share one pass, and are stored as if each were run alone."""
    if not isinstance(config.layer, list):
        return [(opened, _compute_features(job, config, opened.sources, stories))]
    layers = config.layer
    others = _compute_features(
        job, config, {name: each for name, each in opened.sources.items() if name != "llm"}, stories
    )
    by_layer = [opened.at_layer(layer) for layer in layers]
    states = [state for each in by_layer if isinstance(state := each.features["llm"], HiddenState)]

    def chain(story: Story) -> Chain:
        def copies(passes: Sequence[Output]) -> list[Unit[Any]]:
            return [Unit(_feature_key(state, story), partial(_copy_layer, state, passes)) for state in states]

        key = unit_key(WORD_FEATURES, layers, states[0].key(story))
        return Chain([Unit(key, partial(states[0].write_layers, story, layers))], copies)

    first, second = (Stage(name, job.workspace.units(name)) for name in (_LAYERS, "features"))
    by_story = compute_chains(job, list(map(chain, stories)), first, second, Needs(config.gpus), _STORIES_AT_ONCE)
    llm = [dict(zip(stories, outputs, strict=True)) for outputs in zip(*by_story, strict=True)]
    return [(each, others | {"llm": values}) for each, values in zip(by_layer, llm, strict=True)]


def _copy_layer(state: HiddenState, passes: Sequence[Output], attempt: Attempt) -> FeatureSummary:
    """passes: the story's one. A chain plans its units before that is there."""
    return state.copy_layer(passes[0], attempt)


def _feature_key(source: Source, story: Story) -> UnitKey:
    return unit_key((WORD_FEATURES, source.label), source.key(story))


def _compute_features(
    job: Job, config: EncodeConfig, sources: Mapping[str, Source], stories: Sequence[Story]
) -> _Values:
    outputs: _Values = {}
    for name, source in sources.items():
        units = [Unit(_feature_key(source, story), partial(source.write, story)) for story in stories]
        gpus = config.gpus if source.runs_model else 0
        outputs[name] = dict(zip(stories, job.compute("features", units, gpus=gpus), strict=True))
    embedded = [output.summary for output in outputs.get("embedding", {}).values()]
    zeros = sum(summary.zeros for summary in embedded)
    words = sum(summary.rows for summary in embedded)
    if zeros * 10 > words:
        job.warn(f"{zeros / words:.0%} of the words are not in {config.embeddings}, and have zeros.")
    return outputs


def _from_words(config: EncodeConfig, models: Models, fit: _Fit) -> _NamedUnits:
    split = fit.split
    work: Callable[[Attempt], object]
    values = {name: [by_story[story] for story in split.stories] for name, by_story in fit.values.items()}
    shuffled = values.pop(SHUFFLED_WORDS, [])
    for name, outputs in values.items():
        if name != INDUCTION:
            dimensions = config.dimensions * fit.opened.features[name].reduced
            work = partial(groups.write_word_group, split, outputs, dimensions)
            yield name, _unit("write_word_group", work, (split, outputs, dimensions))
        elif models.released:
            work = partial(released.match_as_released, split, outputs, shuffled)
            yield _MATCHES, _unit("match_as_released", work, (split, outputs, shuffled))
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
    for group in (group for group in models.groups if group in (INDUCTION, *models.controls)):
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
    designs = [
        unit_key(
            ENCODING_FIT, "write_bases", ([fit.outputs[g] for g in model], config.delays, search.of(model).tolist())
        )
        for model in widest_first
    ]
    bases = [
        _unit("decompose", partial(write_bases, design, model, search), (key, search.penalties))
        for model, key in zip(widest_first, designs, strict=True)
    ]

    def blocks(decompositions: Sequence[Output]) -> list[Unit[Any]]:
        shared = designs, models, _contents(fit.responses), search, scoring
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


def _save(job: Job, config: EncodeConfig, models: Models, fit: _Fit, several: bool) -> str:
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
        "sources": fit.opened.pinned,
        "versions": fit.opened.versions,
    }
    if start_times := [timing.start_time for timing in timings if timing.start_time is not None]:
        details["start_time"] = median(start_times)
    details |= config.model_dump(include={"detrend", "high_pass"}, exclude_defaults=True)
    if any(story.words.durations for story in fit.split.train):
        details["reading"] = config.word_reading | {"durations": config.durations}
    induction = fit.outputs.get(_COMPONENTS), fit.outputs.get(_MATCHES)
    work = partial(write_recipe, _design(config, models, fit), *induction)
    recipe = _unit("write_recipe", work, (fit.blocks, fit.responses[0], details))
    copies = [Unit(block.key, partial(_copy_weights, block)) for block in fit.blocks]
    parts = job.compute("model", [recipe, *copies], job.workspace.artifacts(ENCODING_MODEL).parts(name))
    return job.save_artifact(ENCODING_MODEL, name, parts, details).reference


def _copy_weights(block: Output, attempt: Attempt) -> None:
    attempt.copy(block.folder / WEIGHTS)
