"""Where a response's columns lie in the brain, and how to write a value for each in the input's own format."""

from __future__ import annotations

import csv
import gzip
import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.keys import checksum

_HEMISPHERE = "AnatomicalStructurePrimary"


class Space(ABC):
    @property
    @abstractmethod
    def count(self) -> int:
        """The number of columns in a response."""

    @abstractmethod
    def describe(self) -> str:
        """Return a text that two spaces share exactly when their columns mean the same."""

    @abstractmethod
    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map's files, by the ending of their names."""

    def coordinates(self) -> dict[str, Any]:
        """Return those columns of `voxel_scores` that say where each voxel is."""
        return {}

    def shared_places(self) -> NDArray[np.int64]:
        """Return a rising number for each column, which is the same place for all people with this `frame`."""
        return np.arange(self.count)

    @property
    def frame(self) -> str | None:
        """A text that people share if their columns can be compared, or None if that cannot be known."""
        return self.describe()

    def template(self) -> dict[str, bytes]:
        """Return the files from which `load_space` makes this space again."""
        return self.encode(np.ones(self.count, np.float32))


@dataclass(frozen=True)
class Channels(Space):
    """Columns with no place: those of an HDF5 or a NumPy file."""

    columns: int
    suffix: str

    @property
    def count(self) -> int:
        """The number of columns."""
        return self.columns

    def describe(self) -> str:
        """Return the number of columns, as text."""
        return f"{self.columns:,} columns"

    @property
    def frame(self) -> None:
        """None, since such columns are usually each person's own voxels or components."""

    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map as a NumPy or an HDF5 file."""
        import h5py

        buffer = io.BytesIO()
        if self.suffix == ".npy":
            np.save(buffer, values)
        else:
            with h5py.File(buffer, "w") as file:
                file["data"] = values
        return {self.suffix: buffer.getvalue()}


@dataclass(frozen=True)
class Regions(Space):
    """Columns that are each the time course of a named region."""

    names: Sequence[str]

    @property
    def count(self) -> int:
        """The number of regions."""
        return len(self.names)

    def describe(self) -> str:
        """Return the number of regions with the first names and a checksum of all, as text."""
        listed = ", ".join(self.names[:3]) + ", ..." * (self.count > 3)
        return f"{self.count:,} regions ({listed}; {checksum(repr(list(self.names)).encode())[:8]})"

    def coordinates(self) -> dict[str, Any]:
        """Return each column's region."""
        return {"region": list(self.names)}

    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map as a table, with the names above one row."""
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows([self.names, map(str, values)])
        return {".tsv": text.getvalue().encode()}


@dataclass(frozen=True)
class Volume(Space):
    """The voxels of a mask, in the order of `numpy.nonzero`."""

    mask: NDArray[np.bool_]
    header: Any

    @property
    def count(self) -> int:
        """The number of voxels in the mask."""
        return int(self.mask.sum())

    @property
    def affine(self) -> NDArray[np.float64]:
        """The (4, 4) map from a voxel's indices to millimetres."""
        return np.asarray(self.header.get_best_affine())

    def describe(self) -> str:
        """Return the grid and the mask, as text."""
        chosen = checksum(np.packbits(self.mask).tobytes())[:8]
        return f"{describe_grid(self.mask.shape, self.affine)}, {self.count:,} in the mask ({chosen})"

    def coordinates(self) -> dict[str, Any]:
        """Return each voxel's indices, and its place in millimetres."""
        return _voxel_columns(np.argwhere(self.mask), self.affine)

    def shared_places(self) -> NDArray[np.int64]:
        """Return each voxel's number in the whole grid."""
        return np.flatnonzero(self.mask)

    @property
    def frame(self) -> str:
        """The grid, whatever the mask."""
        return describe_grid(self.mask.shape, self.affine)

    def image(self, values: Vectors, outside: float = 0) -> Any:
        """Return a map as nibabel's image, with `outside` beyond the mask."""
        import nibabel

        filled = np.full(self.mask.shape, outside, np.float32)
        filled[self.mask] = values
        image = nibabel.Nifti1Image(filled, self.affine)
        image.set_sform(*self.header.get_sform(coded=True))
        image.set_qform(*self.header.get_qform(coded=True))
        image.header.set_xyzt_units(self.header.get_xyzt_units()[0])
        return image

    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map as a NIfTI file, with `outside` beyond the mask."""
        return {".nii.gz": gzip.compress(self.image(values, outside).to_bytes(), 1, mtime=0)}


@dataclass(frozen=True)
class Grayordinates(Space):
    axis: Any  # CIFTI's axis of brain models, or of parcels.

    @property
    def count(self) -> int:
        """The number of grayordinates, or of parcels."""
        return len(self.axis)

    def describe(self) -> str:
        """Return the number of columns with a checksum of their places, as text."""
        chosen = checksum(repr([list(column) for column in self.coordinates().values()]).encode())[:8]
        return f"{self.count:,} CIFTI columns ({chosen})"

    def coordinates(self) -> dict[str, Any]:
        """Return each column's structure, and its vertex or its voxel."""
        columns = {"structure": [str(name).removeprefix("CIFTI_STRUCTURE_").lower() for name in self.axis.name]}
        if not hasattr(self.axis, "vertex"):
            return columns
        on_surface = self.axis.surface_mask
        affine = np.eye(4) if self.axis.affine is None else self.axis.affine
        places = {"vertex": np.where(on_surface, self.axis.vertex, np.nan)}
        places |= {n: np.where(on_surface, np.nan, v) for n, v in _voxel_columns(self.axis.voxel, affine).items()}
        return columns | {name: values.tolist() for name, values in places.items()}

    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map as a CIFTI file of scalars."""
        from nibabel import cifti2

        dense = hasattr(self.axis, "vertex")
        image = cifti2.Cifti2Image(values[None], (cifti2.ScalarAxis(["spanwise"]), self.axis))
        image.nifti_header.set_intent("ConnDenseScalar" if dense else "ConnParcelScalr")
        return {".dscalar.nii" if dense else ".pscalar.nii": image.to_bytes()}


@dataclass(frozen=True)
class Surface(Space):
    """The vertices of one GIFTI file, or of the left one and then the right."""

    sizes: Sequence[int]
    structures: Sequence[str]

    @property
    def count(self) -> int:
        """The number of vertices."""
        return sum(self.sizes)

    def describe(self) -> str:
        """Return each hemisphere's number of vertices, as text."""
        return " and ".join(f"{size:,} vertices" for size in self.sizes)

    def coordinates(self) -> dict[str, Any]:
        """Return each column's hemisphere and vertex."""
        vertices = np.concatenate([np.arange(size) for size in self.sizes])
        return {
            "structure": [name or None for name in np.repeat(self.structures, self.sizes).tolist()],
            "vertex": vertices,
        }

    def encode(self, values: Vectors, outside: float = 0) -> dict[str, bytes]:
        """Return a map as a GIFTI file for each hemisphere."""
        from nibabel import gifti

        endings = [".func.gii"] if len(self.sizes) == 1 else [".L.func.gii", ".R.func.gii"]
        files = {}
        for ending, of_hemisphere, name in zip(
            endings, np.split(values, self.sizes[:-1]), self.structures, strict=True
        ):
            meta = gifti.GiftiMetaData({_HEMISPHERE: name} if name else {})
            files[ending] = gifti.GiftiImage(meta=meta, darrays=[gifti.GiftiDataArray(of_hemisphere)]).to_bytes()
        return files

    @classmethod
    def of(cls, images: Sequence[Any]) -> Surface:
        """Return the surface of one GIFTI image, or of the left and the right one."""
        sides = ("CortexLeft", "CortexRight") if len(images) == 2 else ("",)
        names = [image.meta.get(_HEMISPHERE, side) for image, side in zip(images, sides, strict=True)]
        return cls([len(image.darrays[0].data) for image in images], names)


def load_space(files: Mapping[str, bytes]) -> Space:
    """Return the space whose `template` is `files`."""
    import h5py
    import nibabel

    ending, data = min(files.items())
    if ending == ".tsv":
        return Regions(next(csv.reader(io.StringIO(data.decode()), delimiter="\t")))
    if ending.endswith(".gii"):
        return Surface.of([nibabel.GiftiImage.from_bytes(files[name]) for name in sorted(files)])
    if ending.endswith("scalar.nii"):
        return Grayordinates(nibabel.Cifti2Image.from_bytes(data).header.get_axis(1))
    if ending == ".nii.gz":
        image = nibabel.Nifti1Image.from_bytes(gzip.decompress(data))
        return Volume(np.asarray(image.dataobj) != 0, image.header)
    return Channels(len(np.load(io.BytesIO(data)) if ending == ".npy" else h5py.File(io.BytesIO(data))["data"]), ending)


def describe_grid(shape: Sequence[int], affine: NDArray[np.float64]) -> str:
    """Return a grid's shape and its affine, as text."""
    rows = "; ".join(" ".join(f"{value + 0:g}" for value in row) for row in affine[:3].round(2))
    return f"{' x '.join(map(str, shape[:3]))} voxels with the affine [{rows}]"


def _voxel_columns(voxels: NDArray[Any], affine: NDArray[np.float64]) -> dict[str, Any]:
    millimetres = voxels @ affine[:3, :3].T + affine[:3, 3]
    return dict(zip("ijkxyz", (*voxels.T, *millimetres.T), strict=True))
