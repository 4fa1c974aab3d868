"""Concept detection from the tail of token scores. A token is a text's token or an image's patch."""
