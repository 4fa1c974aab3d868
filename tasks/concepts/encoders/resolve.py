"""Choosing the encoder for a model and a kind of data."""

from spanwise.tasks.concepts.encoders.text import TextEncoder
from spanwise.tasks.concepts.encoders.vision import ImageEncoder
from spanwise.tasks.models.pretrained import pin


def resolve_encoder(model: str, dtype: str, images: bool, window: int, whole_image: bool) -> TextEncoder | ImageEncoder:
    found, config = pin(model, dtype)
    encoder = ImageEncoder.of(found, config, whole_image) if images else TextEncoder.of(found, config, window)
    found.require_weights()
    return encoder
