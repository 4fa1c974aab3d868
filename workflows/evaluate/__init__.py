"""`evaluate`, and the fitting of a gate that it can do first."""
