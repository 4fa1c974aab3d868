"""Writers of users' own files: copies in the same format, less some records."""
