"""One pass over a file: what it is, where to cut it, each piece's digest, and about how many tokens each holds."""

import hashlib
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from spanwise.storage.errors import InputError
from spanwise.storage.keys import content_key
from spanwise.storage.readers.corpus.pieces import Cut, Structure, require_unchanged
from spanwise.storage.readers.formats import parquet
from spanwise.storage.readers.formats.columns import choose_columns, texts_at
from spanwise.storage.readers.formats.files import JSON_SUFFIXES, PARQUET_SUFFIXES, InputFile
from spanwise.storage.readers.formats.options import MAX_RECORD_BYTES, Layout, ReadOptions
from spanwise.storage.readers.formats.records import BLANK_LINES, SPANS_LINES, Record, parse
from spanwise.storage.readers.formats.streams import PARQUET_MAGIC, UnreadableFileError, open_plain, open_utf8

_BLOCK_BYTES = 1 << 20
_TYPICAL_TOKENS_PER_BYTE = 0.25
_BOUNDARIES = {"line": re.compile(rb"\n"), "jsonl": re.compile(rb"\n"), "paragraph": BLANK_LINES}
_JSON_LINES = re.compile(rb'\s*\{\s*".*\}\s*?(\n|$)')


@dataclass(frozen=True)
class Survey:
    structure: Structure
    cuts: list[Cut]
    sha256: str  # Of a Parquet file itself, and of any other file's text as UTF-8.


def survey(file: InputFile, options: ReadOptions, piece_tokens: int, count_tokens: Callable[[str], int]) -> Survey:
    """Cut `file` into pieces of about `piece_tokens` tokens. Appending to a file moves none of its earlier cuts."""
    surveyor = _Surveyor(file, options, piece_tokens, count_tokens)
    surveyed = surveyor.rows() if _is_parquet(file, options) else surveyor.lines()
    require_unchanged(file)
    return surveyed


@dataclass(frozen=True)
class _Surveyor:
    file: InputFile
    options: ReadOptions
    piece_tokens: int
    count_tokens: Callable[[str], int]

    def lines(self) -> Survey:
        with open_utf8(self.file.location, self.options.encoding) as stream:
            head = _block(stream)
            layout = self._layout(head)
            if layout == "json":
                head += stream.read(max(0, MAX_RECORD_BYTES + 1 - len(head)))
            if len(head) > MAX_RECORD_BYTES:
                raise self._too_large(layout, 1)
            structure, density = self._describe(layout, parse(head, layout), len(head), stream.seekable())
            whole = hashlib.sha256()

            def blocks(block: bytes) -> Iterator[bytes]:
                while block:
                    whole.update(block)
                    yield block
                    block = _block(stream)

            return Survey(structure, list(self._cut(blocks(head), layout, density)), whole.hexdigest())

    def rows(self) -> Survey:
        batches = parquet.batches(self.file.location)
        head = next(batches, None)
        digest = self.file.location.checksum()
        if head is None:
            return Survey(Structure("parquet", (), None, True), [], digest)
        structure, density = self._describe("parquet", parquet.records(*head), head[1].nbytes, True)
        cuts = []
        start = 0
        stop = 0
        tokens = 0.0
        for first_row, batch in chain([head], batches):
            per_row = density * batch.nbytes / len(batch)
            for stop in range(first_row + 1, first_row + len(batch) + 1):
                tokens += per_row
                if tokens >= self.piece_tokens:
                    cuts.append(Cut(start, stop, start + 1, content_key(digest, stop), round(tokens)))
                    start = stop
                    tokens = 0.0
        if stop > start:
            cuts.append(Cut(start, stop, start + 1, content_key(digest, stop), round(tokens)))
        return Survey(structure, cuts, digest)

    def _layout(self, head: bytes) -> Layout:
        suffix = self.file.suffix
        stated = self.options.format
        if stated == "jsonl" or (stated == "auto" and suffix in JSON_SUFFIXES):
            return "json" if SPANS_LINES.match(head) else "jsonl"
        if stated == "auto" and suffix not in (".txt", ".md") and _JSON_LINES.match(head):
            return "jsonl"
        if stated == "auto" and suffix in (".csv", ".tsv"):
            raise UnreadableFileError(
                f"{self.file.location} is a table, and texts are read from plain text, JSONL and Parquet.\n"
                "Convert it to one of the last two, or pass --format text to read it as it is."
            )
        if stated == "auto" and head and (self.options.text_columns or self.options.id_column):
            raise UnreadableFileError(
                f"{self.file.location} looks like plain text, which has no columns to name.\n"
                "Pass --format jsonl if it is JSON Lines, or --format text if it is text."
            )
        return self.options.text_documents

    def _describe(
        self, layout: Layout, records: Iterable[Record], size: int, seekable: bool
    ) -> tuple[Structure, float]:
        """Choose the columns, and estimate the tokens in a byte, from the records of the first `size` bytes."""
        parsed = [record.fields for record in records if record.fields]
        text_columns: tuple[str, ...] = ("text",)
        id_column = None
        if layout in ("jsonl", "json", "parquet") and parsed:
            text_columns, id_column = choose_columns(parsed, self.options, self.file.location)
        texts: list[str] = []
        for fields in parsed:
            with suppress(ValueError):
                texts += (text for column in text_columns for _, text in texts_at(fields, column))
        joined = "\n".join(texts)
        sample = "".join(joined[start : start + 256] for start in range(0, len(joined), max(4096, len(joined) // 64)))
        tokens = self.count_tokens(sample.encode(errors="replace").decode())
        density = tokens / len(sample) * len(joined) / size if tokens else _TYPICAL_TOKENS_PER_BYTE
        return Structure(layout, text_columns, id_column, seekable), density

    def _cut(self, blocks: Iterable[bytes], layout: Layout, density: float) -> Iterator[Cut]:
        boundary = _BOUNDARIES.get(layout)
        # A file that is mostly metadata has few tokens in a byte, and still its pieces must fit in memory.
        wanted = int(min(self.piece_tokens / density, MAX_RECORD_BYTES / 4))
        digest = hashlib.sha256()
        start = 0
        stop = 0
        first_line = 1
        line = 1
        record_bytes = 0
        for block in blocks:
            record_bytes = len(block) + (0 if boundary and boundary.search(block) else record_bytes)
            if record_bytes > MAX_RECORD_BYTES:
                raise self._too_large(layout, line + block.count(b"\n", 0, -1) if boundary else 1)
            offset = 0
            while offset < len(block):
                next_boundary = boundary and boundary.search(block, offset + max(0, start + wanted - stop - 1))
                end = next_boundary.end() if next_boundary else len(block)
                digest.update(memoryview(block)[offset:end])
                stop = stop + end - offset
                line = line + block.count(b"\n", offset, end)
                offset = end
                if next_boundary:
                    yield Cut(start, stop, first_line, digest.hexdigest(), round((stop - start) * density))
                    digest = hashlib.sha256()
                    start = stop
                    first_line = line
        if stop > start:
            yield Cut(start, stop, first_line, digest.hexdigest(), round((stop - start) * density))

    def _too_large(self, layout: Layout, line: int) -> InputError:
        remedies = {
            "file": "A text file is one document: pass --text-documents paragraph or line to split it.",
            "json": "Convert it to JSON Lines, one object a line, which has no limit on the size of the file.",
        }
        return InputError(
            f"{self.file.location}, line {line}: a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB.\n"
            + remedies.get(layout, "Split it into smaller records.")
        )


def _block(stream: io.BufferedReader) -> bytes:
    """Read about a block, up to the end of a line."""
    return stream.read(_BLOCK_BYTES) + stream.readline(MAX_RECORD_BYTES)


def _is_parquet(file: InputFile, options: ReadOptions) -> bool:
    if options.format != "auto" or file.suffix in PARQUET_SUFFIXES:
        return options.format in ("auto", "parquet")
    with open_plain(file.location) as stream:
        return stream.peek().startswith(PARQUET_MAGIC + b"\x15")
