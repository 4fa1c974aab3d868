"""Small random language models, built from a config."""

from pathlib import Path


def tiny_model(folder, tokenizer, architecture="gpt2"):
    import torch
    from transformers import (
        AutoConfig,
        AutoModelForCausalLM,
        AutoModelForMaskedLM,
        AutoTokenizer,
        PreTrainedTokenizerFast,
    )

    if isinstance(tokenizer, Path):
        loaded = PreTrainedTokenizerFast(tokenizer_file=str(tokenizer), eos_token="</s>")
    else:
        loaded = AutoTokenizer.from_pretrained(tokenizer)
    loaded.save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 1024}
    ends = {"bos_token_id": loaded.eos_token_id, "eos_token_id": loaded.eos_token_id}
    wide = {"intermediate_size": 32, "num_key_value_heads": 1} if architecture != "gpt2" else {}
    torch.manual_seed(0)
    # Weights this large give distributions that differ from one position to the next.
    config = AutoConfig.for_model(architecture, vocab_size=len(loaded), initializer_range=0.3, **sizes, **ends, **wide)
    (AutoModelForMaskedLM if "bert" in architecture else AutoModelForCausalLM).from_config(config).save_pretrained(
        folder
    )
    return folder
