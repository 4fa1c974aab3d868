"""What public segmentation sets keep beside their images: lists of classes and splits, and labels for other tasks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from spanwise.storage.readers.concepts.images import COLOUR, IMAGE_SUFFIXES
from spanwise.storage.readers.concepts.sample import Split, split_named
from spanwise.storage.readers.formats.contents import read_head, read_table, read_text
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import Record

_VOC_CLASSES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_VOC_MASKS = re.compile(r".*/SegmentationClass(Aug)?/[^/]+", re.IGNORECASE)
_VOC_OTHERS = re.compile(r".*/(Annotations/[^/]+\.xml|ImageSets/.+|SegmentationObject/[^/]+)", re.IGNORECASE)
_VOC_SPLIT = re.compile(r".*/ImageSets/Segmentation/(train|val|test)\.txt", re.IGNORECASE)
_ADE_CLASSES = re.compile(r"objectInfo\d+\.(txt|csv)", re.IGNORECASE)
_ADE_OTHERS = re.compile(r".*/(sceneCategories\.txt|annotations_instance/.+)", re.IGNORECASE)
_PAIRS = re.compile(r"\s*\S+\.(png|jpe?g)\s+\S+\.png\s", re.IGNORECASE)  # CamVid lists each image with its mask.


@dataclass(frozen=True)
class Layout:
    files: list[InputFile]  # The images, their masks, and whatever was not recognised.
    names: dict[int, str] = field(default_factory=dict)  # Of the masks' values.
    splits: dict[str, Split] = field(default_factory=dict)  # By an image's name, without its suffix.
    is_voc: bool = False  # Then an image without a mask has not been labelled, and 255 is no class.


def find_layout(files: Sequence[InputFile], encoding: str | None) -> Layout:
    """Return `files` without those that Pascal VOC, ADE20K and CamVid add to images and masks, and what those say."""
    if not any(file.suffix in IMAGE_SUFFIXES for file in files):
        return Layout(list(files))
    is_voc = any(_VOC_MASKS.fullmatch(file.location.uri) for file in files)
    kept = []
    names: dict[int, str] = {}
    splits: dict[str, Split] = {}
    for file in files:
        path = file.location.uri
        if is_voc and (listed := _VOC_SPLIT.fullmatch(path)) and (split := split_named(listed[1])):
            splits |= dict.fromkeys(read_text(file, encoding).split(), split)
        elif _ADE_CLASSES.fullmatch(file.location.name):
            names = {0: "unlabelled"} | dict(read_table(file, encoding).convert(_numbered_class))
        elif file.location.name.lower() == "class_dict.csv":
            names = dict(read_table(file, encoding).convert(_coloured_class))
        elif not ((is_voc and _VOC_OTHERS.fullmatch(path)) or _ADE_OTHERS.fullmatch(path) or _is_pairs(file, encoding)):
            kept.append(file)
    # Many sets borrow the layout, with classes of their own. The real one names its images after their year.
    stems = [PurePosixPath(file.name).stem for file in kept if _VOC_MASKS.fullmatch(file.location.uri)]
    if is_voc and len(kept) < len(files) and all(re.fullmatch(r"(20\d\d_)?\d{6}", stem) for stem in stems):
        names = names or dict(enumerate(_VOC_CLASSES.split()))
    return Layout(kept, names, splits, is_voc)


def _is_pairs(file: InputFile, encoding: str | None) -> bool:
    return file.suffix == ".txt" and bool(_PAIRS.match(read_head(file, encoding) + "\n"))


def _cells(record: Record, *columns: str) -> list[str]:
    cells = {name.strip().lower(): record.cell(name).strip() for name in record.fields}
    if absent := [column for column in columns if not cells.get(column)]:
        raise ValueError(f"the class has no {absent[0]}")
    return [cells[column] for column in columns]


def _numbered_class(record: Record) -> tuple[int, str]:
    """A class has several names, such as `building, edifice`. Some share their first, so all are kept."""
    number, name = _cells(record, "idx", "name")
    return int(number), "/".join(re.split(r"\s*[,;]\s*", name))


def _coloured_class(record: Record) -> tuple[int, str]:
    name, *channels = _cells(record, "name", "r", "g", "b")
    colour = int.from_bytes(bytes(map(int, channels)))
    return COLOUR + colour if colour else 0, name
