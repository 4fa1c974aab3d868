"""`audit` on planted leaks, beside datatrove's n-gram filter and the 13-gram rule; and its speed and memory.

python -m benchmarks.audit CORPUS HUMAN_EVAL FOLDER [PART...]

CORPUS holds `reference/` and `eval-books/`, and HUMAN_EVAL is HumanEval.jsonl.gz. The part `choose` has the plants for
choosing thresholds: other books, other problems and other seeds than those of `prose` and `code`.
`speed` needs what `prose` wrote.

It needs `pip install datatrove==0.10.1 spacy 'xxhash<4'`: that datatrove fails with the xxhash of constraints.txt.
"""

import argparse
import gzip
import json
import os
import random
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

import spanwise
from benchmarks import plants
from benchmarks.measure import Report, one_core, run_parts, run_spanwise

LEAKED = ("partial", "contaminated")
PACKAGES = ("sympy", "networkx", "sklearn")


def choose(report: Report, options: argparse.Namespace) -> None:
    _prose(report, options, choosing=True)
    _code(report, options, choosing=True)


def prose(report: Report, options: argparse.Namespace) -> None:
    _prose(report, options, choosing=False)


def code(report: Report, options: argparse.Namespace) -> None:
    _code(report, options, choosing=False)


def speed(report: Report, options: argparse.Namespace) -> None:
    """The corpus of `prose` once and ten times over, on Ray; then one of its files through each tool on one core."""
    folder = options.folder / "prose"
    benchmark = folder / "plain.jsonl"
    os.environ["SPANWISE_IN_PROCESS_SECONDS"] = "0"
    peaks = []
    for copies in (1, 10):
        for copy in range(copies):
            shutil.copytree(folder / "corpus", folder / f"{copies}/{copy}", dirs_exist_ok=True)
        shutil.rmtree(workspace := folder / "timed", ignore_errors=True)
        run = run_spanwise("audit", benchmark, "--corpus", folder / str(copies), "--workspace", workspace)
        peaks.append(run.worker_peak_bytes / 1e6)
    megabytes = run.result["characters"] / 1e6
    each = megabytes / run.work_seconds / os.cpu_count()
    ours = f"{run.work_seconds:.1f} s, and {run.wall_seconds:.1f} s with start-up"
    report.add(f"{megabytes:.0f} MB of gzipped JSONL", ours, "", f"{each:.1f} MB/s a core", "20", each >= 20)
    ratio = peaks[1] / peaks[0]
    report.add("A worker's peak", f"{peaks[1]:.0f} MB", f"{peaks[0]:.0f} MB", f"{ratio:.2f} times", "1.2", ratio <= 1.2)

    os.environ["SPANWISE_IN_PROCESS_SECONDS"] = "inf"
    first, second, *_ = sorted((folder / "corpus").iterdir())
    peer = _datatrove_filter(list(map(json.loads, benchmark.read_text().splitlines())), folder / "hashes")
    with one_core():
        spanwise.audit(benchmark, corpus=first, workspace=workspace)  # It loads the compiled code.
        timings = spanwise.audit(benchmark, corpus=second, workspace=workspace, workers=1).timings
        start = time.perf_counter()
        _dropped(peer, [json.loads(line)["text"] for line in gzip.decompress(second.read_bytes()).splitlines()])
        theirs = time.perf_counter() - start
    seconds = sum(timings.values()) - timings["startup"]
    ratio = theirs / seconds
    report.add("One file", f"{seconds:.2f} s", f"datatrove {theirs:.1f} s", f"{ratio:.1f} times", "10", ratio >= 10)


def _prose(report: Report, options: argparse.Namespace, *, choosing: bool) -> None:
    draw = random.Random(f"prose {choosing}")
    books = sorted((options.corpus / "eval-books").iterdir())[not choosing :: 2]
    items = plants.prose_items(books, 1000, draw)
    documents = plants.novel_documents(options.corpus / "reference")
    _measure(report, options.folder / ("prose" + "-choice" * choosing), items[:480], items[480:], documents, draw)


def _code(report: Report, options: argparse.Namespace, *, choosing: bool) -> None:
    """The problems are few, so all are clean in one run, and planted in each further run in one way."""
    draw = random.Random(f"code {choosing}")
    items = [item for number, item in enumerate(plants.code_items(options.human_eval)) if (number < 36) == choosing]
    folder = options.folder / ("code" + "-choice" * choosing)
    documents = plants.code_documents(PACKAGES)
    _measure(report, folder, [], items, documents, draw)
    for kind in plants.KINDS:
        _measure(report, folder, items, [], [each[:8000] for each in draw.sample(documents, 200)], draw, [kind])


def _measure(
    report: Report,
    folder: Path,
    leaked: Sequence[dict[str, str]],
    clean: Sequence[dict[str, str]],
    documents: list[str],
    draw: random.Random,
    kinds: Sequence[str] = tuple(plants.KINDS),
) -> None:
    for holder in draw.sample(range(len(documents)), 3):  # Too few to be boilerplate by the corpus alone.
        documents[holder] += f"\n{plants.INSTRUCTION}\n"
    planted = plants.plant(leaked, kinds, documents, draw)
    items = [*leaked, *clean]
    instructed = [item | {"question": f"{plants.INSTRUCTION} {item['question']}"} for item in items]
    benchmarks = {"plain": items, "instructed": instructed} if clean else {"plain": items}
    files = [plants.write_records(folder / f"{name}.jsonl", records) for name, records in benchmarks.items()]
    corpus = plants.write_corpus(folder / "corpus", documents)
    run = spanwise.audit(files, corpus=corpus, workspace=folder / "workspace")
    rows = {(row["dataset"], row["item"]): row for row in run.table("audit_items").to_pylist()}
    named = {tuple(row.values()) for row in _plain(run.table("audit_matches")).select(["item", "document"]).to_pylist()}

    peer = _datatrove_filter(leaked, folder / "hashes") if planted else None
    for kind in kinds if planted else ():
        of_kind = [each for each in planted if each.kind == kind]
        judged = [rows["plain", item] for item in {each.item for each in of_kind}]
        is_exact = kind not in plants.INEXACT
        found = np.mean([row["verdict"] in LEAKED[is_exact:] for row in judged])
        holders = np.mean([(each.item, each.document) in named for each in of_kind])
        dropped = np.mean(_dropped(peer, [each.text for each in of_kind]))
        others = f"13-gram {np.mean([bool(row['any_13_gram']) for row in judged]):.1%}, datatrove {dropped:.1%}"
        target = 0.99 if is_exact else 0.9
        work = f"{folder.name}, {kind}: {len(judged)} items, {len(of_kind)} copies"
        result = f"{holders:.1%} of documents named"
        report.add(work, f"{found:.1%}", others, result, f"{target:.0%}", found >= target and holders >= target)
    for name in benchmarks if clean else ():
        judged = [rows[name, item["id"]] for item in clean]
        wrong, partial = (sum(row["verdict"] == verdict for row in judged) for verdict in reversed(LEAKED))
        others = ", ".join(
            f"{rule} {sum(bool(row[rule]) for row in judged)}" for rule in ("any_13_gram", "any_12_gram")
        )
        work = f"{folder.name}, {len(judged)} clean items, {name}, in {run.summary['characters'] / 1e6:.0f} MB"
        report.add(work, f"{wrong} contaminated", others, f"{partial} partial", "0.5%", wrong < 0.005 * len(judged))


def _plain(matches: pa.Table) -> pa.Table:
    return matches.filter(pa.compute.field("dataset") == "plain")


def _datatrove_filter(items: Sequence[dict[str, str]], folder: Path) -> object:
    """Its indexer needs lighteval, so its method is called on the filter. Questions count too, which is no default."""
    from datatrove.pipeline.decont.n_grams import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer

    folder.mkdir(parents=True, exist_ok=True)
    peer = NGramsDecontFilter(str(folder), NGramsDecontConfig(find_query_ngrams=True))
    hashes = {
        each for item in items for each in NGramsDecontIndexer.compute_hashes(peer, item["answer"], item["question"])
    }
    np.array(list(hashes), np.uint64).tofile(folder / "items.index.hashes")
    peer.load_index_hashes()
    return peer


def _dropped(peer: object, texts: Sequence[str]) -> list[bool]:
    from datatrove.data import Document

    return [peer.filter(Document(text, "")) is not True for text in texts]


if __name__ == "__main__":
    run_parts(__doc__, ["corpus", "human_eval", "folder"], [choose, prose, code, speed])
