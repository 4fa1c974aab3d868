"""A run of `concepts`, for a person."""

from rich.console import Console

from spanwise.workflows.concepts.tables import ConceptsSummary
from spanwise.workflows.display import counted, estimate_texts, footer, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked


def show(console: Console, run: Run) -> None:
    """Print each detector's F1, and each explainer's."""
    summary = run.summary_as(ConceptsSummary)
    sizes = ", ".join(f"{count:,} {split}" for split, count in summary.samples.items())
    layers = ", ".join(map(str, summary.layers))
    concepts = counted(len(summary.concepts), "concept")
    console.print(f"{run.name}@{summary.version}: {concepts}; {sizes}; layers {layers}")
    rows = [
        [row["supervision"], row["vector"] or "", row["detector"], row["concepts"], *estimate_texts(row, "f1")]
        for row in summary.averages
    ]
    console.print("", text_table(["labels on", "vector", "detector", "concepts", "weighted F1", "95% interval"], rows))
    if located := summary.localisation:
        measures = ["f1", "insertion", "deletion"]
        rows = [[row["explainer"], row["target"], *(number_text(row[name]) for name in measures)] for row in located]
        console.print("", text_table(["explainer", "target", "token F1", *measures[1:]], rows))
    footer(console, run, "concept_scores, concept_averages, concept_predictions, superactivators")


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
