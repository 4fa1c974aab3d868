"""What the folders around a scan say, where its name does not: whose it is, and where that person's other files are."""

import re
from collections.abc import Sequence

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri import names

_PERSON = re.compile(r"(?:^|[_.-])(?:sub-([a-z0-9]+)|((?:s|p|sub|subj|subject|participant)[_-]?\d+))(?=$|[_.-])", re.I)
_RUN = re.compile(r"(^|[_.-])run[_-]?\d+($|[_.-])", re.IGNORECASE)
_OF_RUNS = ("bold", "func", "runs")
_OF_ANATOMY = ("anat", "anatomy")
_OF_MASKS = ("mask", "masks")
_BRAIN = re.compile(r"brain([_-]?mask)?|mask", re.IGNORECASE)
_FOLDERS_ABOVE = 3


def person_in(name: str) -> str | None:
    """Return the part of a name that looks like a subject's id: `s18` of `s18-timecourses`, or `01` of `sub-01`."""
    match = _PERSON.search(name)
    return match and (match[1] or match[2])


def is_run(name: str) -> bool:
    """Return whether a name has a run's number in it."""
    return bool(_RUN.search(name))


def holds_no_runs(folder: str) -> bool:
    """Return whether a folder of this name is for anatomy, masks or atlases."""
    return folder.lower() in (*_OF_ANATOMY, *_OF_MASKS, "atlas", "atlases")


def home_of(run: Location, is_known_run: bool) -> Location | None:
    """Return the folder of the subject whom a folder with one scan belongs to, or None if nothing tells.

    That is the nearest that is named as subjects are; or else, for a run's folder, the one that holds the runs.
    """
    above = [run]
    for _ in range(_FOLDERS_ABOVE):
        above.append(above[-1].parent)
    if named := [folder for folder in above if _PERSON.fullmatch(folder.name)]:
        return named[0]
    if is_known_run or is_run(run.name):
        return above[2] if above[1].name.lower() in _OF_RUNS else above[1]
    return None


def run_name(run: Location, home: Location) -> str:
    """Return a run's name, from the folders between its subject's and its scan. It is empty if there are none."""
    steps = run.uri.removeprefix(home.uri).split("/")
    return "_".join(step for step in steps if step and step.lower() not in _OF_RUNS)


def brain_mask(home: Location) -> Location | None:
    """Return the mask of the whole brain in a subject's folder of masks, if there is just one."""
    return _only([file for file in _images(home, _OF_MASKS) if _BRAIN.fullmatch(names.stem(file))])


def anatomy(scan: Location, home: Location | None) -> Location | None:
    """Return the structural image to draw a scan's maps over: in BIDS the T1w in its space, and else the only one."""
    if not names.is_bids(scan):
        return _only(_images(home or scan.parent, _OF_ANATOMY))
    space = names.entities(scan).get("space", "T1w")
    session = scan.parent.parent
    folders = [session, session.parent] if session.name.startswith("ses-") else [session]
    images = [file for folder in folders for file in _images(folder, _OF_ANATOMY) if names.stem(file).endswith("_T1w")]
    return next((file for file in images if names.entities(file).get("space", "T1w") == space), None)


def _images(home: Location, kinds: Sequence[str]) -> list[Location]:
    folders = [entry.location for entry in home.entries() if entry.is_folder and entry.location.name.lower() in kinds]
    files = (entry.location for folder in folders for entry in folder.files_below())
    return sorted(file for file in files if file.name.endswith((".nii", ".nii.gz")))


def _only(files: Sequence[Location]) -> Location | None:
    return files[0] if len(files) == 1 else None
