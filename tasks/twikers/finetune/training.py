"""One trial, on one worker or as one of several."""

import json
import math
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import distributed
from torch.nn.attention import SDPBackend, sdpa_kernel

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.checkpoints import restore_state, save_state
from spanwise.tasks.models.devices import PassSize, device
from spanwise.tasks.models.training import rate_share
from spanwise.tasks.rows import Row, rows_table
from spanwise.tasks.twikers.finetune import metrics
from spanwise.tasks.twikers.finetune.batches import TOKENS_ON_A_CPU, epoch_batches, passes, read_in_passes
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.network import build
from spanwise.tasks.twikers.finetune.objectives import Objective
from spanwise.tasks.twikers.finetune.preparing import SCORED, TRAINING, TrainingSet
from spanwise.tasks.twikers.finetune.recipe import CURVES, KERNELS, PREDICTIONS, Recipe, TrialSummary
from spanwise.tasks.twikers.kernels.table import Twikers

_WARM_UP = 0.06
_CURVE_POINTS = 50
_SHORT = 512
# A fresh side tap's gradient is about 1e-4 of an ordinary one, and Adam's usual epsilon would swamp it.
_KERNEL_EPSILON = 1e-12


class Trial:
    """The state of one worker. Each takes its share of the same batches, so their number changes no step."""

    def __init__(
        self, recipe: Recipe, data: Output[TrainingSet], vocabulary: Vocabulary, rank: int = 0, workers: int = 1
    ) -> None:
        self.recipe = recipe
        self.data = data
        self.rank = rank
        self.workers = workers
        self.steps = recipe.steps
        self.done = 0
        self.examples = data.read_table(TRAINING).combine_chunks()
        self.lengths = self.examples["length"].to_numpy()
        self.network = build(recipe, data.summary.task.outputs, vocabulary.padding).train()
        self.objective = Objective(self.network, data.summary.task, vocabulary)
        self.twikers = Twikers.of(self.network)
        self.trained = {name: value for name, value in self.network.named_parameters() if value.requires_grad}
        self.weights = [value for name, value in self.trained.items() if "twiker" not in name]
        kernels = list(self.twikers.parameters()) if self.twikers else []
        groups = [
            {"params": self.weights, "peak": recipe.learning_rate},
            {"params": kernels, "peak": recipe.kernel_learning_rate, "eps": _KERNEL_EPSILON},
        ]
        self.optimiser = torch.optim.Adam([group for group in groups if group["params"]], fused=True)
        self.curves: list[dict[str, Any]] = []
        self.losses: list[float] = []
        self.scored: list[Row] = []
        self._epoch: tuple[int, list[Ints]] = (-1, [])
        self._seen = self._seen_tokens()
        self.pass_size = PassSize.of(self.network, TOKENS_ON_A_CPU, gradients=True)

    def step(self) -> None:
        """Train on the next batch. After the last one, score the network."""
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * rate_share(self.done, self.steps, _WARM_UP)
        loss = self._accumulate(self._batch())
        if not math.isfinite(loss):
            raise SpanwiseError(f"the loss became {loss} at step {self.done + 1}.\nLower the learning rate.")
        if self.weights:
            torch.nn.utils.clip_grad_norm_(self.weights, 1)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.done += 1

        self.losses.append(loss)
        if (self.steps - self.done) % max(1, self.steps // _CURVE_POINTS) == 0:
            points = {"train_loss": float(np.mean(self.losses))} | self._deviation()
            self.curves += [{"metric": name, "step": self.done, "value": value} for name, value in points.items()]
            self.losses = []
        if self.done == self.steps and SCORED in self.data.files:
            self.scored = self._score()

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""
        save_state(folder, self.trained, self.optimiser, [self.done, self.curves, self.losses])

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""
        self.done, self.curves, self.losses = restore_state(folder, self.trained, self.optimiser)

    def finish(self, attempt: Attempt) -> TrialSummary:
        """Write the curves, the kernels, the predictions and the adapter, and return the metrics."""
        attempt.write(CURVES, json.dumps(self.curves).encode())
        if self.twikers:
            kernels = self.twikers.kernels(self._seen).flatten(1)
            deviations = self.twikers.deviations(self._seen)
            columns = {"token": self._seen.tolist(), "kernel": kernels.tolist(), "deviation": deviations.tolist()}
            attempt.write_table(KERNELS, pa.table(columns))
        if not self.scored:
            return TrialSummary({**self._deviation()})
        predictions = rows_table(self.scored)
        attempt.write_table(PREDICTIONS, predictions)
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder, save_embedding_layers=False)
            attempt.write_folder(Path(folder))
        return TrialSummary(metrics.scores(self.objective.task, predictions) | self._deviation())

    def _batch(self) -> Ints:
        epoch, number = divmod(self.done, math.ceil(len(self.lengths) / self.recipe.batch_size))
        if self._epoch[0] != epoch:
            self._epoch = epoch, epoch_batches(self.lengths, self.recipe.batch_size, self.recipe.seed, epoch)
        return self._epoch[1][number]

    def _accumulate(self, batch: Ints) -> float:
        """Leave the gradient of the batch's mean loss in every worker, and return that loss."""
        rows = dict(zip(batch.tolist(), self.examples.take(batch).to_pylist(), strict=True))
        weight = sum(map(self.objective.weight, rows.values()))

        def backward(tokens: int) -> torch.Tensor:
            self.optimiser.zero_grad()
            total = next(iter(self.trained.values())).new_zeros(())
            for part in passes(batch[self.rank :: self.workers], self.lengths, tokens):
                with self._attention(self.lengths[part].max()):
                    loss = self.objective.losses([rows[index] for index in part.tolist()]).sum() / weight
                    loss.backward()
                total += loss.detach().to(total.device)
            return total

        total = self.pass_size.run(backward)
        if self.workers > 1:
            for value in self.trained.values():  # A worker whose share was empty has no gradients.
                value.grad = torch.zeros_like(value) if value.grad is None else value.grad
            sums = [total, *(value.grad for value in self.trained.values())]
            for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in sums]:
                pending.wait()
        return float(total)

    def _attention(self, length: int) -> Any:
        """On a CPU, fused attention's backward pass in bfloat16 is slower than the plain one over short sequences."""
        plain = device().type == "cpu" and self.recipe.model.dtype == "bfloat16" and length <= _SHORT
        return sdpa_kernel(SDPBackend.MATH) if plain else nullcontext()

    def _score(self) -> list[Row]:
        """Score the last step's weights: the scored examples choose nothing."""
        self.network.eval()
        examples = self.data.read_table(SCORED).combine_chunks()
        share = examples.take(np.arange(self.rank, len(examples), self.workers))
        scored = read_in_passes(self.network, share, self.objective.score)
        shares = [scored] * self.workers
        if self.workers > 1:
            distributed.all_gather_object(shares, scored)
        return [shares[index % self.workers][index // self.workers] for index in range(len(examples))]

    def _seen_tokens(self) -> torch.Tensor:
        """Return the tokens that training reads, which a run of less than one pass does not find in every example."""
        batches = epoch_batches(self.lengths, self.recipe.batch_size, self.recipe.seed, 0)[: self.steps]
        read = self.examples.take(np.concatenate(batches)).combine_chunks()
        sequences = read["sequences"].chunk(0)
        trained_on = sequences.values.take(sequences.offsets.to_numpy()[:-1] + read["right"].to_numpy())
        return torch.from_numpy(np.unique(trained_on.flatten().to_numpy())).long()

    def _deviation(self) -> dict[str, float]:
        return {"mean_deviation": self.twikers.deviations(self._seen).mean().item()} if self.twikers else {}
