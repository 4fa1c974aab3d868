"""`agreement`: GIM's spans against a model's attributions."""
