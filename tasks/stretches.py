"""A text with spans that may overlap, as the stretches that a page shows one after another."""

from collections import defaultdict
from itertools import pairwise

Marks = list[tuple[int, int, str]]  # Spans of a text, each with a mark such as `match-0`.


def stretches(text: str, marked: Marks) -> list[tuple[str, list[str]]]:
    """Cut the text wherever a span starts or ends. Each stretch has the marks of those over it."""
    cuts = sorted({0, len(text), *(end for start, stop, _ in marked for end in (start, stop))})
    marks = defaultdict(set)
    for start, stop, mark in marked:
        for cut in cuts[cuts.index(start) : cuts.index(stop)]:
            marks[cut].add(mark)
    return [(text[start:stop], sorted(marks[start])) for start, stop in pairwise(cuts)]
