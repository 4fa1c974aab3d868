"""What each of a corpus's files is, told from its first records."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import get_args

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.documents import as_document
from spanwise.storage.readers.corpus.pieces import Structure
from spanwise.storage.readers.formats.contents import BLOCK_BYTES, read_contents
from spanwise.storage.readers.formats.files import TABLE_SUFFIXES, InputFile
from spanwise.storage.readers.formats.options import ReadOptions, TextDocuments
from spanwise.storage.readers.formats.records import Tally, convert
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.readers.formats.table import ID_NAMES, TEXT_NAMES, Table, is_called
from spanwise.storage.readers.summary import InputSummary, warn_of_idle

_PLAIN = frozenset(get_args(TextDocuments))
_MOST_COLUMNS = 50
_FILES_TO_PREVIEW = 32


def find_structure(first: Table, options: ReadOptions) -> Structure:
    """Return a file's layout, and its columns with the text and the id, given its `first` records."""
    if first.layout in _PLAIN:
        _require_no_columns(first, options)
        return Structure(first.layout, ("text",), None, first.seekable)
    if not first.names:
        return Structure(first.layout, options.text_columns or ("text",), None, first.seekable)
    id_column = first.find(ID_NAMES, options.id_column)
    text_columns = tuple(map(first.named, options.text_columns)) or (_guess_text(first, id_column, options),)
    return Structure(first.layout, text_columns, id_column, first.seekable, [*first.names][:_MOST_COLUMNS])


def require_same_guess(structures: Mapping[InputFile, Structure], options: ReadOptions) -> None:
    """Refuse a text column that was only guessed, where related files have their text in another."""
    tables = {file: each for file, each in structures.items() if each.columns and not options.text_columns}
    guessed = defaultdict[str, dict[str, InputFile]](dict)  # For each guess, a file of each data set that has it.
    for file, structure in tables.items():
        if not is_called(guess := structure.text_columns[0], TEXT_NAMES):
            guessed[guess].setdefault(file.dataset, file)
    for (guess, files), (other, structure) in product(guessed.items(), tables.items()):
        text = structure.text_columns[0]
        if text != guess and (other.dataset in files or guess in structure.columns):
            file = files.get(other.dataset) or next(iter(files.values()))
            raise InputError(
                f"{file.location}: its text can only be {guess!r}, but that of {other.location} is {text!r}.\n"
                f"Leave the file out, or call its column {text!r} if that is its text."
            )


def preview(files: Sequence[InputFile], options: ReadOptions, warn: Callable[[str], None]) -> list[InputSummary]:
    """Read the first records of some of `files`, raise what is wrong with them, and return how they will be read."""
    by_suffix = list({file.suffix: file for file in reversed(files)}.values())[:_FILES_TO_PREVIEW]
    chosen = {*by_suffix, *files[:: math.ceil(len(files) / _FILES_TO_PREVIEW)]}
    structures = {}
    faulty = None
    usable = False
    for file in filter(chosen.__contains__, files):
        with suppress(*[UnreadableFileError] * options.skip_bad_records):
            first = read_contents(file, options, options.text_documents, most=BLOCK_BYTES)
            structures[file] = find_structure(first, options)
            check = partial(convert, file, first.records, partial(as_document, file, structures[file]))
            usable |= bool(check(tally := Tally(skip_bad=True)))
            faulty = faulty or (check if tally.left_out["bad"] else None)
    if faulty and not options.skip_bad_records:
        faulty(Tally(skip_bad=False), among_usable=usable)
    require_same_guess(structures, options)
    if layouts := {structure.layout for structure in structures.values()}:
        idle = {
            options.column_flag: options.text_columns and layouts <= _PLAIN,
            "--id-column": options.id_column and layouts <= _PLAIN,
            "--text-documents": options.text_documents != "file" and not layouts & _PLAIN,
            "--encoding": options.encoding and layouts == {"parquet"},
        }
        warn_of_idle(idle, files[0], warn)
    return list(_summaries(files, structures))


def _guess_text(table: Table, id_column: str | None, options: ReadOptions) -> str:
    # A list or an object may hold the text, so a string beside one is not taken for it unless its name says so.
    types = {name: {type(each.fields.get(name)) for each in table.records} for name in table.others(id_column)}
    possible = [name for name in types if types[name] & {str, bytes, list, dict}]
    only = possible[0] if len(possible) == 1 and str in types[possible[0]] else None
    if column := table.find(TEXT_NAMES[:1]) or table.first(TEXT_NAMES, possible) or only:
        return column
    remedy = f"Name it with {options.column_flag}, or pass --format text to read the file as it is."
    # A CSV file without a text is often a list of the texts that lie beside it.
    raise table.unclear("the text", remedy, UnreadableFileError if table.layout == "csv" else InputError)


def _require_no_columns(first: Table, options: ReadOptions) -> None:
    file = first.file
    if options.format == "text" and options.text_columns and file.suffix in TABLE_SUFFIXES:
        raise InputError(
            f"--format text reads {file.location} as it is, so {options.column_flag} cannot apply.\nLeave out --format."
        )
    if options.format == "auto" and first.size and (options.text_columns or options.id_column):
        raise UnreadableFileError(
            f"{file.location} looks like plain text, which has no columns to name.\n"
            "Pass --format jsonl or csv if it is one of those, or --format text if it is text."
        )


def _summaries(files: Sequence[InputFile], structures: Mapping[InputFile, Structure]) -> Iterator[InputSummary]:
    """A file that was not looked at is counted with the first that was, of those with its suffix."""
    by_suffix = {file.suffix: structure for file, structure in reversed([*structures.items()])}
    alike = defaultdict(list)
    for file in files:
        if each := structures.get(file) or by_suffix.get(file.suffix):
            alike[each.layout, tuple(each.text_columns) * bool(each.columns), each.id_column].append(file)
    for (layout, text_columns, id_column), of_kind in alike.items():
        yield InputSummary.of(of_kind, layout, text=text_columns, id=id_column)
