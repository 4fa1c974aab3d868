"""Reading a benchmark's files into items."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanwise.storage.errors import InputError
from spanwise.storage.readers.benchmarks.items import Item, Role, fields_of, role_of, stated_columns, usual_columns
from spanwise.storage.readers.finetune.chats import columns_of_chats
from spanwise.storage.readers.formats.contents import BLOCK_BYTES, read_contents
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import Layout, ReadOptions
from spanwise.storage.readers.formats.records import Record, Tally
from spanwise.storage.readers.formats.table import CHAT_NAMES, ID_NAMES, Table, is_called
from spanwise.storage.readers.formats.values import checked_text, numbered
from spanwise.storage.readers.summary import InputSummary

_MMLU_HEADER = ("question", "A", "B", "C", "D", "answer")
# The lists in which one JSON object may hold all of a benchmark, as SQuAD's and BIG-bench's do.
_LISTS = ("data", "paragraphs", "qas", "examples", "questions")
# The columns in which an item has several texts.
_LISTED = (*CHAT_NAMES, "turns", "choices", "options", "endings", "answers", "testlist", "mc1targets", "mc2targets")
_POSITIONS = re.compile(r"\[\d+\]")


@dataclass(frozen=True)
class BenchmarkFile:
    """numbers: that of each item's record, or in a `nested` file its place among them from 1."""

    file: InputFile
    layout: Layout
    header: Sequence[str] | None
    nested: bool
    columns: dict[str, Role]
    items: list[Item]
    numbers: list[int]


def read_benchmarks(
    files: Sequence[InputFile], options: ReadOptions, tally: Tally, report: Callable[[InputSummary], None]
) -> list[BenchmarkFile]:
    """Return the items of each file, and `report` how they were read. Ids are distinct within a data set."""
    seen = defaultdict[str, Counter[str]](Counter)
    read = [_read(file, options, tally, seen[file.dataset]) for file in files]
    alike = defaultdict(list)
    for each in read:
        alike[each.file.dataset, each.layout, tuple(each.columns)].append(each)
    for group in alike.values():
        items = [item for each in group for item in each.items]
        names = dict.fromkeys((each.role, _POSITIONS.sub("", each.name)) for item in items for each in item.fields)
        columns = {role: [name for other, name in names if other == role][:8] for role, _ in names}
        report(InputSummary.of([each.file for each in group], group[0].layout, len(items), None, **columns))
    if not any(each.items for each in read):
        raise InputError(f"there is no item with a question in {files[0].location}.\nCheck the file, and --fields.")
    return read


def _read(file: InputFile, options: ReadOptions, tally: Tally, seen: Counter[str]) -> BenchmarkFile:
    header = _MMLU_HEADER if _is_mmlu(file, options) else None
    table = read_contents(file, options, options.text_documents, whole=True, header=header)
    file.require_unchanged()
    inner = (
        list(nested_records(table.records[0].fields, {})) if len(table.records) == 1 and "json" in table.layout else []
    )
    if inner:
        records = [Record(n, above | record, unit="record") for n, (_, record, above) in enumerate(inner, 1)]
        table = replace(table, records=records)
    table = table.usable(tally)
    listed = [name for name in table.names if is_called(name, _LISTED)]
    table = table.with_lists(listed + columns_of_chats(table, "prompt"))
    ids = table.find((*ID_NAMES, "idx", "qid", "ind"), options.id_column) if table.records else None
    columns = _columns(table, options, ids) if table.records else {}
    pairs = table.convert(partial(_item, table, columns, ids, seen))
    items = [item for item, _ in pairs]
    return BenchmarkFile(file, table.layout, header, bool(inner), columns, items, [number for _, number in pairs])


def _columns(table: Table, options: ReadOptions, ids: str | None) -> dict[str, Role]:
    if options.text_columns:
        columns = stated_columns(list(map(table.named, options.text_columns)))
        for path in (path for path in columns if "." in path):
            head = path.partition(".")[0]
            if not any(_has_path(record.fields, path) for record in table.records):
                raise InputError(f"{table.file.location} has no field {path!r}.\nName {head!r}, or a field in it.")
        return columns
    others = table.others(ids)
    columns = {others[0]: "question"} if len(others) == 1 else usual_columns(others)
    if "question" not in columns.values():
        raise table.unclear("the question", "Name the question and its answers with --fields.")
    return columns


def _has_path(value: Any, path: str) -> bool:
    if isinstance(value, list):
        return any(_has_path(each, path) for each in value)
    name, _, rest = path.partition(".")
    return isinstance(value, dict) and (path in value or (bool(rest) and _has_path(value.get(name), rest)))


def _item(
    table: Table, columns: dict[str, Role], ids: str | None, seen: Counter[str], record: Record
) -> tuple[Item, int]:
    file = table.file
    fields = fields_of(record.fields, columns)
    name = record.cell(ids) or (file.name if table.layout == "file" else f"{file.name}:{record.number}")
    return Item(file.dataset, numbered(checked_text(name), seen), fields), record.number


def _is_mmlu(file: InputFile, options: ReadOptions) -> bool:
    """Its files have no header: the first row has six fields, and ends in the letter of an answer."""
    first = read_contents(file, options, options.text_documents, most=BLOCK_BYTES, header=_MMLU_HEADER)
    row = [str(value).strip() for record in first.records[:1] for value in record.fields.values()]
    return first.layout == "csv" and row[5:] in (["A"], ["B"], ["C"], ["D"]) and row[2:] != list("ABCD")


def nested_records(
    value: dict[str, Any], above: dict[str, Any]
) -> Iterator[tuple[list[Any], dict[str, Any], dict[str, Any]]]:
    """Yield each innermost record with the list that holds it, and the contexts of the objects around it."""
    above = above | {name: text for name, text in value.items() if role_of(name) == "context"}
    for holder in (value[name] for name in _LISTS if _holds_records(value.get(name))):
        for each in holder:
            if any(_holds_records(each.get(name)) for name in _LISTS):
                yield from nested_records(each, above)
            else:
                yield holder, each, above


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
