"""A run of `detect`, for a person."""

from rich.console import Console

from spanwise.workflows.detect.tables import DetectSummary
from spanwise.workflows.display import counted, footer, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked


def show(console: Console, run: Run) -> None:
    """Print in how many documents each concept was detected."""
    summary = run.summary_as(DetectSummary)
    total = summary.documents
    rows = [
        [row["concept"], number_text(row["threshold"]) or "never", row["detected"], f"{row['detected'] / total:6.1%}"]
        for row in summary.concepts
    ]
    console.print(f"{summary.detector} on {counted(total, 'document')}")
    console.print("", text_table(["concept", "threshold", "detected", "share"], rows))
    footer(console, run, "detections, detection_scores")


def evidence(run: StoredRun) -> Evidence:
    """Return each concept's strongest detections."""
    exhibits = []
    for row in run.examples(
        """select * from detections where run_id = ?
        order by row_number() over (partition by concept order by score desc, document), concept"""
    ):
        text = row["text"] or f"x {row['x0']} to {row['x1']}, y {row['y0']} to {row['y1']}"
        exhibits.append(Exhibit(f"{row['concept']} in {row['document']}: {row['score']:.2f}", marked(text)))
    return Evidence("Each concept's strongest detections.", exhibits)
