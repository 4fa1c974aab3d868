"""Finding a task's training files and its scored files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.files import InputFile, find_files

_TRAINING = ("train", "training")
_SCORED = ("dev", "validation", "valid", "val", "dev_matched", "validation_matched", "eval", "test")
_SHARD = re.compile(r"[-_.]\d+(-of-\d+(-\w+)?)?$")


@dataclass(frozen=True)
class Splits:
    """A task's files. With none to score, a part of the training files is held out."""

    name: str
    training: tuple[InputFile, ...]
    scored: tuple[InputFile, ...]


def find_splits(
    argument: str, scored_split: str | None, find: Callable[[Sequence[str]], list[InputFile]] = find_files
) -> Splits:
    """Read the splits from the names of the files in a folder. A single file is all training data."""
    files = find([argument])
    location = Location.parse(argument)
    named = location.is_folder() or (location.is_file() and files[0].dataset.lower() not in _TRAINING)
    name = (files[0].dataset if named else files[0].location.parent.name).lower()
    training = tuple(files) if location.is_file() else _named(files, _TRAINING)
    listed = ", ".join(file.name for file in files[:8])
    if not training:
        raise InputError(
            f"{argument} has no training file, only {listed}.\n"
            "Pass one task's folder, with files such as train.tsv and dev.tsv, or a single file."
        )
    others = [file for file in files if file not in training]
    scored = _named(others, [scored_split.lower()] if scored_split else _SCORED)
    if scored_split and not scored:
        raise InputError(f"{argument} has no split {scored_split!r}, only {listed}.\nCheck --split.")
    return Splits(name, training, scored)


def _named(files: Sequence[InputFile], splits: Sequence[str]) -> tuple[InputFile, ...]:
    """Find the first of `splits` that there is: as `dev.tsv`, as `dev/any.tsv`, or else as `ARC-Easy-Dev.jsonl`."""
    stems = {file: _SHARD.sub("", _stem(file)) for file in files}
    names = {file.name for file in files}
    for split in map(re.escape, splits):
        for pattern in (split, f"{split}/.*", f"[^/]*[-_. ]{split}", f"data/{split}"):
            if matches := tuple(file for file in files if re.fullmatch(pattern, stems[file])):
                # ARC has each split as CSV too, with the choices run into the question.
                matches = tuple(
                    file for file in matches if file.suffix != ".csv" or f"{file.name[:-4]}.jsonl" not in names
                )
                if len({file.suffix for file in matches}) > 1 or len(set(map(_stem, matches))) < len(matches):
                    both = " and ".join(str(file.location) for file in matches[:4])
                    raise InputError(f"{both} could each be the same split.\nKeep one of them in the folder.")
                return matches
    return ()


def _stem(file: InputFile) -> str:
    """The name has a compression's suffix too, if the file is there both with it and without."""
    return file.name.lower().rpartition(file.suffix)[0] if file.suffix else file.name.lower()
