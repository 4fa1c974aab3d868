"""Readers of benchmarks as they are published, and of a model's scores on their items."""
