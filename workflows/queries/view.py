"""Counts, occurrences and explanations, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from spanwise.workflows.display import counted, printable, quoted, text_table
from spanwise.workflows.queries.lookup import Count, FuzzySearch, Search

if TYPE_CHECKING:
    from spanwise.tasks.gim.ngram.results import Span
    from spanwise.tasks.gim.predict.explanation import Evidence, Explanation

_MATCH = "bold yellow"
_NEXT = "bold black on green"
_LONGEST_SHOWN = 160
_SOURCES_SHOWN = 3
_WAYS = {"ignore_case": "in any case", "ignore_spacing": "with any spacing", "whole_words": "as whole words"}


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
    """Return a span in its context, after the name of its document."""
    similarity = "" if span.similarity is None else f" ({span.similarity:.2f})"
    text = highlighted(console, span.before, span.match, span.continuation, span.after)
    return Text.assemble((printable(span.document) + similarity, "cyan"), "  ", text)


def show_explanation(console: Console, explanation: Explanation) -> None:
    """Print a prediction, its sources, and the spans behind each candidate."""
    match = next(source.match for source in explanation.sources if source.source == explanation.source) or ""
    before = explanation.text[: explanation.text.rfind(match)]
    console.print(highlighted(console, _ending(before), match, explanation.predicted_text, ""))
    prediction = f"{quoted(explanation.predicted_text)} with probability {explanation.probability:.3f}"
    console.print(f"\n{explanation.method} predicts {prediction}\n")
    console.print(
        text_table(
            ["source", "weight", "found"],
            ([each.source, f"{each.weight:.3f}", _match_text(each)] for each in explanation.sources),
        )
    )
    for candidate in explanation.candidates:
        emphasis = "" if candidate.emphasis == 1 else f"  (emphasis {candidate.emphasis:.2f})"
        console.print(f"\n{candidate.probability:6.1%}  {quoted(candidate.text)}{emphasis}", style="bold")
        shown = candidate.contributions[:_SOURCES_SHOWN]
        others = candidate.contributions[_SOURCES_SHOWN:]
        for part in shown:
            times = f", {counted(part.count, 'time')}" if part.count else ""
            console.print(f"  {part.probability:6.1%} from {part.source}{times}")
            for span in part.spans:
                console.print(Padding(span_line(console, span), (0, 0, 0, 9), expand=False))
        if others:
            console.print(
                f"  {sum(part.probability for part in others):6.1%} from {counted(len(others), 'other source')}"
            )


def _match_text(evidence: Evidence) -> str:
    if evidence.similarity is not None:
        return f"best similarity {evidence.similarity:.2f}"
    if evidence.favours:
        return f"favours {evidence.favours}"
    if evidence.occurrences is None:
        return "smoothed token frequencies"
    if not evidence.match_length:
        return f"no match: all of its {counted(evidence.occurrences, 'token')} count"
    return f"the last {counted(evidence.match_length, 'token')}, {counted(evidence.occurrences, 'time')}"


def _ending(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_SHOWN else f"...{text[-_LONGEST_SHOWN:]}")


def show_count(console: Console, result: Count) -> None:
    """Print a count, with the tokens or the text that was counted."""
    asked = result.asked or {}
    noun, link = ("document", "with") if asked.get("documents") else ("occurrence", "of")
    sought = f"the tokens {' '.join(map(quoted, result.token_texts))}" if result.tokens else quoted(asked["text"])
    ways = "".join(f", {way}" for setting, way in _WAYS.items() if asked.get(setting))
    limits = [
        *(f"with {quoted(text)}" for text in asked.get("and_", ())),
        *(f"without {quoted(text)}" for text in asked.get("not_", ())),
        *(f"where {printable(condition)}" for condition in asked.get("where", ())),
    ]
    among = f"; only documents {', '.join(limits)}" if limits else ""
    console.print(Text.assemble((counted(result.count, noun), "bold"), f" {link} {sought}{ways}{among}"))
    if result.groups:
        console.print(text_table([asked["by"], f"{noun}s"], ([group.value, group.count] for group in result.groups)))
    if result.suggestion:
        console.print(f"Spaces are part of tokens: {quoted(result.suggestion.text)} has {result.suggestion.count:,}.")


def show_search(console: Console, result: Search | FuzzySearch) -> None:
    """Print each occurrence in its context."""
    if isinstance(result, FuzzySearch):
        console.print("Passages after which the matcher expects the same next token, with their similarities:")
        for span in result.occurrences:
            console.print(Text("\n").append(span_line(console, span)))
        return
    show_count(console, result)
    for passage in result.occurrences:
        console.print(Text.assemble("\n", (printable(passage.document), "cyan"), f", character {passage.char_start:,}"))
        console.print(highlighted(console, passage.before, passage.text, None, passage.after))
    asked = result.asked or {}
    shown = len(result.occurrences)
    offset = asked.get("offset", 0)
    if shown < result.count and "sample" in asked:
        console.print(f"\nThese are {shown:,} at random; another --seed draws others.", style="dim")
    elif offset + shown < result.count:
        which = f"{offset + 1:,} to {offset + shown:,}" if offset else f"the first {shown}"
        console.print(f"\nThese are {which}; --limit shows more, and --offset {offset + shown} the next.", style="dim")
