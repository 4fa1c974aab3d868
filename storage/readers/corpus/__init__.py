"""Readers of users' texts: plain text, JSON Lines and Parquet.

`files` finds them, `survey` cuts each into pieces that workers can read side by side, `pieces` reads one, and
`documents` picks the text, the id and the metadata out of its records.
"""
