"""Pairing each response file with its words: by their names, or through a table."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri import names
from spanwise.storage.readers.fmri.scans import SCAN_SUFFIXES
from spanwise.storage.readers.fmri.words import WORD_SUFFIXES, Words
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.formats.records import Record

_NOT_A_RESPONSE = re.compile(
    r"(^|[_.-])(mask|brainmask|atlas|dseg|probseg|boldref|dlabel|label)([_.-]|$)", re.IGNORECASE
)
_REPEAT = re.compile(r"[_.-](rep|repeat|run)[_-]?\d+$", re.IGNORECASE)
_ROLE = re.compile(r"[_.-](bold|events|words)$", re.IGNORECASE)
_TABLE = {
    "subject": ("subject", "sub", "participant", "participantid"),
    "story": ("story", "task", "stimulus"),
    "repeat": ("repeat", "run"),
    "response": ("response", "responses", "responsefile", "bold"),
    "words": ("words", "wordfile", "wordsfile", "textgrid", "events"),
    "audio_onset": ("audioonset", "onset"),
    "mask": ("mask",),
    "confounds": ("confounds",),
}


@dataclass(frozen=True)
class Recording:
    """One listening. `files` is one file, or a GIFTI for each hemisphere."""

    subject: str
    story: str
    repeat: str
    files: tuple[InputFile, ...]
    words: InputFile | None
    audio_onset: float | None = None
    mask: Location | None = None
    confounds: Location | None = None

    @property
    def location(self) -> Location:
        """Its file, or the left hemisphere's."""
        return self.files[0].location


def pair_by_name(
    responses: Sequence[InputFile], words: Sequence[InputFile], read: Callable[[InputFile], Words]
) -> list[Recording]:
    """Return a recording for each scan, with the words that its name points to.

    A BIDS name gives the subject and the story. Otherwise they are the folder's name and the file's.
    """
    listed = {file.location: file for file in words if file.suffix in WORD_SUFFIXES}
    by_name = defaultdict(list)
    for location in listed:
        by_name[_ROLE.sub("", names.stem(location)).casefold()].append(location)
    # A story may be called "cloud_atlas", but an atlas's own table of names is no story.
    scans = [file for file in responses if file.suffix in SCAN_SUFFIXES]
    folders = {file.location.parent for file in scans}
    stories = {
        name
        for name, locations in by_name.items()
        if locations[0].parent not in folders or not locations[0].name.endswith(".tsv")
    }
    scans = [
        f for f in scans if not _NOT_A_RESPONSE.search(f.location.name) or names.stem(f.location).casefold() in stories
    ]
    if any(names.is_bids(file.location) for file in scans):
        scans = [file for file in scans if names.stem(file.location).endswith("_bold")]
    if not scans:
        raise InputError(
            f"{responses[0].location.parent} has no NIfTI, CIFTI, GIFTI or HDF5 responses.\nCheck --responses."
        )

    recordings = []
    for scan in scans:
        name = _ROLE.sub("", names.without_hemisphere(scan))
        if names.is_bids(scan.location):
            given = names.entities(scan.location)
            subject = given["sub"]
            story = given["task"]
            repeat = "_".join(f"{key}-{given[key]}" for key in ("ses", "acq", "run") if key in given)
            word_files = names.applying(scan.location, listed, "events")[:1] or by_name[story.casefold()]
            confounds = names.applying(
                scan.location, names.beside(scan.location), "desc-confounds_(timeseries|regressors)"
            )
        else:
            subject = scan.location.parent.name
            story = name if by_name[name.casefold()] else _REPEAT.sub("", name)
            repeat = name.removeprefix(story)
            word_files = by_name[story.casefold()]
            confounds = [file for file in names.beside(scan.location) if names.stem(file) == f"{name}_confounds"]
        if len(word_files) > 1:
            raise InputError(
                f"{word_files[0]} and {word_files[1]} could each be the words of {story}.\n"
                "Pass --words only one of them."
            )
        table = next((file for file in confounds if not file.name.endswith(".json")), None)
        recordings.append(
            Recording(subject, story, repeat, (scan,), listed[word_files[0]] if word_files else None, confounds=table)
        )
    return _name_stories_by_run(_joined(recordings), read)


def pair_by_table(table: InputFile, folders: Sequence[str], encoding: str | None) -> list[Recording]:
    """Return a recording for each row of `table`.

    Paths are relative to the table, or else to one of `folders`.
    """
    rows = read_table(table, encoding)
    columns = {role: rows.find(usual) for role, usual in _TABLE.items()}
    if absent := [role for role in ("story", "response", "words") if not columns[role]]:
        raise InputError(f"{table.location} has no column {absent[0]}.\nGive it {', '.join(_TABLE)}, or some of them.")

    def path(text: str) -> InputFile:
        roots = [table.location.parent, *map(Location.parse, folders)]
        places = [Location.parse(text)] if re.match(r"[/~]|\w+://", text) else [root / text for root in roots]
        if not (existing := next((place for place in places if place.is_file()), None)):
            raise ValueError(f"{places[0]} does not exist")
        return find_files([existing.uri])[0]

    def recording(record: Record) -> Recording:
        cells = {role: record.cell(column).strip() for role, column in columns.items()}
        given = {role: "" if cell == "n/a" else cell for role, cell in cells.items()}
        onset = record.real(columns["audio_onset"])
        if not given["story"]:
            raise ValueError("it has no story")
        optional = (path(given[role]).location if given[role] else None for role in ("mask", "confounds"))
        about = given["subject"] or names.stem(table.location), given["story"], given["repeat"]
        return Recording(*about, (path(given["response"]),), path(given["words"]), onset, *optional)

    return _joined(rows.convert(recording))


def find_masks(recordings: Sequence[Recording]) -> list[Location]:
    """Return the masks of one subject's NIfTI files: those of the table, of BIDS, or the one in their folder."""
    masks = []
    for recording in (each for each in recordings if names.is_nifti(each.files[0])):
        near = [
            file for file in names.beside(recording.location) if ".nii" in file.name and "mask" in file.name.lower()
        ]
        if recording.mask or names.is_bids(recording.location):
            near = [file for file in near if "desc-" not in file.name or "desc-brain_" in file.name]
            masks += [recording.mask] if recording.mask else names.applying(recording.location, near, "mask")[:1]
        elif len(near) > 1:
            raise InputError(f"{near[0]} and {near[1]} could each be the mask.\nPass one as --mask.")
        else:
            masks += near
    return sorted(set(masks))


def _joined(recordings: Sequence[Recording]) -> list[Recording]:
    """Make one recording of two hemispheres. Any other two files of one listening are a mistake."""
    grouped = defaultdict(list)
    for recording in recordings:
        grouped[recording.subject, recording.story, recording.repeat].append(recording)
    joined = []
    for (subject, story, _), alike in sorted(grouped.items()):
        files = sorted((recording.files[0] for recording in alike), key=names.hemisphere)
        if len(files) > 1 and list(map(names.hemisphere, files)) != ["L", "R"]:
            raise InputError(
                f"{files[0].location} and {files[1].location} are both {subject} hearing {story}.\n"
                "Choose one space with a glob as --responses, or number the repeats."
            )
        joined.append(replace(alike[0], files=tuple(files)))
    return joined


def _name_stories_by_run(recordings: Sequence[Recording], read: Callable[[InputFile], Words]) -> list[Recording]:
    """The runs of a BIDS task that have the same words are repeats. If some differ, a story is named by a run."""
    first_runs = defaultdict[tuple[str, str], dict[object, str]](dict)
    for each in (each for each in recordings if each.words and each.repeat):
        first_runs[each.subject, each.story].setdefault(each.words and read(each.words).texts, each.repeat)
    several = {story for (_, story), firsts in first_runs.items() if len(firsts) > 1}
    return [
        replace(each, story=f"{each.story}_{first_runs[each.subject, each.story][read(each.words).texts]}")
        if each.story in several and each.words and each.repeat
        else each
        for each in recordings
    ]
