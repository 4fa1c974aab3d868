"""Training a student, on one worker or as one of several."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.gim.matcher import losses
from spanwise.tasks.gim.matcher.matcher import WEIGHTS, StudentSummary, with_start
from spanwise.tasks.gim.matcher.recipe import Recipe
from spanwise.tasks.gim.matcher.student import Student
from spanwise.tasks.gim.matcher.targets import Targets, TargetsSummary
from spanwise.tasks.models.checkpoints import restore_state, save_state
from spanwise.tasks.models.devices import device
from spanwise.tasks.models.training import rate_share

# The pretrained layers learn this much more slowly than the head, which starts from nothing.
_LAYERS_RATE = 0.15
# Frozen layers give a window the same features in every pass, so up to this many of their numbers are kept.
_KEPT_FEATURES = 1 << 30
_WARM_UP = 0.1
_VALIDATION_WINDOWS = 8
_VALIDATIONS = 6
_SAMPLE_POSITIONS = 16_384


class Distillation:
    """The state of one worker. Each takes its share of the same batches, so their number changes no step."""

    def __init__(
        self, recipe: Recipe, outputs: Sequence[Output[TargetsSummary]], rank: int = 0, workers: int = 1
    ) -> None:
        self.recipe = recipe
        self.targets = Targets(outputs, within_windows=recipe.loss == "pairwise")
        self.rank = rank
        self.workers = workers
        self.steps = recipe.steps
        self.done = 0
        self.curves: list[dict[str, Any]] = []
        held_out = max(1, min(_VALIDATION_WINDOWS, len(self.targets) // 10))
        order = np.random.default_rng(recipe.seed).permutation(len(self.targets))
        self.validation = order[:held_out].tolist()
        self.training = order[held_out:]

        torch.manual_seed(recipe.seed)
        # Without dropout, which so short a training does not need, a resumed run equals an undisturbed one.
        # Weights that are trained stay in float32, whatever the precision in which they compute.
        start = replace(recipe.student, dtype="float32") if recipe.train_layers else recipe.student
        self.student = Student.starting_from(start, recipe.layers, recipe.dimensions).to(device()).eval()
        for module in self.student.body.modules():
            module.requires_grad_(recipe.train_layers and not isinstance(module, torch.nn.Embedding))
        self._features: dict[int, Tensor] = {}
        sample = self.training[: max(1, _SAMPLE_POSITIONS // recipe.window)].tolist()
        self.student.head.standardise(self._frozen_features(sample[:8])[:, 1:].flatten(0, 1))
        self.projection = losses.main_directions(self._read(sample)[1].flatten(0, 1), recipe.dimensions)
        self.learner = self.shared = self.student if recipe.train_layers else self.student.head
        if workers > 1:
            distributed.broadcast(self.projection, 0)
            self.shared = DistributedDataParallel(self.learner)
        self.trained = {name: value for name, value in self.student.named_parameters() if value.requires_grad}
        groups = [
            {"params": [value], "factor": _LAYERS_RATE if name.startswith("body.") else 1}
            for name, value in self.trained.items()
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=0.1, fused=True)
        self.scaler = torch.amp.GradScaler(device().type, enabled=recipe.student.dtype == "float16")

    def step(self) -> None:
        """Train on the next batch, and now and then measure the validation loss."""
        rate = self.recipe.learning_rate * rate_share(self.done, self.steps, _WARM_UP)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"]
        loss = self._loss(self.shared, self._batch()[self.rank :: self.workers])
        self.optimiser.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.done += 1

        mean = loss.detach() / self.workers
        if self.workers > 1:
            distributed.all_reduce(mean)
        self.curves.append({"metric": "train_loss", "step": self.done, "value": mean.item()})
        if self.rank == 0 and (self.steps - self.done) % max(1, self.steps // _VALIDATIONS) == 0:
            with torch.no_grad():
                value = np.mean([self._loss(self.learner, [number]).item() for number in self.validation])
            self.curves.append({"metric": "validation_loss", "step": self.done, "value": float(value)})

    def save(self, folder: Path) -> None:
        """Write a checkpoint to `folder`."""
        progress = [self.done, self.curves, self.scaler.state_dict()]
        save_state(folder, self.trained | {"projection": self.projection}, self.optimiser, progress)

    def restore(self, folder: Path) -> None:
        """Go on from the checkpoint in `folder`."""
        tensors = self.trained | {"projection": self.projection}
        self.done, self.curves, *scaling = restore_state(folder, tensors, self.optimiser)
        if self.scaler.is_enabled():
            self.scaler.load_state_dict(*scaling)

    def finish(self, attempt: Attempt) -> StudentSummary:
        """Write the student and its curves, and return its summary."""
        attempt.write(WEIGHTS, self.student.to_bytes())
        attempt.write("curves.json", json.dumps(self.curves).encode())
        config = {key: value for key, value in self.student.body.config.to_dict().items() if not key.startswith("_")}
        return StudentSummary(config, self.curves[-1]["value"])

    def _batch(self) -> list[int]:
        """Return this step's windows. Each pass over the training windows has an order of its own."""
        size = self.recipe.batch_size
        count = len(self.training)
        places = [divmod(slot, count) for slot in range(self.done * size, (self.done + 1) * size)]
        orders = {
            epoch: np.random.default_rng([self.recipe.seed, epoch]).permutation(self.training) for epoch in dict(places)
        }
        return [int(orders[epoch][place]) for epoch, place in places]

    def _loss(self, network: torch.nn.Module, numbers: Sequence[int]) -> Tensor:
        tokens, teacher = self._read(numbers)
        inputs = tokens if self.recipe.train_layers else self._frozen_features(numbers)
        dtype = getattr(torch, self.recipe.student.dtype)
        with torch.autocast(device().type, dtype, enabled=dtype != torch.float32):
            student = network(inputs)[:, 1:]
        if self.recipe.loss == "pairwise":
            return losses.pairwise_loss(student, teacher)
        return losses.embedding_loss(student, teacher, self.projection)

    def _frozen_features(self, numbers: Sequence[int]) -> Tensor:
        """Each window goes through alone and is rounded, so it makes no difference whether it had been kept."""
        by_window = []
        for number in numbers:
            features = self._features.get(number)
            if features is None:
                with torch.no_grad():
                    features = self.student.features(self._read([number])[0])[0].clamp(-6e4, 6e4).half().cpu()
                if len(self._features) * features.numel() < _KEPT_FEATURES:
                    self._features[number] = features
            by_window.append(features)
        return torch.stack(by_window).to(device()).float()

    def _read(self, numbers: Sequence[int]) -> tuple[Tensor, Tensor]:
        windows, teacher = self.targets.read(numbers)
        tokens = with_start(windows, self.recipe.student.tokenizer)
        return torch.from_numpy(tokens).to(device()), torch.from_numpy(teacher).to(device())
