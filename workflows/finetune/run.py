"""`finetune`: a sweep of LoRA trials, with kernels and without."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.readers.finetune.layouts import Stated
from spanwise.storage.readers.finetune.splits import Splits, find_splits
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.head.support import require_decoder
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.twikers.finetune import preparing
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.recipe import SWEPT, variant_parts, varied
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.finetune.config import FinetuneConfig
from spanwise.workflows.finetune.report import report_sweep
from spanwise.workflows.finetune.trials import Planned, on_device, recipe, run_trials
from spanwise.workflows.reading import report_left_out


def finetune(config: FinetuneConfig) -> Run:
    job = Job("finetune", config)
    tasks = _find_tasks(job, config)
    model, tokenizer = resolve_model(config.model, config.dtype or "float32", encoders=True)
    parts = {variant: variant_parts(variant) for variant in config.variants}
    designs = {name: design_for(model.config(), kernels, **config.kernels) for name, (kernels, _) in parts.items()}
    if any(head for _, head in parts.values()):
        require_decoder(model.config())
    vocabulary = Vocabulary.of(model)
    if config.max_length and config.max_length > model.max_positions:
        raise InputError(f"{model.name!r} reads at most {model.max_positions:,} tokens.\nLower --max-length.")

    with job.running(config.name or ", ".join(tasks)):
        model = on_device(job, config, model)
        data = _prepare(job, config, tasks, model, vocabulary, tokenizer.save(job.workspace.tokenizers))
        axes = {"task": list(data), **{key: getattr(config, key) for key in SWEPT}, "seed": config.seeds}
        grid = [dict(zip([*axes, "variant"], values, strict=True)) for values in product(*axes.values(), designs)]
        trials = []
        for settings in grid:
            examples, own = data[settings["task"]], {key: settings[key] for key in (*SWEPT, "seed")}
            variant = settings["variant"]
            planned = recipe(config, model, examples, designs[variant], gim_head=parts[variant][1], **own)
            trials.append(Planned(_name(config.name, settings, grid), settings, planned, examples))
        report_sweep(job, model, trials, run_trials(job, config, trials, vocabulary))
    return job.result()


def _find_tasks(job: Job, config: FinetuneConfig) -> dict[str, Splits]:
    tasks: dict[str, Splits] = {}
    for splits in (find_splits(argument, config.split, job.workspace.root) for argument in config.tasks):
        if tasks.setdefault(splits.name, splits) != splits:
            raise InputError(f"two tasks would both be called {splits.name!r}.\nRename one of their folders.")
    return tasks


def _prepare(
    job: Job,
    config: FinetuneConfig,
    tasks: Mapping[str, Splits],
    model: Model,
    vocabulary: Vocabulary,
    tokenizer: StoredTokenizer,
) -> dict[str, Output]:
    stated = Stated(
        config.kind, tuple(config.text_columns), config.label_column, config.encoding, config.skip_bad_records
    )
    lengths = model.max_positions, config.max_length, config.max_new_tokens
    limits = preparing.Limits(*lengths, config.max_examples, config.max_scored or config.max_examples)
    settings = preparing.ALGORITHM_VERSION, asdict(stated), asdict(limits), asdict(vocabulary)

    def key(splits: Splits) -> str:
        files = [[file.version for file in each] for each in (splits.training, splits.scored)]
        return content_key(settings, files)

    units = [
        Unit(key(each), partial(preparing.prepare, each, stated, limits, vocabulary, tokenizer))
        for each in tasks.values()
    ]
    data = dict(zip(tasks, job.compute("examples", units), strict=True))
    report_left_out(job, data.values())
    job.publish(INPUT_FILES, (file for output in data.values() for file in output.summary["files"]))
    job.summary["tasks"] = {}
    for name, output in data.items():
        counts = {key: output.summary[key] for key in ("examples", "scored", "cut", "repeated")}
        job.summary["tasks"][name] = output.summary["task"]["layout"] | counts
        if not tasks[name].scored:
            job.warn(f"{name} has no validation file, so a tenth of it is held out and scored.")
        if ignored := output.summary["task"]["layout"]["ignored"]:
            job.warn(f"the text in {name}'s {', '.join(ignored)} is not used. --text-columns names what is.")
        if counts["repeated"] * 20 > counts["scored"]:
            job.warn(f"{counts['repeated']:,} scored examples of {name} are trained on too, which flatters its scores.")
        if counts["cut"] * 20 > counts["examples"] + counts["scored"]:
            job.warn(f"{counts['cut']:,} examples of {name} were cut short. --max-length keeps more of each.")
    return data


def _name(prefix: str | None, settings: Mapping[str, Any], grid: Sequence[Mapping[str, Any]]) -> str:
    """Name a trial, and its adapter, after the settings that vary."""
    parts = (
        prefix,
        settings["task"],
        settings["variant"].replace("+", "-"),
        f"seed{settings['seed']}",
        *varied(settings, grid),
    )
    name = "-".join(filter(None, parts))
    safe = re.sub(r"^\W|[^\w.-]", "_", name)
    return name if safe == name and len(name) <= 60 else f"{safe[:51]}-{content_key(name)[:8]}"
