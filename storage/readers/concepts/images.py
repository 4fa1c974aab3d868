"""Finding images, and reading their pixels and masks."""

from __future__ import annotations

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.sample import Mask, split_of
from spanwise.storage.readers.formats.files import InputFile, find_files
from spanwise.storage.readers.formats.streams import UnreadableFileError, open_plain

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
COLOUR = 1 << 24


class ImageFinder:
    """Finds the images that a table or a COCO file names: among the user's arguments, or else near that file."""

    def __init__(self, files: Iterable[InputFile], workspace: Location | None) -> None:
        self._by_name = defaultdict[str, list[InputFile]](list)
        self._searched = set[str]()
        self._workspace = workspace
        self._add(files)

    def find(self, name: str, source: InputFile) -> InputFile:
        """Return the image that `source` calls `name`. Raise ValueError unless there is exactly one."""
        wanted = "/" + name.replace("\\", "/").removeprefix("./").lstrip("/")
        folder = source.location.parent
        folder = folder.parent if folder.name.lower() == "annotations" else folder
        if not self._matching(wanted) and folder.uri not in self._searched:
            self._searched.add(folder.uri)
            self._add(find_files([folder.uri], self._workspace))
        candidates = self._matching(wanted)
        for near in (
            [file for file in candidates if file.location.uri == source.location.parent.uri + wanted],
            [file for file in candidates if split_of(file) == split_of(source)],
            candidates,
        ):
            if len(near) == 1:
                return near[0]
        if candidates:
            raise ValueError(f"the image {name!r} could be {candidates[0].location} or {candidates[1].location}")
        raise ValueError(f"the image {name!r} is not under {folder}, nor among the paths given")

    def _matching(self, wanted: str) -> list[InputFile]:
        return [file for file in self._by_name[wanted.rpartition("/")[2]] if file.location.uri.endswith(wanted)]

    def _add(self, files: Iterable[InputFile]) -> None:
        for file in files:
            alike = self._by_name[file.location.name]
            if file.suffix in IMAGE_SUFFIXES and all(file.location != other.location for other in alike):
                alike.append(file)


def open_image(file: Location) -> Image:
    """Decode an image, turned as its EXIF data says that it is shown."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with open_plain(file) as stream:
        data = stream.read()
    try:
        return ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise UnreadableFileError(
            f"{file} cannot be read as an image ({reason}).\nReplace it, or pass --skip-bad-records to leave it out."
        ) from None


def as_rgb(image: Image) -> Image:
    """Put what is transparent on white, and scale 16 bits to 8, which Pillow would clip."""
    from PIL import Image

    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def mask_values(file: Location) -> NDArray[Any]:
    """Return a mask file's (height, width) values. A palette gives indices, and a colour is `COLOUR` + 0xRRGGBB."""
    image = open_image(file)
    if file.name.lower().endswith((".jpg", ".jpeg")):  # JPEG rings around every edge.
        return np.asarray((np.asarray(image.convert("RGB")).max(axis=2) > 127) * 255)
    if len(image.getbands()) == 1:
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
    else:
        channels = np.asarray(image.convert("RGBA"))
        colours = channels[..., :3] * (channels[..., 3:] > 0)
        values = colours[..., 0] if (colours == colours[..., :1]).all() else COLOUR + colours @ [65536, 256, 1]
        values = values * colours.any(axis=2)
    return values.astype(np.int64)


def mask_pixels(masks: Sequence[Mask], size: tuple[int, int]) -> NDArray[np.bool_]:
    """Return the union of `masks`, as (height, width)."""
    width, height = size
    union = np.zeros((height, width), bool)
    for mask in masks:
        if mask.file:
            values = _recent_values(mask.file.location, mask.digest)
            union |= values != 0 if mask.value is None else values == mask.value
        else:
            union |= _decode(mask.segmentation, height, width)
    return union


def require_size(image: Location, size: tuple[int, int], expected: tuple[int, int], other: object) -> None:
    """Refuse an image whose width and height are not those that `other` labels."""
    if size != expected:
        raise InputError(
            f"{image} is {size[0]} x {size[1]} pixels as it is shown, but {other} is for {expected[0]} x "
            f"{expected[1]}.\nUse the image that was labelled, or scale its labels with it."
        )


@lru_cache(maxsize=1)
def _recent_values(file: Location, _digest: str) -> NDArray[Any]:
    """One file often holds the masks of all an image's concepts."""
    return mask_values(file)


def _decode(segmentation: Any, height: int, width: int) -> NDArray[np.bool_]:
    from pycocotools import mask as coco

    runs = coco.frPyObjects(segmentation, height, width)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Its arrays predate NumPy 2.
        return np.asarray(coco.decode(coco.merge(runs) if isinstance(runs, list) else runs), bool)
