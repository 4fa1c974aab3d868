"""The tour, as a study of every workflow."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.predict.explanation import Explanation
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.demo import inputs
from spanwise.workflows.demo.config import DemoConfig
from spanwise.workflows.demo.guide import Guide
from spanwise.workflows.dispatch import run_command
from spanwise.workflows.engine.embedded import variables
from spanwise.workflows.engine.scheduler import IN_PROCESS_VARIABLE
from spanwise.workflows.registry import find_command
from spanwise.workflows.study.plan import Step, Study
from spanwise.workflows.study.steps import run_study
from spanwise.workflows.study.tables import StudySummary

QUERY = """select dataset, method, tokens, round(100 * accuracy, 1) as percent,
    printf('%.1f to %.1f', 100 * ci_low, 100 * ci_high) as interval
from lm_scores where run_id = '{}' order by dataset, accuracy"""

_EMBEDDED_BYTES = 50_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tour:
    workspace: str
    run_ids: list[str]
    explanation: Explanation
    query: str
    scores: pa.Table
    report: str


def demo(config: DemoConfig) -> Tour:
    """Run the tour, and return what its end shows."""
    workspace = Workspace.at(config.workspace or os.environ.get("SPANWISE_WORKSPACE") or "spanwise-demo")
    shared = {"workspace": workspace.root.uri}
    folder = workspace.inputs / "demo"
    library = [file for file in inputs.standard_library() if file not in map(inputs.library, inputs.HELD_OUT)]
    log.info("Making the inputs from Python's standard library, in %s. The brain's responses are simulated.", folder)
    inputs.write_inputs(folder, library)
    guide = Guide(workspace.root.uri)
    study = tour(config, library[: config.max_files], folder)
    # Every step is so small that a further process would take longer to import torch than to do its share.
    with variables({IN_PROCESS_VARIABLE: os.environ.get(IN_PROCESS_VARIABLE, "inf")}):
        run = run_study(study, WorkflowConfig.parse(shared | {"workers": 1}), parallel=1, after=guide.after)
    steps = run.summary_as(StudySummary).steps
    if not run.ok:
        raise SpanwiseError(next(f"{step['step']}: {step['error']}" for step in steps if step["error"]))
    query = QUERY.format(next(step["step_run_id"] for step in steps if step["workflow"] == "evaluate"))
    scores = run_command(find_command("sql"), shared | {"query": query})
    page = run_command(find_command("report"), shared | {"run": run.run_id})
    run_ids = [step["step_run_id"] for step in steps]
    return Tour(workspace.root.uri, run_ids, guide.explanation, query, scores, page.path)


def tour(config: DemoConfig, corpus: list[Path], folder: Location) -> Study:
    """Return the study that runs every workflow, on `corpus` and the inputs in `folder`."""
    held_out = list(map(inputs.library, inputs.HELD_OUT))
    sources = {"index": "stdlib", "matcher": "small"}
    fraction = min(1, _EMBEDDED_BYTES / sum(file.stat().st_size for file in corpus))
    teacher = config.teacher
    encoder = config.encoder

    def step(name: str, command: str, **values: Any) -> Step:
        return Step(name, command, {key: str(v) if isinstance(v, Location) else v for key, v in values.items()})

    small = {"layers": 2, "tokens": 8192, "window": 128, "epochs": 6, "checkpoint_every": 1000}
    attributed = {"methods": "attnlrp", "positions": 10, "context_length": 32}
    style = {"parts": 3, "tokens": 512, "window": 128, "features": "twiker,gradient,pos,embedding,delta"}
    listening = {"responses": folder / "simulated-brain", "words": folder / "words", "test": inputs.STORIES[-1]}
    listening |= {"features": "rate,embedding,induction", "dimensions": 20, "components": 10, "weightings": 3}
    steps = [
        step("stdlib", "index", corpus=corpus, tokenizer=teacher),
        step("copied", "trace", texts=held_out, index="stdlib", text_documents="paragraph", rare=True),
        step("leaks", "audit", benchmarks=folder / "exercises.jsonl", index="stdlib"),
        step("common", "ngrams", index="stdlib", length="3,8", top=10, skip_punctuation=True),
        step("small", "distill", corpus=corpus, teacher=teacher, **small),
        step("fuzzy", "embed", **sources, fraction=fraction),
        step("held-out", "evaluate", texts=held_out, **sources, max_tokens=2048),
        step("drafts", "generate", prompts=folder / "prompts.jsonl", model=teacher, index="stdlib", max_new_tokens=32),
        step("attribution", "agreement", texts=held_out, model=teacher, **attributed),
        step("tuned", "finetune", tasks=folder / "docstrings", model=encoder, variants="off,small", epochs=1),
        step("packages", "style", texts=folder / "packages", model=teacher, **style),
        step("syntax", "concepts", data=folder / "lines", model=encoder, layers="1,-1"),
        step("new-lines", "detect", saved="syntax", data=folder / "new-lines.jsonl"),
        step("simulated-brain", "encode", **listening, embeddings=teacher),
    ]
    return Study.of("tour", steps)
