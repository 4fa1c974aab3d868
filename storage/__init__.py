"""Bytes in and out: users' files, the workspace, result tables, DuckDB and MLflow."""
