"""A value for each word of a story. None depends on a subject or on the timing, so all subjects share them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.fmri.companions import read_array, read_vectors
from spanwise.storage.readers.fmri.words import Words
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.inference.scanner import Scanner
from spanwise.tasks.fmri.timing import Timing
from spanwise.tasks.models.causal import Model, tokenizer_of
from spanwise.tasks.models.tokenizer import Tokenizer

WORD_FEATURES = Algorithm("computing features of words", 1)

VALUES = "values.npy"


@dataclass(frozen=True)
class Story:
    name: str
    words: Words
    timing: Timing

    @property
    def key(self) -> object:
        """Identifies its name, its words and its timing."""
        return self.name, self.words.key, self.timing


@dataclass(frozen=True)
class FeatureSummary:
    rows: int
    zeros: int  # The rows that are all zeros.


class Feature(ABC):
    label: ClassVar[str]  # Tells the kinds of feature apart in keys.
    reduced: ClassVar[bool] = False  # Whether to keep only its principal components.
    runs_model: ClassVar[bool] = True

    @abstractmethod
    def key(self, story: Story) -> object:
        """Return all that decides a story's values."""

    @abstractmethod
    def values(self, story: Story) -> Vectors:
        """Return (words, columns). Only a user's own array may have a row for each volume instead."""

    def write(self, story: Story, attempt: Attempt) -> FeatureSummary:
        """Write a story's values, and return how many rows they have."""
        return _write_values(self.values(story), attempt)


class Rate(Feature):
    label = "Rate"
    runs_model = False

    def key(self, story: Story) -> object:
        """Return the number of words."""
        return len(story.words.texts)

    def values(self, story: Story) -> Vectors:
        """Return (words, 1) ones, which add up to the rate of words in each volume."""
        return np.ones((len(story.words.texts), 1), np.float32)


@dataclass(frozen=True)
class InputEmbedding(Feature):
    """The mean input embedding of a word's tokens."""

    model: Model
    label = "InputEmbedding"
    reduced = True

    def key(self, story: Story) -> object:
        """Return the model and the words."""
        return self.model.key, story.words.texts

    def values(self, story: Story) -> Vectors:
        """Return (words, the model's width)."""
        ids, firsts = spell(tokenizer_of(self.model), story.words.texts)
        table = _network(self.model).get_input_embeddings().weight[ids].detach().float().cpu().numpy()
        return np.asarray(np.add.reduceat(table, firsts[:-1]) / np.diff(firsts)[:, None], np.float32)


@dataclass(frozen=True)
class VectorTable(Feature):
    file: InputFile
    label = "VectorTable"
    reduced = True
    runs_model = False

    def key(self, story: Story) -> object:
        """Return the table's version and the words."""
        return *self.file.version, story.words.texts

    def values(self, story: Story) -> Vectors:
        """Return (words, the table's width), with zeros for a word that it lacks."""
        return read_vectors(self.file, story.words.texts)


@dataclass(frozen=True)
class HiddenState(Feature):
    """A causal model's state at a word's last token. Windows of `context` tokens overlap by a quarter."""

    model: Model
    layer: int
    context: int
    label = "HiddenState"
    reduced = True

    def key(self, story: Story) -> object:
        """Return the model, how it is read, and the words."""
        return self.model.key, self.layer, self.context, story.words.texts

    def values(self, story: Story) -> Vectors:
        """Return (words, the model's width)."""
        return self.by_layer(story, [self.layer])[self.layer]

    def write_layers(self, story: Story, layers: Sequence[int], attempt: Attempt) -> None:
        """Write a story's values at each of `layers`, for `copy_layer`."""
        for layer, values in self.by_layer(story, layers).items():
            attempt.write_array(f"{layer}.npy", values)

    def copy_layer(self, layers: Output, attempt: Attempt) -> FeatureSummary:
        """Write what `write` would, from the output of `write_layers`."""
        return _write_values(layers.read_array(f"{self.layer}.npy"), attempt)

    def by_layer(self, story: Story, layers: Sequence[int]) -> dict[int, Vectors]:
        """Return the values at each of `layers`, from one pass of the model."""
        from spanwise.tasks.gim.matcher.matcher import with_start
        from spanwise.tasks.models.blocks import Blocks

        ids, firsts = spell(tokenizer_of(self.model), story.words.texts)
        network = _network(self.model)
        blocks = Blocks(network)
        states: dict[int, list[Vectors]] = {layer: [] for layer in layers}
        overlap = self.context // 4
        for start in range(0, max(1, len(ids) - overlap), self.context - overlap):
            window = torch.from_numpy(with_start(ids[None, start : start + self.context], self.model.tokenizer))
            with torch.inference_mode():
                by_layer = blocks.states({"input_ids": window.to(network.device), "use_cache": False}, layers)
            for layer, state in by_layer.items():
                states[layer].append(state[0, 1 + overlap * (start > 0) :].float().cpu().numpy())
        return {layer: np.concatenate(windows)[firsts[1:] - 1] for layer, windows in states.items()}


@dataclass(frozen=True)
class ConceptScores(Feature):
    """Each concept's highest score among a word's tokens."""

    scanner: Scanner
    label = "ConceptScores"

    def key(self, story: Story) -> object:
        """Return the detector and the words."""
        return self.scanner.key, story.words.texts

    def values(self, story: Story) -> Vectors:
        """Return (words, concepts)."""
        (scanned,) = self.scanner.scan([(story.name, " ".join(story.words.texts))])
        ends = np.cumsum([len(word) + 1 for word in story.words.texts])
        values = np.tile(scanned.scores.min(axis=0), (len(ends), 1))
        np.maximum.at(values, np.searchsorted(ends, scanned.places[:, 0], side="right"), scanned.scores)
        return np.asarray(values, np.float32)


@dataclass(frozen=True)
class UserArrays(Feature):
    """A user's files by story, with a row for each word, for each volume of the scan, or for each that is kept."""

    files: Mapping[str, InputFile]
    label = "OwnArrays"
    runs_model = False

    def key(self, story: Story) -> object:
        """Return the file's version and the story."""
        return *self.files[story.name].version, story.key

    def values(self, story: Story) -> Vectors:
        """Return (words, columns), or (kept volumes, columns)."""
        file = self.files[story.name]
        return user_rows(read_array(file), story, str(file.location))


def user_rows(values: Vectors, story: Story, name: str) -> Vectors:
    """Return a user's array with a row for each word, or for each volume that is kept. `name` is for errors."""
    timing = story.timing
    words = len(story.words.texts)
    if len(values) not in (words, timing.volumes, timing.rows) or words in (timing.volumes, timing.rows):
        raise InputError(
            f"{name} has {len(values):,} rows, and {story.name} has {words:,} words and {timing.volumes:,} volumes.\n"
            "Give it a row for each word or for each volume. The two counts must differ, to tell which it is."
        )
    return values[timing.trim[0] :][: timing.rows] if len(values) == timing.volumes else values


def spell(tokenizer: Tokenizer, words: Sequence[str]) -> tuple[Ints, Ints]:
    """Return the tokens of the words, each after a space, and where each word starts and the last one ends."""
    known = {word: tokenizer.encode(f" {word}").ids.tolist() or [tokenizer.end_of_text] for word in set(words)}
    return np.array([token for word in words for token in known[word]]), np.cumsum([0, *(len(known[w]) for w in words)])


def _write_values(values: Vectors, attempt: Attempt) -> FeatureSummary:
    attempt.write_array(VALUES, values)
    return FeatureSummary(len(values), int((~values.any(axis=1)).sum()))


@lru_cache(maxsize=1)
def _network(model: Model) -> Any:
    from transformers import AutoModel

    return model.load(AutoModel, model.config()).eval()
