"""What comes beside a scan: its confounds, an atlas, and tables of vectors for words."""

import io
import string
import tempfile
import warnings
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.arrays import Floats, Vectors
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri.names import is_motion, stem
from spanwise.storage.readers.fmri.scans import HDF5_SUFFIXES, read_scan
from spanwise.storage.readers.fmri.spaces import Grayordinates, Space, Volume
from spanwise.storage.readers.fmri.time_courses import read_columns
from spanwise.storage.readers.formats.contents import read_table, read_text
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.formats.streams import open_plain, open_utf8
from spanwise.storage.readers.formats.values import as_number

_PUNCTUATION = string.punctuation + "\u2018\u2019\u201c\u201d\u2013\u2014\u2026"


def read_confounds(file: InputFile, patterns: Sequence[str]) -> Floats:
    """Return (volumes, columns). A missing value, as a derivative has in its first row, is its column's mean."""
    if is_motion(file.location):
        names, values = read_columns(file, None, "motion")
        return _filled(values[:, [names.index(name) for name in _matching(file, names, patterns)]])
    table = read_table(file, None)
    columns = _matching(file, table.names, patterns)
    return _filled(np.array(table.convert(lambda record: list(map(record.real, columns))), float))


def read_strategy(table: Location, strategy: str) -> Floats:
    """Return (volumes, columns): the confounds of one of nilearn's strategies, from a table that fMRIPrep wrote.

    Each volume that the strategy censors has a column of its own, so that it bears on no other.
    """
    from nilearn.interfaces.fmriprep import load_confounds_strategy

    # nilearn finds the table by a scan's name, on a local disk, and does not open the scan.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for source, ending in ((table, "tsv"), (description_of(table), "json")):
            if source.is_file():
                text = read_text(find_files([source.uri])[0], None)
                Path(folder, f"sub-1_task-a_desc-confounds_timeseries.{ending}").write_text(text, "utf-8")
        try:
            confounds, kept = load_confounds_strategy(f"{folder}/sub-1_task-a_desc-preproc_bold.nii.gz", strategy)
            values = _filled(confounds.to_numpy(float))
        except (ValueError, KeyError, TypeError, OSError) as error:
            problem = " ".join(str(error).replace(f"{folder}/sub-1_task-a_", "").split())
            raise InputError(
                f"{table} does not serve --denoise {strategy} ({problem:.300}).\n"
                "Put fMRIPrep's own table and its JSON beside the scan, or name the columns with --confounds."
            ) from None
    volumes = np.arange(len(values))
    censored = np.setdiff1d(volumes, volumes if kept is None else kept)
    return np.hstack([values, np.equal.outer(volumes, censored)])


def description_of(table: Location) -> Location:
    """Return the JSON in which fMRIPrep describes a table of confounds."""
    return table.parent / f"{stem(table)}.json"


def read_regions(files: Sequence[InputFile], space: Space) -> list[str | None]:
    """Return each voxel's region. Names come from the atlas, or from a table beside it; 0 is no region."""
    atlas = read_scan(files, space if isinstance(space, Volume) else None, "the responses")
    values = np.nan_to_num(atlas.repeats[0][0])
    if isinstance(space, Grayordinates) and isinstance(atlas.space, Grayordinates) and hasattr(space.axis, "vertex"):
        # An atlas of the cortex alone has fewer columns than the responses.
        known = dict(zip(_grayordinates(atlas.space.axis), values.tolist(), strict=True))
        values = np.array([known.get(place, 0) for place in _grayordinates(space.axis)])
    if len(values) != space.count or (values % 1).any():
        raise InputError(
            f"{files[0].location} has {atlas.space.describe()}, and the responses {space.describe()}.\n"
            "Pass an atlas with a whole number for each of their voxels."
        )
    names = atlas.names | _names_beside(files[0])
    return [names.get(value, str(value)) if value else None for value in values.astype(int).tolist()]


def atlas_version(files: Sequence[InputFile]) -> object:
    """Return a value that changes with the atlas, or with the table of its names."""
    places = [place for file in files for place in (file.location, _table_beside(file)) if place.is_file()]
    return [(place.uri, place.fingerprint()) for place in places]


def read_vectors(file: InputFile, wanted: Sequence[str]) -> Vectors:
    """Return each word's vector, or zeros. The file is HDF5 with `vocab` and `data`, or text such as GloVe's."""
    bare = [word.strip(_PUNCTUATION) for word in wanted]
    known = _hdf5_vectors(file) if file.suffix in HDF5_SUFFIXES else _text_vectors(file, {*wanted, *bare})
    if not known.keys() & {*wanted, *bare}:
        raise InputError(f"{file.location} has none of the stories' words, such as {wanted[0]!r}.\nCheck --embeddings.")
    zeros = np.zeros_like(next(iter(known.values())))
    return np.array(
        [known.get(word, known.get(stripped, zeros)) for word, stripped in zip(wanted, bare, strict=True)], np.float32
    )


def read_array(file: InputFile) -> Vectors:
    """Return a user's own features, as (rows, columns)."""
    values, *more = read_scan([file]).repeats
    if more:
        raise InputError(f"{file.location} has three dimensions.\nStore it as (rows, columns).")
    if not np.isfinite(values).all():
        raise InputError(f"{file.location} holds NaN or infinity.\nReplace those values, with zeros for instance.")
    return values.T if len(values) == 1 else values


def _matching(file: InputFile, names: Collection[str], patterns: Sequence[str]) -> list[str]:
    if absent := [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in names)]:
        raise InputError(f"{file.location} has no confound {absent[0]!r}.\n{suggest(absent[0], names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _filled(values: Floats) -> Floats:
    known = ~np.isnan(values)
    return np.where(known, values, np.nansum(values, axis=0) / known.sum(axis=0).clip(1))


def _grayordinates(axis: Any) -> list[tuple[Any, ...]]:
    return list(zip(axis.name, axis.vertex.tolist(), map(tuple, axis.voxel.tolist()), strict=True))


def _table_beside(atlas: InputFile) -> Location:
    return atlas.location.parent / f"{atlas.location.name.partition('.')[0]}.tsv"


def _names_beside(atlas: InputFile) -> dict[float | None, str]:
    if not (location := _table_beside(atlas)).is_file() or location == atlas.location:
        return {}
    table = read_table(find_files([location.uri])[0], None)
    index = table.find(("index", "id", "value"))
    name = table.find(("name", "label", "region"))
    if not index or not name:
        raise InputError(f"{location} does not name the atlas's regions.\nGive it the columns index and name.")
    return dict(table.convert(lambda record: (record.real(index), record.text(name))))


def _hdf5_vectors(file: InputFile) -> dict[str, NDArray[Any]]:
    import h5py

    with open_plain(file.location) as stream:
        try:
            with h5py.File(io.BytesIO(stream.read())) as content:
                words = list(content["vocab"].asstr())
                data = content["data"][()]
            rows = data.T if data.shape[1] == len(words) else data  # Eng1000 has a column for each word.
            return {word.lower(): row for word, row in reversed(list(zip(words, rows, strict=True)))}
        except (OSError, KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"{file.location} is not a table of vectors ({error}).\nGive it `vocab` and `data`."
            ) from None


def _text_vectors(file: InputFile, wanted: set[str]) -> dict[str, NDArray[Any]]:
    known: dict[str, NDArray[Any]] = {}
    width = 0
    with open_utf8(file.location, None) as stream:
        for number, line in enumerate(io.TextIOWrapper(stream, "utf-8", "replace"), 1):
            word, *values = line.split() or [""]
            if word.lower() in wanted and word.lower() not in known and not (number == 1 and len(values) == 1):
                row = np.array([as_number(value, decimal_comma=True) for value in values], float)
                width = width or len(values)
                if not width or len(row) != width or not (np.abs(row) <= np.finfo(np.float32).max).all():
                    raise InputError(
                        f"{file.location}, line {number}: it is not a word and {width or 'its'} numbers.\nFix it."
                    )
                known[word.lower()] = row
    return known
