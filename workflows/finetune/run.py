"""`finetune`: a sweep of LoRA trials, with kernels and without."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.keys import content_key, unit_key
from spanwise.storage.readers.finetune.chats import read_template
from spanwise.storage.readers.finetune.layouts import HEAD_KINDS, Layout, Stated
from spanwise.storage.readers.finetune.splits import Splits, find_splits
from spanwise.storage.readers.finetune.task import preview_task, read_task
from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.head.support import require_decoder
from spanwise.tasks.models.architectures import DECODERS
from spanwise.tasks.models.causal import Model, resolve_model
from spanwise.tasks.models.tokenizer import Tokenizer
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import PREPARATION, Limits, PreparedTask, prepare, require_able
from spanwise.tasks.twikers.finetune.recipe import SWEPT, variant_parts, varied
from spanwise.tasks.twikers.finetune.templates import Template, resolve_template
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.workflows.engine.dry_run import PlanningJob
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.finetune.config import FinetuneConfig
from spanwise.workflows.finetune.halving import run_with_halving
from spanwise.workflows.finetune.report import report_sweep
from spanwise.workflows.finetune.sizing import memory_needed
from spanwise.workflows.finetune.tables import FinetuneSummary
from spanwise.workflows.finetune.trials import PlannedTrial, Sweep, on_device, recipe

_BYTES_A_SECOND = 1e6  # Of reading and tokenising examples, on one CPU.


def finetune(job: Job, config: FinetuneConfig) -> FinetuneSummary:
    """Train each trial that is missing, and return the variants' scores."""
    tasks = _find_tasks(job, config)
    stated = config.fill(Stated, text_columns=tuple(config.text_columns), prompts=config.prompts)
    layouts = {name: preview_task(splits, stated) for name, splits in tasks.items()}
    model, tokenizer = resolve_model(config.model, config.dtype or "float32", encoders=True)
    for name, layout in layouts.items():
        require_able(model.causal, layout, tasks[name].training[0].location)
    chats = [name for name, layout in layouts.items() if layout.kind == "chat"]
    templates = dict.fromkeys(chats, _template(config, model)) if chats else {}
    parts = {variant: variant_parts(variant) for variant in config.variants}
    designs = {name: design_for(model.config(), kernels, **config.kernels) for name, (kernels, _) in parts.items()}
    if any(head for _, head in parts.values()):
        require_decoder(model.config())
    vocabulary = Vocabulary.of(model)
    if config.max_length and config.max_length > model.max_positions:
        raise InputError(f"{model.name!r} reads at most {model.max_positions:,} tokens.\nLower --max-length.")

    if config.quantize:
        from spanwise.tasks.twikers.finetune.quantization import require_bitsandbytes

        require_bitsandbytes()
    if config.pack and model.config().model_type not in DECODERS:
        raise InputError(f"--pack is for causal models of the types {', '.join(DECODERS)}.\nLeave it out.")
    most_scored = config.max_scored or config.max_examples
    limits = config.fill(Limits, positions=model.max_positions, max_scored=most_scored)
    job.note_in_plan(partial(memory_needed, config, model, [*designs.values()], [*layouts.values()], limits))

    job.start(config.name or ", ".join(tasks))
    if config.kind == "text" and config.label_column:
        job.warn("--label-column does not apply with --kind text, and is not used.")
    if config.chat_template and not chats:
        job.warn(
            "--chat-template is not used, since no task has chats, or prompts with answers. --kind chat makes it so."
        )
    if config.pack and any(layout.kind in HEAD_KINDS for layout in layouts.values()):
        job.warn("--pack does not apply to classification and regression, whose batches are padded as usual.")
    data = _prepare(job, tasks, stated, limits, vocabulary, tokenizer, templates)
    described = {name: _describe(job, tasks[name], output.summary, config.split) for name, output in data.items()}
    model = on_device(job, config, model)
    axes = {"task": list(data), **{key: getattr(config, key) for key in SWEPT}, "seed": config.seeds}
    grid = [dict(zip([*axes, "variant"], values, strict=True)) for values in product(*axes.values(), designs)]
    shared = {"quantize": config.quantize, "sharded": config.sharded, "hold_out": config.stop_early}
    trials = []
    for settings in grid:
        examples = data[settings["task"]]
        varying = {key: settings[key] for key in (*SWEPT, "seed")}
        variant = settings["variant"]
        varying |= {"gim_head": parts[variant][1], "pack": config.pack and not examples.summary.task.outputs}
        planned = recipe(config, model, examples, designs[variant], **varying, **shared)
        trials.append(PlannedTrial(_name(config.name, settings, grid), settings, planned, examples))
    sweep = Sweep(job, config, vocabulary)
    results = run_with_halving(sweep, trials) if config.stop_early else sweep.run(trials)
    return report_sweep(job, model, described, trials, results)


def _find_tasks(job: Job, config: FinetuneConfig) -> dict[str, Splits]:
    tasks: dict[str, Splits] = {}
    for splits in (find_splits(argument, config.split, job.find_files) for argument in config.tasks):
        if tasks.setdefault(splits.name, splits) != splits:
            raise InputError(f"two tasks would both be called {splits.name!r}.\nRename one of their folders.")
    return tasks


def _template(config: FinetuneConfig, model: Model) -> Template:
    if config.chat_template in (None, "model", "none"):
        return resolve_template(model, None, plain=config.chat_template == "none")
    return resolve_template(model, read_template(str(config.chat_template)))


def _prepare(
    job: Job,
    tasks: dict[str, Splits],
    stated: Stated,
    limits: Limits,
    vocabulary: Vocabulary,
    tokenizer: Tokenizer,
    templates: Mapping[str, Template],
) -> dict[str, Output[PreparedTask]]:
    stored = job.store_tokenizer(tokenizer)
    store = job.workspace.units("examples")
    units = []
    for name, splits in tasks.items():
        template = templates.get(name)
        versions = [[file.version for file in files] for files in (splits.training, splits.scored)]
        key = unit_key((PREPARATION, stated, limits, vocabulary), versions, *filter(None, [template]))
        seconds = sum(file.size for file in (*splits.training, *splits.scored)) / _BYTES_A_SECOND
        call = partial(prepare, splits, stated, limits, vocabulary, stored, template=template)
        units.append(Unit(key, call, seconds))
        if isinstance(job, PlanningJob) and not store.valid_output(key):  # A dry run stops before the unit says this.
            read = read_task(splits, stated)
            _report_reading(job, name, read.summary(splits), read.layout, read.warnings)
    outputs = job.compute("examples", units, store)
    job.leave_out(*(output.summary.left_out for output in outputs))
    job.publish(INPUT_FILES, (file for output in outputs for file in output.summary.files))
    return dict(zip(tasks, outputs, strict=True))


def _describe(job: Job, splits: Splits, prepared: PreparedTask, wanted_split: str | None) -> Row:
    """Return a task's layout and sizes, and warn of what in them might mislead."""
    name = splits.name
    _report_reading(job, name, prepared.read_as, prepared.task.layout, prepared.warnings)
    if prepared.held_out and wanted_split:
        raise InputError(f"{splits.scored[0].location} has no labels to score against.\nLeave out --split.")
    if prepared.held_out or not splits.scored:
        reason = f"no labels in {splits.scored[0].name}" if splits.scored else "no validation file"
        job.warn(f"{name} has {reason}, so a tenth of it is held out and scored.")
    if overlong := prepared.left_out.get("overlong"):
        job.warn(f"{overlong:,} chats of {name} are left out, since no answer begins within --max-length.")
    if prepared.repeated * 20 > prepared.scored:
        job.warn(f"{prepared.repeated:,} scored examples of {name} are trained on too, which flatters its scores.")
    if prepared.cut * 20 > prepared.examples + prepared.scored:
        job.warn(f"{prepared.cut:,} examples of {name} were cut short. --max-length keeps more of each.")
    sizes = {"examples": prepared.examples, "scored": prepared.scored, "cut": prepared.cut}
    return asdict(prepared.task.layout) | sizes | {"repeated": prepared.repeated}


def _name(prefix: str | None, settings: Mapping[str, Any], grid: Sequence[Mapping[str, Any]]) -> str:
    """Name a trial, and its adapter, after the settings that vary."""
    parts = prefix, settings["task"], settings["variant"].replace("+", "-"), f"seed{settings['seed']}"
    name = "-".join(filter(None, [*parts, *varied(settings, grid)]))
    safe = re.sub(r"^\W|[^\w.-]", "_", name)
    return name if safe == name and len(name) <= 60 else f"{safe[:51]}-{content_key(name)[:8]}"


def _report_reading(job: Job, name: str, summary: InputSummary | None, layout: Layout, warnings: Sequence[str]) -> None:
    """Say how a task's files are read, and warn where they could be read otherwise."""
    if summary:
        job.report_input(replace(summary, first_file=f"{name}'s {summary.first_file}"))
    for warning in warnings:
        job.warn(f"in {name}, {warning}")
    if layout.ignored:
        job.warn(f"the text in {name}'s {', '.join(layout.ignored)} is not used. --text-columns names what is.")
    if layout.unused_chats:
        job.warn(f"the chats in {name}'s {layout.unused_chats} are not used. --kind chat trains on them.")
    if layout.looks_listed:
        job.warn(f"each answer of {name} is taken as one text. If it is a list of answers, call the column `answers`.")
