"""`queries`."""
