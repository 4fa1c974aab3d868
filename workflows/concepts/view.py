"""A run of `concepts`, for a person."""

from rich.console import Console
from rich.table import Table

from spanwise.tasks.rows import Rows, grouped
from spanwise.workflows.concepts.tables import ConceptsSummary
from spanwise.workflows.display import counted, estimate_texts, footer, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked


def show(console: Console, run: Run) -> None:
    """Print each detector's scores beside the baseline's, and those of the spans and the explainers."""
    summary = run.summary_as(ConceptsSummary)
    sizes = ", ".join(f"{count:,} {split}" for split, count in summary.samples.items())
    layers = ", ".join(map(str, summary.layers))
    concepts = counted(len(summary.concepts), "concept")
    console.print(f"{run.name}@{summary.version}: {concepts}; {sizes}; layers {layers}")
    for supervision, averages in grouped(summary.averages, "supervision").items():
        console.print("", f"Detecting samples, with labels on {supervision}", _detectors(averages), sep="\n")
    if any(row.get("beats_baseline") is False for row in summary.averages):
        console.print("* does not clearly beat always saying yes.", style="dim")
    if spans := summary.spans:
        measures = {"F1": "f1", "sample F1": "sample_f1", "token F1": "token_f1", "IoU": "iou"}
        measures["FPR"] = "false_positive_rate"
        rows = [
            [row["vector"], row["method"], *(number_text(row[name]) for name in measures.values())] for row in spans
        ]
        console.print("", f"Marking {spans[0]['unit']}", text_table(["vector", "marks", *measures], rows), sep="\n")
    if located := summary.localisation:
        measures = {"token F1": "f1", "baseline": "baseline_f1", "insertion": "insertion", "deletion": "deletion"}
        rows = [
            [row["explainer"], row["target"], *map(number_text, map(row.get, measures.values()))] for row in located
        ]
        console.print("", text_table(["explainer", "target", *measures], rows))
    tables = "concept_scores, concept_averages, concept_predictions, superactivators"
    footer(console, run, tables + ", span_scores" * bool(spans))


def _detectors(averages: Rows) -> Table:
    rows = []
    for row in averages:
        f1, interval = estimate_texts(row, "f1")
        checks = (number_text(row.get(name)) for name in ("false_positive_rate", "auroc", "average_precision"))
        rows.append(
            [row["vector"] or "", row["detector"], f1 + "*" * (row.get("beats_baseline") is False), interval, *checks]
        )
    if (first := averages[0]).get("baseline_f1") is not None:
        trivial = number_text(first["baseline_f1"]), "", "1.000", "0.500", number_text(first["prevalence"])
        rows.append(["baseline", "always yes", *trivial])
    return text_table(["vector", "detector", "weighted F1", "95% interval", "FPR", "AUROC", "AP"], rows)


def evidence(run: StoredRun) -> Evidence:
    """Return one example of each outcome for each concept."""
    rows = run.examples(
        """select *, (select list([char_start, char_end]) from superactivators s
            where (s.run_id, s.document, s.concept, s.vector) = (e.run_id, e.document, e.concept, e.vector)
            and char_start is not null) as spans
        from concept_examples e where run_id = ? and exists (from superactivators where run_id = ? and text is not null)
        qualify row_number() over (partition by concept, outcome order by abs(score - threshold) desc, document) = 1
        order by concept, outcome"""
    )
    exhibits = [
        Exhibit(f"{row['concept']}: {row['outcome']} in {row['document']}", marked(row["content"], row["spans"] or ()))
        for row in rows
    ]
    rule = "Each concept's clearest hit, and its worst miss and false alarm, with their SuperActivators."
    return Evidence(rule, exhibits)
