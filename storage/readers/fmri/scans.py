"""Decoding NIfTI, CIFTI, GIFTI, HDF5, NumPy and text to (volumes, voxels). Each is read once, from start to end."""

import io
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from xml.parsers.expat import ExpatError

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.readers.fmri.spaces import Channels, Grayordinates, Regions, Space, Surface, Volume, describe_grid
from spanwise.storage.readers.fmri.time_courses import TEXT_SUFFIXES, read_columns
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import open_plain

HDF5_SUFFIXES = (".hf5", ".h5", ".hdf5", ".hdf")
SCAN_SUFFIXES = (".nii", ".gii", ".npy", *HDF5_SUFFIXES)

_SECONDS = {"msec": 1e-3, "usec": 1e-6}
_NIFTI2_BYTES = 540
_CIFTI_INTENTS = range(3000, 3100)
# The Huth lab keeps a test story's single listenings beside their mean.
_REPEATS = "individual_repeats"


@dataclass(frozen=True)
class Scan:
    repeats: Sequence[Vectors]  # (volumes, voxels) each.
    space: Space
    tr: float | None = None  # In seconds, as the header has it.
    names: dict[int, str] = field(default_factory=dict)  # Of the values, if the file is an atlas that names them.


def read_scan(
    files: Sequence[InputFile], mask: Volume | None = None, mask_name: str = "", encoding: str | None = None
) -> Scan:
    """Return the values in a scan, with the space that they lie in.

    files: one, or a GIFTI for each hemisphere. A NIfTI file is cut down to `mask`, which must share its grid.
    """
    if files[0].suffix == ".gii":
        return _gifti(files)
    if files[0].suffix in TEXT_SUFFIXES:
        names, values = read_columns(files[0], encoding, "region")
        return Scan([values.astype(np.float32)], Regions(names))
    with _decoding(files[0]) as stream:
        if files[0].suffix == ".nii":
            return _nifti(stream, files[0], mask, mask_name)
        return _channels(stream if stream.seekable() else io.BytesIO(stream.read()), files[0])


def read_mask(files: Sequence[InputFile]) -> Volume:
    """Return the voxels that are in all of `files`."""
    common: Volume | None = None
    for file in files:
        scan = read_scan([file], common, str(files[0].location))
        if not isinstance(scan.space, Volume) or len(scan.repeats[0]) != 1:
            raise InputError(f"{file.location} is not a mask.\nPass a 3D NIfTI file that is not zero in the brain.")
        mask = scan.space.mask.copy()
        mask[scan.space.mask] = np.nan_to_num(scan.repeats[0][0]) != 0
        common = Volume(mask, scan.space.header)
    if not common or not common.count:
        raise InputError(f"{files[0].location} leaves no voxel.\nPass a mask that is not zero in the brain.")
    return common


@contextmanager
def _decoding(file: InputFile) -> Iterator[io.BufferedReader]:
    from nibabel.spatialimages import HeaderDataError
    from nibabel.wrapstruct import WrapStructError

    with open_plain(file.location) as stream:
        try:
            yield stream
        except (
            ValueError,
            EOFError,
            IndexError,
            OSError,
            ExpatError,
            zlib.error,
            HeaderDataError,
            WrapStructError,
        ) as error:
            if isinstance(error, InputError) or getattr(error, "errno", None) or "AWS" in str(error):
                raise
            raise InputError(f"{file.location} is cut short or damaged ({error}).\nCopy or export it again.") from None
    file.require_unchanged()


def _nifti(stream: io.BufferedReader, file: InputFile, mask: Volume | None, mask_name: str) -> Scan:
    import nibabel

    head = stream.read(4)
    second = _NIFTI2_BYTES in (int.from_bytes(head, "little"), int.from_bytes(head, "big"))
    kind: Any = nibabel.Nifti2Header if second else nibabel.Nifti1Header
    head += stream.read(kind.sizeof_hdr - 4)
    header = kind(head)
    if header["intent_code"] in _CIFTI_INTENTS or (second and header.get_data_shape()[:4] == (1, 1, 1, 1)):
        return _cifti(nibabel.Cifti2Image.from_bytes(head + stream.read()))
    shape = (*header.get_data_shape(), 1, 1, 1)
    dtype = header.get_data_dtype()
    if math.prod(shape[4:]) > 1 or dtype.kind not in "iuf":
        raise InputError(
            f"{file.location} is {dtype} of shape {shape[:-3]}.\nPass real numbers in three or four dimensions."
        )
    if mask and (mask.mask.shape != shape[:3] or not np.allclose(mask.affine, header.get_best_affine(), atol=0.01)):
        raise InputError(
            f"{file.location} has {describe_grid(shape, header.get_best_affine())}, but {mask_name} has "
            f"{describe_grid(mask.mask.shape, mask.affine)}.\nResample one to the other's grid."
        )
    space = mask or Volume(np.ones(shape[:3], bool), header)
    chosen = np.ravel_multi_index(np.nonzero(space.mask), shape[:3], order="F")
    size = math.prod(shape[:3])
    stream.read(max(4, int(header["vox_offset"]) - len(head)))
    values = np.empty((shape[3], len(chosen)), np.float32)
    for volume in values:
        volume[:] = np.frombuffer(stream.read(size * dtype.itemsize), dtype, size)[chosen]
    slope, intercept = header.get_slope_inter()
    if slope is not None:
        values *= slope
        values += intercept or 0
    return Scan([values], space, float(header["pixdim"][4]) * _SECONDS.get(header.get_xyzt_units()[1], 1))


def _cifti(image: Any) -> Scan:
    rows = image.header.get_axis(0)
    names = {int(key): str(name) for key, (name, _) in rows.label[0].items()} if hasattr(rows, "label") else {}
    values = np.asarray(image.dataobj).astype(np.float32)
    return Scan([values], Grayordinates(image.header.get_axis(1)), getattr(rows, "step", None), names)


def _gifti(files: Sequence[InputFile]) -> Scan:
    import nibabel

    images = []
    parts = []
    for file in files:
        with _decoding(file) as stream:
            images.append(nibabel.GiftiImage.from_bytes(stream.read()))
            parts.append(np.column_stack([array.data for array in images[-1].darrays]).T.astype(np.float32))
    if len(parts[0]) != len(parts[-1]):
        raise InputError(
            f"{files[0].location} has {len(parts[0])} volumes, but {files[1].location} has {len(parts[1])}.\n"
            "Pass the two hemispheres of one run."
        )
    step = images[0].darrays[0].meta.get("TimeStep", images[0].meta.get("TimeStep"))
    names = {key: name for image in images for key, name in image.labeltable.get_labels_as_dict().items()}
    return Scan([np.hstack(parts)], Surface.of(images), float(step) if step else None, names)


def _channels(stream: Any, file: InputFile) -> Scan:
    import h5py

    values: NDArray[Any]
    if file.suffix == ".npy":
        values = np.load(stream)
        tr = None
    else:
        with h5py.File(stream) as content:
            arrays = [name for name, each in content.items() if isinstance(each, h5py.Dataset)]
            name = next(
                (name for name in (_REPEATS, "data") if name in arrays), arrays[0] if len(arrays) == 1 else None
            )
            if not name:
                raise InputError(f"{file.location} has the arrays {arrays}.\nCall the responses `data`.")
            values = content[name][()]
            tr = next((content.attrs[key] for key in ("tr", "TR") if key in content.attrs), None)
    if values.dtype.kind not in "iufb" or not 1 <= values.ndim <= 3:
        raise InputError(
            f"{file.location} is {values.dtype} of shape {values.shape}.\nStore numbers as (volumes, voxels)."
        )
    repeats = values.astype(np.float32, copy=False).reshape(-1, *np.atleast_2d(values).shape[-2:])
    return Scan(list(repeats), Channels(repeats.shape[2], file.suffix), None if tr is None else float(np.ravel(tr)[0]))
