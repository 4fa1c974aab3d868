"""COCO's JSON: polygons and run lengths, or boxes where an object has neither."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from spanwise.storage.errors import bad_record
from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.sample import Mask, Reading, Sample
from spanwise.storage.readers.formats.files import InputFile

Item = TypeVar("Item")


def is_coco(fields: dict[str, Any]) -> bool:
    """Return whether a JSON object is a COCO data set."""
    return all(isinstance(fields.get(key), list) for key in ("images", "annotations"))


def read_coco(file: InputFile, content: dict[str, Any], reading: Reading, images: ImageFinder) -> list[Sample]:
    """Return a sample for each image, with a mask for each of its annotations."""
    level = "supercategory" if reading.supercategories else "name"

    def each(section: str, read: Callable[[dict[str, Any]], Item]) -> Iterator[Item]:
        for number, entry in enumerate(content.get(section) or ()):
            try:
                yield read(entry)
            except (ValueError, KeyError, TypeError) as error:
                if not reading.skip_bad_records:
                    problem = f"it has no {error}" if isinstance(error, KeyError) else error
                    raise bad_record(f"{file.location}, {section}[{number}]", problem) from None
                reading.left_out["bad"] += 1

    def annotation(entry: dict[str, Any]) -> tuple[str, Mask]:
        image = str(entry["image_id"])
        category = str(entry["category_id"])
        if image not in sizes or category not in names:
            raise ValueError(f"there is no image {image}" if image not in sizes else f"there is no category {category}")
        return image, Mask(names[category], _segmentation(entry, *sizes[image]))

    def sample(entry: dict[str, Any]) -> Sample:
        name = str(entry["file_name"])
        key = str(entry["id"])
        return Sample(name, image=images.find(name, file), masks=tuple(masks[key]), size=sizes[key])

    names = dict(each("categories", lambda entry: (str(entry["id"]), str(entry[level]).strip())))
    sizes = dict(each("images", lambda entry: (str(entry["id"]), (int(entry["width"]), int(entry["height"])))))
    masks = defaultdict(list)
    for image, mask in each("annotations", annotation):
        masks[image].append(mask)
    return list(each("images", sample))


def _segmentation(entry: dict[str, Any], width: int, height: int) -> Any:
    """Check all that pycocotools takes on trust."""
    given = entry.get("segmentation")
    if isinstance(given, dict):
        counts = given["counts"]
        runs = _unpacked(counts) if isinstance(counts, str) else [int(run) for run in counts]
        if list(given["size"]) != [height, width] or sum(runs) != height * width or min(runs) < 0:
            raise ValueError(f"its run lengths cover {sum(runs)} pixels of {given['size']}, not {[height, width]}")
        return {"size": [height, width], "counts": runs}
    polygons = [given] if given and not isinstance(given[0], list) else given or []
    if not (polygons := [[float(value) for value in polygon] for polygon in polygons if len(polygon) >= 6]):
        x, y, w, h = map(float, entry["bbox"])
        polygons = [[x, y, x + w, y, x + w, y + h, x, y + h]]
    reach = 10 * max(width, height)
    if any(len(points) % 2 or not all(math.fabs(value) <= reach for value in points) for points in polygons):
        raise ValueError("a polygon is not pairs of coordinates near the image")
    return polygons


def _unpacked(counts: str) -> list[int]:
    """Decode compressed run lengths: five bits a character, and from the fourth on a difference from two runs back."""
    runs: list[int] = []
    value = 0
    shift = 0
    for code in (ord(character) - 48 for character in counts):
        value = value | (code & 0x1F) << shift
        shift = shift + 5
        if not code & 0x20:
            value -= (code & 0x10) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
