"""Speculative decoding, with drafts that GIM copies from the context and from a corpus."""
