"""Fitting the mixture's gate to a user's own sources."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.predict import gate, gate_fitting
from spanwise.tasks.gim.predict.gate import Gate
from spanwise.tasks.gim.predict.sources import Sources
from spanwise.workflows.configs import EvaluateConfig
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.evaluate.assignments import assign
from spanwise.workflows.reading import PACK_TOKENS, survey_files
from spanwise.workflows.sources import tuning_of

_UNIT_TOKENS = 32_768
# A text of which this share occurs in the index is warned of.
VERBATIM_WARNING = 0.01


def collect_statistics(
    job: Job, config: EvaluateConfig, files: Sequence[InputFile], sources: Sources, never: Sequence[InputFile] = ()
) -> list[Output]:
    """Gather what a gate is fitted on, from `files`. None of them may have the text of a file in `never`."""
    tokenizer, tuning = sources.tokenizer.save(job.workspace.tokenizers), tuning_of(config, sources.matcher)
    tested, fitted = (survey_files(job, group, config.reading, tokenizer, PACK_TOKENS) for group in (never, files))
    if copies := [
        file for file, found in fitted.items() if found.sha256 in {other.sha256 for other in tested.values()}
    ]:
        raise InputError(
            f"{copies[0].location} is both scored and fitted on.\nPass --fit-gate a text that is not a test text."
        )
    capped = config.model_copy(update={"max_tokens": config.fit_tokens})
    settings = gate_fitting.ALGORITHM_VERSION, sources.key, vars(tuning)
    units = [
        Unit(content_key(settings, task.key), partial(gate_fitting.collect, sources.pinned(tokenizer), tuning, task))
        for task in assign(job, capped, files, tokenizer, sources.matcher, _UNIT_TOKENS)
    ]
    outputs = job.compute("statistics", units)
    verbatim, positions = (sum(output.summary[count] for output in outputs) for count in ("verbatim", "positions"))
    if (share := verbatim / positions) >= VERBATIM_WARNING:
        job.warn(
            f"{share:.1%} of the --fit-gate text occurs verbatim in the index, so the gate will trust that too much."
        )
    return outputs


def fit_gate(job: Job, name: str, statistics: Sequence[Output], start: Gate | None, seed: int) -> Gate:
    """Fit a gate, from `start` or from random weights, and store it as `name`."""
    gates = job.workspace.artifacts(gate.KIND)
    key = content_key(gate_fitting.ALGORITHM_VERSION, [output.key for output in statistics], start and start.key, seed)
    (output,) = job.compute("gate", [Unit(key, partial(gate_fitting.fit, statistics, start, seed))], gates.parts(name))
    job.summary["gate"] = gates.publish(name, [output], dict(job.inputs)).reference
    return Gate(name, (output.folder / gate.FILE).read_bytes())
