"""Tokenising a corpus quickly: `gigatoken` where it agrees with `tokenizers`, and `tokenizers` elsewhere."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from spanwise.storage.filesystem.arrays import Tokens
from spanwise.tasks.models.tokenizer import Tokenizer

Encoder = Callable[[str], Tokens]

_SAMPLES = 32
_SAMPLE_CHARS = 512
# Where two implementations are likeliest to differ: other scripts, emoji, control characters, runs of space.
_UNUSUAL = re.compile(r"[^\n -~\N{EM DASH}\u2018-\u201d]|\s{4}")


def encode_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[list[Tokens], str]:
    """Return each text's ids, and the name of the library that made them."""
    dtype = tokenizer.dtype
    fast = fast_encoder(tokenizer)
    if fast and all(np.array_equal(fast(sample), tokenizer.encode(sample).ids) for sample in _samples(texts)):
        encoded: list[Tokens] = [fast(text).astype(dtype) for text in texts]
        if tokenizer.end_of_text not in np.concatenate([np.empty(0, dtype), *encoded]):
            return encoded, "gigatoken"
    return [tokenizer.encode(text).ids.astype(dtype) for text in texts], "tokenizers"


@lru_cache(maxsize=2)
def fast_encoder(tokenizer: Tokenizer) -> Encoder | None:
    """Return `gigatoken`'s encoder for this vocabulary, or None if it refuses it."""
    import gigatoken

    definition = json.loads(tokenizer.definition)
    definition["added_tokens"] = [token for token in definition["added_tokens"] if not token["special"]]
    try:
        return gigatoken.Tokenizer.from_json(json.dumps(definition)).encode
    except (RuntimeError, ValueError):
        return None


def _samples(texts: Sequence[str]) -> Iterator[str]:
    """Yield excerpts spread evenly over the texts, and as many again that hold something unusual."""
    step = max(_SAMPLE_CHARS, sum(map(len, texts)) // _SAMPLES)
    at = 0
    for text in texts:
        while at < len(text):
            yield text[at : at + _SAMPLE_CHARS]
            if unusual := _UNUSUAL.search(text, at + _SAMPLE_CHARS, at + min(step, 1 << 16)):
                yield text[unusual.start() - _SAMPLE_CHARS // 2 : unusual.start() + _SAMPLE_CHARS // 2]
            at += step
        at -= len(text)
