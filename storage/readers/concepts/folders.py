"""Folders of images, with a mask file for each concept, one for all concepts, or only a folder for each label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.images import COLOUR, mask_values, open_image, require_size
from spanwise.storage.readers.concepts.sample import Mask, Sample, Split, split_of
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import UnreadableFileError

_MASK_FOLDER = re.compile(r"masks?|segmentations?|segmentationclass|annotations", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[._-]mask$", re.IGNORECASE)
_LAST_WORD = re.compile(r"[._-]")
# In a mask with a value for each concept, this one marks the borders that Pascal VOC leaves unlabelled.
_VOID = 255


def is_mask(file: InputFile) -> bool:
    """Return whether an image's name, or its folder's, says that it is a mask."""
    return bool(_MASK_ENDING.search(_stem(file))) or any(map(_MASK_FOLDER.fullmatch, _folders(file)))


def read_folders(files: Sequence[InputFile]) -> list[Sample]:
    """Return a sample for each image: with its masks, or else labelled with its folder's name."""
    images = [file for file in files if not is_mask(file)]
    if len(images) == len(files):
        if len({image.location.parent.name for image in images}) < 2:
            raise InputError(
                f"the images in {images[0].location.parent} have no labels.\n"
                "Add a COCO file, a table, a folder masks/CONCEPT/ for each concept, or sort them into folders."
            )
        return [Sample(f.name, image=f, labels=frozenset([f.location.parent.name]), split=_split(f)) for f in images]
    by_stem = defaultdict(list)
    masks = defaultdict(list)
    for image in images:
        by_stem[_stem(image)].append(image)
    for file in filter(is_mask, files):
        image, concept = _owner(file, by_stem)
        masks[image].append(Mask(concept, file=file))
    return [Sample(image.name, image=image, masks=tuple(masks[image]), split=_split(image)) for image in images]


def inspect_image(sample: Sample, skip_bad: bool) -> dict[str, Any] | None:
    """Decode a sample's files, and return their checksums, its size and the values in its masks."""
    assert sample.image
    try:
        size = open_image(sample.image.location).size
        masks = []
        require_size(sample.image.location, size, sample.size or size, "its entry in the COCO file")
        for file in (mask.file.location for mask in sample.masks if mask.file):
            values = mask_values(file)
            require_size(sample.image.location, size, (values.shape[1], values.shape[0]), file)
            masks.append({"digest": file.checksum(), "values": np.unique(values[values != 0]).tolist()})
    except UnreadableFileError:
        if skip_bad:
            return None
        raise
    return {"digest": sample.image.location.checksum(), "size": size, "masks": masks}


def inspected(sample: Sample, inspection: dict[str, Any], names: Sequence[str]) -> Sample:
    """Complete a sample with what `inspect_image` found. `names` are those of the values 0, 1, ... in a mask."""
    masks = [mask for mask in sample.masks if not mask.file]
    for mask, read in zip((mask for mask in sample.masks if mask.file), inspection["masks"], strict=True):
        mask = replace(mask, digest=read["digest"])
        values = read["values"]
        if mask.concept:
            masks += [mask] * bool(values)
        elif values == [_VOID] and not names:
            masks.append(replace(mask, concept="mask"))
        elif _VOID in values and not names and mask.file:
            raise InputError(
                f"{mask.file.location} has {_VOID} and other values, which may be classes or soft edges.\n"
                "Name the classes in labels.txt, or put the masks of one concept in masks/CONCEPT/."
            )
        else:
            masks += [replace(mask, concept=_name(mask, v, names), value=v) for v in values if v != _VOID]
    return replace(sample, masks=tuple(masks), digest=inspection["digest"], size=tuple(inspection["size"]))


def _name(mask: Mask, value: int, names: Sequence[str]) -> str:
    if value >= COLOUR:
        return f"#{value - COLOUR:06x}"
    if names and value >= len(names) and mask.file:
        raise InputError(
            f"{mask.file.location} has the value {value}, but the list of names has {len(names)} lines.\n"
            "Give each value a line in labels.txt, starting with 0, the background."
        )
    return names[value] if names else str(value)


def _owner(mask: InputFile, images: dict[str, list[InputFile]]) -> tuple[InputFile, str | None]:
    """Pair masks/cat/x.png and masks/x_cat.png with x.jpg as `cat`, and masks/x.png with it as no one concept."""
    stem = _MASK_ENDING.sub("", _stem(mask))
    folder = mask.location.parent.name
    inside = any(map(_MASK_FOLDER.fullmatch, _folders(mask)[:-1]))
    is_split = split_of(replace(mask, name="", dataset=folder))
    readings = [(stem, folder if inside and not is_split else None)]
    readings += [(stem[: gap.start()], stem[gap.end() :]) for gap in reversed(list(_LAST_WORD.finditer(stem)))]
    for name, concept in readings:
        candidates = images.get(name, [])
        candidates = (
            candidates if len(candidates) < 2 else [image for image in candidates if _split(image) == _split(mask)]
        )
        if len(candidates) == 1:
            return candidates[0], concept
    raise InputError(
        f"the mask {mask.location} belongs to no one image.\nName it as its image, and give no two images one name."
    )


def _split(file: InputFile) -> Split | None:
    return split_of(replace(file, name=file.name.rpartition("/")[0]))


def _stem(file: InputFile) -> str:
    return file.name.rpartition("/")[2].rpartition(".")[0]


def _folders(file: InputFile) -> list[str]:
    return [*file.dataset.split("/")[-1:], *file.name.split("/")[:-1]]
