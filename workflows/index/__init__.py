"""`index`."""
