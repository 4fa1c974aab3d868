"""Readers of users' texts: plain text, JSON Lines, CSV and Parquet.

`structure` tells what each file is, `survey` cuts it into pieces that workers can read side by side, `pieces` reads
one, and `documents` picks the text, the id and the metadata out of its records.
"""
