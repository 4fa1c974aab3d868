"""Tiny models of every supported architecture, with kernels, a GIM head or both."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

import spanwise
from spanwise.tasks.models.architectures import DECODERS, ENCODERS

VOCABULARY = 23
PAD = 1
KERNELS = {
    "small": {"variant": "small"},
    "large": {"variant": "large"},
    "wide": {"size": 7, "apply_to": "keys", "layers": "all", "share": True, "causal": "truncate"},
    "left": {"variant": "large", "layers": [0, -1], "causal": "left"},
}
HEADS = {"gim": {"variant": "off", "head": True}, "large+gim": {"variant": "large", "head": True}}
CASES = [(name, variant) for name in DECODERS + ENCODERS for variant in KERNELS | (HEADS if name in DECODERS else {})]
IDS = torch.randint(3, VOCABULARY, (3, 11), generator=torch.Generator().manual_seed(0))
IDS[:, 7:10] = IDS[:, 1:4]  # For a head to match.


def stock(architecture):
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
    grouped = {"num_key_value_heads": 2, "head_dim": 6} if architecture in DECODERS[2:] else {}
    sliding = {
        "mistral": {"sliding_window": 5},
        "qwen3": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    }
    config = AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        initializer_range=0.3,
        intermediate_size=32,
        pad_token_id=PAD,
        bos_token_id=None,
        eos_token_id=None,
        **sizes | grouped | sliding.get(architecture, {}),
    )
    torch.manual_seed(0)
    return (AutoModelForCausalLM if architecture in DECODERS else AutoModelForMaskedLM).from_config(config).eval()


def with_additions(model, variant, random=True):
    options = dict((KERNELS | HEADS)[variant] if isinstance(variant, str) else variant)
    if model.config.model_type in ENCODERS and options.get("causal") == "truncate":
        del options["causal"]
    if options.pop("head", False):
        spanwise.add_gim_head(model)
    spanwise.add_twikers(model, **options)
    for table in tables(model) if random else ():
        table.data.normal_(std=0.5)
    return model


def tables(model):
    return [value for name, value in model.named_parameters() if "twiker" in name or "gim_head" in name]


def lora(model):
    targets = ["c_attn"] if model.config.model_type == "gpt2" else "all-linear"
    return get_peft_model(
        model, LoraConfig(r=2, target_modules=targets, fan_in_fan_out=targets != "all-linear", init_lora_weights=False)
    )


def close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
