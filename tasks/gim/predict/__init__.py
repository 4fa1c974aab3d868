"""Next-token prediction from matched spans, with its scores and explanations."""
