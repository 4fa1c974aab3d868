"""A run of `evaluate`, for a person."""

from collections.abc import Iterator

from rich.console import Console

from spanwise.storage.errors import SpanwiseError
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.rows import Row
from spanwise.workflows.display import footer, interval_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evaluate.tables import EvaluateSummary
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun
from spanwise.workflows.index import INDEX

_LARGEST_INDEX_TO_FETCH = 1 << 30


def show(console: Console, run: Run) -> None:
    """Print each method's accuracy and perplexity, and what each ablation changes."""
    from spanwise.tasks.gim.predict.figures import namer

    def estimate(row: Row, measure: str, form: str) -> list[str]:
        return [f"{row[measure]:{form}}".rjust(8), interval_text(row, form)]

    summary = run.summary_as(EvaluateSummary)
    name_of = namer(summary.scores)
    rows = [
        [
            row["dataset"],
            name_of(row),
            row["tokens"],
            *estimate(row, "accuracy", ".1%"),
            round(row["perplexity"], 1) if row["perplexity"] else "",
        ]
        for row in summary.scores
    ]
    console.print(text_table(["dataset", "method", "tokens", "accuracy", "95% interval", "perplexity"], rows))
    if rows := [[row["dataset"], name_of(row), *estimate(row, "difference", "+.1%")] for row in summary.ablations]:
        console.print("", text_table(["dataset", "ablation", "change", "paired 95% interval"], rows))
    if summary.gate:
        console.print(f"The refitted gate is stored: --gate {summary.gate} uses it again.")
    footer(console, run, "lm_scores, lm_match_lengths, lm_sources, predictions" + ", lm_ablations" * bool(rows))


def evidence(run: StoredRun) -> Evidence:
    """Return random predictions from the corpus, each in its source."""
    rule = "Random words predicted from corpus matches of three or more tokens, each in its source."
    return Evidence(rule, list(_predictions(run)))


def _predictions(run: StoredRun) -> Iterator[Exhibit]:
    workspace = run.results.workspace
    try:
        index = Index(workspace.artifacts(INDEX), run.record.inputs["index"])
    except (KeyError, SpanwiseError):  # The run had none, or it has been removed.
        return
    if not workspace.root.is_local and index.size_in_bytes > _LARGEST_INDEX_TO_FETCH:
        return
    for row in run.examples(
        """select distinct on (document, position) * from predictions
        where run_id = ? and source = 'corpus' and match_length >= 3 and regexp_matches(predicted_text, '\\w')
        order by md5(document || position), method"""
    ):
        span = index.document(row["evidence_document"]).span(row["evidence_position"], min(row["match_length"], 40))
        verdict = "right" if row["correct"] else f"wrong, it was {row['target_text']!r}"
        stretches = [(span.before, "plain"), (span.match, "match"), (span.continuation, "next"), (span.after, "plain")]
        yield Exhibit(f"{row['document']}, token {row['position']:,}: {verdict}. From {span.document}", stretches)
