"""Building one shard: its texts, and two files more.

suffixes.npy    every position, in the order of the tokens from there on
buckets.npy     for each token id, the rank of the first suffix that starts with it or a larger one
"""

from collections.abc import Sequence

import numpy as np
from pydivsufsort import divsufsort

from spanwise.storage.filesystem.arrays import Tokens, pack
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.ngram.texts import TextsSummary, write_texts
from spanwise.tasks.models.tokenizer import StoredTokenizer

_BLOCK = 1 << 20


def build_shard(tokenizer: StoredTokenizer, pieces: Sequence[Piece], attempt: Attempt) -> TextsSummary:
    """Write the shard of `pieces`, and return its counts."""
    written = write_texts(attempt, pieces, tokenizer.load())
    tokens = written.tokens
    write_buckets(attempt, tokens, tokenizer.identity.vocabulary)
    attempt.write_array("suffixes.npy", pack(sort_suffixes(tokens), len(tokens)))
    return written.summary


def write_buckets(attempt: Attempt, tokens: Tokens, vocabulary: int) -> None:
    """Write the `buckets.npy` of a shard's tokens."""
    counts = np.zeros(vocabulary + 1, np.int64)
    for start in range(0, len(tokens), _BLOCK):
        counts[1:] += np.bincount(tokens[start : start + _BLOCK], minlength=vocabulary)
    attempt.write_array("buckets.npy", pack(np.cumsum(counts), len(tokens)))


def sort_suffixes(tokens: Tokens) -> Tokens:
    """Return the suffix array of `tokens`.

    Big-endian bytes sort as their numbers do, so this sorts the suffixes of the bytes and keeps those that start
    a token.
    """
    if not len(tokens):
        return np.empty(0, np.int32)
    digits = pack(tokens, int(tokens.max()), big_endian=True)
    width = digits.shape[1]
    suffixes: Tokens = divsufsort(digits.reshape(-1))
    kept = 0
    for start in range(0, len(suffixes), _BLOCK):  # In place, since this is the build's peak of memory.
        block = suffixes[start : start + _BLOCK]
        whole = block // width
        whole = whole.compress(whole * width == block)
        suffixes[kept : kept + len(whole)] = whole
        kept += len(whole)
    return suffixes[:kept]
