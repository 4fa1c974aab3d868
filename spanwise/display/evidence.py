"""Spans and explanations in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from spanwise.display.tables import table
from spanwise.display.text import counted, printable, quoted

if TYPE_CHECKING:
    from spanwise.tasks.gim.ngram.results import Span
    from spanwise.tasks.gim.predict.explanation import Evidence, Explanation

_MATCH, _NEXT = "bold yellow", "bold black on green"
_LONGEST_SHOWN = 160
_SOURCES_SHOWN = 3


def highlighted(console: Console, before: str, match: str, continuation: str | None, after: str) -> Text:
    """Show a span in its context: in colour, or else between [brackets], with the next token in {braces}."""
    plain = console.color_system is None or console.no_color
    text = Text.assemble((printable(before), "dim"))
    if match:
        text.append(f"[{_ending(match)}]" if plain else _ending(match), _MATCH)
    if continuation is not None:
        shown = printable(continuation) or "<end of text>"
        text.append(f"{{{shown}}}" if plain else shown, _NEXT)
    return text.append(printable(after), "dim")


def span_line(console: Console, span: Span) -> Text:
    similarity = "" if span.similarity is None else f" ({span.similarity:.2f})"
    text = highlighted(console, span.before, span.match, span.continuation, span.after)
    return Text.assemble((printable(span.document) + similarity, "cyan"), "  ", text)


def show_explanation(console: Console, explanation: Explanation) -> None:
    match = next(source.match for source in explanation.sources if source.source == explanation.source) or ""
    before = explanation.text[: explanation.text.rfind(match)]
    console.print(highlighted(console, _ending(before), match, explanation.predicted_text, ""))
    prediction = f"{quoted(explanation.predicted_text)} with probability {explanation.probability:.3f}"
    console.print(f"\n{explanation.method} predicts {prediction}\n")
    console.print(
        table(
            ["source", "weight", "found"],
            ([found.source, f"{found.weight:.3f}", _found(found)] for found in explanation.sources),
        )
    )
    for candidate in explanation.candidates:
        console.print(f"\n{candidate.probability:6.1%}  {quoted(candidate.text)}", style="bold")
        shown, others = candidate.contributions[:_SOURCES_SHOWN], candidate.contributions[_SOURCES_SHOWN:]
        for part in shown:
            times = f", {counted(part.count, 'time')}" if part.count else ""
            console.print(f"  {part.probability:6.1%} from {part.source}{times}")
            for span in part.spans:
                console.print(Padding(span_line(console, span), (0, 0, 0, 9), expand=False))
        if others:
            console.print(
                f"  {sum(part.probability for part in others):6.1%} from {counted(len(others), 'other source')}"
            )


def _found(evidence: Evidence) -> str:
    if evidence.similarity is not None:
        return f"best similarity {evidence.similarity:.2f}"
    if evidence.occurrences is None:
        return "smoothed token frequencies"
    if not evidence.match_length:
        return f"no match: all of its {counted(evidence.occurrences, 'token')} count"
    return f"the last {counted(evidence.match_length, 'token')}, {counted(evidence.occurrences, 'time')}"


def _ending(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_SHOWN else f"...{text[-_LONGEST_SHOWN:]}")
