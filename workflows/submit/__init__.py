"""`submit`."""
