"""GIM as a trainable head on a language model."""
