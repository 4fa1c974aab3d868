"""Fitting the mixture's gate to a user's own sources."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.keys import unit_key
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.commits import Output
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.predict import classic_fitting, gate_fitting
from spanwise.tasks.gim.predict.catalogue import FAMILIES
from spanwise.tasks.gim.predict.gate import Gate, default_gate
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.evaluate import GATE
from spanwise.workflows.evaluate.assignments import assign
from spanwise.workflows.evaluate.config import DEFAULT_GATE, EvaluateConfig
from spanwise.workflows.reading import PACK_TOKENS, survey_files
from spanwise.workflows.sources import tuning_of

_UNIT_TOKENS = 32_768
# A text of which this share occurs in the index is warned of.
VERBATIM_WARNING = 0.01


def starting_gate(workspace: Workspace, config: EvaluateConfig) -> Gate:
    """Return the shipped gate that a fit starts from. A classic gate that is fitted again stays classic."""
    gates = workspace.artifacts(GATE)
    name = config.gate or DEFAULT_GATE
    replaces_classic = name in gates.names() and gates.open(name).details.get("classic", True)
    return default_gate(config.classic_gate or replaces_classic)


def collect_statistics(
    job: Job, config: EvaluateConfig, files: Sequence[InputFile], sources: Sources, never: Sequence[InputFile] = ()
) -> Sequence[Output]:
    """Gather what a gate is fitted on, from `files`. None of them may have the text of a file in `never`."""
    tokenizer = job.store_tokenizer(sources.tokenizer)
    tuning = tuning_of(config, sources.matcher)
    tested = {survey.sha256 for survey in survey_files(job, never, config.reading, tokenizer, PACK_TOKENS).values()}
    fitted = survey_files(job, files, config.reading, tokenizer, PACK_TOKENS)
    if copies := [file for file, survey in fitted.items() if survey.sha256 in tested]:
        raise InputError(
            f"{copies[0].location} is both scored and fitted on.\nPass --fit-gate a text that is not a test text."
        )
    capped = config.model_copy(update={"max_tokens": config.fit_tokens})
    fitting = classic_fitting if sources.gate.is_classic else gate_fitting
    settings: tuple[object, ...] = fitting.GATE_FITTING, sources.key, tuning
    if not sources.gate.is_classic:  # A key holds an algorithm's version, but not its name.
        settings += (sources.gate.source_names(FAMILIES),)
    units = [
        Unit(unit_key(settings, task), partial(fitting.collect, sources.pinned(tokenizer), tuning, task))
        for task in assign(job, capped, files, tokenizer, sources.matcher, _UNIT_TOKENS)
    ]
    outputs = job.compute("statistics", units)
    verbatim = sum(output.summary.verbatim for output in outputs)
    positions = sum(output.summary.positions for output in outputs)
    if (share := verbatim / positions) >= VERBATIM_WARNING:
        job.warn(
            f"{share:.1%} of the --fit-gate text occurs verbatim in the index, so the gate will trust that too much."
        )
    return outputs


def fit_gate(job: Job, name: str, statistics: Sequence[Output], start: Gate | None, seed: int) -> Manifest:
    """Fit a gate, from `start` or from random weights, and return the version that is stored as `name`."""
    classic = bool(start and start.is_classic)
    fitting = classic_fitting if classic else gate_fitting
    unit = Unit(unit_key(fitting.GATE_FITTING, statistics, start, seed), partial(fitting.fit, statistics, start, seed))
    outputs = job.compute("gate", [unit], job.workspace.artifacts(GATE).parts(name))
    return job.save_artifact(GATE, name, outputs, job.inputs | {"classic": classic})
