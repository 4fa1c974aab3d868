"""The student against its teacher, and the fuzzy index against exact search, on one core."""

import json
from pathlib import Path

import faiss
import numpy as np
import torch

from benchmarks.measure import Report, median_seconds, one_core, seconds
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.matcher.fuzzy_index import FuzzyIndex, entries
from spanwise.tasks.gim.matcher.vectors import VectorsSummary
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.models.causal import load_model, resolve_model
from spanwise.workflows.embed import FUZZY_INDEX
from spanwise.workflows.embed import run as embed
from spanwise.workflows.index import INDEX
from spanwise.workflows.settings import SourcesConfig
from spanwise.workflows.sources import resolve_matcher

QUERIES = 3000  # From each data set.


def compare(index_name: str, matcher_name: str, teacher_name: str, texts: list[Path]) -> None:
    workspace = Workspace.at()
    defaults = SourcesConfig()
    report = Report()
    index = Index(workspace.artifacts(INDEX), index_name)
    matcher, _ = resolve_matcher(workspace, matcher_name, "float32")
    fuzzy = FuzzyIndex.find(workspace.artifacts(FUZZY_INDEX), index, matcher.key)
    documents = [np.array(index.encode(json.loads(file.read_text().partition("\n")[0])["text"])) for file in texts]
    queries = np.concatenate([matcher.embed(tokens, 0, QUERIES) for tokens in documents])
    targets = np.concatenate([tokens[1 : QUERIES + 1] for tokens in documents])

    exact = faiss.IndexFlatIP(matcher.dimensions)
    following = []
    shards = {shard.output.key: shard for shard in index.shards}
    for part in embed.plan_parts(index, matcher, fuzzy.manifest.details["fraction"]):
        stored = [workspace.units(embed.STAGE).valid_output(unit.key).typed(VectorsSummary) for unit in part.units]
        for vectors, positions in entries(part.shard, stored):
            exact.add(vectors)
            following.append(shards[part.shard.key].tokens[positions + 1])
    size = sum(file["size"] for part in fuzzy.manifest.parts for file in part.files.values()) / exact.ntotal
    report.add(f"Fuzzy index of {exact.ntotal:,} positions", f"{size:.1f} bytes a position", "", "", "72", size <= 72)

    def accuracy(similarity: np.ndarray, tokens: np.ndarray) -> float:
        weights = np.exp((similarity - 1) / defaults.corpus_temperature)
        return 100 * np.mean(
            [np.bincount(row, each).argmax() for row, each in zip(tokens, weights, strict=True)] == targets
        )

    torch.set_num_threads(1)
    faiss.omp_set_num_threads(1)
    with one_core():
        found = []
        slow = seconds(lambda: found.extend(exact.search(queries, defaults.neighbours)))
        fast = median_seconds(lambda: fuzzy.search(queries, defaults.neighbours, defaults.probes), 3)
        near = fuzzy.search(queries, defaults.neighbours, defaults.probes)
        ours = accuracy(near.similarity, near.tokens)
        theirs = accuracy(found[0], np.concatenate(following)[found[1]])
        against = f"{ours:.2f}%", f"exact search {theirs:.2f}%", f"{ours - theirs:+.2f} points"
        report.add(f"`corpus-fuzzy` on {len(targets):,} positions", *against, "0.5", theirs - ours <= 0.5)
        rates = (f"{len(queries) / taken:,.0f} a second" for taken in (fast, slow))
        report.add("Fuzzy search", *rates, f"{slow / fast:.1f} times faster", "20 times", slow >= 20 * fast)

        model = load_model(resolve_model(teacher_name)[0])
        tokens = documents[0][:1024]
        with torch.inference_mode():
            slow = median_seconds(lambda: model(input_ids=torch.from_numpy(tokens)[None], use_cache=False), 3)
        fast = median_seconds(lambda: matcher.embed(tokens), 5)
        times = f"{fast:.2f} s", f"the teacher's pass {slow:.2f} s", f"{slow / fast:.1f} times faster"
        report.add("Embedding 1,024 tokens", *times, "3 times", slow >= 3 * fast)
    report.print()
