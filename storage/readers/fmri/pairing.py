"""Pairing each response file with its words: by their names, or through a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri import folders, names
from spanwise.storage.readers.fmri.scans import SCAN_SUFFIXES
from spanwise.storage.readers.fmri.time_courses import TEXT_SUFFIXES, holds_numbers
from spanwise.storage.readers.fmri.words import WORD_SUFFIXES, Words
from spanwise.storage.readers.formats.contents import read_table
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.formats.records import Record

_NOT_A_RESPONSE = re.compile(
    r"(^|[_.-])(mask|brainmask|atlas|dseg|probseg|boldref|dlabel|label)([_.-]|$)", re.IGNORECASE
)
_NOT_A_TIME_COURSE = re.compile(r"(^|[_.-])(events|words|confounds|motion|outliers|design)([_.-]|$)", re.IGNORECASE)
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

_ByName = defaultdict[str, list[InputFile]]  # Files of words, by the story that they are named after.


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
    home: Location | None = None  # The subject's folder, if the scan has one of its own.

    @property
    def location(self) -> Location:
        """Its file, or the left hemisphere's."""
        return self.files[0].location


def pair_by_name(
    responses: Sequence[InputFile],
    words: Sequence[InputFile],
    read: Callable[[InputFile], Words],
    encoding: str | None = None,
) -> list[Recording]:
    """Return a recording for each scan, with the words that its name points to.

    A BIDS name gives the subject and the story. Otherwise they are the folder's name and the file's, unless the scan
    has a folder to itself. One file of words that no scan is named after is what everybody heard.
    """
    listed = {file.location: file for file in words if file.suffix in WORD_SUFFIXES}
    scans = _images(responses, list(listed)) or _time_courses(responses, encoding)
    if not scans:
        raise InputError(
            f"{responses[0].location.parent} has no responses: NIfTI, CIFTI, GIFTI, HDF5, NumPy, or numbers in text.\n"
            "Check --responses."
        )
    for scan in scans:
        listed.pop(scan.location, None)
    by_name = defaultdict(list)
    for file in listed.values():
        by_name[_story_of(file.location)].append(file)
    in_folders = defaultdict(set)
    for scan in scans:
        in_folders[scan.location.parent.name].add(names.without_hemisphere(scan))

    recordings = []
    for scan in scans:
        folder = scan.location.parent
        is_alone = len(in_folders[folder.name]) == 1
        if names.is_bids(scan.location):
            recordings.append(_in_bids(scan, listed, by_name))
        elif home := is_alone and folders.home_of(folder, bool(by_name[folder.name.casefold()])):
            recordings.append(_in_own_folder(scan, home, listed, by_name))
        else:
            recordings.append(_by_own_name(scan, by_name))
    if len(listed) == 1 and not any(each.words for each in recordings):
        recordings = _sharing(recordings, *listed.values())
    return _name_stories_by_run(_joined(_with_twins_as_repeats(recordings, read)), read)


def pair_by_table(table: InputFile, roots: Sequence[str], encoding: str | None) -> list[Recording]:
    """Return a recording for each row of `table`.

    Paths are relative to the table, or else to one of `roots`.
    """
    rows = read_table(table, encoding)
    columns = {role: rows.find(usual) for role, usual in _TABLE.items()}
    if absent := [role for role in ("story", "response", "words") if not columns[role]]:
        raise InputError(f"{table.location} has no column {absent[0]}.\nGive it {', '.join(_TABLE)}, or some of them.")

    def path(text: str) -> InputFile:
        tried = [table.location.parent, *map(Location.parse, roots)]
        places = [Location.parse(text)] if re.match(r"[/~]|\w+://", text) else [root / text for root in tried]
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
    """Return the masks of one subject's NIfTI files: those of the table, of BIDS, or the one that lies near them."""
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
            masks += near or filter(None, [recording.home and folders.brain_mask(recording.home)])
    return sorted(set(masks))


def _story_of(words: Location) -> str:
    return _ROLE.sub("", names.stem(words)).casefold()


def _images(responses: Sequence[InputFile], words: Sequence[Location]) -> list[InputFile]:
    scans = [file for file in responses if file.suffix in SCAN_SUFFIXES]
    scans = [file for file in scans if not any(map(folders.holds_no_runs, file.name.split("/")[:-1]))]
    # A story may be called "cloud_atlas", but an atlas's own table of names is no story.
    with_scans = {file.location.parent for file in scans}
    stories = {_story_of(file) for file in words if file.parent not in with_scans or not file.name.endswith(".tsv")}
    scans = [
        f for f in scans if not _NOT_A_RESPONSE.search(f.location.name) or names.stem(f.location).casefold() in stories
    ]
    return _in_bids_only(scans, "_bold")


def _time_courses(responses: Sequence[InputFile], encoding: str | None) -> list[InputFile]:
    def may_be_one(file: Location) -> bool:
        is_atlas = _NOT_A_RESPONSE.search(file.name) and "time" not in file.name
        return not (is_atlas or names.is_motion(file) or _NOT_A_TIME_COURSE.search(file.name))

    texts = [file for file in responses if file.suffix in TEXT_SUFFIXES and may_be_one(file.location)]
    return [file for file in _in_bids_only(texts, "_bold", "_timeseries") if holds_numbers(file, encoding)]


def _in_bids_only(files: list[InputFile], *endings: str) -> list[InputFile]:
    """Among files with BIDS names, only those with one of `endings` are responses."""
    if any(names.is_bids(file.location) for file in files):
        return [file for file in files if names.stem(file.location).endswith(endings)]
    return files


def _in_bids(scan: InputFile, listed: Mapping[Location, InputFile], by_name: _ByName) -> Recording:
    given = names.entities(scan.location)
    story = given["task"]
    repeat = "_".join(f"{key}-{given[key]}" for key in ("ses", "acq", "run") if key in given)
    events = [listed[file] for file in names.applying(scan.location, listed, "events")[:1]]
    words = _one(events or by_name[story.casefold()], story)
    confounds = names.applying(scan.location, names.beside(scan.location), "desc-confounds_(timeseries|regressors)")
    return Recording(given["sub"], story, repeat, (scan,), words, confounds=_table_among(confounds))


def _by_own_name(scan: InputFile, by_name: _ByName) -> Recording:
    name = _ROLE.sub("", names.without_hemisphere(scan))
    story = name if by_name[name.casefold()] else _REPEAT.sub("", name)
    words = _one(by_name[story.casefold()], story)
    beside = names.beside(scan.location)
    confounds = [file for file in beside if names.stem(file) == f"{name}_confounds"]
    whole = names.stem(scan.location)
    confounds += [
        file for file in beside if names.is_motion(file) and whole in re.split(r"^rp_|[_.]mo|\.par", file.name)
    ]
    about = scan.location.parent.name, story, name.removeprefix(story)
    return Recording(*about, (scan,), words, confounds=_table_among(confounds))


def _in_own_folder(
    scan: InputFile, home: Location, listed: Mapping[Location, InputFile], by_name: _ByName
) -> Recording:
    """Its words are in that folder, or are named after the folder or after the scan."""
    folder = scan.location.parent
    run = folders.run_name(folder, home)
    name = _ROLE.sub("", names.without_hemisphere(scan))
    beside = names.beside(scan.location)
    confounds = [file for file in beside if "confounds" in file.name] + list(filter(names.is_motion, beside))
    near = [listed[file] for file in beside if file in listed and file not in confounds]
    near = [file for file in near if re.search(r"events|words|\.textgrid", file.location.name, re.IGNORECASE)] or near
    recording = Recording(home.name, run or name, "", (scan,), None, confounds=_table_among(confounds), home=home)
    if words := near or by_name[folder.name.casefold()]:
        return replace(recording, words=_one(words, recording.story))
    elsewhere = [file for file in by_name[name.casefold()] if file.location.parent.parent != folder.parent]
    return replace(recording, story=name, repeat=run, words=_one(elsewhere, name)) if elsewhere else recording


def _one(words: Sequence[InputFile], story: str) -> InputFile | None:
    if len(words) > 1:
        raise InputError(
            f"{words[0].location} and {words[1].location} could each be the words of {story}.\n"
            "Pass --words only one of them."
        )
    return words[0] if words else None


def _table_among(confounds: Sequence[Location]) -> Location | None:
    return next((file for file in confounds if not file.name.endswith(".json")), None)


def _sharing(recordings: Sequence[Recording], words: InputFile) -> list[Recording]:
    """Give all the same words. Files that share a folder are different people's, unless they are numbered as runs."""
    if any(names.is_bids(each.location) for each in recordings):
        is_one_task = len({each.story for each in recordings}) == 1
        return [replace(each, words=words) if is_one_task else each for each in recordings]
    in_one_folder = len({each.location.parent for each in recordings}) == 1
    stories = Counter(subject for subject, _ in {(each.subject, each.story) for each in recordings})
    shared = []
    for each in recordings:
        repeat = each.repeat
        if each.home or (folders.is_run(each.story) and not folders.person_in(each.story)):
            subject = each.subject
            repeat = each.story + each.repeat
        elif person := folders.person_in(each.story):
            subject = person
        elif stories[each.subject] == 1 or in_one_folder:
            subject = each.subject if stories[each.subject] == 1 else each.story
        else:
            return list(recordings)
        shared.append(replace(each, subject=subject, story=names.stem(words.location), repeat=repeat, words=words))
    return shared


def _with_twins_as_repeats(recordings: Sequence[Recording], read: Callable[[InputFile], Words]) -> list[Recording]:
    """A run in a folder of its own that has the words and the times of an earlier one is a repeat of that."""
    firsts = defaultdict[str, dict[str, Words]](dict)
    merged = list(recordings)
    for number, each in enumerate(recordings):
        if each.home and each.words and not each.repeat:
            words = read(each.words)
            known = firsts[each.subject]
            story = next((name for name, other in known.items() if other.repeats(words)), each.story)
            known.setdefault(story, words)
            merged[number] = replace(each, story=story, repeat="" if story == each.story else each.story)
    return merged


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
