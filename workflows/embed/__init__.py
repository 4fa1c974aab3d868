"""`embed`."""
