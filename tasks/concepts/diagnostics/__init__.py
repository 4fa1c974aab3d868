"""Why a detector works or fails, and where its concept lies."""
