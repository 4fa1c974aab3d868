"""`detect`."""
