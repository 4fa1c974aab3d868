"""An explanation as one self-contained HTML page."""

import html
from collections import defaultdict
from importlib import resources
from itertools import pairwise

import jinja2

Marks = list[tuple[int, int, str]]  # Stretches of a text, each with a mark such as `match-0`.


def explanation_page(explanation: object, text: str, marked: Marks) -> str:
    """Return an `Explanation` of the token after `text` as HTML."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["visible"] = lambda shown: shown.replace("\n", "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}")
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(explanation=explanation, stretches=_stretches(text, marked))


def framed(page: str) -> str:
    """Return a page in a frame, which keeps its styles and its script apart from a notebook's."""
    style = "width: 100%; height: 36rem; border: 0; resize: vertical"
    return f'<iframe title="Explanation" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _stretches(text: str, marked: Marks) -> list[tuple[str, list[str]]]:
    """Cut the text wherever a span starts or ends. Each stretch has the marks of those over it."""
    cuts = sorted({0, len(text), *(end for start, stop, _ in marked for end in (start, stop))})
    marks = defaultdict(set)
    for start, stop, mark in marked:
        for cut in cuts[cuts.index(start) : cuts.index(stop)]:
            marks[cut].add(mark)
    return [(text[start:stop], sorted(marks[start])) for start, stop in pairwise(cuts)]
