"""What each kind of task trains on, and how it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import GenerationConfig

from spanwise.tasks.models.architectures import DECODERS
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.encoding import Task, Vocabulary, final_answer

_IGNORED = -100
# Half a gigabyte in float32, and the loss takes three times as much.
_MOST_LOGITS = 1 << 27


@dataclass(frozen=True)
class Objective:
    """A network on a task. Each method takes rows of `encoding.ROWS`, and makes one forward pass of them."""

    network: Any
    task: Task
    vocabulary: Vocabulary

    def weight(self, row: Row) -> int:
        """Return how many predictions an example's loss sums over."""
        return 1 if self.task.outputs else row["length"] - row["starts"][row["right"]]

    def losses(self, rows: Sequence[Row]) -> Tensor:
        """Return (rows,): each example's loss, summed over its predictions."""
        if self.task.outputs:
            return self._head_losses(self._head(rows), rows)
        return self._surprisals([(row["sequences"][row["right"]], row["starts"][row["right"]]) for row in rows])

    @torch.no_grad()
    def predict(self, rows: Sequence[Row]) -> list[Row]:
        """Return each row's `predicted`, with its `probability` or the whole `generated` text. No target is read."""
        if self.task.outputs:
            return self._read_head(self._head(rows))
        if self.task.kind == "choice":
            return self._choose(rows)
        return [{"predicted": final_answer(text), "generated": text} for text in self._generate(rows)]

    @torch.no_grad()
    def score(self, rows: Sequence[Row]) -> list[Row]:
        """Return rows of the table `finetune_predictions`."""
        kind = self.task.kind
        if self.task.outputs:
            logits = self._head(rows)
            predictions = self._read_head(logits)
            losses = self._head_losses(logits, rows) * self.task.scale**2
        else:
            predictions = [{}] * len(rows) if kind == "text" else self.predict(rows)
            losses = self.losses(rows)
        scored = []
        for row, prediction, loss in zip(rows, predictions, losses.tolist(), strict=True):
            target = final_answer(row["target"]) if kind == "generation" else row["target"]
            if kind == "generation" and prediction["predicted"] in map(final_answer, row["choices"]):
                target = prediction["predicted"]
            correct = None if kind in ("text", "regression") else prediction["predicted"] == target
            about = {"example": row["example"], "text": row["text"], "target": target}
            scored.append(about | prediction | {"correct": correct, "loss": loss, "tokens": self.weight(row)})
        return scored

    def _head(self, rows: Sequence[Row]) -> Tensor:
        inputs = self._inputs([row["sequences"][0] for row in rows])
        if getattr(self.network.config, "type_vocab_size", 1) > 1:
            inputs["token_type_ids"] = self._from([row["starts"][0] for row in rows], inputs).long()
        return self._logits(inputs)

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

    def _surprisals(self, sequences: Sequence[tuple[list[int], int]]) -> Tensor:
        """Return the negative log-likelihood of each (ids, start)'s tokens from its start on."""
        inputs = self._inputs([ids for ids, _ in sequences])
        starts = [start for _, start in sequences]
        targets = inputs["input_ids"].where(self._from(starts, inputs), _IGNORED)[:, min(starts) :]
        before = torch.arange(min(starts) - 1, inputs["input_ids"].shape[1] - 1, device=targets.device)
        config = self.network.config
        if config.model_type in DECODERS and targets.numel() * config.vocab_size > _MOST_LOGITS:
            return self._losses_in_chunks(inputs, before, targets).sum(1)
        logits = self._logits(inputs, logits_to_keep=before)
        losses = cross_entropy(logits.flatten(0, 1), targets.flatten().to(logits.device), reduction="none")
        return losses.view_as(targets).sum(1)

    def _losses_in_chunks(self, inputs: dict[str, Tensor], positions: Tensor, targets: Tensor) -> Tensor:
        """Return each target's loss, holding one chunk's logits at a time: the backward pass computes them again."""
        output_layer = self.network.get_output_embeddings()
        captured = []

        def capture(_: Any, given: tuple[Tensor]) -> tuple[Tensor]:
            captured.append(given[0])
            return (given[0][:, :0],)

        def losses(states: Tensor, tokens: Tensor) -> Tensor:
            with self._precision():
                logits = output_layer(states).float()
            return cross_entropy(logits, tokens.to(logits.device), reduction="none").to(targets.device)

        with output_layer.register_forward_pre_hook(capture):
            self._logits(inputs, logits_to_keep=positions)
        scored = targets != _IGNORED
        size = max(1, _MOST_LOGITS // self.network.config.vocab_size)
        chunks = zip(captured[0][scored.to(captured[0].device)].split(size), targets[scored].split(size), strict=True)
        joined = torch.cat([checkpoint(losses, *chunk, use_reentrant=False) for chunk in chunks])
        return joined.new_zeros(targets.shape).masked_scatter(scored, joined)

    def _choose(self, rows: Sequence[Row]) -> list[Row]:
        sequences = [each for row in rows for each in zip(row["sequences"], row["starts"], strict=True)]
        surprisals = self._surprisals(sequences).split([len(row["sequences"]) for row in rows])
        best = [(-of_row).softmax(0).max(0) for of_row in surprisals]
        return [
            {"predicted": row["choices"][index], "probability": probability.item()}
            for row, (probability, index) in zip(rows, best, strict=True)
        ]

    def _generate(self, rows: Sequence[Row]) -> list[str]:
        """Continue greedily, whatever sampling or penalties the model's own generation config asks for."""
        inputs = self._inputs([row["sequences"][0][: row["starts"][0]] for row in rows], "left")
        end = self.vocabulary.end
        width = inputs["input_ids"].shape[1]
        room = getattr(self.network.config, "max_position_embeddings", 1 << 30) - width
        greedy = GenerationConfig(
            max_new_tokens=min(self.task.max_new_tokens, room),
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            use_cache=True,
            eos_token_id=end,
            pad_token_id=end,
        )
        with self._precision():
            answers = self.network.generate(**inputs, generation_config=greedy)[:, width:].tolist()
        return [text.strip() for text in self._backend.decode_batch(answers)]

    def _inputs(self, sequences: Sequence[list[int]], side: str = "right") -> dict[str, Tensor]:
        rows = [torch.tensor(ids) for ids in sequences]
        ids = pad_sequence(rows, True, self.vocabulary.padding, side)
        mask = pad_sequence([torch.ones_like(row) for row in rows], True, 0, side)
        return {"input_ids": ids.to(self._embeddings.device), "attention_mask": mask.to(self._embeddings.device)}

    def _from(self, starts: Sequence[int], inputs: dict[str, Tensor]) -> Tensor:
        """Mark each sequence's tokens from its start on."""
        mask = inputs["attention_mask"]
        return (mask.cumsum(1) > mask.new_tensor(starts)[:, None]) & mask.bool()

    def _logits(self, inputs: dict[str, Tensor], **options: Any) -> Tensor:
        with self._precision():
            return self.network(**inputs, **options, use_cache=False).logits.float()

    def _precision(self) -> Any:
        weights = self._embeddings
        return torch.autocast(weights.device.type, torch.bfloat16, enabled=weights.dtype == torch.bfloat16)

    @cached_property
    def _backend(self) -> Any:
        return self.vocabulary.load()

    @cached_property
    def _embeddings(self) -> Tensor:
        return self.network.get_input_embeddings().weight
