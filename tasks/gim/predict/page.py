"""An explanation as one self-contained HTML page."""

from collections import defaultdict
from importlib import resources
from itertools import pairwise

import jinja2

from spanwise.tasks.gim.predict.explanation import CONTEXT, Explanation


def explanation_page(explanation: Explanation) -> str:
    """Return an explanation as HTML."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["visible"] = lambda text: text.replace("\n", "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}")
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(explanation=explanation, stretches=_stretches(explanation))


def _stretches(explanation: Explanation) -> list[tuple[str, list[str]]]:
    """Cut the text wherever a span starts or ends. Each stretch has the marks, such as `match-0`, of those over it."""
    marked = []
    for number, candidate in enumerate(explanation.candidates):
        for span in (span for part in candidate.contributions for span in part.spans if span.document == CONTEXT):
            middle = span.char_start + len(span.match)
            marked += [(span.char_start, middle, f"match-{number}"), (middle, span.char_end, f"next-{number}")]
    cuts = sorted({0, len(explanation.text), *(end for start, stop, _ in marked for end in (start, stop))})
    marks = defaultdict(set)
    for start, stop, mark in marked:
        for cut in cuts[cuts.index(start) : cuts.index(stop)]:
            marks[cut].add(mark)
    return [(explanation.text[start:stop], sorted(marks[start])) for start, stop in pairwise(cuts)]
