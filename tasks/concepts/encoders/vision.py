"""Images as a vision tower's patches, and where each patch lies in the original."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from PIL import Image

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.keys import keyed
from spanwise.storage.readers.concepts.images import as_rgb, mask_pixels, open_image
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.tasks.concepts.encoders.encoder import Encoder, Tokenised, Window
from spanwise.tasks.models.pretrained import Pretrained

# The tokens before the patches, registers aside.
_LEADING = {"vit": 1, "deit": 2, "dinov2": 1, "dinov2_with_registers": 1, "clip": 1, "siglip": 0, "mllama": 1}


@dataclass(frozen=True)
class Frame:
    """An image is resized to `height` x `width`, and a grid of patches starts at (`top`, `left`) of that."""

    height: int
    width: int
    top: int
    left: int
    rows: int
    columns: int
    tiles_across: int = 1


@keyed("depth width has_cls patch leading resize crop tiles", ignored="model")
@dataclass(frozen=True)
class ImageEncoder(Encoder):
    patch: int
    leading: int
    resize: tuple[int, ...]  # The shorter side, or the height and the width. For a tiled model, one tile's.
    crop: tuple[int, ...]
    tiles: int  # 0 unless the model lays an image over several tiles, as Llama-3.2-Vision does.

    @classmethod
    def of(cls, model: Pretrained, config: Any, whole: bool) -> Self:
        """Return the encoder of a model's vision tower.

        whole: squeeze each image to the model's size, where its processor would crop it.
        """
        vision = getattr(config, "vision_config", config)
        family = vision.model_type.removesuffix("_vision_model")
        if family not in _LEADING:
            raise InputError(
                f"{model.name!r} is a {config.model_type} model, whose image patches are not known.\n"
                "Pass a ViT, DeiT, DINOv2, CLIP, SigLIP or Llama-3.2-Vision model."
            )
        processor = _processor(model)
        size = processor.size
        cropped = getattr(processor, "do_center_crop", False)
        resize = (size.shortest_edge,) if size.shortest_edge else (size.height, size.width)
        crop = (processor.crop_size.height, processor.crop_size.width) if cropped else ()
        if not processor.do_resize or not all(resize) or (len(resize) == 1 and not crop):
            raise InputError(f"{model.name!r} does not bring images to one size.\nGive its processor a size or a crop.")
        resize, crop = (crop, ()) if whole and crop else (resize, crop)
        depth = vision.num_hidden_layers + getattr(vision, "num_global_layers", 0)
        leading = _LEADING[family] + getattr(vision, "num_register_tokens", 0)
        tiles = getattr(vision, "max_num_tiles", 0)
        return cls(model, depth, vision.hidden_size, leading > 0, vision.patch_size, leading, resize, crop, tiles)

    @property
    def most_patches(self) -> int:
        """The most patches that an image can have."""
        height, width = self.crop or self.resize
        return max(1, self.tiles) * (height // self.patch) * (width // self.patch)

    def frame(self, width: int, height: int) -> Frame:
        """Return where the patches lie in an image of this size, after the processor's resize and crop."""
        if self.tiles:
            from transformers.models.mllama import image_processing_pil_mllama as tiling

            tile = self.resize[0]
            canvas = tiling.get_optimal_tiled_canvas(height, width, self.tiles, tile)
            high, wide = map(int, tiling.get_image_size_fit_to_canvas(height, width, *canvas, tile))
            return Frame(high, wide, 0, 0, -(-high // self.patch), -(-wide // self.patch), int(canvas[1]) // tile)
        scaled = (int(self.resize[0] * side / min(height, width)) for side in (height, width))
        high, wide = scaled if len(self.resize) == 1 else self.resize
        kept = self.crop or (high, wide)
        return Frame(high, wide, (high - kept[0]) // 2, (wide - kept[1]) // 2, *(side // self.patch for side in kept))

    def tokenise(self, sample: Sample) -> Tokenised:
        """Return the window of a sample's image, and the pixels of each patch."""
        assert sample.image
        return self.tokenise_image(open_image(sample.image.location))

    def tokenise_image(self, image: Image.Image) -> Tokenised:
        """Return an image's window, and the pixels of each patch."""
        frame = self.frame(*image.size)
        sides = dict(zip(("height", "width"), self.resize, strict=False))
        options = {} if self.crop or self.tiles else {"size": sides, "do_center_crop": False}
        processed = _processor(self.model)(as_rgb(image), return_tensors="np", **options)
        inputs = {name: np.asarray(processed[name]) for name in processed if name != "num_tiles"}
        row, column = np.divmod(np.arange(frame.rows * frame.columns), frame.columns)
        rows = self.leading + np.arange(len(row))
        length = self.leading + len(row)
        if self.tiles:  # Each tile has its own CLS token, and is padded to a multiple of 8.
            side = self.resize[0] // self.patch
            stride = -(-(side * side + 1) // 8) * 8
            tile = row // side * frame.tiles_across + column // side
            rows = tile * stride + 1 + row % side * side + column % side
            length = self.tiles * stride
        corners = np.column_stack([column, row, column + 1, row + 1]) * self.patch + [frame.left, frame.top] * 2
        scale = [image.width / frame.width, image.height / frame.height] * 2
        boxes = np.clip(np.rint(corners * scale), 0, image.size * 2).astype(np.int64)
        return Tokenised([Window(inputs, rows, length)], boxes, (frame.rows, frame.columns))

    def token_labels(self, sample: Sample, places: Ints, concept: str) -> np.ndarray:
        """Return whether each patch has a pixel in one of the sample's masks of `concept`."""
        assert sample.size
        frame = self.frame(*sample.size)
        mask = Image.fromarray(mask_pixels([mask for mask in sample.masks if mask.concept == concept], sample.size))
        box = frame.left, frame.top, frame.left + frame.columns * self.patch, frame.top + frame.rows * self.patch
        pixels = np.asarray(mask.resize((frame.width, frame.height), Image.Resampling.NEAREST).crop(box))
        return np.ravel(pixels.reshape(frame.rows, self.patch, frame.columns, self.patch).any(axis=(1, 3)))

    def blank(self, window: Window) -> Window:
        """Return the window of an image in the mean colour, which the processor normalises to zero."""
        return replace(window, inputs=window.inputs | {"pixel_values": np.zeros_like(window.inputs["pixel_values"])})

    def collate(self, windows: Sequence[Window]) -> dict[str, np.ndarray]:
        """Return the processor's outputs for all of `windows`, as one batch."""
        return {name: np.concatenate([window.inputs[name] for window in windows]) for name in windows[0].inputs}

    def load_network(self) -> Any:
        """Return the model's vision tower."""
        import transformers

        config = self.model.config()
        if self.tiles:  # Only the tower, and not the ten billion weights of the language model.
            vision = getattr(config, "vision_config", config)
            return self.model.load(transformers.MllamaVisionModel, vision, key_mapping={r"^model\.": ""})
        return self.model.load(transformers.AutoModel, config, lambda whole: getattr(whole, "vision_model", whole))


@lru_cache(maxsize=2)
def _processor(model: Pretrained) -> Any:
    from transformers import AutoImageProcessor

    try:
        # Pillow, whether or not torchvision is installed: the two resize differently.
        return model.pretrained(AutoImageProcessor, backend="pil")
    except (OSError, ValueError):
        raise InputError(
            f"{model.name!r} has no image processor.\nSave one in its folder, with `save_pretrained`."
        ) from None
