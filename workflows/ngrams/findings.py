"""What a run of `ngrams` found."""

from collections.abc import Iterator

from spanwise.workflows.display import counted, quoted
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding


def findings(run: StoredRun) -> Iterator[Finding]:
    """Yield the first n-gram of each length."""
    for row in run.rows("from top_ngrams where rank = 1 order by length"):
        answer = f"{quoted(row['text'])}, {counted(row['count'], 'time')}."
        yield Finding(f"Which {row['length']}-gram is the most frequent?", answer)
