"""Trials that train side by side on one worker: how many do, and whether sharing their passes pays."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from statistics import median

import numpy as np
import psutil
import torch

from spanwise.tasks.models.devices import PassSize, device, free_bytes
from spanwise.tasks.rows import grouped_by
from spanwise.tasks.twikers.finetune.batches import TOKENS_ON_A_CPU, passes
from spanwise.tasks.twikers.finetune.memory import BYTES_A_TRAINED_WEIGHT
from spanwise.tasks.twikers.finetune.network import base_copy
from spanwise.tasks.twikers.finetune.shared_pass import Member, SharedBackbone
from spanwise.tasks.twikers.finetune.training import Trial

# Whether each of a team's first steps is shared. The first is not timed: it loads and allocates.
_TRIED = (True, False, True, False, True, False, True)
# Of the free memory, for all the trials' own weights and optimisers. The passes need the rest.
_STATE_SHARE = 0.25

log = logging.getLogger(__name__)


class Team:
    """Its trials have one base model, with heads of one width, and either all pack their examples or none does."""

    def __init__(self, most: int | None = None, memory_share: float = 1) -> None:
        """most: the most trials. Default: as many as fill a pass and fit in memory.

        memory_share: this worker's, of its GPU or else its node.
        """
        self._memory_share = memory_share
        self._has_failed = False
        self._most = most
        self._backbone: SharedBackbone | None = None
        self._members: dict[Trial, Member | None] = {}
        self._pass_size = PassSize(0)
        self._seconds: dict[bool, list[float]] = {}  # For a token, in shared steps and in the others.
        self._steps = 0

    def has_room(self, trials: Sequence[Trial]) -> bool:
        """Return whether one more trial like these may join them."""
        if not all(Member.of(trial.network) for trial in trials):
            return False
        if self._most:
            return len(trials) < self._most
        growth = (len(trials) + 1) / len(trials)
        tokens = sum(trial.lengths.mean() * trial.recipe.batch_size for trial in trials)
        state = BYTES_A_TRAINED_WEIGHT * sum(value.numel() for trial in trials for value in trial.trained.values())
        free = free_bytes() if device().type == "cuda" else psutil.virtual_memory().available
        fits = growth * state <= _STATE_SHARE * self._memory_share * free
        return bool(fits and growth * tokens <= trials[-1].pass_size.tokens)

    def backward(self, trials: Sequence[Trial]) -> None:
        """Leave in each trial the gradient of its next batch. One that is left without computes its own."""
        if list(self._members) != list(trials):
            self._start(trials)
        if len(trials) < 2 or self._has_failed or not all(self._members.values()):
            return
        is_tried = self._steps < len(_TRIED) and not self._most
        shares = _TRIED[self._steps] if is_tried else self.sharing_pays
        started = time.perf_counter()
        try:
            if shares:
                losses = self._pass_size.run(lambda tokens: self._backward_together(trials, tokens))
            else:
                losses = [trial.backward() for trial in trials]
        except Exception:  # Alone, only the trial that is at fault fails.
            log.warning("A shared pass failed, so these trials take turns.", exc_info=True)
            self._has_failed = True
            return
        for trial, loss in zip(trials, losses, strict=True):
            trial.pending_loss = loss
        if is_tried and self._steps:
            tokens = sum(trial.lengths[trial.batch()].sum() for trial in trials)
            self._seconds[shares].append((time.perf_counter() - started) / tokens)
        self._steps += 1

    @property
    def sharing_pays(self) -> bool:
        """Whether a token has taken less time in shared passes than in each trial's own. Until both are timed, yes."""
        return not all(self._seconds.values()) or median(self._seconds[True]) < median(self._seconds[False])

    def _start(self, trials: Sequence[Trial]) -> None:
        self._members = {trial: Member.of(trial.network) for trial in trials}
        self._pass_size = PassSize.of(trials[0].network, TOKENS_ON_A_CPU, gradients=True)
        self._seconds = {True: [], False: []}
        self._steps = 0
        self._has_failed = False

    def _backward_together(self, trials: Sequence[Trial], tokens: int) -> list[float]:
        first = trials[0]
        if self._backbone is None:
            padding = first.objective.vocabulary.padding
            self._backbone = SharedBackbone(base_copy(first.recipe, first.objective.task.outputs, padding)[0], padding)
        examples = [(trial, row) for trial in trials for row in trial.examples.take(trial.batch()).to_pylist()]
        lengths = np.array([row["length"] for _, row in examples])
        weights: dict[Trial, int] = defaultdict(int)
        for trial, row in examples:
            weights[trial] += trial.objective.weight(row)
        totals: dict[Trial, torch.Tensor | float] = defaultdict(float)
        for trial in trials:
            trial.optimiser.zero_grad()

        for part in passes(np.arange(len(examples)), lengths, tokens, packed=first.recipe.pack):
            by_trial = grouped_by((examples[index] for index in part), lambda example: example[0])
            rows = {trial: [row for _, row in own] for trial, own in by_trial.items()}
            tensors = [trial.objective.tensors(own, pack=trial.recipe.pack) for trial, own in rows.items()]
            members = [member for trial in rows if (member := self._members[trial])]
            reading = self._backbone.reading(members, tensors) if len(rows) > 1 else nullcontext()
            with first.attention(lengths[part].max()), reading:
                losses = [
                    trial.objective.losses(own, each).sum() / weights[trial]
                    for (trial, own), each in zip(rows.items(), tensors, strict=True)
                ]
                torch.autograd.backward(losses)
            for trial, loss in zip(rows, losses, strict=True):
                totals[trial] += loss.detach()
        return [float(totals[trial]) for trial in trials]
