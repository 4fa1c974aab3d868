"""Tables with a text or an image in each record: with spans (our own JSON Lines), or with labels for the sample."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.label_studio import flat_record, is_label_studio
from spanwise.storage.readers.concepts.offsets import GivenSpan, require_code_points
from spanwise.storage.readers.concepts.sample import Reading, Sample, count_concepts, split_named
from spanwise.storage.readers.concepts.span_cells import given_spans
from spanwise.storage.readers.concepts.table_columns import (
    FLAG_VALUES,
    UNKNOWN_VALUES,
    SampleColumns,
    find_columns,
    plain_cell,
)
from spanwise.storage.readers.formats.contents import read_head, read_table
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.nested import as_nested
from spanwise.storage.readers.formats.records import LeftOut, Record
from spanwise.storage.readers.formats.table import Table
from spanwise.storage.readers.formats.values import as_label, tidy
from spanwise.storage.readers.summary import InputSummary

# GoEmotions has no header: a text, the numbers of its labels, and an id.
_HEADERLESS = re.compile(r'\s*[^\t\r\n]+\t"?\d+(,\d+)*"?(\t(?=\w*[a-z])"?\w+"?)?[\t ]*(?![^\r\n])')


def read_sample_table(file: InputFile, reading: Reading, *, whole: bool = True) -> Table:
    """Return a table's records, or its first. One without a header is read as GoEmotions."""
    headerless = _HEADERLESS.match(read_head(file, reading.encoding))
    header = ("text", "labels", "id")[: 2 + bool(headerless[2])] if headerless else None
    table = read_table(file, reading.encoding, reading.tally, header=header, whole=whole)
    if is_label_studio(table.records):
        return replace(table, records=table.convert(partial(flat_record, labelled=reading.labelled)))
    return table


def table_samples(table: Table, reading: Reading, names: Sequence[str], images: ImageFinder) -> list[Sample]:
    """Return a sample for each record.

    names: what the labels 0, 1, ... are called, if a file beside this one says so.
    """
    file = table.file
    columns = find_columns(table, reading, names)
    if columns.spans and not reading.offset_unit:
        require_code_points(file, _readable_spans(table.records, columns))
    samples = table.convert(partial(_sample, file, columns, reading, names, images))
    found = {"image" if columns.is_image else "text": columns.content, "spans": columns.spans, "id": columns.id}
    labels = [*columns.lists, *columns.flags]
    reading.report(InputSummary.of([file], table.layout, len(samples), count_concepts(samples), labels=labels, **found))
    return samples


def _sample(
    file: InputFile, columns: SampleColumns, reading: Reading, names: Sequence[str], images: ImageFinder, record: Record
) -> Sample:
    content = record.text(columns.content)
    if not content.strip():
        raise LeftOut("empty")
    cells = {column: plain_cell(record.value(column)) for column in (*columns.lists, *columns.flags)}
    missing = {column for column, cell in cells.items() if cell == "-1" and columns.minus_one_missing}
    if missing and missing == cells.keys() and not columns.spans:
        raise LeftOut("unlabelled")
    listed = (as_nested(record.value(column)) for column in columns.lists if column not in missing)
    labels = {name for value in listed for name in _names(value, names, columns.separators)}
    labels |= {column for column in columns.flags if FLAG_VALUES.get(cells[column])}
    judged = frozenset(
        column for column in columns.flags if cells[column] not in UNKNOWN_VALUES and column not in missing
    )
    unnamed = content if columns.is_image else f"{file.name}:{record.number}"
    spans = _spans(record.value(columns.spans), content, names, reading.span_label)
    return Sample(
        record.cell(columns.id) or unnamed,
        # Without spans no offset counts the line ends, and a table may have been saved with either kind.
        "" if columns.is_image else content if columns.spans or not reading.labelled else tidy(content),
        images.find(content, file) if columns.is_image else None,
        frozenset(labels),
        tuple(span.checked(reading.offset_unit) for span in spans),
        split=split_named(record.cell(columns.split)),
        judged=judged if columns.flags and not columns.lists and not columns.spans else None,
    )


def _names(value: Any, known: Sequence[str], separators: str = ",") -> list[str]:
    """Read a list of labels, or a text with `separators` between them."""
    text = "" if value is None else str(value).strip("[] ")
    items = value if isinstance(value, list) else re.split(f"[{separators}]", text)
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError(f"the labels {str(value)[:60]} are not all names or numbers")
    labels = [label for item in items if (label := as_label(str(item).strip(" '\"")))]
    if known and (beyond := [label for label in labels if label.isdecimal() and int(label) >= len(known)]):
        raise ValueError(f"the label {beyond[0]} has no name: the list of names has {len(known)} lines, counted from 0")
    return [known[int(label)] if known and label.isdecimal() else label for label in labels]


def _spans(value: Any, text: str, known: Sequence[str], unnamed: str | None) -> Iterator[GivenSpan]:
    for span in given_spans(value, text, unnamed):
        yield replace(span, concept=_names([span.concept], known)[0]) if isinstance(span.concept, int) else span


def _readable_spans(records: Sequence[Record], columns: SampleColumns) -> Iterator[tuple[Record, GivenSpan]]:
    for record in records:
        with suppress(ValueError):
            spans = _spans(record.value(columns.spans), record.text(columns.content), (), "any")
            yield from ((record, span) for span in spans)
