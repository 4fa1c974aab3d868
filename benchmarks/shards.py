"""What a query costs as one corpus is cut into more shards: in this process, and on the actors of a cluster.

python -m benchmarks.shards CORPUS    # a folder with reference/ and eval-books/
"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import spanwise
from benchmarks.measure import median_seconds, require

SHARDS = (1, 4, 16, 64, 256)
SCANNED_TOKENS = DOCUMENT_CHARACTERS = 10_000


def timings(index, text):
    """Return the answers to counts, predictions and a scan, after their costs in ms, ms and µs a token."""
    starts = np.random.default_rng(0).integers(len(text) - 64, size=20)
    questions = (
        lambda: [index.count(text[start : start + 3]) for start in starts],
        lambda: [index.next_tokens(text[start : start + 64]).tokens[0] for start in starts],
        lambda: index.scan(text).predicted.tolist(),
    )
    scales = 1e3 / len(starts), 1e3 / len(starts), 1e6 / len(text)
    return [median_seconds(ask, 3) * scale for ask, scale in zip(questions, scales, strict=True)], [
        ask() for ask in questions
    ]


def cut_short(reference, file):
    """A document is never split between shards, so whole novels would not fill the larger numbers of them."""
    texts = (
        json.loads(line)["text"]
        for part in sorted(reference.iterdir())
        for line in gzip.decompress(part.read_bytes()).splitlines()
    )
    pieces = (
        text[start : start + DOCUMENT_CHARACTERS]
        for text in texts
        for start in range(0, len(text), DOCUMENT_CHARACTERS)
    )
    file.write_text("".join(json.dumps({"text": piece}) + "\n" for piece in pieces))
    return file


def main(corpus):
    print("| Shards | Count, ms | hosted | Next tokens, ms | hosted | Scan, µs a token | hosted |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as workspace, spanwise.connect() as cluster:
        tokens = 1 << 40
        expected = None
        file = cut_short(corpus / "reference", Path(workspace, "corpus.jsonl"))
        for wanted in SHARDS:
            run = spanwise.index(file, name=f"in-{wanted}", shard_tokens=tokens // wanted, workspace=workspace)
            tokens = run.summary["tokens"]
            own, hosted = (spanwise.open_index(f"in-{wanted}", workspace, cluster=each) for each in (None, cluster))
            text = own.encode(min((corpus / "eval-books").glob("*.txt")).read_text())[:SCANNED_TOKENS]
            here, answers = timings(own, text)
            there, same = timings(hosted, text)
            require(answers == same == (expected := expected or answers), f"{wanted} shards")
            cells = (f"{time:.3g}" for pair in zip(here, there, strict=True) for time in pair)
            print(f"| {len(own.shards)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
