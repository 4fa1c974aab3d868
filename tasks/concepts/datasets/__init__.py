"""Splits, labels, and streams of labelled states."""
