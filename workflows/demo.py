"""`demo`: the tour, on a real corpus that every machine has."""

import logging
import os
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from spanwise.storage.location import Location
from spanwise.storage.workspace import Workspace
from spanwise.tasks.predict.explanation import Explanation
from spanwise.workflows import browse, configs
from spanwise.workflows.distill import distill
from spanwise.workflows.embed import embed
from spanwise.workflows.engine.cluster import connect
from spanwise.workflows.evaluate import evaluate
from spanwise.workflows.explain import explain
from spanwise.workflows.index import index

HELD_OUT = ("calendar.py", "fractions.py", "textwrap.py")
PROMPT = "def read_config(path):\n    try:\n        return load(path)\n    except FileNotFoundError:\n        raise"
QUERY = """select dataset, method, tokens, round(100 * accuracy, 1) as percent,
    printf('%.1f to %.1f', 100 * ci_low, 100 * ci_high) as interval
from latest_lm_scores order by dataset, accuracy"""
SMALL_MATCHER = {"layers": 2, "tokens": 16_384, "window": 128, "epochs": 8, "checkpoint_every": 1000}
_EMBEDDED_TOKENS = 65_536

# Tests, installed packages, and tables that a program wrote.
_NOT_THE_LIBRARY = {"test", "tests", "idle_test", "site-packages", "dist-packages", "encodings", "pydoc_data"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tour:
    workspace: str
    run_ids: list[str]
    explanation: Explanation
    query: str
    scores: pa.Table


def standard_library() -> list[Path]:
    """Return the source files of the running Python's standard library."""
    files = []
    for folder, inner, names in os.walk(sysconfig.get_path("stdlib")):
        inner[:] = sorted(set(inner) - _NOT_THE_LIBRARY)
        files += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    return files


def demo(config: configs.DemoConfig) -> Tour:
    workspace: Location = Workspace.at(config.workspace or os.environ.get("SPANWISE_WORKSPACE") or "spanwise-demo").root
    here, sources = {"workspace": workspace.uri}, {"index": "stdlib", "matcher": "small"}
    held_out = [Path(sysconfig.get_path("stdlib"), name) for name in HELD_OUT]
    corpus = [file for file in standard_library() if file not in held_out][: config.max_files]
    with connect():
        log.info("Indexing %d files of Python's standard library", len(corpus))
        built = index(configs.IndexConfig.parse(here | {"corpus": corpus, "name": "stdlib"}))
        log.info("Distilling a small matcher from %s, and embedding a part of the index with it", config.teacher)
        small = SMALL_MATCHER | {"corpus": corpus, "name": "small", "teacher": config.teacher}
        distilled = distill(configs.DistillConfig.parse(here | small))
        fraction = min(1, _EMBEDDED_TOKENS / built.summary["tokens"])
        embedded = embed(configs.EmbedConfig.parse(here | sources | {"fraction": fraction}))
        log.info("Scoring the held-out %s", ", ".join(HELD_OUT))
        scored = evaluate(configs.EvaluateConfig.parse(here | sources | {"texts": held_out, "max_tokens": 4096}))
    explanation = explain(configs.ExplainConfig.parse(here | sources | {"text": PROMPT, "top": 2, "spans": 2}))
    scores = browse.sql(configs.SqlConfig.parse(here | {"query": QUERY}))
    return Tour(workspace.uri, [run.run_id for run in (built, distilled, embedded, scored)], explanation, QUERY, scores)
