"""What fuzzy matching costs, stage by stage.

    python -m benchmarks.fuzzy_speed CORPUS WORKSPACE [STAGE...]

CORPUS holds `reference/`, `eval-books/` and `wikitext-2-raw/`. Finished work is reused, so `embed` and `distill` time
only a workspace that lacks it. `search` and `compression` need `embed`, and `student` needs `distill`.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import spanwise
from benchmarks.measure import Report, median_seconds, one_core, run_spanwise, seconds
from benchmarks.splits import POSITIONS, Splits, prepare
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher import light_parts
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.models.causal import load_model, resolve_model
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.index import INDEX
from spanwise.workflows.settings import GPT2, SourcesConfig
from spanwise.workflows.sources import resolve_matcher

NAME = "whole"
STUDENT = "novels"
COPIES = (1, 4, 16, 53)  # Of the reference, 53 make a billion positions.
QUERIES = 512  # As many as `evaluate` asks at once.
DEFAULTS = SourcesConfig()


def embed(splits: Splits, report: Report) -> None:
    spanwise.index(splits.reference, name=NAME)
    run = run_spanwise("embed", NAME)
    positions = run.result["positions"]
    stages = ", ".join(f"{stage} {taken:.0f} s" for stage, taken in run.result["timings"].items())
    report.add("`embed`", f"{run.wall_seconds:.0f} s", "", stages, "600 s", run.wall_seconds < 600)
    for work, taken in (("in all", run.wall_seconds), ("once trained", run.result["timings"]["compress"])):
        rate = positions / taken
        report.add(f"Positions a second, {work}", f"{rate:,.0f}", "", "", "50,000", rate >= 50_000)
    size = run.result["bytes"] / positions
    memory = f"a worker's peak is {run.worker_peak_bytes / 1e9:.1f} GB"
    report.add(f"Fuzzy index of {positions:,} positions", f"{size:.1f} bytes each", "", memory, "40", size <= 40)


def accuracy(splits: Splits, report: Report) -> None:
    run = spanwise.evaluate(splits.test, index=NAME, methods="corpus-fuzzy", max_tokens=POSITIONS)
    for row in run.summary["scores"]:
        least = 0.206 if row["dataset"] == "books" else 0
        score = f"{100 * row['accuracy']:.1f} ± {50 * (row['ci_high'] - row['ci_low']):.1f}"
        target = f"{least:.1%}" if least else ""
        report.add(f"`corpus-fuzzy` on {row['dataset']}", score, "", "", target, row["accuracy"] >= least)


def search(splits: Splits, report: Report) -> None:
    """A larger index is stood in for by the same parts at later positions, which gives a search as much to scan."""
    fuzzy = open_fuzzy_index()
    queries, _ = book_queries(fuzzy, splits, QUERIES)
    size = sum(unit.summary.size for unit in fuzzy.index.units)
    for copies in COPIES:
        parts = [(part, offset + copy * size) for copy in range(copies) for part, offset in fuzzy.parts]
        ask = partial(light_parts.search, fuzzy.manifest.parts[1], parts, fuzzy.index.vocabulary, None)
        settings = DEFAULTS.neighbours, DEFAULTS.probes
        with one_core(), threadpool_limits(1):
            rate = QUERIES / median_seconds(partial(ask, queries, *settings), 3)
            alone = np.median([seconds(partial(ask, query[None], *settings)) for query in queries[::16]])
        work = f"Search of {copies * size / 1e6:,.0f} million positions"
        report.add(work, f"{rate:,.0f} queries a second", "", f"one alone in {1e3 * alone:.1f} ms", "", True)


def compression(splits: Splits, report: Report) -> None:
    """The first part against exact search over its whole vectors, which for all parts would take 5 GB."""
    fuzzy = open_fuzzy_index()
    queries, targets = book_queries(fuzzy, splits, 12 * QUERIES)
    tokens = fuzzy.index.units[0].tokens()
    positions = np.flatnonzero(tokens != fuzzy.index.end_of_text)[: fuzzy.parts[0][0].summary.positions]
    vectors = fuzzy.own_matcher.embed(tokens, positions)
    similarity, rows = faiss.knn(queries, vectors, DEFAULTS.neighbours, faiss.METRIC_INNER_PRODUCT)
    settings = queries, DEFAULTS.neighbours, DEFAULTS.probes
    near = light_parts.search(fuzzy.manifest.parts[1], fuzzy.parts[:1], fuzzy.index.vocabulary, None, *settings)

    def percent_right(similarity: np.ndarray, following: np.ndarray) -> float:
        weights = np.exp((similarity - 1) / DEFAULTS.corpus_temperature)
        predicted = [np.bincount(row, each).argmax() for row, each in zip(following, weights, strict=True)]
        return 100 * np.mean(predicted == targets)

    ours = percent_right(near.similarity, near.tokens)
    exact = percent_right(similarity, tokens[positions[rows] + 1])
    against = f"{ours:.2f}%", f"exact search {exact:.2f}%", f"{ours - exact:+.2f} points"
    work = f"`corpus-fuzzy` over {len(positions):,} positions, {len(targets):,} queries"
    report.add(work, *against, "0.5", exact - ours <= 0.5)


def distill(splits: Splits, report: Report) -> None:
    run = run_spanwise("distill", *splits.training, "--name", STUDENT)
    stages = ", ".join(f"{stage} {taken:.0f} s" for stage, taken in run.result["timings"].items())
    report.add("`distill`", f"{run.wall_seconds:.0f} s", "", stages, "761 s", run.wall_seconds <= 761)


def student(splits: Splits, report: Report) -> None:
    matcher, tokenizer = resolve_matcher(Workspace.at(), STUDENT, "float32")
    model = load_model(resolve_model(GPT2)[0])
    tokens = tokenizer.encode(books(splits)[0]).ids[:1024].astype(np.int64)
    with one_core(), threadpool_limits(1), torch.inference_mode():
        slow = median_seconds(lambda: model(input_ids=torch.from_numpy(tokens)[None], use_cache=False), 3)
        fast = median_seconds(lambda: matcher.embed(tokens), 3)
    times = f"{fast:.2f} s", f"the teacher's pass {slow:.2f} s", f"{slow / fast:.1f} times faster"
    report.add("The student on 1,024 tokens", *times, "3 times", slow >= 3 * fast)


def open_fuzzy_index() -> FuzzyIndex:
    workspace = Workspace.at()
    return FuzzyIndex.find(workspace.artifacts(FUZZY_INDEX), Index(workspace.artifacts(INDEX), NAME), ())


def books(splits: Splits) -> list[str]:
    return [json.loads(line)["text"] for line in splits.test[0].read_text().splitlines()]


def book_queries(fuzzy: FuzzyIndex, splits: Splits, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors of evenly spread positions of the test books, and the token after each."""
    tokens = np.concatenate([[*fuzzy.index.encode(book), fuzzy.index.end_of_text] for book in books(splits)])
    positions = np.arange(count) * (len(tokens) - 1) // count
    return fuzzy.own_matcher.embed(tokens, positions), tokens[positions + 1]


def main() -> None:
    stages = {stage.__name__: stage for stage in (embed, accuracy, search, compression, distill, student)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(stages)}; all by default")
    options = parser.parse_args()
    os.environ["SPANWISE_WORKSPACE"] = str(options.workspace.resolve())
    splits = prepare(options.corpus.resolve(), Path(f"{options.workspace.resolve()}-texts"))
    report = Report()
    for name in options.stages or stages:
        stages[name](splits, report)
    report.print()


if __name__ == "__main__":
    main()
