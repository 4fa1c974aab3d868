"""Matchers: embeddings under which two positions are close when the same token should follow both."""
