"""Users' tasks: their splits, their columns and their examples."""
