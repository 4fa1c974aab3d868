"""The types of model that Spanwise can change from within: with kernels, a GIM head or AttnLRP's rules."""

DECODERS = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta")
