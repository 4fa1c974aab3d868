"""A lab's own files: responses, the words that were heard, and how they pair up."""
