"""From users' paths to files, and from their bytes to records."""
