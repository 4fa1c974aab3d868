"""`style`: kernels learned on each part of each text, read as a fingerprint of style."""

from collections.abc import Sequence
from functools import partial
from itertools import product

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.hashing import content_key
from spanwise.storage.readers.finetune.file_labels import label_files
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.formats.tables import TABLE_SUFFIXES
from spanwise.storage.results.tables import INPUT_FILES, STYLE_CLUSTERS, STYLE_KERNELS, STYLE_PROFILES, STYLE_SCORES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.recipe import KERNELS
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.tasks.twikers.style import figures, parts, study
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.finetune.trials import Planned, on_device, recipe, record_trials, run_trials
from spanwise.workflows.reading import run_name
from spanwise.workflows.style.config import StyleConfig

_LORA_RANK = 16
_FEWEST_TOKENS = 16


def style(config: StyleConfig) -> Run:
    job = Job("style", config)
    labels = label_files(_find_texts(job, config), config.labels, config.encoding)
    clusters = config.clusters or max(2, len(set(labels.values()) - {None}))
    if clusters > len(labels) * config.parts:
        raise InputError(f"{len(labels) * config.parts} parts cannot make {clusters} clusters.\nAdd texts or --parts.")
    model, tokenizer = resolve_model(config.model, config.dtype or "float32")
    design, vocabulary = design_for(model.config(), "small"), Vocabulary.of(model)
    training = config.model_dump(include={"learning_rate", "kernel_learning_rate", "seed"})
    training["rank"] = _LORA_RANK * (config.train == "lora")

    with job.running(config.name or run_name(list(labels))):
        model = on_device(job, config, model)
        samples = _sample(job, config, list(labels), model, vocabulary, tokenizer.save(job.workspace.tokenizers))
        trials = {
            (file, number): Planned(
                f"{file.name} {number}",
                {"text": file.name, "part": number},
                recipe(config, model, sample, design, **training),
                sample,
            )
            for (file, number), sample in samples.items()
        }
        outcomes = run_trials(job, config, list(trials.values()), vocabulary)
        record_trials(job, list(trials.values()), outcomes, {})
        trained = [
            study.Part(file.name, number, labels[file], trial.data, output)
            for (file, number), trial in trials.items()
            if isinstance(output := outcomes[trial.name], Output)
        ]
        _study(job, trained, model, min(clusters, len(trained)), config.seed)
    return job.result()


def _find_texts(job: Job, config: StyleConfig) -> list[InputFile]:
    table = config.labels and Location.parse(config.labels)
    files = [file for file in find_files(config.texts, job.workspace.root) if file.location != table]
    for file in files:
        if file.suffix in TABLE_SUFFIXES:
            raise InputError(f"{file.location} is a table, and `style` reads plain text.\nPass one file for each text.")
    return files


def _sample(
    job: Job,
    config: StyleConfig,
    files: Sequence[InputFile],
    model: Model,
    vocabulary: Vocabulary,
    tokenizer: StoredTokenizer,
) -> dict[tuple[InputFile, int], Output]:
    """Return the sample of each file's parts, which are numbered from 1."""
    settings = parts.ALGORITHM_VERSION, tokenizer.identity.key
    units = [
        Unit(
            content_key(settings, config.encoding, config.strip, *file.version),
            partial(parts.write_text, file, config.encoding, config.strip, tokenizer),
        )
        for file in files
    ]
    texts = dict(zip(files, job.compute("texts", units), strict=True))
    job.publish(INPUT_FILES, (text.summary["file"] for text in texts.values()))
    shortest = min(texts, key=lambda file: texts[file].summary["tokens"])
    there = texts[shortest].summary["tokens"] // config.parts
    if there < _FEWEST_TOKENS:
        raise InputError(f"{shortest.location} has {there} tokens for each part.\nLeave it out, or lower --parts.")
    if there < config.tokens:
        job.warn(f"every part gives only {there:,} tokens, as many as those of {shortest.name} have.")
    size = min(config.window, there, config.tokens, model.max_positions - 1)
    shape = config.parts, min(there, config.tokens) // size, size, vocabulary.start
    job.summary["tokens"] = shape[1] * size
    wanted = list(product(files, range(1, config.parts + 1)))
    units = [
        Unit(
            content_key(settings, texts[file].files, number, shape),
            partial(parts.write_part, texts[file], number - 1, *shape, tokenizer),
        )
        for file, number in wanted
    ]
    return dict(zip(wanted, job.compute("parts", units), strict=True))


def _study(job: Job, trained: Sequence[study.Part], model: Model, clusters: int, seed: int) -> None:
    sources = [(part.about, part.sample.key, part.trained.key) for part in trained]
    key = content_key(study.ALGORITHM_VERSION, sources, clusters, seed)
    (output,) = job.compute("clusters", [Unit(key, partial(study.study, trained, model, clusters, seed))])
    found = output.summary
    job.publish_outputs(STYLE_KERNELS, [output], KERNELS)
    job.publish(STYLE_PROFILES, found["profiles"])
    job.publish(STYLE_CLUSTERS, found["clusters"])
    job.publish(STYLE_SCORES, found["scores"])
    job.summary |= {"parts": len(trained), "scores": found["scores"]}
    for row, metric in product(found["scores"], ("v_measure", "attribution")):
        job.metric(metric, row["features"], value=row[metric])
    if found["scores"][0]["v_measure"] is None:
        job.warn("the clusters are not scored: that takes two labels, one of them with several parts.")
    job.figure("deviation_by_pos", figures.deviation_by_pos(found["profiles"]))
    job.figure("clusters", figures.cluster_maps(found["clusters"], found["scores"]))
    job.figure("passages", figures.shaded_passages(found["passages"]))
