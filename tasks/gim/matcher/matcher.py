"""A matcher: a distilled student, or a language model used directly."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Tokens, Vectors
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.texts import Texts
from spanwise.tasks.models.causal import Model, load_model
from spanwise.tasks.models.devices import PassSize, device
from spanwise.tasks.models.pretrained import WORKER_BYTES
from spanwise.tasks.models.tokenizer import TokenizerIdentity
from spanwise.tasks.models.training import TrainingSummary

WEIGHTS = "student.safetensors"

EMBEDDING = Algorithm("embedding positions", 1)

DEFAULT_WINDOW = 256
# The error that sketching adds to a teacher's cosines is about 1 / sqrt(this) at most.
SKETCH_SIZE = 2048
_TOKENS_ON_A_CPU = 512


@dataclass(frozen=True)
class StudentSummary(TrainingSummary):
    config: dict[str, Any]  # Of its layers, as transformers gives it.
    validation_loss: float


@dataclass(frozen=True)
class Matcher:
    """Small enough to send to a worker, which loads the weights once.

    A document is read in windows that overlap by an eighth, so a position's vector costs the same however long the
    document is, and depends on at most `window` tokens, none of them later.
    """

    name: str
    reference: str
    key: str
    tokenizer: TokenizerIdentity
    window: int
    dimensions: int
    weights: Model | Output[StudentSummary] = field(compare=False)

    @classmethod
    def of_model(cls, model: Model) -> Matcher:
        """Return the matcher that uses a language model directly."""
        window = min(DEFAULT_WINDOW, model.max_positions - 1)
        return cls(model.name, model.reference, json.dumps(model.key), model.tokenizer, window, SKETCH_SIZE, model)

    @classmethod
    def distilled(cls, manifest: Manifest) -> Matcher:
        """Return the matcher that `distill` stored."""
        details = manifest.details
        (part,) = manifest.parts
        shape = TokenizerIdentity(**details["tokenizer"]), details["window"], details["dimensions"]
        return cls(manifest.name, manifest.reference, part.files[WEIGHTS]["sha256"], *shape, part.typed(StudentSummary))

    @property
    def locator(self) -> str:
        """The text that opens this matcher again, from any folder."""
        return self.weights.locator if isinstance(self.weights, Model) else self.reference

    def embed(self, tokens: Tokens, start: int = 0, stop: int | None = None) -> Vectors:
        """Return unit vectors (stop - start, dimensions) for positions `[start, stop)` of one document."""
        parts = [np.empty((0, self.dimensions), np.float32)]
        segments = self.segments(start, len(tokens) if stop is None else stop)
        for _, group in groupby(segments, lambda segment: segment[2] - segment[0]):
            alike = list(group)
            vectors = self.embed_windows(np.stack([tokens[first:last] for first, _, last in alike]))
            parts += [of_window[kept - first :] for of_window, (first, kept, _) in zip(vectors, alike, strict=True)]
        return np.concatenate(parts)

    def embed_range(self, texts: Texts, start: int, stop: int) -> Vectors:
        """Return the vectors of positions `[start, stop)` of stored documents, with zeros for the ends of those."""
        vectors = np.zeros((stop - start, self.dimensions), np.float32)
        first, last = texts.numbers(np.array([start, stop - 1])).tolist()
        for number in range(first, last + 1):
            offset = int(texts.starts[number])
            tokens = texts.document_tokens(number)
            of_document = self.embed(tokens, max(0, start - offset), min(len(tokens), stop - offset))
            vectors[max(0, offset - start) :][: len(of_document)] = of_document
        return vectors

    def embed_windows(self, windows: Tokens) -> Vectors:
        """Return unit vectors (windows, length, dimensions) for the tokens (windows, length)."""
        import torch

        network = self.network()
        inputs = torch.from_numpy(with_start(windows, self.tokenizer)).to(next(network.parameters()).device)

        @torch.inference_mode()
        def read(tokens: int) -> Vectors:
            passes = inputs.split(max(1, tokens // windows.shape[1]))
            return np.concatenate([network(each)[:, 1:].float().cpu().numpy() for each in passes])

        return np.asarray(_pass_size(self).run(read))

    def memory(self) -> int:
        """Return about how many bytes a worker takes that runs this matcher on a CPU."""
        weights = self.weights
        return (
            weights.memory() if isinstance(weights, Model) else WORKER_BYTES + 2 * int(weights.files[WEIGHTS]["size"])
        )

    def network(self) -> Any:
        """Return the torch module, which a process loads once."""
        return _load(self)

    def segments(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield (first read, first kept, end) for the document's windows that cover `[start, stop)`."""
        stride = self.window - self.window // 8
        while start < stop:
            first = max(0, (start - self.window) // stride + 1) * stride
            yield first, start, min(stop, first + self.window)
            start = first + self.window


def with_start(windows: Tokens, tokenizer: TokenizerIdentity) -> Ints:
    """Put an end-of-text token before each window, since a model's state at its first position is like no other."""
    return np.pad(windows.astype(np.int64), ((0, 0), (1, 0)), constant_values=tokenizer.end_of_text)


@lru_cache(maxsize=2)
def _pass_size(matcher: Matcher) -> PassSize:
    return PassSize.of(matcher.network(), _TOKENS_ON_A_CPU, logits=isinstance(matcher.weights, Model))


@lru_cache(maxsize=2)
def _load(matcher: Matcher) -> Any:
    from spanwise.tasks.gim.matcher.student import Student
    from spanwise.tasks.gim.matcher.teacher import Teacher

    weights = matcher.weights
    if isinstance(weights, Model):
        return Teacher(load_model(weights), matcher.dimensions)
    return Student.from_file(weights.local(WEIGHTS), weights.summary.config, matcher.dimensions).to(device()).eval()
