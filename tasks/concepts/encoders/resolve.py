"""Choosing the encoder for a model and a kind of data."""

from spanwise.tasks.concepts.encoders.text import TextEncoder
from spanwise.tasks.concepts.encoders.vision import ImageEncoder
from spanwise.tasks.models.pretrained import pin


def resolve_encoder(model: str, dtype: str, images: bool, window: int, whole_image: bool) -> TextEncoder | ImageEncoder:
    """Return the encoder that reads images, or texts, with a model."""
    pinned, config = pin(model, dtype)
    encoder = ImageEncoder.of(pinned, config, whole_image) if images else TextEncoder.of(pinned, config, window)
    pinned.require_weights()
    return encoder
