"""The kernels' gradient: which way each token's kernel would move on a text, from one pass and with no optimiser."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.devices import PassSize
from spanwise.tasks.twikers.finetune.batches import TOKENS_ON_A_CPU
from spanwise.tasks.twikers.finetune.encoding import Task, Vocabulary, window_row
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import Recipe
from spanwise.tasks.twikers.kernels.design import Design
from spanwise.tasks.twikers.style.parts import WINDOWS

KERNEL_GRADIENT = Algorithm("taking the kernels' gradient", 1)
GRADIENTS = "gradients.parquet"


@dataclass(frozen=True)
class Setup:
    model: Model
    design: Design
    vocabulary: Vocabulary
    checkpointing: bool = False

    @property
    def key(self) -> object:
        """The vocabulary is the model's, and checkpointing changes only the memory."""
        return KERNEL_GRADIENT, self.model, self.design


def write_gradients(setup: Setup, sample: Output[TrainingSet], attempt: Attempt) -> None:
    """Write the gradient of each token type in a part's sample."""
    windows = sample.read_array(WINDOWS)
    left, right = kernel_gradients(windows, setup, sample.summary.task)
    columns = {"token": np.unique(windows), "left_tap": list(left), "right_tap": list(right)}
    attempt.write_table(GRADIENTS, pa.table(columns))


def kernel_gradients(windows: Ints, setup: Setup, task: Task) -> tuple[Floats, Floats]:
    """Return the gradient of the windows' summed loss, in nats, for the left taps and for the right ones.

    It is by a weight that moves there from the centre of an identity kernel, so it is negative where that would help.
    windows: (windows, tokens). Each result is (types, kernels), for the sorted token types and their layers and heads.
    """
    import torch

    from spanwise.tasks.twikers.finetune.network import build
    from spanwise.tasks.twikers.finetune.objectives import Objective
    from spanwise.tasks.twikers.kernels.table import Twikers

    design = setup.design
    vocabulary = setup.vocabulary
    untrained: dict[str, Any] = {"steps": 0, "rank": 0, "learning_rate": 0, "kernel_learning_rate": 0, "seed": 0}
    recipe = Recipe(
        setup.model,
        design,
        lora_targets=(),
        batch_size=len(windows),
        gradient_checkpointing=setup.checkpointing,
        **untrained,
    )
    network = build(recipe, 0, vocabulary.padding).train()  # Checkpointing needs this mode, and it has no dropout.
    objective = Objective(network, task, vocabulary)
    rows = [window_row("", "", window, vocabulary.start) for window in windows.tolist()]

    def backward(tokens: int) -> None:
        network.zero_grad()
        together = max(1, tokens // windows.shape[1])
        for first in range(0, len(rows), together):
            objective.losses(rows[first : first + together]).sum().backward()

    PassSize.of(network, TOKENS_ON_A_CPU, gradients=True).run(backward)
    twikers = Twikers.of(network)
    assert twikers is not None
    types = torch.from_numpy(np.unique(windows))
    of_logits = torch.stack([table.grad[types.to(table.device)] for table in twikers.tables], 1)
    # Through the softmax, a side tap's logit gets that derivative times its tiny weight, over the temperature.
    of_weights = (of_logits * design.temperature / twikers.kernels(types)).flatten(1, -2).cpu().numpy()
    return of_weights[..., design.reach - 1], of_weights[..., design.reach + 1]
