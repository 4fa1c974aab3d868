"""A model's likeliest next token, and how much each token of the context contributes to it."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.tasks.gim.agreement.attnlrp import attnlrp_rules
from spanwise.tasks.gim.agreement.spans import Mask
from spanwise.tasks.models.devices import PassSize

_TOKENS_ON_A_CPU = 2048


class Prediction:
    """A token that is taken out has the mean of the vocabulary's embeddings in its place."""

    def __init__(self, model: Any, ids: Ints, steps: int = 32) -> None:
        """steps: those of Integrated Gradients."""
        self.model = model
        self.steps = steps
        self._forward_size = PassSize.of(model, _TOKENS_ON_A_CPU)
        self._backward_size = PassSize.of(model, _TOKENS_ON_A_CPU, gradients=True)
        table = model.get_input_embeddings()
        with torch.no_grad():
            self.embeddings = table(torch.from_numpy(ids).to(table.weight.device))[None]
            self.blank = _mean(table)
            chances = self._logits(self.embeddings).softmax(-1)[0]
        self.token = int(chances.argmax())
        self.probability = float(chances.max())

    def attribute(self, method: str) -> Floats:
        """Return (tokens,). AttnLRP explains the token's logit, and the others its log-probability."""
        if method == "occlusion":
            return np.asarray(np.log(self.probability) - self.without(np.eye(self.embeddings.shape[1], dtype=bool)))
        given = self.embeddings.clone().requires_grad_()
        if method == "attnlrp":
            with attnlrp_rules(self.model):
                logits = self._logits(given)[0]
            # No probability depends on the mean. In GPT-2 it is far below zero, and would be all that is explained.
            relevance = given * torch.autograd.grad(logits[self.token] - logits.mean(), given)[0]
        else:
            integration = IntegratedGradients(lambda each: self._log_probabilities(each.to(given.dtype)))
            attribute = partial(integration.attribute, given, self.blank.expand_as(given), n_steps=self.steps)
            relevance = self._backward_size.run(lambda tokens: attribute(internal_batch_size=self._batch(tokens)))
        return np.asarray(relevance.detach().double().sum(-1)[0].cpu().numpy())

    @torch.no_grad()
    def without(self, masks: Mask) -> Floats:
        """From (masks, tokens) to the token's log-probability with each mask's tokens taken out."""
        removed = torch.from_numpy(masks).to(self.embeddings.device)[..., None]

        def read(tokens: int) -> Tensor:
            batches = removed.split(self._batch(tokens))
            return torch.cat([self._log_probabilities(self.blank.where(batch, self.embeddings)) for batch in batches])

        return np.asarray(self._forward_size.run(read).double().cpu().numpy())

    def _batch(self, tokens: int) -> int:
        return max(1, tokens // int(self.embeddings.shape[1]))

    def _log_probabilities(self, embeddings: Tensor) -> Tensor:
        return self._logits(embeddings).log_softmax(-1)[:, self.token]

    def _logits(self, embeddings: Tensor) -> Tensor:
        return self.model(inputs_embeds=embeddings, use_cache=False, logits_to_keep=1).logits[:, -1].float()


@lru_cache(maxsize=1)
def _mean(table: Any) -> Tensor:
    ids = torch.arange(len(table.weight), device=table.weight.device)
    return (torch.stack([table(part).float().sum(0) for part in ids.split(4096)]).sum(0) / len(ids)).to(
        table.weight.dtype
    )
