"""Small random models, built from a config."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

END = 3  # In the middle of the ids that tests use, so that a tie with it can go either way.


def word_tokenizer(path, size, prefix="w"):
    vocabulary = {"</s>" if token == END else f"{prefix}{token}": token for token in range(size)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=f"{prefix}{size - 1}"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(path))
    return path


def trained_tokenizer(path, family, texts, size=330):
    """A small tokenizer of one of the families whose tokens spell a text in different ways."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=family == "llama"))
    special = ["</s>"]
    options = {}
    if family in ("bytes", "normalised bytes"):
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()] * (family != "bytes"))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family != "bytes")
        tokenizer.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    elif family == "llama":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence(steps)
        special += [f"<0x{byte:02X}>" for byte in range(256)]
        options = {"limit_alphabet": 12}
    elif family == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        options = {"continuing_subword_prefix": "##"}
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=special, show_progress=False, **options)
    tokenizer.train_from_iterator(texts, trainer)
    definition = json.loads(tokenizer.to_str())
    path.write_text(json.dumps(definition | {"added_tokens": definition["added_tokens"][:1]}))
    return path


def spell(tokens):
    return " ".join(f"w{token}" for token in tokens)


def tiny_model(folder, tokenizer, architecture="gpt2", **changes):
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
    settings = {"vocab_size": len(loaded), "initializer_range": 0.3} | sizes | ends | wide | changes
    config = AutoConfig.for_model(architecture, **settings)
    (AutoModelForMaskedLM if "bert" in architecture else AutoModelForCausalLM).from_config(config).save_pretrained(
        folder
    )
    return folder


def tiny_vision(folder, family, tokenizer=None):
    """A tower with patches of 8 pixels, and its family's own image processor. Llama's also has a language model."""
    import torch
    import transformers as hf

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    vision = sizes | {"image_size": 32, "patch_size": 8}
    square = {"height": 32, "width": 32}
    cropping = {"size": {"shortest_edge": 40}, "crop_size": square}
    if family == "mllama":
        tower = {"num_global_layers": 1, "attention_heads": 2, "intermediate_layers_indices": [0]}
        text = {"num_hidden_layers": 3, "cross_attention_layers": [1], "num_key_value_heads": 1, "vocab_size": 310}
        config = hf.MllamaConfig(
            vision_config=vision | tower | {"vision_output_dim": 32},
            text_config=sizes | text | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        )
        loader = hf.MllamaForConditionalGeneration._from_config
        processor = hf.MllamaImageProcessorPil(size=square)
        hf.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer), eos_token="</s>").save_pretrained(folder)
    else:
        two_towers = {"vision_config": vision, "text_config": sizes | {"vocab_size": 50}}
        config = hf.AutoConfig.for_model(family, **two_towers if family in ("clip", "siglip") else vision)
        loader = hf.AutoModel.from_config
        processor = hf.BitImageProcessorPil(**cropping)
        processor = hf.CLIPImageProcessorPil(**cropping) if family == "clip" else processor
        processor = hf.ViTImageProcessorPil(size=square) if family == "vit" else processor
        processor = hf.SiglipImageProcessorPil(size=square) if family == "siglip" else processor
    torch.manual_seed(0)
    loader(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
