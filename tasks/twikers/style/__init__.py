"""Kernels as a fingerprint of style, beside three baselines."""
