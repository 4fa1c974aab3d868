"""COCO's JSON: polygons and run lengths, or boxes where an object has neither."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from spanwise.storage.readers.concepts.images import ImageFinder
from spanwise.storage.readers.concepts.sample import Mask, Reading, Sample
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import bad_record
from spanwise.storage.readers.formats.values import as_text

Item = TypeVar("Item")

_OTHER_TASK = re.compile(r".*/((captions|person_keypoints|image_info|stuff|panoptic)_[^/]*\.json|deprecated-[^/]*/.*)")
_YEAR = re.compile(r"20\d\d")  # Every official folder of images has one in its name.
_OFFICIAL = re.compile(r"instances_((?:train|val)20\d\d)\.json")


def without_other_tasks(files: Sequence[InputFile]) -> list[InputFile]:
    """Return `files` without COCO's captions, keypoints and the like, where its instances are among them."""
    has_instances = any(file.location.name.startswith("instances_") for file in files)
    return [file for file in files if not (has_instances and _OTHER_TASK.fullmatch(file.location.uri))]


def without_absent_images(files: Sequence[InputFile], images: Sequence[InputFile], reading: Reading) -> list[InputFile]:
    """Return `files` without the official ones whose folder of images is not there, if that of another is.

    The annotations of all the splits come in one archive, and the images of each in its own.
    """
    folders = {image.location.parent.name for image in images}
    wanted = {file: match[1] for file in files if (match := _OFFICIAL.fullmatch(file.location.name))}
    absent = [file for file, folder in wanted.items() if folder not in folders]
    if len(absent) == len(wanted) or not all(map(_YEAR.search, folders)):
        return list(files)
    for file in absent:
        reading.warn(f"{file.location} is left out, since there are no images in a folder {wanted[file]}.")
    return [file for file in files if file not in absent]


def is_coco(fields: dict[str, Any]) -> bool:
    """Return whether a JSON object is a COCO data set."""
    return all(isinstance(fields.get(key), list) for key in ("images", "annotations"))


def read_coco(file: InputFile, content: dict[str, Any], reading: Reading, images: ImageFinder) -> list[Sample]:
    """Return a sample for each image, with a mask for each of its annotations."""
    level = "supercategory" if reading.supercategories else "name"
    bad: set[str] = set()

    def each(section: str, read: Callable[[dict[str, Any]], Item]) -> list[Item]:
        items = []
        problems = {}
        for number, entry in enumerate(content.get(section) or ()):
            try:
                items.append(read(entry))
            except (ValueError, KeyError, TypeError) as error:
                problems[f"{section}[{number}]"] = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        if problems and not reading.skip_bad_records:
            place, problem = next(iter(problems.items()))
            raise bad_record(f"{file.location}, {place}", problem, reading.tally, usable=bool(items))
        bad.update(problems)
        return items

    def annotation(entry: dict[str, Any]) -> tuple[str, Mask]:
        image = str(entry["image_id"])
        kind = str(entry["category_id"])
        if image not in sizes or kind not in names:
            raise ValueError(f"there is no image {image}" if image not in sizes else f"there is no category {kind}")
        return image, Mask(names[kind], _segmentation(entry, *sizes[image]))

    def category(entry: dict[str, Any]) -> tuple[str, str]:
        if not (name := as_text(entry[level], level).strip()):
            raise ValueError(f"its {level} is empty")
        return str(entry["id"]), name

    def sample(entry: dict[str, Any]) -> Sample:
        name = str(entry["file_name"])
        key = str(entry["id"])
        return Sample(name, image=images.find(name, file), masks=tuple(masks[key]), size=sizes[key])

    names = dict(each("categories", category))
    sizes = dict(each("images", lambda entry: (str(entry["id"]), (int(entry["width"]), int(entry["height"])))))
    masks = defaultdict(list)
    for image, mask in each("annotations", annotation):
        masks[image].append(mask)
    samples = each("images", sample)
    reading.left_out["bad"] += len(bad)
    return samples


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
