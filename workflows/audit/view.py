"""A run of `audit`, for a person."""

from rich.console import Console

from spanwise.tasks.rows import Row
from spanwise.workflows.audit.tables import AuditSummary
from spanwise.workflows.display import counted, estimate_texts, footer, printable, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked
from spanwise.workflows.findings import with_interval

# Evenly spaced in order of score, so that doubtful verdicts are shown beside certain ones.
_EXAMPLES = """
with leaked as (
    select dataset, item, verdict, score, document, documents,
        ntile(12) over (order by verdict, score desc, dataset, item) as place
    from audit_items where run_id = ? and verdict in ('contaminated', 'partial')
), chosen as (
    from leaked qualify row_number() over (partition by place order by verdict desc, score, dataset, item) = 1
)
select chosen.*, list(fields order by ['question', 'choice', 'answer', 'context'].list_position(role), field) as fields
from chosen join audit_fields as fields using (dataset, item) where run_id = ? group by all order by place
"""


def show(console: Console, run: Run) -> None:
    """Print each benchmark's contamination rate, and the model's score by verdict."""
    summary = run.summary_as(AuditSummary)
    counts = ("items", "contaminated", "partial", "clean", "too_short")
    rows = [[row["dataset"], *(row[name] for name in counts), f"{row['rate']:6.2%}"] for row in summary.datasets]
    console.print(text_table(["benchmark", "items", "contaminated", "partial", "clean", "too short", "rate"], rows))
    console.print(f"Of {counted(summary.documents, 'document')}, {summary.leaking_documents:,} hold an item.")
    if summary.scores:
        names = ["benchmark", "metric", "subset", "items", "mean", "95% interval", "less clean"]
        console.print(text_table(names, map(_score_cells, summary.scores)))
    for what, place in {"benchmark": summary.clean_benchmark, "corpus": summary.clean_corpus}.items():
        if place:
            console.print(printable(f"The clean {what}: {place}"))
    footer(console, run, "audit_items, audit_matches, audit_fields")


def evidence(run: StoredRun) -> Evidence:
    """Return leaked items beside their copies."""
    rule = "Leaked items, evenly spaced from the clearest to the most doubtful. The item is on the left."
    return Evidence(rule, list(map(_exhibit, run.examples(_EXAMPLES))))


def _score_cells(row: Row) -> list[object]:
    difference = ""
    if "difference" in row:
        difference = with_interval(row["difference"], row.get("difference_low"), row.get("difference_high"), "+.3f")
    return [row["dataset"], row["metric"], row["subset"], row["items"], *estimate_texts(row, "mean"), difference]


def _exhibit(row: Row) -> Exhibit:
    item = []
    document = []
    for field in row["fields"]:
        if field["role"] != "context" or field["spans"]:
            heading = f"{field['field']}: {field['score'] or 0:.0%}\n", "label"
            item += [heading, *marked(field["text"], field["spans"]), ("\n", "plain")]
        if field["spans"]:
            document += [heading, *marked(field["document_text"], field["document_spans"]), ("\n", "plain")]
    others = f" and {row['documents'] - 1:,} more" * (row["documents"] > 1)
    caption = f"{row['dataset']}, {row['item']}: {row['verdict']} ({row['score']:.2f}), in {row['document']}{others}"
    return Exhibit(caption, item, beside=document)
