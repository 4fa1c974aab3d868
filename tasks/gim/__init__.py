"""The Generalized Induction Head: next-token prediction from matches in a corpus and in the context."""
