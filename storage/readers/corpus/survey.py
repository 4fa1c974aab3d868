"""One pass over a file: where to cut it, each piece's digest, and about how many tokens each holds."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from spanwise.storage.keys import content_key
from spanwise.storage.readers.corpus.documents import texts_at
from spanwise.storage.readers.corpus.pieces import Cut, Structure
from spanwise.storage.readers.corpus.structure import find_structure
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.contents import read_block, read_contents, too_large
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES, Layout, ReadOptions
from spanwise.storage.readers.formats.plain import BLANK_LINES, count_lines
from spanwise.storage.readers.formats.streams import open_utf8
from spanwise.storage.readers.formats.table import Table

_TYPICAL_TOKENS_PER_BYTE = 0.25
# A file that is mostly metadata has few tokens in a byte, and still a unit's pieces must fit in memory.
_LEAST_TOKENS_PER_BYTE = 1 / 32
_BOUNDARIES = {"line": re.compile(rb"\n"), "jsonl": re.compile(rb"\n"), "paragraph": BLANK_LINES}


@dataclass(frozen=True)
class Survey:
    structure: Structure
    cuts: list[Cut]
    sha256: str  # Of a Parquet file itself, and of any other file's text as UTF-8.


def survey(file: InputFile, options: ReadOptions, piece_tokens: int, count_tokens: Callable[[str], int]) -> Survey:
    """Cut `file` into pieces of about `piece_tokens` tokens. Appending to a file moves none of its earlier cuts."""
    first = read_contents(file, options, options.text_documents)
    structure = find_structure(first, options)
    density = _tokens_per_byte(first, structure, count_tokens)
    if structure.layout == "parquet":
        digest = file.location.checksum()
        cuts = list(_cut_rows(file, digest, piece_tokens, density))
    else:
        with open_utf8(file.location, options.encoding) as stream:
            cuts, digest = _cut_bytes(file, stream, structure.layout, piece_tokens, density)
    file.require_unchanged()
    return Survey(structure, cuts, digest)


def _tokens_per_byte(first: Table, structure: Structure, count_tokens: Callable[[str], int]) -> float:
    texts: list[str] = []
    for record in first.records:
        with suppress(ValueError):
            texts += (text for column in structure.text_columns for _, text in texts_at(record.fields, column))
    joined = "\n".join(texts)
    sample = "".join(joined[start : start + 256] for start in range(0, len(joined), max(4096, len(joined) // 64)))
    tokens = count_tokens(sample.encode(errors="replace").decode())
    if not tokens:
        return _TYPICAL_TOKENS_PER_BYTE
    return max(tokens / len(sample) * len(joined) / first.size, _LEAST_TOKENS_PER_BYTE)


def _cut_rows(file: InputFile, digest: str, piece_tokens: int, density: float) -> Iterator[Cut]:
    start = 0
    stop = 0
    tokens = 0.0
    for first_row, batch in parquet.batches(file.location):
        per_row = density * batch.nbytes / len(batch)
        for stop in range(first_row + 1, first_row + len(batch) + 1):
            tokens += per_row
            if tokens >= piece_tokens:
                yield Cut(start, stop, start + 1, content_key(digest, stop), round(tokens))
                start = stop
                tokens = 0.0
    if stop > start:
        yield Cut(start, stop, start + 1, content_key(digest, stop), round(tokens))


def _cut_bytes(
    file: InputFile, stream: io.BufferedReader, layout: Layout, piece_tokens: int, density: float
) -> tuple[list[Cut], str]:
    """Return the cuts, and the SHA-256 of the whole."""
    cuts = []
    whole = hashlib.sha256()
    boundary = _BOUNDARIES.get(layout)
    wanted = int(min(piece_tokens / density, MAX_RECORD_BYTES / 4))
    digest = hashlib.sha256()
    start = 0
    stop = 0
    first_line = 1
    line = 1
    record_bytes = 0
    while block := read_block(stream):
        whole.update(block)
        record_bytes = len(block) + (0 if boundary and boundary.search(block) else record_bytes)
        if record_bytes > MAX_RECORD_BYTES:
            raise too_large(file, layout, line + block.count(b"\n", 0, -1) if boundary else 1)
        offset = 0
        while offset < len(block):
            next_boundary = boundary and boundary.search(block, offset + max(0, start + wanted - stop - 1))
            end = next_boundary.end() if next_boundary else len(block)
            digest.update(memoryview(block)[offset:end])
            stop = stop + end - offset
            line = line + count_lines(block, offset, end)
            offset = end
            if next_boundary:
                cuts.append(Cut(start, stop, first_line, digest.hexdigest(), round((stop - start) * density)))
                digest = hashlib.sha256()
                start = stop
                first_line = line
    if stop > start:
        cuts.append(Cut(start, stop, first_line, digest.hexdigest(), round((stop - start) * density)))
    return cuts, whole.hexdigest()
