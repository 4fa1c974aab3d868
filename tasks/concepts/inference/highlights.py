"""Detections as a notebook shows them: texts with their spans lit, and images with their boxes."""

from dataclasses import dataclass
from typing import Any

import jinja2

from spanwise.storage.readers.concepts.images import as_rgb
from spanwise.tasks.plotting import data_address
from spanwise.tasks.rows import Row, Rows
from spanwise.tasks.stretches import stretches

_LONGEST_SIDE = 480  # In pixels.
_TEMPLATE = """
{% for document in documents %}
<div style="margin: .6rem 0"><b>{{ document.id }}</b>: {{ document.concepts | join(", ") or "nothing detected" }}<br>
{% if document.content is string %}
<span style="white-space: pre-wrap">{% for text, names in stretches(document.content, document.detections) %}
{% if names %}<mark title="{{ names | join(', ') }}">{{ text }}</mark>{% else %}{{ text }}{% endif %}{% endfor %}</span>
{% else %}{% set width, height = document.content.size %}
<svg viewBox="0 0 {{ width }} {{ height }}" style="width: {{ side }}px; max-width: 100%">
<image href="{{ address(document.content) }}" width="{{ width }}" height="{{ height }}"/>
{% for box in document.detections %}
<rect x="{{ box.x0 }}" y="{{ box.y0 }}" width="{{ box.x1 - box.x0 }}" height="{{ box.y1 - box.y0 }}" stroke="red"
  fill="#f0b42944" vector-effect="non-scaling-stroke"><title>{{ box.concept }}</title></rect>
{% endfor %}</svg>
{% endif %}</div>
{% endfor %}
"""


@dataclass(frozen=True)
class Highlighted:
    """content: a text or a PIL image. concepts: those detected in it. detections: its rows of that table."""

    id: str
    content: Any
    concepts: list[str]
    detections: list[Row]


@dataclass(frozen=True)
class Highlights:
    """Inputs with what was detected in them."""

    documents: list[Highlighted]

    def _repr_html_(self) -> str:
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(_TEMPLATE)
        return template.render(documents=self.documents, stretches=_stretches, address=_address, side=_LONGEST_SIDE)


def _stretches(text: str, spans: Rows) -> list[tuple[str, list[str]]]:
    return stretches(text, [(span["char_start"], span["char_end"], span["concept"]) for span in spans])


def _address(image: Any) -> str:
    return data_address(as_rgb(image), (_LONGEST_SIDE, _LONGEST_SIDE))
