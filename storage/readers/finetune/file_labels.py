"""A table that gives files their labels."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import InputFile, find_files


def label_files(files: Sequence[InputFile], table: str | None, encoding: str | None) -> dict[InputFile, str | None]:
    """Label each file with its stem, unless the table gives it another label, or an empty one for none."""
    stems = {file: PurePosixPath(file.name).stem for file in files}
    if not table and len(set(stems.values())) < len(files):
        twice = Counter(stems.values()).most_common(1)[0][0]
        raise InputError(f"several texts would get the label {twice!r}, from their names.\nPass --labels.")
    given: dict[InputFile, str | None] = {}
    for source in find_files([table]) if table else ():
        rows = read_table(source, encoding)
        file_column = rows.find(("file", "filename", "path", "text", "name"))
        label_column = rows.find(("label", "author", "translator", "class"))
        if not file_column or not label_column:
            raise InputError(f"{source.location} needs rows under the columns file and label.\nGive it that header.")
        for record in rows.records:
            name = record.cell(file_column).strip()
            label = record.cell(label_column).strip() or None
            meant = [file for file in files if _means(name, file)]
            if len(meant) != 1:
                remedy = "Give more of its path." if meant else suggest(name, [file.name for file in files])
                raise InputError(f"{record.place(source)}: {name!r} is {len(meant)} of the texts.\n{remedy}")
            if given.setdefault(meant[0], label) != label:
                raise InputError(f"{record.place(source)}: {name!r} has another label above.\nKeep one row.")
    return {file: given.get(file, stem) for file, stem in stems.items()}


def _means(name: str, file: InputFile) -> bool:
    """Whether `name` is the end of the file's path, with its suffixes or without."""
    folder = file.location.parent.uri
    plain = PurePosixPath(file.name)
    ending = "/" + name.replace("\\", "/").removeprefix("./").removeprefix("/")
    return any(f"/{folder}/{last}".endswith(ending) for last in (file.location.name, plain.name, plain.stem))
