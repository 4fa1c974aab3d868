"""What `novelty` computes, and what it says of that."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from spanwise.extension import INDEX, running

from . import NOVELTY_SCORES, NoveltyConfig

COUNTING = running.Algorithm("counting novel n-grams", version=1)
UNIT_TOKENS = 500_000


@dataclass(frozen=True)
class PackCounts:
    ngrams: int
    novel: int
    left_out: dict[str, int]


@dataclass(frozen=True)
class NoveltySummary:
    novel_share: float


def novelty(job: running.Job, config: NoveltyConfig) -> NoveltySummary:
    """Return the share of all the texts' n-grams that are novel. This runs on the driver."""
    files = running.find_texts(job, config.texts, config.reading)
    index = running.Index(job.workspace.artifacts(INDEX), config.index)

    job.start(index.name)
    job.inputs["index"] = index.reference
    pieces = running.find_pieces(job, files, config.reading, index.stored_tokenizer, UNIT_TOKENS)
    packs = running.pack_by_content(pieces, UNIT_TOKENS)
    work = partial(count_novel, index.pinned, config.length)
    outputs = running.compute_packs(job, "novelty", packs, work, lambda _: (COUNTING, index.version, config.length))
    job.publish_outputs(NOVELTY_SCORES, outputs, "scores.parquet")
    share = sum(output.summary.novel for output in outputs) / max(1, sum(output.summary.ngrams for output in outputs))
    job.metric("novel_share", value=share)
    return NoveltySummary(share)


def count_novel(
    pinned: running.PinnedIndex, length: int, pieces: Sequence[running.Piece], attempt: running.Attempt
) -> PackCounts:
    """Write a row for each document of one pack, and return the pack's totals. This runs on a worker."""
    index = pinned.open()
    left_out = Counter[str]()
    rows = []
    novel = 0
    for document in running.read_documents(pieces, left_out):
        tokens = index.encode(document.text)
        absent = index.count_many(tokens[start : start + length] for start in range(len(tokens) - length + 1)) == 0
        share = absent.mean() if len(absent) else None
        rows.append({"document": document.id, "ngrams": len(absent), "novel_share": share})
        novel += int(absent.sum())
    attempt.write_table("scores.parquet", pa.Table.from_pylist(rows))
    return PackCounts(sum(row["ngrams"] for row in rows), novel, dict(left_out))


def findings(run: running.StoredRun) -> list[running.Finding]:
    """Return what the terminal, the report and a notebook open with."""
    share = run.summary_as(NoveltySummary).novel_share
    return [running.Finding("How new are the texts?", f"{share:.1%} of the n-grams are not in {run.record.name}.")]
