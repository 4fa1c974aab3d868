"""`distill`."""
