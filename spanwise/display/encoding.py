"""The result of `encode`, for a person."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rich.console import Console

from spanwise.display.runs import footer, interval, shown
from spanwise.display.tables import table
from spanwise.display.text import counted, printable

if TYPE_CHECKING:
    from spanwise.workflows.engine.result import Run


def show_encoding(console: Console, run: Run) -> None:
    for timing in run.summary["timing"]:
        console.print(printable(_timing(timing)))
    found = [
        [
            row["subject"],
            row["model"],
            row["voxels"],
            shown(row["r"]),
            interval(row),
            row.get("significant", ""),
            shown(row["cv_r2"], ".4f"),
        ]
        for row in run.summary["scores"]
    ]
    console.print("", table(["subject", "model", "voxels", "mean r", "95% interval", "q < 0.05", "training R2"], found))
    if differences := run.summary["differences"]:
        found = [
            [row["subject"], row["model"], row["against"], shown(row["difference"], "+.3f"), interval(row, "+.3f")]
            for row in differences
        ]
        console.print("", table(["subject", "model", "against", "difference", "paired 95% interval"], found))
    if run.summary["scores"][0]["setting"] == "forecast":
        console.print("\nThese models read each test story's own past responses. Judge induction against its controls.")
    console.print(printable(f"Maps: {run.summary['maps']}"))
    for reference in run.summary.get("saved", [])[:1]:
        console.print(f"To predict: spanwise.load_encoding({reference.partition('@')[0]!r}).predict(WORDS_FILE)")
    footer(console, run, "voxel_scores, encoding_scores, encoding_differences, feature_shares, story_timings")


def _timing(timing: dict[str, Any]) -> str:
    onsets = " to ".join(f"{onset:g}" for onset in dict.fromkeys(timing["audio_onset"]))
    clock = f"TR {timing['tr']:g} s, audio onset {onsets} s" if timing["tr"] else "words by volume"
    return (
        f"{timing['subject']}: {timing['stories']:,} stories, {counted(timing['rows'], 'volume')} kept; {clock}, "
        f"trimmed by {timing['trim'][0]} and {timing['trim'][1]}. Of {counted(timing['words'], 'word')}, "
        f"{timing['words_before']:,} fall before the first volume and {timing['words_after']:,} after the last."
    )
