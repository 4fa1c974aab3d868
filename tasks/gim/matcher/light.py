"""The light matcher: a small network over the last eight tokens, which a corpus trains by itself.

It is a hundred times cheaper than a student, so it can embed a whole corpus. It needs NumPy alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from spanwise.storage.filesystem.arrays import Ints, Tokens, Vectors
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.models.tokenizer import TokenizerIdentity

WEIGHTS = "light.safetensors"

LIGHT_TRAINING = Algorithm("training a light matcher", 1)

BATCH_SIZE = 1024
DIMENSIONS = 64
# How much of each token's embedding is read, from the last token backwards.
WIDTHS = 128, 96, 64, 32, 32, 16, 16, 16

_POSITIONS_AT_ONCE = 512


@dataclass(frozen=True)
class LightMatcher:
    """Small enough to send to a worker, which loads the weights once."""

    key: str
    tokenizer: TokenizerIdentity
    output: Output = field(compare=False)

    @classmethod
    def of(cls, output: Output, tokenizer: TokenizerIdentity) -> LightMatcher:
        """Return the matcher that a training wrote."""
        return cls(output.files[WEIGHTS]["sha256"], tokenizer, output)

    def embed(self, tokens: Tokens, positions: Ints) -> Vectors:
        """Return unit vectors (positions, dimensions) for these positions of some documents' tokens."""
        weights = _load(self)
        vectors = np.empty((len(positions), DIMENSIONS), np.float32)
        for first in range(0, len(positions), _POSITIONS_AT_ONCE):
            rows = slice(first, first + _POSITIONS_AT_ONCE)
            recent = recent_tokens(tokens, positions[rows], self.tokenizer.end_of_text)
            inputs = np.hstack([weights["tokens"][recent[:, back], :width] for back, width in enumerate(WIDTHS)])
            vectors[rows] = _unit_length(_unit_length(forward(weights, inputs)) - weights["mean"])
        return vectors


def recent_tokens(tokens: Tokens, positions: Ints, end_of_text: int) -> Ints:
    """Return (positions, 8): the token at each position and those before it, with end-of-text before its document."""
    places = positions[:, None] - np.arange(len(WIDTHS))
    recent: Ints = tokens[places.clip(0)].astype(np.int64)
    recent[np.logical_or.accumulate((places < 0) | (recent == end_of_text), axis=1)] = end_of_text
    return recent


def forward(weights: Mapping[str, Any], inputs: Any) -> Any:
    """Return (positions, dimensions) from the recent tokens' embeddings side by side, as arrays or as tensors."""
    gate = inputs @ weights["gate"] + weights["gate_bias"]
    hidden = gate.clip(min=0) * (inputs @ weights["value"] + weights["value_bias"])
    hidden = hidden + (hidden @ weights["hidden"] + weights["hidden_bias"]).clip(min=0)
    return hidden @ weights["output"] + inputs[:, : WIDTHS[0]] @ weights["last_token"]


def _unit_length(vectors: Vectors) -> Vectors:
    lengths: Vectors = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors / lengths


@lru_cache(maxsize=2)
def _load(matcher: LightMatcher) -> dict[str, Vectors]:
    return {name: array.astype(np.float32) for name, array in load_file(matcher.output.local(WEIGHTS)).items()}
