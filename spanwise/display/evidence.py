"""Spans and explanations in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from spanwise.display.text import counted, printable, quoted

if TYPE_CHECKING:
    from spanwise.tasks.predict.explanation import Evidence, Explanation

_MATCH, _NEXT = "bold yellow", "bold black on green"
_LONGEST_SHOWN = 160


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


def show_explanation(console: Console, explanation: Explanation) -> None:
    match = explanation.sources[0].match
    before = explanation.text[: explanation.text.rfind(match)] if match else explanation.text
    console.print(highlighted(console, _ending(before), match, explanation.predicted_text, ""))
    console.print(
        f"\n{explanation.method} predicts {quoted(explanation.predicted_text)} "
        f"with probability {explanation.probability:.3f}"
    )
    for evidence in explanation.sources:
        _show_evidence(console, evidence)


def _show_evidence(console: Console, evidence: Evidence) -> None:
    found = f"the last {counted(evidence.match_length, 'token')} matched {counted(evidence.occurrences, 'time')}"
    if not evidence.match_length:
        found = f"nothing matched, so all of its {counted(evidence.occurrences, 'token')} count"
    console.print(Text.assemble("\n", (f"{evidence.source}, weight {evidence.weight:.2f}", "bold"), f": {found}"))
    for candidate in evidence.candidates:
        console.print(f"  {candidate.probability:6.1%}  {quoted(candidate.text)}  ({counted(candidate.count, 'time')})")
        for span in candidate.spans if evidence.weight else ():
            text = highlighted(console, span.before, span.match, span.continuation, span.after)
            console.print(
                Padding(Text.assemble((printable(span.document), "cyan"), "  ", text), (0, 0, 0, 10), expand=False)
            )


def _ending(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_SHOWN else f"...{text[-_LONGEST_SHOWN:]}")
