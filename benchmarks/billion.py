"""The exact index at a billion tokens: its build, its queries warm and cold, and infini-gram beside it at a fifth.

    python -m benchmarks.debian_corpus DEBIAN
    python -m benchmarks.billion CORPUS DEBIAN WORKSPACE [build] [queries] [cold] [peer]

Two of every three files of DEBIAN are indexed, with CORPUS/reference. The held-out code is from the others.
To see an index that is larger than memory, run `cold` under a cap: `systemd-run --user --scope -p MemoryMax=2G ...`.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import spanwise
from benchmarks.measure import Report, median_seconds, one_core, require, run_parts, run_spanwise, seconds

TEXT_TOKENS = 200_000
QUERIES = 200_000
SMALL_SHARE = 19 / 1105


def held_out(options: argparse.Namespace, index: spanwise.Index) -> dict[str, np.ndarray]:
    """Return equal excerpts of the held-out books, and of one document from each file that is not indexed."""
    books = [file.read_text() for file in sorted((options.corpus / "eval-books").glob("*.txt"))]
    files = (pa.input_stream(file).read().splitlines() for file in sorted(options.debian.iterdir())[2::3])
    code = [json.loads(max(lines[:20], key=len))["text"] for lines in files]
    return {
        name: np.concatenate([index.encode(text[:200_000])[: TEXT_TOKENS // len(texts)] for text in texts])
        for name, texts in {"books": books, "code": code}.items()
    }


def ngrams(text: np.ndarray, count: int) -> list[list[int]]:
    starts = np.random.default_rng(0).integers(len(text) - 8, size=count)
    return [text[start : start + 1 + number % 8].tolist() for number, start in enumerate(starts)]


def speeds(index: spanwise.Index, text: np.ndarray) -> dict[str, float]:
    """Return the positions or queries a second, on one core."""
    queries = ngrams(text, QUERIES)
    with one_core():
        return {
            "scan": len(text) / median_seconds(lambda: index.scan(text), 3),
            "count_many": len(queries) / median_seconds(lambda: index.count_many(queries), 3),
        }


def build(report: Report, options: argparse.Namespace) -> None:
    files = options.corpus / "reference", *indexed_files(options)
    run = run_spanwise("index", *files, "--name", "billion", "--workspace", options.workspace)
    tokens = run.result["tokens"]
    minutes = run.wall_seconds / 60
    stages = json.dumps(run.result["timings"])
    report.add(f"Build {tokens:,} tokens", f"{minutes:.1f} minutes", stages, "", "20 minutes", minutes <= 20)
    worker = f"a worker {run.worker_peak_bytes / 1e9:.1f} GB"
    report.add("Its memory", f"{run.peak_bytes / 1e9:.1f} GB", worker, "", "16 GB", run.peak_bytes < 16e9)
    size = sum(file.stat().st_size for file in options.workspace.rglob("*") if file.is_file()) / tokens
    report.add("The workspace after it", f"{size:.2f} bytes a token", "", "", "6.5", size <= 6.5)


def queries(report: Report, options: argparse.Namespace) -> None:
    """Code has hardly a match in novels, so it is also timed in 19M tokens of the same sources."""
    large = spanwise.open_index("billion", options.workspace)
    spanwise.index(options.corpus / "reference", name="books", workspace=options.workspace)
    spanwise.index(sample(options), name="sources", workspace=options.workspace)
    for name, text in held_out(options, large).items():
        check_counts(large, ngrams(text, 16))
        after = speeds(large, text)
        for small in (spanwise.open_index(each, options.workspace) for each in ("books", "sources")):
            before = speeds(small, text)
            for query, speed in after.items():
                ratio = before[query] / speed
                rates = (
                    f"{speed:,.0f} a second",
                    f"{small.token_count / 1e6:.0f}M of {small.name}: {before[query]:,.0f}",
                )
                report.add(f"`{query}`, {name}", *rates, f"{ratio:.1f} times slower", "4 times", ratio <= 4)


def indexed_files(options: argparse.Namespace) -> list[Path]:
    return [file for number, file in enumerate(sorted(options.debian.iterdir())) if number % 3 < 2]


def sample(options: argparse.Namespace) -> Path:
    """Return a file with about 19M tokens of the indexed sources' documents."""
    target = options.workspace / "sample.jsonl"
    if not target.exists():
        generator = np.random.default_rng(0)
        lines = (line for file in indexed_files(options) for line in pa.input_stream(file).read().splitlines(True))
        target.write_bytes(b"".join(line for line in lines if generator.random() < SMALL_SHARE))
    return target


def check_counts(index: spanwise.Index, queries: list[list[int]]) -> None:
    """Count by reading every token, without the suffix array."""
    counts = np.zeros(len(queries), np.int64)
    for unit in index.units:
        tokens = unit.tokens()
        for number, query in enumerate(queries):
            starts = np.flatnonzero(tokens[: len(tokens) - len(query) + 1] == query[0])
            for offset, token in enumerate(query[1:], 1):
                starts = starts[tokens[starts + offset] == token]
            counts[number] += len(starts)
    require(index.count_many(queries).tolist() == counts.tolist(), "counts at a billion tokens")


def evicted(workspace: Path) -> spanwise.Index:
    """Open the index with none of it in the page cache. No process may have it mapped."""
    for file in workspace.glob("artifacts/index/billion/parts/*/*/*"):
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return spanwise.open_index("billion", workspace)


def cold(report: Report, options: argparse.Namespace) -> None:
    small = spanwise.open_index("books", options.workspace)
    text = held_out(options, small)["books"]
    small.scan(text[:100])  # These load the compiled searches.
    small.count_many([[1]])
    small.next_tokens([1])

    def first_times(ask, arguments: list) -> float:
        index = evicted(options.workspace)
        return statistics.median(seconds(lambda each=each: ask(index, each)) for each in arguments)

    contexts = [text[start : start + 64] for start in range(0, len(text), len(text) // 20)]
    for query, ask, arguments in (
        ("`count` of a 4-gram", spanwise.Index.count, [context[:4] for context in contexts]),
        ("`next_tokens`", spanwise.Index.next_tokens, contexts),
        ("`count_many` of 1,000", spanwise.Index.count_many, [ngrams(text, 1000)]),
        ("`scan` of 1,000 tokens", spanwise.Index.scan, [text[:1000]]),
        ("`scan` of 20,000 tokens", spanwise.Index.scan, [text[:20_000]]),
    ):
        report.add(f"Cold: {query}", f"{1e3 * first_times(ask, arguments):,.1f} ms", "", "", "", True)


def peer(report: Report, options: argparse.Namespace) -> None:
    from benchmarks.exact_index import build, compare_builds, compare_counts_with_peer

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "corpus").mkdir()
        for file in sorted(options.debian.resolve().iterdir())[::8]:
            (folder / "corpus" / file.name).symlink_to(file)
        ours = build(folder / "corpus", folder / "workspace")
        index = spanwise.open_index("books", folder / "workspace")
        compare_builds(report, ours, folder / "corpus", folder, index, target=6)
        compare_counts_with_peer(index, ngrams(held_out(options, index)["code"], 2000), folder / "infini-gram")


if __name__ == "__main__":
    run_parts(__doc__, ("corpus", "debian", "workspace"), (build, queries, cold, peer))
