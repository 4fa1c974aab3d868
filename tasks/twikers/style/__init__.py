"""Kernels and their gradient as a fingerprint of style, beside baselines."""
