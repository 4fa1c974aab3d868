"""Speculative decoding, with drafts from the context, a corpus, earlier outputs and the model's own top tokens."""
