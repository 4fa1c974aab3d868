"""An explanation as one self-contained HTML page."""

import html
from importlib import resources

import jinja2

from spanwise.tasks.stretches import Marks, stretches


def explanation_page(explanation: object, text: str, marked: Marks) -> str:
    """Return an `Explanation` of the token after `text` as HTML."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["visible"] = lambda shown: shown.replace("\n", "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}")
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text())
    return template.render(explanation=explanation, stretches=stretches(text, marked))


def framed(page: str) -> str:
    """Return a page in a frame, which keeps its styles and its script apart from a notebook's."""
    style = "width: 100%; height: 36rem; border: 0; resize: vertical"
    return f'<iframe title="Explanation" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
