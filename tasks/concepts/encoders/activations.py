"""A shard of samples' states in the workspace. It holds no labels, so any concept and any split can use it.

starts.npy         (samples + 1,) each sample's first token, and last the number of tokens
places.npy         (tokens, 2 or 4) characters or pixels
directions-L.npy   (tokens + samples, width) float16: unit states at layer L, of the tokens and then the whole samples
norms-L.npy        (tokens + samples,) their lengths, which float16 could not hold
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.vision import ImageEncoder
from spanwise.tasks.rows import batches

ACTIVATIONS = Algorithm("embedding samples", 1)

STARTS = "starts.npy"
PLACES = "places.npy"

_SHARD_TOKENS = 16384
_CHARACTERS_IN_A_TOKEN = 4


def directions_file(layer: int) -> str:
    """Return the name of the file with a layer's unit states."""
    return f"directions-{layer}.npy"


def norms_file(layer: int) -> str:
    """Return the name of the file with the lengths of a layer's states."""
    return f"norms-{layer}.npy"


def write_activations(encoder: Encoder, samples: Sequence[Sample], layers: Sequence[int], attempt: Attempt) -> None:
    """Write the states of `samples` at `layers`.

    A whole sample's state is the mean of its windows' CLS states, or of its tokens' where there is no CLS.
    """
    tokenised = [encoder.tokenise(sample) for sample in samples]
    lengths = np.array([len(each.places) for each in tokenised])
    tokens = int(lengths.sum())
    owners = np.repeat(np.arange(len(samples)), lengths)
    directions = {layer: np.empty((tokens + len(samples), encoder.width), np.float16) for layer in layers}
    norms = {layer: np.empty(tokens + len(samples), np.float32) for layer in layers}
    totals = {layer: torch.zeros(len(samples), encoder.width) for layer in layers}

    def keep(layer: int, rows: Ints, states: torch.Tensor) -> None:
        length = states.norm(dim=1, keepdim=True)
        directions[layer][rows] = (states / length.clamp_min(1e-30)).half().cpu().numpy()
        norms[layer][rows] = length[:, 0].cpu().numpy()

    for batch in encoder.embed(tokenised, layers):
        for layer, states in batch.states.items():
            keep(layer, batch.tokens, states)
            rows, summed = (batch.samples, batch.first[layer]) if encoder.has_cls else (owners[batch.tokens], states)
            totals[layer].index_add_(0, torch.from_numpy(rows), summed.cpu())
    counts = torch.tensor([len(each.windows) for each in tokenised] if encoder.has_cls else lengths)
    for layer in layers:
        keep(layer, tokens + np.arange(len(samples)), totals[layer] / counts[:, None])
        attempt.write_array(directions_file(layer), directions[layer])
        attempt.write_array(norms_file(layer), norms[layer])
    attempt.write_array(STARTS, np.cumsum([0, *lengths]))
    attempt.write_array(PLACES, np.concatenate([each.places for each in tokenised]))


def cut_shards(samples: Sequence[Sample], encoder: Encoder) -> Iterator[list[Sample]]:
    """Yield runs of `samples` that each have about a shard's tokens."""
    if isinstance(encoder, ImageEncoder):
        return batches(samples, _SHARD_TOKENS, lambda _: encoder.most_patches)
    return batches(samples, _SHARD_TOKENS, lambda sample: 1 + len(sample.text) / _CHARACTERS_IN_A_TOKEN)
