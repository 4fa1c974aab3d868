"""Readers of users' files: `formats` turns bytes into records, and the others read one kind of data."""
