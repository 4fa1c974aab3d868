"""Folders of images, with a mask file for each concept, one for all concepts, or only a folder for each label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.images import mask_values, open_image, require_size
from spanwise.storage.readers.concepts.mask_classes import MaskClasses
from spanwise.storage.readers.concepts.sample import Mask, Reading, Sample, Split, split_of
from spanwise.storage.readers.concepts.segmentation_sets import Layout
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.streams import UnreadableFileError

_MASK_FOLDER = re.compile(r"masks?|segmentations?|segmentationclass(aug)?|annotations", re.IGNORECASE)
# Such as `trainannot` and `val_labels`. A class could be called so too, so the files must also be named after images.
_SIBLING_FOLDER = re.compile(r"annot(ation)?s?|(?<![a-z])(labels?|masks?|gt|segs?)(?![a-z])", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[._-]mask$", re.IGNORECASE)
_SIBLING_ENDING = re.compile(r"[._-](l|gt|seg|labels?)$", re.IGNORECASE)
_LAST_WORD = re.compile(r"[._-]")


def read_folders(files: Sequence[InputFile], layout: Layout, reading: Reading) -> list[Sample]:
    """Return a sample for each image: with its masks, or else labelled with its folder's name."""
    mask_files = _find_masks(files)
    images = [file for file in files if file not in mask_files]
    if not mask_files:
        if len({image.location.parent.name for image in images}) < 2:
            raise InputError(
                f"the images in {images[0].location.parent} have no labels.\n"
                "Pass the folder that also holds their masks, add a COCO file or a table, or sort them into folders."
            )
        return [Sample(f.name, image=f, labels=frozenset([f.location.parent.name]), split=_split(f)) for f in images]
    by_stem = defaultdict(list)
    masks = defaultdict(list)
    for image in images:
        by_stem[_stem(image)].append(image)
    for file in (file for file in files if file in mask_files):
        image, concept = _owner(file, by_stem)
        masks[image].append(Mask(concept, file=file))
    # An image without a mask is a negative, unless its whole split has none, as a benchmark's test split.
    splits = {image: layout.splits.get(_stem(image)) or _split(image) for image in images}
    with_masks = {None, *(splits[image] for image in masks)}
    labelled = [image for image in images if image in masks or (splits[image] in with_masks and not layout.is_voc)]
    reading.left_out.update(["unlabelled"] * (len(images) - len(labelled)))
    return [Sample(image.name, image=image, masks=tuple(masks[image]), split=splits[image]) for image in labelled]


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
            masks.append({"digest": file.checksum(), "values": np.unique(values).tolist()})
    except UnreadableFileError:
        if skip_bad:
            return None
        raise
    return {"digest": sample.image.location.checksum(), "size": size, "masks": masks}


def inspected(sample: Sample, inspection: dict[str, Any], classes: MaskClasses) -> Sample:
    """Return a sample completed with what `inspect_image` found."""
    digests = (read["digest"] for read in inspection["masks"])
    masks = tuple(replace(mask, digest=next(digests)) if mask.file else mask for mask in sample.masks)
    sample = replace(sample, masks=masks, digest=inspection["digest"], size=tuple(inspection["size"]))
    return classes.complete(sample, [read["values"] for read in inspection["masks"]])


def _find_masks(files: Sequence[InputFile]) -> set[InputFile]:
    """Return the images whose names, or whose folders' names, say that they are masks."""
    named = {f for f in files if _MASK_ENDING.search(_stem(f)) or any(map(_MASK_FOLDER.fullmatch, _folders(f)))}
    if named:
        return named
    # The folder that all of them share says nothing, whatever it is called.
    shared = set(_folders(files[0])).intersection(*map(_folders, files))
    siblings = {file for file in files if any(map(_SIBLING_FOLDER.search, set(_folders(file)) - shared))}
    stems = {_stem(file) for file in files if file not in siblings}
    paired = sum(not stems.isdisjoint([_stem(file), _SIBLING_ENDING.sub("", _stem(file))]) for file in siblings)
    return siblings if 2 * paired > len(siblings) else set()


def _owner(mask: InputFile, images: dict[str, list[InputFile]]) -> tuple[InputFile, str | None]:
    """Pair masks/cat/x.png and masks/x_cat.png with x.jpg as `cat`, and masks/x.png with it as no one concept."""
    stem = _MASK_ENDING.sub("", _stem(mask))
    folder = mask.location.parent.name
    inside = any(map(_MASK_FOLDER.fullmatch, _folders(mask)[:-1]))
    is_split = split_of(replace(mask, name="", dataset=folder))
    readings = [(stem, folder if inside and not is_split else None)]
    if not any(map(_MASK_FOLDER.fullmatch, _folders(mask))):
        readings.append((_SIBLING_ENDING.sub("", stem), None))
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
    folder = _SIBLING_FOLDER.sub("", file.name.rpartition("/")[0])
    return split_of(replace(file, name=folder, dataset=_SIBLING_FOLDER.sub("", file.dataset).strip("_- ")))


def _stem(file: InputFile) -> str:
    return file.name.rpartition("/")[2].rpartition(".")[0]


def _folders(file: InputFile) -> list[str]:
    return [*file.dataset.split("/")[-1:], *file.name.split("/")[:-1]]
