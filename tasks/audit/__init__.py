"""Contamination audits: which items of a benchmark a corpus holds, and in which documents.

`folding` and `grams` turn text into hashed words. `catalog` prepares the items, `regions` finds their copies in
documents, and `verdicts` judges those. `scanning` and `judging` are the units that workers run.
"""
