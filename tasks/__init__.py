"""The computation: plain typed functions that run, and are tested, without a cluster."""
