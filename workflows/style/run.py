"""`style`: kernels learned on each part of each text, read as a fingerprint of style."""

from collections import Counter
from collections.abc import Sequence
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
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import KERNELS
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.tasks.twikers.style import figures, parts, study
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.finetune.trials import PlannedTrial, on_device, recipe, record_trials, run_trials
from spanwise.workflows.reading import run_name
from spanwise.workflows.style.config import StyleConfig
from spanwise.workflows.style.tables import STYLE_CLUSTERS, STYLE_KERNELS, STYLE_PROFILES, STYLE_SCORES, StyleSummary

_LORA_RANK = 16
_FEWEST_TOKENS = 16


def style(job: Job, config: StyleConfig) -> StyleSummary:
    """Learn kernels on each part, cluster the parts, and return the clusters' scores."""
    labels = label_files(_find_texts(job, config), config.labels, config.encoding)
    for file in labels:
        read_text(file, config.encoding)  # A wrong encoding is found here, before a cluster starts.
    job.report_input(InputSummary.of(list(labels), "file", len(labels), Counter(filter(None, labels.values()))))
    clusters = config.clusters or max(2, len(set(labels.values()) - {None}))
    if clusters > len(labels) * config.parts:
        raise InputError(f"{len(labels) * config.parts} parts cannot make {clusters} clusters.\nAdd texts or --parts.")
    model, tokenizer = resolve_model(config.model, config.dtype or "float32")
    design = design_for(model.config(), "small")
    vocabulary = Vocabulary.of(model)
    training = config.model_dump(include={"learning_rate", "kernel_learning_rate", "seed"})
    training["rank"] = _LORA_RANK * (config.train == "lora")

    job.start(config.name or run_name(list(labels)))
    stored = job.store_tokenizer(tokenizer)
    samples, tokens = _sample(job, config, list(labels), stored, model.max_positions, vocabulary.start)
    model = on_device(job, config, model)
    trials = []
    for (file, number), sample in samples.items():
        planned = recipe(config, model, sample, design, **training)
        trials.append(PlannedTrial(f"{file.name} {number}", {"text": file.name, "part": number}, planned, sample))
    outcomes = run_trials(job, config, trials, vocabulary)
    counts = record_trials(job, trials, outcomes, {})
    trained = [
        study.Part(file.name, number, labels[file], trial.data, output)
        for (file, number), trial in zip(samples, trials, strict=True)
        if isinstance(output := outcomes[trial.name], Output)
    ]
    scores = _study(job, trained, model, min(clusters, len(trained)), config.seed)
    return StyleSummary(**vars(counts), tokens=tokens, parts=len(trained), scores=scores)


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
    shape = parts.Shape(config.parts, windows, size, start)
    wanted = list(product(files, range(1, config.parts + 1)))
    part_units = []
    for file, number in wanted:
        key = unit_key(settings, texts[file].files, number, shape)
        part_units.append(Unit(key, partial(parts.write_part, texts[file], number - 1, shape, tokenizer)))
    return dict(zip(wanted, job.compute("parts", part_units), strict=True)), windows * size


def _study(job: Job, trained: Sequence[study.Part], model: Model, clusters: int, seed: int) -> list[Row]:
    sources = [(part.about, part.sample.key, part.trained.key) for part in trained]
    key = unit_key(study.CLUSTERING, sources, clusters, seed)
    (output,) = job.compute("clusters", [Unit(key, partial(study.study, trained, model, clusters, seed))])
    findings = output.summary
    job.publish_outputs(STYLE_KERNELS, [output], KERNELS)
    job.publish(STYLE_PROFILES, findings.profiles)
    job.publish(STYLE_CLUSTERS, findings.clusters)
    job.publish(STYLE_SCORES, findings.scores)
    for row, metric in product(findings.scores, ("v_measure", "attribution")):
        job.metric(metric, row["features"], value=row[metric])
    if findings.scores[0]["v_measure"] is None:
        job.warn("the clusters are not scored: that takes two labels, one of them with several parts.")
    job.figure("deviation_by_pos", figures.deviation_by_pos(findings.profiles))
    job.figure("clusters", figures.cluster_maps(findings.clusters, findings.scores))
    job.figure("passages", figures.shaded_passages(findings.passages))
    return findings.scores
