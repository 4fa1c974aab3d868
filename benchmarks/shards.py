"""What shards cost a query: after 200 small additions, and in this process against the actors of a cluster.

python -m benchmarks.shards CORPUS WORKSPACE [grow] [additions] [hosted]

CORPUS holds reference/ and eval-books/. `grow` builds the indices that the other two parts time.
"""

import argparse
import gzip
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np

import spanwise
from benchmarks.billion import ngrams, speeds
from benchmarks.measure import Report, median_seconds, require, run_parts

ADDITIONS = 200
SHARDS = (4, 16, 64)
SCANNED_TOKENS = DOCUMENT_CHARACTERS = 10_000


def records(reference: Path) -> list[str]:
    """Return the novels as short documents, since a document is never split between shards."""
    lines = (line for part in sorted(reference.iterdir()) for line in gzip.decompress(part.read_bytes()).splitlines())
    return [
        json.dumps({"text": text[start : start + DOCUMENT_CHARACTERS]}) + "\n"
        for text in (json.loads(line)["text"] for line in lines)
        for start in range(0, len(text), DOCUMENT_CHARACTERS)
    ]


def held_out(options: argparse.Namespace, index: spanwise.Index) -> np.ndarray:
    books = sorted((options.corpus / "eval-books").glob("*.txt"))
    return np.concatenate([index.encode(book.read_text())[:30_000] for book in books])


def grow(report: Report, options: argparse.Namespace) -> None:
    folder = options.workspace / "corpus"
    folder.mkdir(parents=True)
    lines = records(options.corpus / "reference")
    summaries = []
    start = time.perf_counter()
    for number, rows in enumerate(np.array_split(np.arange(len(lines)), ADDITIONS)):
        (folder / f"{number:03}.jsonl").write_text("".join(lines[row] for row in rows))
        summaries.append(spanwise.index(folder, name="grown", workspace=options.workspace).summary)
    taken = (time.perf_counter() - start) / ADDITIONS
    (options.workspace / "versions.json").write_text(json.dumps([each["version"] for each in summaries]))
    stored = sum(file.stat().st_size for file in options.workspace.glob("artifacts/index/grown/parts/*/*/*"))
    shards = dict(Counter(each["shards"] for each in summaries))
    report.add(f"{ADDITIONS} additions", f"{taken:.1f} s each", "", f"versions by their shards: {shards}", "", True)
    report.add(
        "All their versions", f"{stored / 1e6:,.0f} MB", f"the last {summaries[-1]['bytes'] / 1e6:.0f}", "", "", True
    )

    spanwise.index(folder, name="in-1", workspace=options.workspace)
    for shards in SHARDS:
        size = summaries[-1]["tokens"] // shards
        spanwise.index(folder, name=f"in-{shards}", shard_tokens=size, workspace=options.workspace)


def additions(report: Report, options: argparse.Namespace) -> None:
    """Time the last version, and the late one with the most tokens outside its largest shard."""
    whole = spanwise.open_index("in-1", options.workspace)
    versions = json.loads((options.workspace / "versions.json").read_text())
    late = [spanwise.open_index(f"grown@{version}", options.workspace) for version in versions[-30:]]
    worst = max(late, key=lambda index: sum(sorted(shard.size for shard in index.shards)[:-1]))
    text = held_out(options, whole)
    queries = ngrams(text, 10_000)
    require((late[-1].count_many(queries) == whole.count_many(queries)).all(), "counts after the additions")
    require((late[-1].scan(text).predicted == whole.scan(text).predicted).all(), "scans after the additions")
    for name, index in {"after the last addition": late[-1], "just before a merge": worst}.items():
        before = speeds(whole, text)
        sizes = " + ".join(f"{shard.size / 1e6:.1f}M" for shard in index.shards)
        for query, speed in speeds(index, text).items():
            ratio = before[query] / speed
            rates = f"{speed:,.0f} a second", f"one build: {before[query]:,.0f}"
            report.add(f"`{query}` {name} ({sizes})", *rates, f"{ratio:.2f} times slower", "2 times", ratio <= 2)


def timings(index: spanwise.Index, text: np.ndarray) -> tuple[list[float], list]:
    """Return the costs of counts, predictions and a scan in ms, ms and µs a token, and then their answers."""
    starts = np.random.default_rng(0).integers(len(text) - 64, size=20)
    questions = (
        lambda: [index.count(text[start : start + 3]) for start in starts],
        lambda: [index.next_tokens(text[start : start + 64]).tokens[0] for start in starts],
        lambda: index.scan(text).predicted.tolist(),
    )
    scales = 1e3 / len(starts), 1e3 / len(starts), 1e6 / len(text)
    costs = [median_seconds(ask, 3) * scale for ask, scale in zip(questions, scales, strict=True)]
    return costs, [ask() for ask in questions]


def hosted(_: Report, options: argparse.Namespace) -> None:
    print("| Index | Shards | Count, ms | hosted | Next tokens, ms | hosted | Scan, µs a token | hosted |")
    print("|---" * 8 + "|")
    expected = None
    with spanwise.connect() as cluster:
        for name in ("in-1", "grown", *(f"in-{shards}" for shards in SHARDS)):
            own, remote = (spanwise.open_index(name, options.workspace, cluster=each) for each in (None, cluster))
            text = held_out(options, own)[:SCANNED_TOKENS]
            here, answers = timings(own, text)
            there, same = timings(remote, text)
            expected = expected or answers
            require(answers == same == expected, name)
            cells = (f"{cost:.3g}" for pair in zip(here, there, strict=True) for cost in pair)
            print(f"| {name} | {len(own.shards)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, ("corpus", "workspace"), (grow, additions, hosted))
