"""`style`: the kernels of each part of each text, or their gradient, read as a fingerprint of style."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.finetune.file_labels import label_files
from spanwise.storage.readers.formats.contents import read_text
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.rows import Row, grouped
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import KERNELS
from spanwise.tasks.twikers.kernels.design import Design, design_for
from spanwise.tasks.twikers.style import figures, gradient, parts, study
from spanwise.tasks.twikers.style.chance import chance_levels
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.finetune.tables import TrialsSummary
from spanwise.workflows.finetune.trials import PlannedTrial, Sweep, on_device, recipe, record_trials
from spanwise.workflows.reading import run_name
from spanwise.workflows.style.config import DEFAULT_FEATURES, StyleConfig
from spanwise.workflows.style.tables import (
    STYLE_CLUSTERS,
    STYLE_GRADIENTS,
    STYLE_KERNELS,
    STYLE_PROFILES,
    STYLE_SCORES,
    StyleSummary,
)

_LORA_RANK = 16
_FEWEST_TOKENS = 16


def style(job: Job, config: StyleConfig) -> StyleSummary:
    """Describe each part in each way that is asked for, cluster the parts, and return the clusters' scores."""
    labels = label_files(_find_texts(job, config), config.labels, config.encoding)
    for file in labels:
        read_text(file, config.encoding)  # A wrong encoding is found here, before a cluster starts.
    job.report_input(InputSummary.of(list(labels), "file", len(labels), Counter(filter(None, labels.values()))))
    clusters = config.clusters or max(2, len(set(labels.values()) - {None}))
    if clusters > len(labels) * config.parts:
        raise InputError(f"{len(labels) * config.parts} parts cannot make {clusters} clusters.\nAdd texts or --parts.")
    model, tokenizer = resolve_model(config.model, config.dtype or "float32")
    design = design_for(model.config(), "small")
    assert design is not None
    vocabulary = Vocabulary.of(model)

    job.start(config.name or run_name(list(labels)))
    stored = job.store_tokenizer(tokenizer)
    samples, tokens = _sample(job, config, list(labels), stored, model.max_positions, vocabulary.start)
    sampled = [study.Part(file.name, number, labels[file], sample) for (file, number), sample in samples.items()]
    if {"twiker", "gradient", "embedding"}.intersection(config.kinds):
        model = on_device(job, config, model)
    if "gradient" in config.kinds:
        sampled = _with_gradients(job, config, sampled, model, vocabulary)
    counts = TrialsSummary(0, 0, [])
    if "twiker" in config.kinds:
        sampled, counts = _with_kernels(job, config, sampled, model, design, vocabulary)
    scores = _study(job, config, sampled, model, min(clusters, len(sampled)))
    return StyleSummary(**vars(counts), tokens=tokens, parts=len(sampled), scores=scores)


def _find_texts(job: Job, config: StyleConfig) -> list[InputFile]:
    table = config.labels and Location.parse(config.labels)
    files = [file for file in job.find_files(config.texts) if file.location != table]
    for file in files:
        if file.suffix in TABLE_SUFFIXES:
            raise InputError(f"{file.location} is a table, and `style` reads plain text.\nPass one file for each text.")
    return files


def _sample(
    job: Job, config: StyleConfig, files: Sequence[InputFile], tokenizer: StoredTokenizer, positions: int, start: int
) -> tuple[dict[tuple[InputFile, int], Output[TrainingSet]], int]:
    """Return the sample of each file's parts, which are numbered from 1, and the tokens in a sample."""
    settings = parts.PART_SAMPLING, tokenizer.identity
    units = []
    for file in files:
        key = unit_key(settings, config.encoding, config.strip, *file.version)
        units.append(Unit(key, partial(parts.write_text, file, config.encoding, config.strip, tokenizer)))
    texts = dict(zip(files, job.compute("texts", units), strict=True))
    job.publish(INPUT_FILES, (text.summary.file for text in texts.values()))
    shortest = min(texts, key=lambda file: texts[file].summary.tokens)
    available = texts[shortest].summary.tokens // config.parts
    if available < _FEWEST_TOKENS:
        raise InputError(f"{shortest.location} has {available} tokens for each part.\nLeave it out, or lower --parts.")
    if available < config.tokens:
        job.warn(f"every part gives only {available:,} tokens, as many as those of {shortest.name} have.")
    size = min(config.window, available, config.tokens, positions - 1)
    windows = min(available, config.tokens) // size
    windows = min(windows, config.samples or windows)
    shape = parts.Shape(config.parts, windows, size, start, config.samples)
    wanted = list(product(files, range(1, config.parts + 1)))
    part_units = []
    for file, number in wanted:
        key = unit_key(settings, texts[file].files, number, shape)
        part_units.append(Unit(key, partial(parts.write_part, texts[file], number - 1, shape, tokenizer)))
    return dict(zip(wanted, job.compute("parts", part_units), strict=True)), windows * size


def _with_gradients(
    job: Job, config: StyleConfig, sampled: Sequence[study.Part], model: Model, vocabulary: Vocabulary
) -> list[study.Part]:
    design = design_for(model.config(), "small", layers="all", per_head=True)
    assert design is not None
    setup = gradient.Setup(model, design, vocabulary, config.gradient_checkpointing)
    units = []
    for part in sampled:
        key = unit_key(setup, part.sample.files[parts.WINDOWS])
        units.append(Unit(key, partial(gradient.write_gradients, setup, part.sample)))
    outputs = job.compute("gradients", units, gpus=config.gpus, memory=model.memory(), actors=True)
    return [replace(part, gradients=output) for part, output in zip(sampled, outputs, strict=True)]


def _with_kernels(
    job: Job, config: StyleConfig, sampled: Sequence[study.Part], model: Model, design: Design, vocabulary: Vocabulary
) -> tuple[list[study.Part], TrialsSummary]:
    """Return the parts whose trials finished, and the counts of the trials."""
    training = config.model_dump(include={"learning_rate", "kernel_learning_rate", "seed"})
    training["rank"] = _LORA_RANK * (config.train == "lora")
    training["full"] = config.train == "full"
    steps_an_epoch = math.ceil(sampled[0].sample.summary.examples / config.batch_size)
    training["plain_steps"] = math.ceil(config.plain_epochs * steps_an_epoch)
    trials = []
    for part in sampled:
        planned = recipe(config, model, part.sample, design, **training)
        settings = {"text": part.text, "part": part.number}
        trials.append(PlannedTrial(f"{part.text} {part.number}", settings, planned, part.sample))
    results = Sweep(job, config, vocabulary).run(trials)
    trained = [
        replace(part, trained=output)
        for part, trial in zip(sampled, trials, strict=True)
        if isinstance(output := results[trial.name], Output)
    ]
    return trained, record_trials(job, trials, results, {})


def _study(job: Job, config: StyleConfig, sampled: Sequence[study.Part], model: Model, clusters: int) -> list[Row]:
    chosen = [] if config.kinds == DEFAULT_FEATURES else [config.kinds, model]
    key = unit_key(study.CLUSTERING, sampled, clusters, config.seed, *chosen)
    work = partial(study.study, sampled, config.kinds, model, clusters, config.seed)
    (output,) = job.compute("clusters", [Unit(key, work)])
    studied = output.summary
    labels = [part.label for part in sampled]
    members = grouped(studied.clusters, "features")
    scores = []
    for row in studied.scores:
        found = [member["cluster"] for member in members[row["features"]]]
        scores.append(row | chance_levels(labels, found, config.seed))

    for table, file in ((STYLE_KERNELS, KERNELS), (STYLE_GRADIENTS, gradient.GRADIENTS)):
        if file in output.files:
            job.publish_outputs(table, [output], file)
    job.publish(STYLE_PROFILES, studied.profiles)
    job.publish(STYLE_CLUSTERS, studied.clusters)
    job.publish(STYLE_SCORES, scores)
    for row, metric in product(scores, ("v_measure", "v_chance", "attribution", "attribution_chance")):
        job.metric(metric, row["features"], value=row[metric])
    _draw(job, studied, scores)
    return scores


def _draw(job: Job, studied: study.StudyRows, scores: Sequence[Row]) -> None:
    if scores[0]["v_measure"] is None:
        job.warn("the clusters are not scored: that takes two labels, one of them with several parts.")
    else:
        job.figure("scores", figures.scores_and_chance(scores))
    job.figure("clusters", figures.cluster_maps(studied.clusters, scores))
    if not studied.profiles:
        job.warn("no token is a whole English word, so parts of speech describe nothing.")
    if deviating := [row for row in studied.profiles if row["deviation"] is not None]:
        job.figure("deviation_by_pos", figures.deviation_by_pos(deviating))
    if studied.passages:
        job.figure("passages", figures.shaded_passages(studied.passages))
