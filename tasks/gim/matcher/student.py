"""The student: the first few layers of a pretrained model, and a small head."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel, Cache

from spanwise.tasks.models.causal import Model
from spanwise.tasks.models.devices import device

_HEAD_WIDTH = 1024


class Head(nn.Module):
    def __init__(self, width: int, dimensions: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(width))
        self.linear = nn.Linear(width, dimensions)
        self.hidden = nn.Sequential(nn.Linear(width, _HEAD_WIDTH), nn.GELU(), nn.Linear(_HEAD_WIDTH, dimensions))

    def forward(self, features: Tensor) -> Tensor:
        """Return unit vectors (..., dimensions) for `features` (..., width)."""
        features = (features.float() - self.mean) / self.scale
        return functional.normalize((self.linear(features) + self.hidden(features)).float(), dim=-1)

    def standardise(self, features: Tensor) -> None:
        """Scale the inputs as `features` (positions, width) suggests. A few are huge, and would drown the others."""
        self.mean.copy_(features.mean(0))
        self.scale.copy_(features.std(0) + 1e-4)


class Student(nn.Module):
    def __init__(self, body: Any, dimensions: int) -> None:
        """body: a transformers model without its output layer."""
        super().__init__()
        self.config = body.config
        self.body = body
        self.head = Head(body.config.get_text_config().hidden_size, dimensions)

    @classmethod
    def starting_from(cls, model: Model, layers: int, dimensions: int) -> Student:
        """Return a student with a model's first `layers` in its precision, and a new head in float32."""
        config = model.config()
        text = config.get_text_config()
        text.num_hidden_layers = layers
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[:layers]
        return cls(model.load(AutoModel, config, device_map=device()), dimensions)

    @classmethod
    def from_file(cls, weights: Path, config: dict[str, Any], dimensions: int) -> Student:
        """Return the student whose weights `to_bytes` gave."""
        student = cls(AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.float32), dimensions)
        student.load_state_dict(load_file(weights))
        return student

    def to_bytes(self) -> bytes:
        """Return the weights as safetensors."""
        return bytes(save({name: tensor.detach().cpu().contiguous() for name, tensor in self.state_dict().items()}))

    def forward(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """Return unit vectors (batch, length, dimensions) for the tokens (batch, length)."""
        return self.head(self.features(tokens, cache))

    def features(self, tokens: Tensor, cache: Cache | None = None) -> Tensor:
        """Return the last layer's states (batch, length, width), which the head reads."""
        return self.body(input_ids=tokens, cache=cache, use_cache=cache is not None).last_hidden_state
