"""Applying fitted detectors, and scoring their verdicts."""
