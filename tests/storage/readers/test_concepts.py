"""The readers of concept labels."""

import gzip
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from spanwise import InputError
from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.concepts.folders import inspect_image, inspected
from spanwise.storage.readers.concepts.images import as_rgb, mask_pixels, open_image
from spanwise.storage.readers.concepts.mask_classes import MaskClasses
from spanwise.storage.readers.concepts.sample import Reading
from spanwise.storage.readers.formats.files import find_files

BIO = "#win\tO\nNew\tB-creative-work\nYork\tI-creative-work\nAl\tB-person\nBo\tB-person\n\t\nhi\tO\nEve\tI-person\n"
CONLLU = "# sent_id = s1\n# text = Don't zum.\n" + "".join(
    "\t".join([number, form, "_", tag, *"_____", misc]) + "\n"
    for number, form, tag, misc in [
        ("1-2", "Don't", "_", "_"),
        ("1", "Do", "AUX", "_"),
        ("2", "n't", "PART", "_"),
        ("2.1", "gone", "VERB", "_"),
        ("3-4", "zum", "_", "SpaceAfter=No"),
        ("3", "in", "ADP", "_"),
        ("4", "dem", "DET", "_"),
        ("5", ".", "PUNCT", "_"),
    ]
)
XML = """<?xml version="1.0" encoding="UTF-8"?>
<sentences><sentence id="7"><text>Fish &amp; chips rock</text>
<aspectTerms><aspectTerm term="chips" polarity="positive" from="7" to="12"/></aspectTerms>
<aspectCategories><aspectCategory category="food" polarity="positive"/></aspectCategories></sentence></sentences>"""
JSONL = '{"id": 3, "text": " 🎉 Paris", "spans": [{"start": 3, "end": 8, "label": "city"}], "labels": ["joy"]}\n'
FORMATS = {
    "a.annotated": (BIO, [["creative-work=New York", "person=Al", "person=Bo"], ["person=Eve"]]),
    "b.txt": ("-DOCSTART- -X- O\n\n# id = 1\nA NN S-x\nB NN B-x\nC NN E-x\nD NN I-x\n", [["x=A", "x=B C", "x=D"]]),
    "numbered.conll": ("1 Al B-x\n2 Bo I-x\n\n1 2 B-y\n", [["x=Al Bo"], ["y=2"]]),
    "c.conllu": (CONLLU, [["AUX=Do", "PART=n't", "ADP=zum", "DET=zum", "PUNCT=."]]),
    "d.xml": (XML, [["aspect=chips", "aspect:positive=chips", "food"]]),
    "e.jsonl": (JSONL, [["city=Paris", "joy"]]),
    "f.jsonl": ('{"text": "in Rome", "label": [[3, 7, "city"]]}\n{"text": "no", "label": []}\n', [["city=Rome"], []]),
    "g.csv": (',tweet,sarcastic,note,irony\n0,"a\nb",1,x,0\n1,c,0,y,\n2,,0,z,\n', [["sarcastic"], []]),
    "offsets.csv": (
        'spans,text\n"[0, 1, 5, 3, 4]",ab cde\n[],fine\n[1 2],x yz\n',
        [["span=ab", "span=cde"], [], ["span= y"]],
    ),
    "pairs.jsonl": ('{"text": "in Rome", "offsets": [[3, 7]]}\n', [["span=Rome"]]),
    "json.csv": ('text,marks\nin Rome,"[{""start"": 3, ""end"": 7, ""label"": ""city""}]"\nno,\n', [["city=Rome"], []]),
    "pandas.csv": (",text,spans\n0,in Rome,\"[(3, 7, 'city'), {'start': 0, 'end': 2}]\"\n", [["city=Rome", "span=in"]]),
    "h.tsv": ('"say ""hi"""\t0,2\teeb1\nok\t1\ted2\n', [["0", "2"], ["1"]]),
}


def read(*paths, **settings):
    dataset = read_dataset(find_files(list(map(str, paths))), Reading(**settings))
    samples = [sample for file in dataset.files for sample in file]
    if dataset.has_images:
        return [inspected(sample, inspect_image(sample, False), dataset.mask_classes) for sample in samples]
    return samples


def spelled(sample):
    return [f"{span.concept}={sample.text[span.start : span.end]}" for span in sample.spans] + sorted(sample.labels)


@pytest.mark.parametrize("name", FORMATS)
def test_each_text_format_and_its_variations(tmp_path, name):
    text, expected = FORMATS[name]
    texts = set()
    for data in (
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        gzip.compress(f"\n{text}\n\n".encode()),
    ):
        (tmp_path / name).write_bytes(data)
        assert list(map(spelled, read(tmp_path))) == expected
        texts.add(tuple(sample.text for sample in read(tmp_path)))
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.conll", BIO + "\nlost\n", r"a\.conll, line 10: 'lost' does not end with a tag"),
        ("a.conllu", CONLLU + "\n1\tshort\n", "line 12: a CoNLL-U line"),
        ("a.xml", XML.replace('to="12"', 'to="11"'), "line 2: characters 7 to 11 are 'chip', not 'chips'"),
        ("a.xml", XML[:-5], "line 4: invalid XML"),
        ("a.jsonl", JSONL + JSONL.replace('"end": 8', '"end": 9'), "line 2: the span from 3 to 9"),
        ("a.jsonl", JSONL + '{"text": "x", "split": "spare"}', "line 2: the split 'spare'"),
        ("a.csv", "text,stars\nfine,4\n", "the labels could not be told"),
        ("a.csv", "words,good\nfine,1\n", "--text-column"),
        ("a.csv", 'spans,text\n"[2, 3]",abc\n', "line 2: the span from 2 to 4"),
        ("a.txt", "Only prose.\n", "none of the formats"),
        ("a.jsonl", "\n", "holds no samples"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_bad_records_are_counted_when_they_are_skipped(tmp_path):
    (tmp_path / "a.conll").write_text(BIO + "\nlost\n")
    reading = Reading(skip_bad_records=True)
    assert len(read_dataset(find_files([str(tmp_path)]), reading).files[0]) == 2
    assert reading.left_out == {"bad": 1}


def test_splits_names_and_the_concepts_that_a_file_does_not_judge(tmp_path):
    files = {
        "wnut17train.csv": "id,text,a,b\n1,x,1,0",
        "task_A_Test.csv": "id,text,a\n1,y,0",
        "contest.tsv": "z\t1\te1",
    }
    for name, text in (files | {"labels.txt": "a\nb\n", "LICENSE": "MIT"}).items():
        (tmp_path / name).write_text(text)
    found = [(sample.id, sample.split, sample.label("a"), sample.label("b")) for sample in read(tmp_path)]
    assert found == [("e1", None, False, True), ("1", "test", False, None), ("1#2", "train", True, False)]


def test_classes_that_look_like_flags_in_one_file_and_cells_that_are_unknown(tmp_path):
    (tmp_path / "holdout.csv").write_text("text,label\nx,0\ny,1\n")
    (tmp_path / "trainset.csv").write_text("text,label\nz,2.0\n")
    found = [(sample.split, *sample.labels, sample.judged) for sample in read(tmp_path)]
    assert found == [("test", "0", None), ("test", "1", None), ("train", "2", None)]
    (tmp_path / "flags.csv").write_text("text,joy,anger\nx,NA,1\ny,1,\n")
    assert [(each.label("joy"), each.label("anger")) for each in read(tmp_path / "flags.csv")] == [
        (None, True),
        (True, False),
    ]


def test_one_bit_coloured_and_soft_masks(tmp_path):
    def concepts(pixels):
        Image.fromarray(pixels).save(tmp_path / "a_mask.png")
        return read(tmp_path)[0].concepts

    Image.new("L", (3, 1)).save(tmp_path / "a.png")
    assert concepts(np.array([[False, True, True]])) == concepts(np.uint8([[0, 255, 255]])) == {"mask"}
    assert concepts(np.uint8([[[0, 0, 0], [255, 0, 0], [0, 0, 9]]])) == {"#ff0000", "#000009"}
    with pytest.raises(InputError, match="classes or soft edges"):
        concepts(np.uint8([[0, 60, 255]]))


def write_coco(folder, segmentation, size=(6, 4), **changes):
    (folder / "annotations").mkdir(exist_ok=True)
    Image.new("RGB", size).save(folder / "one.png")
    content = {
        "images": [{"id": 9, "file_name": "one.png", "width": 6, "height": 4}],
        "categories": [{"id": 90, "name": "cat", "supercategory": "animal"}],
        "annotations": [
            {"image_id": 9, "category_id": 90, "segmentation": segmentation, "bbox": [1, 2, 3, 2]} | changes
        ],
    }
    (folder / "annotations/instances.json").write_text(json.dumps(content, indent=1))
    return folder / "annotations/instances.json"


def test_coco_polygons_run_lengths_and_boxes_give_the_same_mask(tmp_path):
    expected = np.zeros((4, 6), bool)
    expected[2:, 1:4] = True
    packed = coco.encode(np.asfortranarray(expected, np.uint8))["counts"].decode()
    halves = [[1, 2, 2, 2, 2, 4, 1, 4], [2, 2, 4, 2, 4, 4, 2, 4]]
    for segmentation in (
        halves,
        {"counts": [6, 2, 2, 2, 2, 2, 8], "size": [4, 6]},
        {"counts": packed, "size": [4, 6]},
        [],
    ):
        (sample,) = read(write_coco(tmp_path, segmentation))
        assert (sample.concepts, mask_pixels(sample.masks, sample.size).tolist()) == ({"cat"}, expected.tolist())
    assert read(tmp_path, supercategories=True)[0].concepts == {"animal"}


def test_compressed_run_lengths_of_a_ragged_mask(tmp_path):
    from spanwise.storage.readers.concepts.coco import _segmentation

    pixels = np.random.default_rng(0).random((70, 50)).cumsum(0) % 30 > 26
    packed = coco.encode(np.asfortranarray(pixels, np.uint8))
    runs = _segmentation({"segmentation": packed | {"counts": packed["counts"].decode()}}, 50, 70)["counts"]
    assert np.array_equal(np.repeat(np.arange(len(runs)) % 2, runs).reshape(50, 70).T, pixels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"segmentation": {"counts": [6, 2], "size": [4, 6]}}, r"annotations\[0\]: its run lengths cover 8 pixels"),
        ({"segmentation": [], "category_id": 1}, "there is no category 1"),
        ({"segmentation": [[0, 0, 1e12, 0, 1, 1]]}, "a polygon is not"),
        ({"segmentation": [], "size": (12, 8)}, "is 12 x 8 pixels as it is shown, but .* 6 x 4"),
    ],
)
def test_a_fault_in_coco_is_named(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        read(write_coco(tmp_path, **arguments))


def test_a_category_without_a_name_is_not_called_none(tmp_path):
    file = write_coco(tmp_path, [])
    file.write_text(file.read_text().replace('"cat"', "null"))
    with pytest.raises(InputError, match=r"categories\[0\]: its name is empty"):
        read(file)


@pytest.mark.parametrize(
    ("mask", "value", "concept"),
    [
        ("masks/cat/a_1.png", 1, "cat"),
        ("masks/a_1_cat.png", 255, "cat"),
        ("masks/a_1.png", 2, "cat"),
        ("images/a_1_mask.png", 2, "cat"),
    ],
)
def test_each_layout_of_mask_files(tmp_path, mask, value, concept):
    pixels = np.zeros((4, 6), np.uint8)
    pixels[0, 1] = value
    for name, content in (("images/a_1.png", pixels), ("images/b.png", pixels), (mask, pixels)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(content).save(tmp_path / name)
    (tmp_path / "labels.txt").write_text("background\ndog\ncat\n")
    first, second = read(tmp_path)
    assert (first.concepts, second.concepts) == ({concept}, set())
    assert np.array_equal(mask_pixels(first.masks, first.size), pixels > 0)


def write_files(folder, files):
    """A text is written as it is, and a list as the pixels of an image's one row."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            Image.fromarray(np.uint8([content])).save(folder / name)
    return folder


def painted(sample):
    """Return the class of each pixel: `?` if it is unlabelled, and `-` for the background."""
    pixels = np.full(sample.size[0], "-", object)
    for mask in sample.masks:
        pixels[mask_pixels([mask], sample.size)[0]] = mask.concept
    pixels[mask_pixels(sample.ignored, sample.size)[0]] = "?"
    return " ".join(pixels)


PHOTO = [9, 9, 9]
CAMVID = {"train/a.png": PHOTO, "trainannot/a.png": [0, 1, 11], "val/a.png": PHOTO, "valannot/a.png": [1, 1, 0]}
CAMVID |= {"test/b.png": PHOTO, "train.txt": "/SegNet/CamVid/train/a.png /SegNet/CamVid/trainannot/a.png\n"}
VOC = {f"JPEGImages/2007_00000{number}.jpg": PHOTO for number in range(3)} | {
    "SegmentationClass/2007_000000.png": [0, 255, 15],
    "SegmentationClass/2007_000001.png": [8, 0, 0],
    "SegmentationObject/2007_000000.png": [0, 255, 1],
    "Annotations/2007_000000.xml": "<annotation/>",
    "ImageSets/Main/cat_train.txt": "2007_000001 1",
    "ImageSets/Segmentation/train.txt": "2007_000000\n",
    "ImageSets/Segmentation/val.txt": "2007_000001\n",
    "ImageSets/Segmentation/trainval.txt": "2007_000000\n2007_000001\n",
}
ADE = {
    "images/training/ADE_train_1.jpg": PHOTO,
    "annotations/training/ADE_train_1.png": [0, 1, 2],
    "objectInfo150.txt": "Idx\tRatio\tTrain\tVal\tName\n1\t0.15\t11\t1\twall\n2\t0.1\t6\t1\tbuilding, edifice\n",
    "sceneCategories.txt": "ADE_train_1 airport_terminal\n",
}
COLOURED = {"train/a.png": PHOTO, "train_labels/a_L.png": [[0, 0, 0], [64, 0, 128], [128, 128, 128]]}
COLOURED |= {"class_dict.csv": "name, r, g, b\nCar, 64, 0, 128\nSky, 128, 128, 128\nVoid, 0, 0, 0\n"}
NAMED = {"images/a.png": PHOTO, "annotations/a.png": [0, 1, 255], "labels.txt": "sky\nroad\n"}


@pytest.mark.parametrize(
    ("files", "settings", "expected", "unlabelled"),
    [
        (CAMVID, {}, {"train": "- 1 11", "calibration": "1 1 -"}, 1),
        (CAMVID, {"background": ["none"], "ignore": ["11"]}, {"train": "0 1 ?", "calibration": "1 1 0"}, 1),
        (CAMVID, {"background": ["11"]}, {"train": "0 1 -", "calibration": "1 1 0"}, 1),
        (VOC, {}, {"train": "- ? person", "calibration": "cat - -"}, 1),
        (ADE, {}, {"train": "? wall building/edifice"}, 0),
        (COLOURED, {}, {"train": "? Car Sky"}, 0),
        (NAMED, {}, {None: "sky road ?"}, 0),
        (NAMED, {"background": ["Sky"], "ignore": ["road"]}, {None: "- ? ?"}, 0),
    ],
)
def test_the_layouts_of_public_segmentation_sets(tmp_path, files, settings, expected, unlabelled):
    left_out = Counter()
    samples = read(write_files(tmp_path, files), **settings, left_out=left_out)
    assert {sample.split: painted(sample) for sample in samples} == expected
    assert left_out["unlabelled"] == unlabelled


def test_sibling_folders_may_be_named_one_by_one_and_a_class_may_be_called_labels(tmp_path):
    write_files(tmp_path, CAMVID | {"shop/labels/1.png": PHOTO, "shop/bottles/2.png": PHOTO})
    folders = [tmp_path / name for name in ("train", "trainannot", "val", "valannot")]
    assert list(map(painted, read(*folders))) == ["- 1 11", "1 1 -"]
    assert [sample.concepts for sample in read(tmp_path / "shop")] == [{"bottles"}, {"labels"}]


def test_an_unknown_class_is_refused_and_an_unnamed_zero_is_doubted():
    with pytest.raises(InputError, match=r"--ignore has 'rood'(.|\n)*road"):
        MaskClasses({0: "sky", 1: "road"}, ignore=["rood"]).require_known({0, 1}, ())
    assert "--background none" in MaskClasses().doubt({0, 1, 2})
    assert not any([MaskClasses().doubt({0, 1, 255}), MaskClasses(background=["0"]).doubt({0, 1, 2})])


def test_cocos_own_folder_with_the_images_of_one_split(tmp_path):
    instances = write_coco(tmp_path, [])
    names = ("instances_train2017", "instances_val2017", "captions_val2017", "person_keypoints_val2017")
    write_files(tmp_path, {f"coco/annotations/{name}.json": instances.read_text() for name in names})
    write_files(tmp_path, {"coco/annotations/deprecated-challenge2017/ids.txt": "9", "coco/test2017/two.png": PHOTO})
    (tmp_path / "coco/val2017").mkdir()
    (tmp_path / "one.png").rename(tmp_path / "coco/val2017/one.png")
    said = []
    assert [(each.split, each.concepts) for each in read(tmp_path / "coco", warn=said.append)] == [
        ("calibration", {"cat"})
    ]
    assert "instances_train2017.json is left out" in said[0]


def test_a_trial_file_calibrates_only_beside_a_train_and_a_test_file(tmp_path):
    write_files(tmp_path, {f"tsd_{name}.csv": "spans,text\n[0],a\n" for name in ("test", "train", "trial")})
    found = [(sample.split, *sample.concepts) for sample in read(tmp_path, span_label="toxic")]
    assert found == [("test", "toxic"), ("train", "toxic"), ("calibration", "toxic")]
    assert read(tmp_path / "tsd_trial.csv")[0].split is None


def test_images_with_labels_by_folder_or_by_table(tmp_path):
    for name in ("train/cat/1.png", "test/dog/1.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / name)
    assert [(sample.split, *sample.labels) for sample in read(tmp_path)] == [("test", "dog"), ("train", "cat")]
    (tmp_path / "pets.csv").write_text("image,label\ntrain/cat/1.png,pet\n")
    assert [(sample.id, *sample.labels) for sample in read(tmp_path / "pets.csv")] == [("train/cat/1.png", "pet")]


def test_a_turned_a_transparent_and_a_deep_image_read_as_they_are_shown(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (6, 4), "white").save(tmp_path / "turned.jpg", exif=exif)
    Image.new("RGBA", (4, 6)).save(tmp_path / "clear.png")
    Image.fromarray(np.full((6, 4), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    images = [as_rgb(open_image(file.location)) for file in find_files([str(tmp_path)])]
    assert [(image.size, image.getpixel((0, 0))[0]) for image in images] == [
        ((4, 6), 255),
        ((4, 6), 128),
        ((4, 6), 255),
    ]


def test_the_public_data_sets(real_data):
    sizes = {
        "wnut17": 5690,
        "semeval14-restaurants": 3841,
        "ud-english-ewt": 4078,
        "goemotions": 54263,
        "isarcasmeval": 6267,
        "toxic-spans": 1250,
    }
    found = {name: read(real_data / "concepts-text" / name) for name in sizes}
    assert {name: len(samples) for name, samples in found.items()} == sizes
    assert sum(len(sample.spans) for sample in found["ud-english-ewt"]) == 25_147 + 25_094
    assert sum(len(sample.masks) for sample in read(real_data / "concepts-images/coco-subset")) == 3685
