"""The exact index beside infini-gram and tokengrams, in one run, checking that their answers agree.

    python -m benchmarks.exact_index CORPUS

CORPUS holds `reference/*.jsonl.gz` and `eval-books/*.txt`.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from infini_gram.engine import InfiniGramEngine
from tokengrams import MemmapIndex

import spanwise
from benchmarks.measure import SPANWISE, Finished, Report, median_seconds, one_core, require, run_spanwise, seconds

PEER_POSITIONS = 2000
PEER_CONTEXT = 256
QUERIES = 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--builds", type=int, default=3, help="how many builds of the corpus to take the median of")
    options = parser.parse_args()
    reference = options.corpus.resolve() / "reference"
    report = Report()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        builds = [build(reference, folder / f"workspace-{number}") for number in range(options.builds)]
        ours = sorted(builds, key=lambda run: run.work_seconds)[len(builds) // 2]
        workspace = Path(ours.result["workspace"])
        index = spanwise.open_index("books", workspace)
        books = [index.encode(file.read_text()) for file in sorted((options.corpus / "eval-books").glob("*.txt"))]

        compare_builds(report, ours, reference, folder, index, target=10)
        with one_core():
            compare_scans(report, index, books, folder / "infini-gram")
            compare_counts(report, index, books, folder)
        time_the_command(report, workspace)
    report.print()


def build(corpus: Path, workspace: Path, *options: str) -> Finished:
    return run_spanwise("index", corpus, "--name", "books", "--workspace", workspace, *options)


def build_infini_gram(corpus: Path, target: Path) -> float:
    command = [sys.executable, "-m", "infini_gram.indexing", "--data_dir", corpus, "--save_dir", target]
    command += ["--tokenizer", "gpt2", "--cpus", "2", "--mem", "16", "--ulimit", "1024", "--add_metadata"]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def compare_builds(
    report: Report, ours: Finished, reference: Path, folder: Path, index: spanwise.Index, target: int
) -> None:
    # infini-gram's start-up is the time that it takes over a corpus of one short document.
    (folder / "tiny").mkdir()
    (folder / "tiny/one.jsonl").write_text(json.dumps({"text": " ".join(map(str, range(60_000)))}) + "\n")
    build_infini_gram(folder / "tiny", folder / "tiny-warm")
    startup = build_infini_gram(folder / "tiny", folder / "tiny-index")
    whole = build_infini_gram(reference, folder / "infini-gram")
    ratio = (whole - startup) / ours.work_seconds
    report.add(
        f"JSONL to an index of {index.token_count:,} tokens, start-up excluded",
        f"{ours.work_seconds:.1f} s ({ours.wall_seconds:.0f} s whole)",
        f"infini-gram {whole - startup:.1f} s ({whole:.0f} s whole)",
        f"{ratio:.1f} times faster",
        f"{target} times",
        ratio >= target,
    )
    lead = whole / ours.wall_seconds
    times = f"{ours.wall_seconds:.1f} s", f"infini-gram {whole:.1f} s"
    report.add("The same, whole process", *times, f"{lead:.1f} times faster", "5 times", lead >= 5)
    sizes = [_bytes(Path(ours.result["workspace"], "artifacts")), _bytes(folder / "infini-gram")]
    mine, theirs = (size / index.token_count for size in sizes)
    report.add("Size on disk", f"{mine:.2f} bytes a token", f"infini-gram {theirs:.2f}", "", "6.5", mine <= 6.5)


def compare_scans(report: Report, index: spanwise.Index, books: list[list[int]], peer_folder: Path) -> None:
    ours = sum(map(len, books)) / median_seconds(lambda: [index.scan(book) for book in books], 3)
    scans = [index.scan(book) for book in books]
    engine = InfiniGramEngine(str(peer_folder), eos_token_id=index.end_of_text)
    places = random.Random(0).sample(
        [(b, i) for b, book in enumerate(books) for i in range(1, len(book))], PEER_POSITIONS
    )
    contexts = [books[book][max(0, position - PEER_CONTEXT) : position] for book, position in places]
    answers = []
    theirs = len(places) / seconds(lambda: answers.extend(map(engine.infgram_ntd, contexts)))

    for (book, position), context, answer in zip(places, contexts, answers, strict=True):
        scan = scans[book][position : position + 1]
        where = f"position {position} of book {book}"
        require(answer["suffix_len"] == scan.match_length[0], f"the match length at {where}")
        require(answer["prompt_cnt"] == scan.occurrences[0], f"the occurrences at {where}")
        if not answer["approx"]:
            counts = {token: found["cont_cnt"] for token, found in answer["result_by_token_id"].items()}
            found = index.next_tokens(context)
            require(counts == dict(zip(found.tokens, found.counts, strict=True)), f"the distribution at {where}")
            require(min(counts, key=lambda t: (-counts[t], t)) == scan.predicted[0], f"the prediction at {where}")
            share = counts.get(books[book][position], 0) / answer["prompt_cnt"]
            require(share == scan.target_probability[0], f"the target's probability at {where}")
    sampled = statistics.fmean(answer["approx"] for answer in answers)
    report.add(
        "`scan` of the held-out books, one core",
        f"{ours:,.0f} positions a second, exact",
        f"infini-gram `infgram_ntd` {theirs:,.0f}, {sampled:.0%} of them approximate",
        f"{ours / theirs:,.0f} times faster",
        "500 times",
        ours >= 500 * theirs,
    )


def compare_counts(report: Report, index: spanwise.Index, books: list[list[int]], folder: Path) -> None:
    corpus = np.concatenate([shard.tokens for shard in index.shards])
    corpus.tofile(folder / "tokens.bin")
    peer = MemmapIndex.build(str(folder / "tokens.bin"), str(folder / "tokens.idx"))
    held_out = np.concatenate(books)
    for name, text in (("the held-out books", held_out), ("the corpus", corpus)):
        starts = np.random.default_rng(0).integers(len(text) - 8, size=QUERIES)
        queries = [text[start : start + 1 + number % 8].tolist() for number, start in enumerate(starts)]
        queries = [query for query in queries if index.end_of_text not in query]
        require(index.count_many(queries).tolist() == [peer.count(query) for query in queries], f"counts from {name}")
        ours = len(queries) / median_seconds(lambda queries=queries: index.count_many(queries), 5)
        theirs = len(queries) / median_seconds(lambda queries=queries: [peer.count(query) for query in queries], 3)
        report.add(
            f"`count_many`, 1- to 8-grams from {name}, one core",
            f"{ours:,.0f} a second",
            f"tokengrams `count` {theirs:,.0f}",
            f"{ours / theirs:.1f} times faster",
            "10 times",
            ours >= 10 * theirs,
        )


def compare_counts_with_peer(index: spanwise.Index, queries: list[list[int]], peer_folder: Path) -> None:
    engine = InfiniGramEngine(str(peer_folder), eos_token_id=index.end_of_text)
    theirs = [engine.count(query)["count"] for query in queries]
    require(index.count_many(queries).tolist() == theirs, "infini-gram's counts")


def time_the_command(report: Report, workspace: Path) -> None:
    command = [SPANWISE, "count", "books", " the cat", "--workspace", workspace]
    taken = median_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 9)
    report.add("`spanwise count`, whole process, warm", f"{taken:.2f} s", "", "", "1 s", taken < 1)


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


if __name__ == "__main__":
    main()
