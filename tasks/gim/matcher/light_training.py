"""Training a light matcher to predict the next token, at positions drawn from a corpus."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn import functional

from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.matcher.light import BATCH_SIZE, DIMENSIONS, WEIGHTS, WIDTHS, forward, recent_tokens
from spanwise.tasks.gim.ngram.units import TextUnit
from spanwise.tasks.models.checkpoints import restore_state, save_state
from spanwise.tasks.models.tokenizer import TokenizerIdentity
from spanwise.tasks.models.training import TrainingSummary, rate_share

_HIDDEN = 256
_LAYERS = {  # Their inputs and outputs.
    "gate": (sum(WIDTHS), _HIDDEN),
    "value": (sum(WIDTHS), _HIDDEN),
    "hidden": (_HIDDEN, _HIDDEN),
    "output": (_HIDDEN, DIMENSIONS),
    "last_token": (WIDTHS[0], DIMENSIONS),
}
_LAYERS_RATE = 3e-3
_TABLE_RATES = {"tokens": 0.15, "next_tokens": 0.1}
_WARM_UP = 0.03
_STATE_LENGTH = math.sqrt(DIMENSIONS)
_AVERAGED_POSITIONS = 16_384
_STEPS_IN_A_POINT = 50  # Of the loss curve.
# With these instructions a product of matrices is five times faster than in float32; without them, slower.
_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class LightTraining:
    """The state of its one worker, on a CPU: a step is too small for a GPU to speed up.

    The softmax is over the batch's own next tokens, each corrected for its chance of being in a batch. A step reads
    and updates only the rows of the two token tables that the batch has, by Adagrad with one sum a row.
    """

    def __init__(self, units: Sequence[TextUnit], tokenizer: TokenizerIdentity, steps: int, seed: int) -> None:
        self.steps = steps
        self.done = 0
        self.losses: list[float] = []
        self._seed = seed
        self._end_of_text = tokenizer.end_of_text
        self._texts = [unit.tokens() for unit in units]
        counts = 1 + sum(np.bincount(tokens, minlength=tokenizer.vocabulary) for tokens in self._texts)
        shares = counts / np.sum(counts)
        self._biases = torch.from_numpy(np.log(shares / -np.expm1(-BATCH_SIZE * shares))).float()

        generator = torch.Generator().manual_seed(seed)
        self.layers = {
            name: torch.randn(shape, generator=generator) / math.sqrt(3 * shape[0]) for name, shape in _LAYERS.items()
        }
        self.layers |= {f"{name}_bias": torch.zeros(_HIDDEN) for name in ("gate", "value", "hidden")}
        self.tables = {
            "tokens": 0.1 * torch.randn(tokenizer.vocabulary, WIDTHS[0], generator=generator),
            "next_tokens": torch.zeros(tokenizer.vocabulary, DIMENSIONS),
        }
        self.tables |= {f"{name}_squares": torch.zeros(tokenizer.vocabulary) for name in _TABLE_RATES}
        trained = [layer.requires_grad_() for layer in self.layers.values()]
        self.optimiser = torch.optim.AdamW(trained, betas=(0.9, 0.99), weight_decay=0.05, fused=True)

    def step(self) -> None:
        """Train on the next batch."""
        recent, following = self._draw(BATCH_SIZE)
        candidates, targets = map(torch.from_numpy, np.unique(following, return_inverse=True))
        inputs = self._inputs(recent).requires_grad_()
        outputs = self.tables["next_tokens"].index_select(0, candidates).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=_HAS_BFLOAT16):
            products = _STATE_LENGTH * self._states(inputs) @ outputs.T
        loss = functional.cross_entropy(products + self._biases[candidates], targets)
        to_inputs, to_outputs, *to_layers = torch.autograd.grad(loss, [inputs, outputs, *self.layers.values()])

        share = rate_share(self.done, self.steps, _WARM_UP)
        self.optimiser.param_groups[0]["lr"] = _LAYERS_RATE * share
        for layer, gradient in zip(self.layers.values(), to_layers, strict=True):
            layer.grad = gradient
        self.optimiser.step()
        self._update("tokens", *_by_token(recent, to_inputs), share)
        self._update("next_tokens", candidates, to_outputs, share)
        self.losses.append(loss.item())
        self.done += 1

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""
        save_state(folder, self.layers | self.tables, self.optimiser, self.losses)

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""
        self.losses = restore_state(folder, self.layers | self.tables, self.optimiser)
        self.done = len(self.losses)

    @torch.no_grad()
    def finish(self, attempt: Attempt) -> TrainingSummary:
        """Write the matcher, with the mean of its states, and its loss curve."""
        mean = self._states(self._inputs(self._draw(_AVERAGED_POSITIONS)[0])).mean(0)
        weights = self.layers | {"tokens": self.tables["tokens"].half(), "mean": mean}
        attempt.write(WEIGHTS, save({name: tensor.detach().contiguous() for name, tensor in weights.items()}))
        curve = [
            {"metric": "train_loss", "step": step, "value": np.mean(self.losses[:step][-_STEPS_IN_A_POINT:])}
            for step in range(self.steps, 0, -_STEPS_IN_A_POINT)
        ]
        attempt.write("curves.json", json.dumps(curve[::-1]).encode())
        return TrainingSummary()

    def _draw(self, count: int) -> tuple[Ints, Ints]:
        """Return the recent tokens (count, 8) and the next token of this step's positions."""
        random = np.random.default_rng([self._seed, self.done])
        sizes = np.array([len(tokens) - 1 for tokens in self._texts])
        recent = []
        following = []
        for tokens, drawn in zip(self._texts, random.multinomial(count, sizes / sizes.sum()), strict=True):
            positions = random.integers(len(tokens) - 1, size=drawn)
            recent.append(recent_tokens(tokens, positions, self._end_of_text))
            following.append(tokens[positions + 1].astype(np.int64))
        return np.concatenate(recent), np.concatenate(following)

    def _inputs(self, recent: Ints) -> Tensor:
        columns = zip(WIDTHS, torch.from_numpy(recent.T.copy()), strict=True)
        return torch.cat([self.tables["tokens"][:, :width].index_select(0, tokens) for width, tokens in columns], 1)

    def _states(self, inputs: Tensor) -> Tensor:
        return functional.normalize(forward(self.layers, inputs).float(), dim=1)

    def _update(self, table: str, rows: Tensor, gradients: Tensor, share: float) -> None:
        squares = self.tables[f"{table}_squares"].index_add_(0, rows, gradients.square().mean(1))
        rate = _TABLE_RATES[table] * min(1, 2 * share)  # Adagrad slows down by itself.
        self.tables[table].index_add_(0, rows, gradients * (squares[rows, None] + 1e-12).rsqrt(), alpha=-rate)


def _by_token(recent: Ints, gradients: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct tokens of `recent`, and the gradient of each one's embedding, from those of the inputs."""
    tokens, rows = map(torch.from_numpy, np.unique(recent.T, return_inverse=True))
    summed = torch.zeros(len(tokens), WIDTHS[0])
    for of_column, gradient in zip(rows.view(len(WIDTHS), -1), gradients.split(list(WIDTHS), 1), strict=True):
        summed[:, : gradient.shape[1]].index_add_(0, of_column, gradient)
    return tokens, summed
