"""A run of `encode`, for a person."""

from rich.console import Console

from spanwise.workflows.display import counted, estimate_texts, footer, number_text, printable, text_table
from spanwise.workflows.encode.tables import EncodeSummary, TimingSummary
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun


def show(console: Console, run: Run) -> None:
    """Print the timing that was used, each model's score, and their differences."""
    summary = run.summary_as(EncodeSummary)
    for timing in summary.timing:
        console.print(printable(_timing_text(timing)))
    rows = []
    for row in summary.scores:
        others = row.get("significant", ""), number_text(row["cv_r2"], ".4f")
        rows.append([row["subject"], row["model"], row["voxels"], *estimate_texts(row, "r"), *others])
    names = ["subject", "model", "voxels", "mean r", "95% interval", "q < 0.05", "training R2"]
    console.print("", text_table(names, rows))
    rows = [
        [row["subject"], row["model"], row["against"], *estimate_texts(row, "difference", "+.3f")]
        for row in summary.differences
    ]
    if rows:
        console.print("", text_table(["subject", "model", "against", "difference", "paired 95% interval"], rows))
    if summary.scores[0]["setting"] == "forecast":
        console.print("\nThese models read each test story's own past responses. Judge induction against its controls.")
    console.print(printable(f"Maps: {summary.maps}"))
    if summary.saved:
        console.print(f"To predict: spanwise.load_encoding({summary.saved[0].partition('@')[0]!r}).predict(WORDS_FILE)")
    footer(console, run, "voxel_scores, encoding_scores, encoding_differences, feature_shares, story_timings")


def evidence(run: StoredRun) -> Evidence:
    """Return random test volumes with their best matches."""
    exhibits = []
    for row in run.examples(
        """select * from induction_matches where run_id = ? and text != ''
        qualify row_number() over (partition by subject, story, volume order by similarity desc) = 1
        order by md5(subject || story || volume)"""
    ):
        caption = f"{row['story']}, volume {row['volume']}: like {row['match_story']}, volume {row['match_volume']}"
        exhibits.append(Exhibit(caption, [(row["text"], "match"), ("  ~  ", "plain"), (row["match_text"], "next")]))
    return Evidence("Random test volumes, each beside its best match.", exhibits)


def _timing_text(timing: TimingSummary) -> str:
    onsets = " to ".join(f"{onset:g}" for onset in dict.fromkeys(timing.audio_onset))
    clock = f"TR {timing.tr:g} s, audio onset {onsets} s" if timing.tr else "words by volume"
    return (
        f"{timing.subject}: {timing.stories:,} stories, {counted(timing.rows, 'volume')} kept; {clock}, "
        f"trimmed by {timing.trim[0]} and {timing.trim[1]}. Of {counted(timing.words, 'word')}, "
        f"{timing.words_before:,} fall before the first volume and {timing.words_after:,} after the last."
    )
