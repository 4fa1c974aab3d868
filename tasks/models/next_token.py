"""A language model's own predictions."""

import numpy as np
import torch
from numpy.typing import NDArray

from spanwise.storage.filesystem.arrays import Ints
from spanwise.tasks.models.causal import Model, load_model


@torch.inference_mode()
def next_token_probabilities(model: Model, tokens: Ints, last: int) -> NDArray[np.float32]:
    """Return (last, vocabulary): the distribution after each of the `last` tokens."""
    network = load_model(model)
    vocabulary = model.tokenizer.vocabulary
    inputs = torch.from_numpy(tokens)[None].to(network.device)
    logits = network(input_ids=inputs, logits_to_keep=last, use_cache=False).logits[0, -last:]
    # A model's output layer is often padded past its tokenizer's vocabulary.
    probabilities = logits.float().softmax(-1)[:, :vocabulary]
    return np.pad(probabilities.cpu().numpy(), ((0, 0), (0, vocabulary - probabilities.shape[1])))
