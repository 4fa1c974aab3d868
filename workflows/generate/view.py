"""A run of `generate`, for a person."""

from rich.console import Console

from spanwise.workflows.display import footer, interval_text, number_text, text_table
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked
from spanwise.workflows.generate.tables import GenerateSummary


def show(console: Console, run: Run) -> None:
    """Print each draft's speed."""
    from spanwise.tasks.gim.generate.scores import draft_name

    rows = [
        [
            *(row["dataset"], draft_name(row), row["tokens"]),
            *(number_text(row.get(name), ".2f") for name in ("tokens_per_pass", "tokens_per_second", "speedup")),
            interval_text(row, ".2f"),
            f"{row['same_as_none']} of {row['prompts']}" if "same_as_none" in row else "",
        ]
        for row in run.summary_as(GenerateSummary).scores
    ]
    names = ["data set", "draft", "tokens", "a pass", "a second", "speed-up", "95% interval", "same as none"]
    console.print(text_table(names, rows))
    footer(console, run, "generations, generation_scores, draft_spans")


def evidence(run: StoredRun) -> Evidence:
    """Return random continuations, with their drafts lit."""
    exhibits = []
    for row in run.examples(
        """select *, (select list([char_start, char_start + length(s.text)]) from draft_spans s
            where (s.run_id, s.dataset, s.prompt_id) = (g.run_id, g.dataset, g.prompt_id)
            and coalesce(s.draft, 'gim') = g.draft) as spans
        from generations g where run_id = ? and draft in ('gim', 'gim-tree')
        order by md5(dataset || prompt_id), draft"""
    ):
        passes = f"{row['tokens']} tokens in {row['forward_passes']} passes of {row['draft']}"
        caption = f"{row['dataset']} {row['prompt_id']}: {passes}"
        exhibits.append(Exhibit(caption, marked(row["text"], row["spans"] or ())))
    return Evidence("Random continuations, with the drafts that the model accepted.", exhibits)
