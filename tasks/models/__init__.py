"""Loading and running tokenizers and models."""
