"""One subject's responses to one story, cleaned and stored so that a block of voxels is one read.

responses.npy   (voxels, rows) float32, z-scored; zeros for a voxel that is NaN or constant
valid.npy       (voxels,)
ceiling.npy     (voxels,) if there are repeats
space.*         a map of ones in the input's format
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Floats, Vectors, read_rows
from spanwise.storage.keys import Algorithm, key_fields, keyed
from spanwise.storage.readers.fmri.companions import description_of, read_confounds, read_strategy
from spanwise.storage.readers.fmri.pairing import Recording
from spanwise.storage.readers.fmri.scans import read_mask, read_scan
from spanwise.storage.readers.fmri.spaces import Channels, Regions, Space, Volume, load_space
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.drift import drift_regressors
from spanwise.tasks.fmri.timing import agreed_tr
from spanwise.tasks.rows import Row

CLEANING = Algorithm("cleaning responses", 1)
MASKING = Algorithm("reading a mask", 0)

RESPONSES = "responses.npy"
VALID = "valid.npy"
CEILING = "ceiling.npy"
SPACE = "space"

_LOWEST_CEILING = 0.25
_FEWEST_ROWS = 8
_VOXELS_AT_ONCE = 4096


@dataclass(frozen=True)
class MaskSummary:
    name: str


@dataclass(frozen=True)
class ResponsesSummary:
    space: str  # In words.
    voxels: int
    is_volume: bool
    volumes: int
    repeats: int
    trs: dict[str, float | None]  # What each file's header gives.
    files: list[Row]  # Of `input_files`.


@keyed("", added="denoise detrend high_pass tr regions encoding", ignored="trim confounds")
@dataclass(frozen=True)
class Cleaning:
    """What is done to a scan as it is decoded."""

    trim: tuple[int, int] = (0, 0)
    confounds: Sequence[str] = ()  # Names or patterns.
    denoise: str | None = None  # One of nilearn's strategies for fMRIPrep's confounds.
    detrend: bool = False
    high_pass: float | None = None
    tr: float | None = None  # For the high-pass, in place of the header's.
    regions: tuple[str, ...] = ()  # A name for each column.
    encoding: str | None = None  # Of a text file.

    def key_for(self, recordings: Sequence[Recording]) -> tuple[object, ...]:
        """Return all that it adds to the key of these recordings' unit."""
        tables = [each.confounds for each in recordings if each.confounds and (self.confounds or self.denoise)]
        tables += [file for file in map(description_of, tables) if self.denoise and file.is_file()]
        versions = [(table.uri, table.fingerprint()) for table in tables]
        return self.trim, self.confounds, versions, *filter(None, [key_fields(self)])


Mask = Output[MaskSummary]
Responses = Output[ResponsesSummary]


def write_mask(files: Sequence[InputFile], attempt: Attempt) -> MaskSummary:
    """Write the voxels that are in all the mask `files`, and return a name for them."""
    write_space(read_mask(files), attempt)
    return MaskSummary(files[0].location.uri)


def write_responses(
    recordings: Sequence[Recording], mask: Mask | None, cleaning: Cleaning, attempt: Attempt
) -> ResponsesSummary:
    """Write one story's cleaned responses, and return what the files say of them.

    Trim each repeat, regress out its confounds and drifts at once, and z-score it. Then z-score the repeats' mean.
    """
    brain = read_space(mask) if mask else None
    trim = cleaning.trim
    total = None
    count = 0
    assert brain is None or isinstance(brain, Volume)
    shapes = {}
    trs = {}
    valid = np.array(True)
    for recording in recordings:
        scan = read_scan(recording.files, brain, mask.summary.name if mask else "", cleaning.encoding)
        name = recording.location.uri
        space = _named(scan.space, cleaning.regions, name)
        volumes = len(scan.repeats[0])
        trs[name] = scan.tr
        shapes[name] = f"{volumes} volumes of {space.describe()}"
        if shapes[name] != (first := shapes[recordings[0].location.uri]):
            raise InputError(
                f"{recordings[0].location} has {first}, but its repeat {name} has {shapes[name]}.\n"
                "Bring the repeats to one length and one space."
            )
        if volumes - sum(trim) < _FEWEST_ROWS:
            raise InputError(f"{name} has {volumes} volumes, too few after trimming {trim}.\nPass whole time series.")
        kept = slice(trim[0], volumes - trim[1])
        tr = cleaning.tr or (agreed_tr({f"the header of {name}": scan.tr}) if cleaning.high_pass else None)
        drifts = drift_regressors(volumes - sum(trim), tr, cleaning.detrend, cleaning.high_pass)
        nuisance = np.hstack([_confounds(recording, cleaning, volumes)[kept], drifts])
        for repeat in scan.repeats:
            valid = valid & standardise(repeat[kept], nuisance)
            total = repeat[kept] if total is None else np.add(total, repeat[kept], out=total)
            count += 1
    assert total is not None
    if count > 1:
        variance = np.einsum("tv,tv->v", total, total) / (len(total) * count**2)
        attempt.write_array(CEILING, noise_ceiling(variance, count))
        valid &= standardise(total)
    total[:, ~valid] = 0
    attempt.write_array(RESPONSES, total.T)
    attempt.write_array(VALID, valid)
    write_space(space, attempt)
    files = [file for recording in recordings for file in recording.files]
    inputs = [{"path": file.location.uri, "bytes": file.size, "sha256": file.location.checksum()} for file in files]
    return ResponsesSummary(space.describe(), space.count, isinstance(space, Volume), volumes, count, trs, inputs)


def standardise(values: np.ndarray, nuisance: Floats | None = None) -> NDArray[np.bool_]:
    """Z-score each column in place, after regressing out `nuisance`. Return which could be; the others become zeros."""
    from scipy.linalg import orth

    centred = np.zeros((len(values), 0)) if nuisance is None else nuisance - nuisance.mean(axis=0)
    basis = orth(centred / np.maximum(centred.std(axis=0), 1e-30)) if centred.size else centred
    valid = np.empty(values.shape[1], bool)
    for start in range(0, len(valid), _VOXELS_AT_ONCE):
        columns = slice(start, start + _VOXELS_AT_ONCE)
        block = np.where(np.isfinite(values[:, columns]).all(axis=0), values[:, columns], 0).astype(np.float64)
        size = np.abs(block).max(axis=0)
        block -= block.mean(axis=0)
        block -= basis @ (basis.T @ block)
        spread = block.std(axis=0)
        valid[columns] = spread > 1e-7 * size  # What is left below that is float32's rounding.
        values[:, columns] = block / np.where(valid[columns], spread, np.inf)
    return valid


def noise_ceiling(variance_of_mean: np.ndarray, repeats: int) -> np.ndarray:
    """Return the highest r that the mean of z-scored repeats allows (Schoppe et al. 2016), and at least 0.25."""
    signal = (repeats * variance_of_mean - 1) / (repeats - 1)
    return np.asarray(np.sqrt((signal / np.maximum(variance_of_mean, 1e-30)).clip(_LOWEST_CEILING**2, 1)))


def read_voxels(story: Responses, voxels: range | None = None) -> Vectors:
    """Return (rows, voxels), reading no others."""
    return read_rows(story.folder / RESPONSES, voxels or range(story.summary.voxels)).T


def write_space(space: Space, attempt: Attempt) -> None:
    """Write the files from which `read_space` makes a space again."""
    for ending, data in space.template().items():
        attempt.write(SPACE + ending, data)


def read_space(output: Output) -> Space:
    """Return the space that `write_space` wrote."""
    names = [name for name in output.files if name.startswith(SPACE)]
    return load_space({name.removeprefix(SPACE): (output.folder / name).read_bytes() for name in names})


def _named(space: Space, regions: Sequence[str], file: str) -> Space:
    if not regions:
        return space
    if not isinstance(space, Channels | Regions):
        raise InputError(f"{file} holds no columns that --regions could name.\nPass its regions as --atlas.")
    if len(regions) != space.count:
        raise InputError(
            f"{file} has {space.count:,} columns, but --regions has {len(regions):,} names.\nGive one for each column."
        )
    return Regions(regions)


def _confounds(recording: Recording, cleaning: Cleaning, volumes: int) -> Floats:
    parts = [np.zeros((volumes, 0))]
    if recording.confounds and cleaning.confounds:
        parts.append(read_confounds(find_files([recording.confounds.uri])[0], cleaning.confounds))
    if recording.confounds and cleaning.denoise:
        parts.append(read_strategy(recording.confounds, cleaning.denoise))
    if len(parts[-1]) != volumes:
        raise InputError(
            f"{recording.confounds} has {len(parts[-1])} rows, but {recording.location} has {volumes} volumes.\n"
            "Pass the confounds of that very run."
        )
    return np.hstack(parts)
