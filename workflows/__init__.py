"""One module or package for each command: its config, what runs where, and what gets recorded."""
