"""What a file's name says: BIDS entities, and the files that apply to a scan by sharing them."""

import json
import math
import re
from collections.abc import Iterable, Iterator

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.contents import read_text
from spanwise.storage.readers.formats.files import InputFile, find_files

_EXTENSION = re.compile(r"(\.(dtseries|ptseries|func|[LR]))*\.\w+(\.(gz|zst|bz2))?$", re.IGNORECASE)
_CIFTI = re.compile(r"\.[dp](tseries|scalar|label)\.nii", re.IGNORECASE)
_ENTITY = re.compile(r"(?:^|_)([a-zA-Z]+)-([a-zA-Z0-9+]+)(?=_|$)")
_HEMISPHERE = re.compile(r"(?:^|[._])(?:hemi-)?([LR])(?=[._])|(?:^|[._])([lr])h(?=[._])")
# Estimates of motion have no header. These are the names that OpenfMRI, SPM, FSL and AFNI give them.
_MOTION = re.compile(r"(.*[_.-])?(moest|motion)\.(txt|1d)|rp_.*\.txt|.*\.par|dfile.*\.1d", re.IGNORECASE)
_FOLDERS_ABOVE = 4


def stem(file: Location) -> str:
    """Return a file's name without its extensions, such as `.dtseries.nii` or `.nii.gz`."""
    return _EXTENSION.sub("", file.name)


def entities(file: Location) -> dict[str, str]:
    """Return those that say which recording a file belongs to. `run-01` is `run-1`."""
    pairs = {key: value for key, value in _ENTITY.findall(stem(file)) if key != "desc"}
    return pairs | ({"run": pairs["run"].lstrip("0") or "0"} if "run" in pairs else {})


def is_bids(file: Location) -> bool:
    """Return whether a file's name gives a subject and a task, as BIDS does."""
    return {"sub", "task"} <= entities(file).keys()


def hemisphere(file: InputFile) -> str:
    """Return `L` or `R` for the GIFTI file of one hemisphere, and else an empty text."""
    match = _HEMISPHERE.search(file.location.name) if file.suffix == ".gii" else None
    return (match[1] or match[2]).upper() if match else ""


def without_hemisphere(file: InputFile) -> str:
    """Return the stem that the files of both hemispheres share."""
    name = _HEMISPHERE.sub("", file.location.name).lstrip("._") if hemisphere(file) else file.location.name
    return _EXTENSION.sub("", name)


def applying(scan: Location, candidates: Iterable[Location], ending: str) -> list[Location]:
    """Return the files whose names end so and whose entities the scan has too, the most specific first."""
    of_scan = entities(scan).items()
    matches = [
        file for file in candidates if re.search(rf"(^|_){ending}$", stem(file)) and entities(file).items() <= of_scan
    ]
    return sorted(matches, key=lambda file: -len(entities(file)))


def beside(scan: Location) -> list[Location]:
    """Return the files in a scan's folder."""
    return [entry.location for entry in scan.parent.entries() if not entry.is_folder]


def is_nifti(file: InputFile) -> bool:
    """Return whether a file is a NIfTI volume, and not CIFTI, which has the same suffix."""
    return file.suffix == ".nii" and not _CIFTI.search(file.location.name)


def is_motion(file: Location) -> bool:
    """Return whether a file's name says that it holds estimates of the head's motion."""
    return bool(_MOTION.fullmatch(file.name))


def sidecar_number(scan: Location, key: str) -> tuple[float, str] | None:
    """Return the value of `key` in the nearest sidecar that has one, and its path. In BIDS it may be inherited."""
    for sidecar in _sidecars(scan):
        try:
            text = read_text(find_files([sidecar.uri])[0], None)
            if key in text and (value := json.loads(text).get(key)) is not None:
                if not math.isfinite(float(value)):
                    raise ValueError(f"it is {value}")
                return float(value), sidecar.uri
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{sidecar} is not a sidecar with a numeric {key} ({error}).\nFix it.") from None
    return None


def _sidecars(scan: Location) -> Iterator[Location]:
    if (sidecar := scan.parent / f"{stem(scan)}.json").is_file():
        yield sidecar
    place = scan
    for _ in range(_FOLDERS_ABOVE * is_bids(scan)):
        files = beside(place)
        yield from applying(scan, [file for file in files if file.name.endswith(".json")], "bold")
        if any(file.name == "dataset_description.json" for file in files):
            return
        place = place.parent
