"""What each kind of task trains on, and how it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from transformers import GenerationConfig

from spanwise.storage.readers.finetune.layouts import PERPLEXITY_KINDS
from spanwise.tasks.models.architectures import DECODERS
from spanwise.tasks.models.devices import autocast_for
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Task, Vocabulary, final_answer
from spanwise.tasks.twikers.finetune.pieces import pieces_of
from spanwise.tasks.twikers.finetune.tensors import Tensors, packed, padded
from spanwise.tasks.twikers.kernels.table import Twikers

# A quarter of a gigabyte in float32, and the loss takes three times as much.
MOST_LOGITS = 1 << 26


@dataclass(frozen=True)
class Objective:
    """A network on a task. Each method takes rows of `encoding.ROWS`, and makes one forward pass of them."""

    network: Any
    task: Task
    vocabulary: Vocabulary
    sharded: bool = False  # Then no worker may stop generating before the others.

    def weight(self, row: Row) -> int:
        """Return how many predictions an example's loss sums over."""
        return 1 if self.task.outputs else sum(_predicted(row))

    def tensors(self, rows: Sequence[Row], *, pack: bool = False) -> Tensors:
        """Return what the network reads of the examples. Only a task without a head can `pack` them."""
        sequences = [row["sequences"][row["right"]] for row in rows]
        if pack:
            return packed(sequences, self._embeddings.device)
        tensors = padded(sequences, self.vocabulary.padding, self._embeddings.device)
        if self.task.outputs and getattr(self.network.config, "type_vocab_size", 1) > 1:
            tensors.inputs["token_type_ids"] = tensors.arranged([_from_start(row) for row in rows], 0).long()
        return tensors

    def losses(self, rows: Sequence[Row], tensors: Tensors | None = None) -> Tensor:
        """Return (rows,): each example's loss, summed over its predictions. `tensors` are the rows', if at hand."""
        tensors = tensors or self.tensors(rows)
        if self.task.outputs:
            return self._head_losses(self._logits(tensors.inputs), rows)
        predicted = tensors.arranged([_predicted(row) for row in rows], False)
        surprisals = self._surprisals(tensors, predicted)
        return torch.stack([of_row.sum() for of_row in surprisals.split([self.weight(row) for row in rows])])

    @torch.no_grad()
    def predict(self, rows: Sequence[Row]) -> list[Row]:
        """Return each row's `predicted`, with its `probability` or the whole `generated` text. No target is read."""
        if self.task.outputs:
            return self._read_head(self._logits(self.tensors(rows).inputs))
        if self.task.kind == "choice":
            return self._choose(rows)
        return [{"predicted": final_answer(text), "generated": text} for text in self._generate(rows)]

    @torch.no_grad()
    def score(self, rows: Sequence[Row]) -> list[Row]:
        """Return rows of the table `finetune_predictions`."""
        kind = self.task.kind
        if self.task.outputs:
            logits = self._logits(self.tensors(rows).inputs)
            predictions = self._read_head(logits)
            losses = self._head_losses(logits, rows) * self.task.scale**2
        else:
            predictions = [{}] * len(rows) if kind in PERPLEXITY_KINDS else self.predict(rows)
            losses = self.losses(rows)
        scored = []
        for row, prediction, loss in zip(rows, predictions, losses.tolist(), strict=True):
            target = final_answer(row["target"]) if kind == "generation" else row["target"]
            if kind == "generation" and prediction["predicted"] in map(final_answer, row["choices"]):
                target = prediction["predicted"]
            correct = None if kind in (*PERPLEXITY_KINDS, "regression") else prediction["predicted"] == target
            about = {"example": row["example"], "text": row["text"], "target": target}
            scored.append(about | prediction | {"correct": correct, "loss": loss, "tokens": self.weight(row)})
        return scored

    def _head_losses(self, logits: Tensor, rows: Sequence[Row]) -> Tensor:
        if self.task.kind == "regression":
            targets = logits.new_tensor([(float(row["target"]) - self.task.mean) / self.task.scale for row in rows])
            return (logits[:, 0] - targets) ** 2
        classes = torch.tensor([self.task.labels.index(row["target"]) for row in rows], device=logits.device)
        return cross_entropy(logits, classes, reduction="none")

    def _read_head(self, logits: Tensor) -> list[Row]:
        if self.task.kind == "regression":
            return [{"predicted": repr(value * self.task.scale + self.task.mean)} for value in logits[:, 0].tolist()]
        best = zip(*(each.tolist() for each in logits.softmax(-1).max(-1)), strict=True)
        return [{"predicted": self.task.labels[index], "probability": probability} for probability, index in best]

    def _surprisals(self, tensors: Tensors, predicted: Tensor) -> Tensor:
        """Return the negative log-likelihood of each token that is marked in `predicted`, (rows, positions).

        Only their logits are computed, and one chunk's are held at a time: the backward pass computes them again.
        """
        targets = tensors.inputs["input_ids"][predicted]
        before = predicted.roll(-1, 1)  # No sequence's first token is predicted.
        if self.network.config.model_type not in DECODERS:  # It may go on to change what its output layer gives.
            positions = before.any(0).nonzero()[:, 0]
            logits = self._logits(tensors.inputs, logits_to_keep=positions)
            logits = logits[before[:, positions].to(logits.device)]
            return cross_entropy(logits, targets.to(logits.device), reduction="none")

        output_layer = self.network.get_output_embeddings()
        captured = []

        def capture(_: Any, given: tuple[Tensor]) -> tuple[Tensor]:
            captured.append(given[0])
            return (given[0][:, :0],)

        def losses(states: Tensor, tokens: Tensor) -> Tensor:
            with autocast_for(self._embeddings):
                logits = output_layer(states).float()
            return cross_entropy(logits, tokens.to(logits.device), reduction="none")

        pieces = {"packed_pieces": pieces_of(tensors, Twikers.of(self.network))} if tensors.is_packed else {}
        with output_layer.register_forward_pre_hook(capture):
            self._logits(tensors.inputs, **pieces)
        states = captured[0][before.to(captured[0].device)]
        size = max(1, MOST_LOGITS // self.network.config.vocab_size)
        if len(targets) <= size:
            return losses(states, targets)
        chunks = zip(states.split(size), targets.split(size), strict=True)
        return torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])

    def _choose(self, rows: Sequence[Row]) -> list[Row]:
        choices = [row | {"right": choice} for row in rows for choice in range(len(row["sequences"]))]
        surprisals = self.losses(choices).split([len(row["sequences"]) for row in rows])
        best = [(-of_row).softmax(0).max(0) for of_row in surprisals]
        return [
            {"predicted": row["choices"][index], "probability": probability.item()}
            for row, (probability, index) in zip(rows, best, strict=True)
        ]

    def _generate(self, rows: Sequence[Row]) -> list[str]:
        """Continue greedily, whatever sampling or penalties the model's own generation config asks for."""
        prompts = [row["sequences"][0][: row["starts"][0]] for row in rows]
        inputs = padded(prompts, self.vocabulary.padding, self._embeddings.device, "left").inputs
        end = self.vocabulary.end
        ends = list(map(self._backend.token_to_id, self.task.template.ends)) if self.task.template else [end]
        width = inputs["input_ids"].shape[1]
        room = getattr(self.network.config, "max_position_embeddings", 1 << 30) - width
        greedy = GenerationConfig(
            max_new_tokens=min(self.task.max_new_tokens, room),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            use_cache=True,
            eos_token_id=ends,
            pad_token_id=end,
        )
        with autocast_for(self._embeddings):
            answers = self.network.generate(**inputs, generation_config=greedy, synced_gpus=self.sharded)
        return [text.strip() for text in self._backend.decode_batch(answers[:, width:].tolist())]

    def _logits(self, inputs: dict[str, Tensor], **options: Any) -> Tensor:
        with autocast_for(self._embeddings):
            return self.network(**inputs, **options, use_cache=False).logits.float()

    @cached_property
    def _backend(self) -> Any:
        return self.vocabulary.load()

    @cached_property
    def _embeddings(self) -> Tensor:
        return self.network.get_input_embeddings().weight


def _predicted(row: Row) -> Sequence[bool]:
    """Mark the tokens of an example's sequence that its loss is over."""
    return row.get("trained") or _from_start(row)


def _from_start(row: Row) -> list[bool]:
    start = row["starts"][row["right"]]
    return [position >= start for position in range(len(row["sequences"][row["right"]]))]
