"""Fitting concept vectors, and choosing their layers and thresholds."""
