"""One trial, on one worker or as one of several."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.checkpoints import restore_state, save_state
from spanwise.tasks.models.devices import PassSize, device
from spanwise.tasks.models.training import rate_share
from spanwise.tasks.rows import Row, rows_table
from spanwise.tasks.twikers.finetune import metrics
from spanwise.tasks.twikers.finetune.batches import TOKENS_ON_A_CPU, epoch_batches, held_out, passes, read_in_passes
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.network import build
from spanwise.tasks.twikers.finetune.objectives import Objective
from spanwise.tasks.twikers.finetune.peers import Peers
from spanwise.tasks.twikers.finetune.preparing import SCORED, TRAINING, TrainingSet
from spanwise.tasks.twikers.finetune.recipe import CURVES, KERNELS, PREDICTIONS, Recipe, TrialSummary
from spanwise.tasks.twikers.kernels.table import Twikers

_WARM_UP = 0.06
_CURVE_POINTS = 50
_VALIDATIONS = 4
# A validation reads one example for so many that the trial trains on, so all of them take about 2% of its time.
_TRAINED_FOR_EACH_VALIDATED = 100
_SHORT = 512
# A fresh side tap's gradient is about 1e-4 of an ordinary one, and Adam's usual epsilon would swamp it.
_KERNEL_EPSILON = 1e-12


class Trial:
    """The state of one worker. Each takes its share of the same batches, so their number changes no step."""

    def __init__(
        self,
        recipe: Recipe,
        data: Output[TrainingSet],
        vocabulary: Vocabulary,
        rank: int = 0,
        workers: int = 1,
        pause_at: int | None = None,
    ) -> None:
        """pause_at: a step before the last at which to finish, with a checkpoint as the result."""
        self.recipe = recipe
        self.data = data
        self.peers = Peers(rank, workers, recipe.sharded)
        self.steps = pause_at or recipe.steps
        self.done = 0
        self.examples, self._validation = _training_and_validation(recipe, data)
        self.lengths = self.examples["length"].to_numpy()
        self.network = build(recipe, data.summary.task.outputs, vocabulary.padding).train()
        self.objective = Objective(self.network, data.summary.task, vocabulary, recipe.sharded)
        self.twikers = Twikers.of(self.network)
        self.trained = {name: value for name, value in self.network.named_parameters() if value.requires_grad}
        self.weights = [value for name, value in self.trained.items() if "twiker" not in name]
        kernels = list(self.twikers.parameters()) if self.twikers else []
        groups = [
            {"params": self.weights, "peak": recipe.learning_rate},
            {"params": kernels, "peak": recipe.kernel_learning_rate, "eps": _KERNEL_EPSILON},
        ]
        self.optimiser = torch.optim.Adam([group for group in groups if group["params"]], fused=True)
        self.pending_loss: float | None = None  # The next batch's, if a team has left its gradient already.
        self.curves: list[dict[str, Any]] = []
        self.losses: list[float] = []
        self.scored: list[Row] = []
        self._epoch: tuple[int, list[Ints]] = (-1, [])
        self._seen = self._seen_tokens()
        self.pass_size = PassSize.of(self.network, TOKENS_ON_A_CPU, gradients=True)

    def step(self) -> None:
        """Train on the next batch, and add to the curves. After the last one, score the network."""
        self.losses.append(self.train_step())
        steps = self.recipe.steps
        if (steps - self.done) % max(1, steps // _CURVE_POINTS) == 0:
            self._note({"train_loss": float(np.mean(self.losses))} | self._deviation())
            self.losses = []
        if len(self._validation) and self.done in (steps * (n + 1) // _VALIDATIONS for n in range(_VALIDATIONS)):
            self._note({"validation_loss": self._validation_loss()})
        if self.done == steps and SCORED in self.data.files:
            # The last step's weights: the scored examples choose nothing.
            self.scored = self._read(self.data.read_table(SCORED).combine_chunks(), self.objective.score)

    def train_step(self) -> float:
        """Update the weights by the next batch, and return its loss."""
        loss = self.backward() if self.pending_loss is None else self.pending_loss
        self.pending_loss = None
        if not math.isfinite(loss):
            raise SpanwiseError(f"the loss became {loss} at step {self.done + 1}.\nLower the learning rate.")
        self._update()
        self.done += 1
        return loss

    def batch(self) -> Ints:
        """Return the indices of the next step's examples."""
        epoch, number = divmod(self.done, math.ceil(len(self.lengths) / self.recipe.batch_size))
        if self._epoch[0] != epoch:
            self._epoch = epoch, self._batches(epoch)
        return self._epoch[1][number]

    def backward(self) -> float:
        """Leave the gradient of the next batch's mean loss in every worker, and return that loss."""
        batch = self.batch()
        rows = dict(zip(batch.tolist(), self.examples.take(batch).to_pylist(), strict=True))
        weight = sum(map(self.objective.weight, rows.values()))

        def add_gradient(part: Ints, scale: float) -> torch.Tensor:
            own = [rows[index] for index in part.tolist()]
            with self.attention(self.lengths[part].max()):
                loss = self.objective.losses(own, self.objective.tensors(own, pack=self.recipe.pack)).sum() * scale
                loss.backward()
            return loss.detach().to(device())

        def add_all(tokens: int) -> torch.Tensor:
            self.optimiser.zero_grad()
            total = torch.zeros((), device=device())
            with self.peers.in_step(lambda: add_gradient(batch[:1], 0)):
                for part in passes(batch[self.peers.share], self.lengths, tokens, packed=self.recipe.pack):
                    with self.peers.one_pass():
                        total += add_gradient(part, 1 / weight)
            return total

        total = self.pass_size.run(add_all)
        for value in self.trained.values() if self.peers.workers > 1 else ():  # An empty share leaves no gradients.
            value.grad = torch.zeros_like(value) if value.grad is None else value.grad
        self.peers.add_up([total, *(value.grad for value in self.trained.values())])
        return float(total)

    def attention(self, length: int) -> Any:
        """Return the context for a training pass over sequences of up to `length` tokens.

        On a CPU, fused attention's backward pass in bfloat16 is slower than the plain one over short sequences.
        """
        plain = device().type == "cpu" and self.recipe.model.dtype == "bfloat16" and length <= _SHORT
        return sdpa_kernel(SDPBackend.MATH) if plain else nullcontext()

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""
        save_state(folder, self.trained, self.optimiser, [self.done, self.curves, self.losses])

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""
        self.done, self.curves, self.losses = restore_state(folder, self.trained, self.optimiser)

    def finish(self, attempt: Attempt) -> TrialSummary:
        """Write the curves, the kernels, the predictions and the adapter, and return the metrics."""
        attempt.write(CURVES, json.dumps(self.curves).encode())
        if self.done < self.recipe.steps:
            _write_through_folder(attempt, self.save)
            validated = [point["value"] for point in self.curves if point["metric"] == "validation_loss"]
            return TrialSummary({"validation_loss": validated[-1]}, paused_at=self.done)
        if self.twikers:
            kernels = self.twikers.kernels(self._seen).flatten(1)
            deviations = self.twikers.deviations(self._seen)
            columns = {"token": self._seen.tolist(), "kernel": kernels.tolist(), "deviation": deviations.tolist()}
            attempt.write_table(KERNELS, pa.table(columns))
        if not self.scored:
            return TrialSummary({**self._deviation()})
        predictions = rows_table(self.scored)
        attempt.write_table(PREDICTIONS, predictions)
        _write_through_folder(attempt, lambda folder: self.network.save_pretrained(folder, save_embedding_layers=False))
        return TrialSummary(metrics.scores(self.objective.task, predictions) | self._deviation())

    def _update(self) -> None:
        plain = self.recipe.plain_steps
        if self.done < plain:
            share = rate_share(self.done, plain, _WARM_UP)
            if self.twikers:
                self.twikers.zero_grad()
        else:
            share = rate_share(self.done - plain, self.recipe.steps - plain, _WARM_UP)
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * share
        if self.weights:
            torch.nn.utils.clip_grad_norm_(self.weights, 1)
        self.optimiser.step()
        self.optimiser.zero_grad()

    def _note(self, points: dict[str, float]) -> None:
        self.curves += [{"metric": name, "step": self.done, "value": value} for name, value in points.items()]

    def _batches(self, epoch: int) -> list[Ints]:
        return epoch_batches(self.lengths, self.recipe.batch_size, self.recipe.seed, epoch, packed=self.recipe.pack)

    def _validation_loss(self) -> float:
        """It is on the scale of the training loss."""

        @torch.no_grad()
        def losses(rows: list[Row]) -> list[Row]:
            sums = zip(self.objective.losses(rows).tolist(), rows, strict=True)
            return [{"loss": loss, "weight": self.objective.weight(row)} for loss, row in sums]

        rows = self._read(self._validation, losses)
        return float(sum(row["loss"] for row in rows) / sum(row["weight"] for row in rows))

    def _read(self, examples: pa.Table, read: Callable[[list[Row]], Sequence[Row]]) -> list[Row]:
        """Return the row that `read` gives for each example, in whichever worker."""
        self.network.eval()
        share = examples.take(np.arange(len(examples))[self.peers.share])

        def read_in_step(rows: list[Row]) -> Sequence[Row]:
            with self.peers.one_pass():
                return read(rows)

        with self.peers.in_step(lambda: read(examples.slice(0, 1).to_pylist())):
            rows = read_in_passes(self.network, share, read_in_step)
        self.network.train()
        return self.peers.gather(rows)

    def _seen_tokens(self) -> torch.Tensor:
        """Return the tokens that training reads, which a run of less than one pass does not find in every example."""
        read = self.examples.take(np.concatenate(self._batches(0)[: self.recipe.steps])).combine_chunks()
        sequences = read["sequences"].chunk(0)
        trained_on = sequences.values.take(sequences.offsets.to_numpy()[:-1] + read["right"].to_numpy())
        return torch.from_numpy(np.unique(trained_on.flatten().to_numpy())).long()

    def _deviation(self) -> dict[str, float]:
        return {"mean_deviation": self.twikers.deviations(self._seen).mean().item()} if self.twikers else {}


def _training_and_validation(recipe: Recipe, data: Output[TrainingSet]) -> tuple[pa.Table, pa.Table]:
    """Unless some are held out, the validation curve is of a sample of the scored examples, and chooses nothing."""
    examples = data.read_table(TRAINING).combine_chunks()
    if recipe.hold_out:
        held = held_out(examples)
        return examples.take(np.setdiff1d(np.arange(len(examples)), held)), examples.take(held)
    scored = data.read_table(SCORED) if SCORED in data.files else examples.slice(0, 0)
    count = max(16, recipe.steps * recipe.batch_size // _TRAINED_FOR_EACH_VALIDATED)
    return examples, scored.take(np.random.default_rng(0).permutation(len(scored))[:count])


def _write_through_folder(attempt: Attempt, save: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder))
        attempt.write_folder(Path(folder))
