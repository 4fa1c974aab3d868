"""How far the spans behind GIM's prediction are those to which a language model's own is attributed."""
