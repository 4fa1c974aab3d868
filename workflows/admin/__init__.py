"""`admin`."""
