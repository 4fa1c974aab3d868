"""Simulated data sets with concepts planted in them, and shards made straight from arrays."""

import json

import numpy as np
from PIL import Image

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.concepts.datasets import labels
from spanwise.tasks.concepts.encoders import activations

WORDS = {"a@b": "w1", "a_b": "w2", "joy (mild)": "w3"}
COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}


def planted_texts(count, seed, length=(30, 60)):
    """Records of random words, in a third of which each concept's own word stands once."""
    random = np.random.default_rng(seed)
    for number in range(count):
        words = [f"w{word}" for word in random.integers(10, 290, random.integers(*length))]
        places = random.permutation(len(words))[: len(WORDS)]
        planted = {at: name for at, name in zip(places, WORDS, strict=True) if random.random() < 1 / 3}
        words = [WORDS[planted[at]] if at in planted else word for at, word in enumerate(words)]
        starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
        spans = [{"start": starts[at], "end": starts[at] + 2, "label": name} for at, name in planted.items()]
        yield {"id": f"{seed}-{number}", "text": " ".join(words), "spans": spans}


def write_jsonl(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def write_texts(folder, sizes=(150, 90, 90)):
    for seed, (split, size) in enumerate(zip(("train", "dev", "test"), sizes, strict=True)):
        write_jsonl(folder / f"{split}.jsonl", planted_texts(size, seed))
    return folder


def write_photos(folder, count=60, size=(64, 48)):
    """Grey noise, with a square of each colour in half of the photos, and a mask for each. Return the squares."""
    random = np.random.default_rng(0)
    boxes = {}
    for name in ("images", *(f"masks/{concept}" for concept in COLOURS)):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        pixels = random.integers(100, 156, (size[1], size[0], 3), np.uint8)
        for side, (concept, colour) in enumerate(COLOURS.items()):
            if random.random() < 0.5:
                left = 32 * side + 16 * int(random.integers(2))
                top = 12 * int(random.integers(4))
                mask = np.zeros(pixels.shape[:2], bool)
                mask[top : top + 12, left : left + 16] = True
                pixels[mask] = colour
                Image.fromarray(mask).save(folder / f"masks/{concept}/{number}.png")
                boxes[f"images/{number}.png", concept] = (left, top, left + 16, top + 12)
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
    return boxes


def attempt_in(folder, key="unit"):
    return UnitStore(Location.parse(folder)).attempt(key)


def stored_part(folder, states, token_labels, lengths, sample_labels=None, cls_states=None):
    """Return a part whose layer 1 is `states`, and those states as float16 has rounded them."""
    starts = np.cumsum([0, *lengths])
    means = np.add.reduceat(states, starts[:-1]) / np.diff(starts)[:, None]
    every = np.vstack([states, means if cls_states is None else cls_states])
    norms = np.linalg.norm(every, axis=1).astype(np.float32)
    directions = (every / norms[:, None]).astype(np.float16)
    if sample_labels is None:
        sample_labels = np.maximum.reduceat(token_labels, starts[:-1])
    shard = attempt_in(folder, "shard")
    labelled = attempt_in(folder, "labels")
    shard.write_array(activations.STARTS, starts)
    shard.write_array(activations.directions_file(1), directions)
    shard.write_array(activations.norms_file(1), norms)
    labelled.write_array(labels.MEMBERS, np.arange(len(lengths)))
    labelled.write_array(labels.SAMPLES, sample_labels.astype(np.int8))
    labelled.write_array(labels.TOKENS, token_labels.astype(np.int8))
    part = labels.Part({1: shard.commit({})}, labelled.commit(labels.LabelsSummary(len(lengths), len(states), 0)))
    return part, (directions * norms[:, None])[: len(states)]
