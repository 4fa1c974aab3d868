"""`generate`, and the same for a model that is already loaded."""
