"""Embedding a text as it grows."""

from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Ints, Vectors
from spanwise.tasks.gim.matcher.matcher import Matcher, with_start


class Reader:
    """Gives the vectors of `Matcher.embed`, but keeps the current window's keys and values, so a token is read once."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self._vectors = np.empty((0, matcher.dimensions), np.float32)
        self._window = -1
        self._cache: Any = None

    def read(self, text: Ints) -> Vectors:
        """Return (tokens, dimensions) for `text`, which continues the text of the last call."""
        import torch
        from transformers import DynamicCache

        network = self.matcher.network()
        parts = [self._vectors]
        for first, kept, end in self.matcher.segments(len(self._vectors), len(text)):
            unread = text[None, kept:end]
            if first != self._window:
                self._window = first
                self._cache = DynamicCache(config=network.config)
                unread = with_start(text[None, first:end], self.matcher.tokenizer)
            with torch.inference_mode():
                vectors = network(torch.from_numpy(unread).to(next(network.parameters()).device), self._cache)
            parts.append(vectors[0, kept - end :].float().cpu().numpy())
        self._vectors = np.concatenate(parts)
        return self._vectors
