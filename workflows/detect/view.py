"""A run of `detect`, for a person."""

from rich.console import Console

from spanwise.storage.results.views import query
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
    if summary.held:
        held = counted(summary.held, "document")
        console.print(f"For {held}, the threshold rises with the length, to hold false positives to {summary.alpha:g}.")
    footer(console, run, "detections, detection_scores")


def evidence(run: StoredRun) -> Evidence:
    """Return the passages that the run kept, with their spans lit."""
    sql = "select * from detection_passages where run_id = ?"
    exhibits = []
    for row in query(run.results, sql, [run.record.run_id]).to_pylist():
        verdict = row["concept"] if row["detected"] else f"no {row['concept']}"
        scores = f"{row['score']:.2f} against {number_text(row['threshold'], '.2f') or 'no threshold'}"
        scores += "" if row["p_value"] is None else f", p = {row['p_value']:.2g}"
        place = f", from character {row['char_start']:,}" * bool(row["char_start"])
        exhibits.append(Exhibit(f"{verdict} in {row['document']}{place}: {scores}", marked(row["text"], row["spans"])))
    if not exhibits:
        return _detections(run)
    shown = "The documents of --draw" if run.record.config.get("draw") else "Each concept's strongest documents"
    return Evidence(f"{shown}, around their highest tokens, with the spans that were found.", exhibits)


def _detections(run: StoredRun) -> Evidence:
    """For images, and for a run of an earlier release, which kept no passages."""
    exhibits = []
    for row in run.examples(
        """select * from detections where run_id = ?
        order by row_number() over (partition by concept order by score desc, document), concept"""
    ):
        text = row["text"] or f"x {row['x0']} to {row['x1']}, y {row['y0']} to {row['y1']}"
        exhibits.append(Exhibit(f"{row['concept']} in {row['document']}: {row['score']:.2f}", marked(text)))
    return Evidence("Each concept's strongest detections.", exhibits)
