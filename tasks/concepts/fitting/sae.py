"""A sparse autoencoder's encoder, from the two files that SAELens saves."""

import re
from pathlib import Path

import torch
from safetensors.torch import load

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.tasks.concepts.fitting.probe import Probe
from spanwise.tasks.concepts.fitting.recipe import Autoencoder
from spanwise.tasks.models.devices import device

_CONFIG = "cfg.json"
_WEIGHTS = "sae_weights.safetensors"
_HOOK = re.compile(r"blocks\.(\d+)\.hook_resid_(pre|post)|(?:.*\.)?(?:layers?|h)\.(\d+)")
_ARCHITECTURES = ("standard", "jumprelu", "gated", "topk")


def find_sae(folder: str, width: int, depth: int) -> Autoencoder:
    """Return the autoencoder in `folder`, once it is known to fit a model of this width and depth."""
    place = Location.parse(folder)
    place = place.parent if Path(place.name).suffix in (".json", ".safetensors") else place
    try:
        config = (place / _CONFIG).read_json()
        config |= config.pop("metadata", None) or {}
        key = content_key(config, (place / _WEIGHTS).checksum())
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{place} is not a sparse autoencoder ({error}).\nPass a folder with SAELens's {_CONFIG} and {_WEIGHTS}."
        ) from None
    name = str(config.get("hook_name", config.get("hook_point")))
    hook = _HOOK.fullmatch(name)
    layer = int(hook[1] or hook[3]) + (hook[2] != "pre") if hook else -1
    architecture = config.get("architecture", "standard")
    checks = {
        f"its hook {name!r} is not the residual stream after one of {depth} blocks": 0 <= layer <= depth,
        f"it reads {config.get('d_in')} values, and the model has {width}": config.get("d_in") == width,
        f"its architecture is none of {', '.join(_ARCHITECTURES)}": architecture in _ARCHITECTURES,
        "it rescales its inputs as it runs": config.get("normalize_activations") in (None, False, "none"),
    }
    if problem := next((problem for problem, passed in checks.items() if not passed), None):
        raise InputError(f"{place / _CONFIG}: {problem}.\nPass another --sae, or the --model that it was trained on.")
    return Autoencoder(place / _WEIGHTS, layer, key, config)


def load_sae(sae: Autoencoder) -> Probe:
    """Return an autoencoder as a probe. Every architecture is h @ vectors + bias, where that exceeds a gate."""
    config = sae.config
    saved = {name: tensor.float().to(device()) for name, tensor in load(sae.weights.read_bytes()).items()}
    vectors = saved["W_enc"]
    shift = saved["b_dec"] @ vectors if config.get("apply_b_dec_to_input", True) else 0
    if "r_mag" in saved:
        scale = saved["r_mag"].exp()
        bias = saved["b_mag"] - shift * scale
        gate = saved["b_mag"] - scale * saved["b_gate"]
    else:
        scale = saved["W_dec"].norm(dim=1) if config.get("rescale_acts_by_decoder_norm") else 1
        bias = (saved["b_enc"] - shift) * scale
        gate = saved.get("threshold", torch.zeros_like(bias))
    vectors = vectors * scale
    if (config.get("model_from_pretrained_kwargs") or {}).get("center_writing_weights"):
        vectors = vectors - vectors.mean(0)  # TransformerLens took each state's own mean from it.
    top = config.get("k") or (config.get("activation_fn_kwargs") or {}).get("k") or 0
    return Probe(vectors.new_zeros(len(vectors)), vectors.new_ones(()), vectors, False, bias, gate.clamp_min(0), top)
