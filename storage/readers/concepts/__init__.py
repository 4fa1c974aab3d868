"""Texts and images with concept labels: on spans, on masks, or on whole samples."""
