"""A run of `encode`, for a person."""

from statistics import fmean

from rich.console import Console

from spanwise.tasks.rows import Rows, grouped, grouped_by
from spanwise.workflows.display import counted, estimate_texts, footer, number_text, printable, text_table
from spanwise.workflows.encode.tables import EncodeSummary, TimingSummary
from spanwise.workflows.engine.result import Run
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun

# With more subjects than this, their differences between models are left to the table.
_FEW_SUBJECTS = 3
_MOST_REGIONS = 20


def show(console: Console, run: Run) -> None:
    """Print the timing that was used, each model's score, their differences, and the group's result."""
    summary = run.summary_as(EncodeSummary)
    for text, alike in grouped_by(summary.timing, _timing_text).items():
        who = ", ".join(each.subject for each in alike) if len(alike) <= _FEW_SUBJECTS else f"{len(alike)} subjects"
        console.print(printable(f"{who}: {text}"))
    if summary.subjects_left_out:
        left_out = ", ".join(summary.subjects_left_out)
        console.print(printable(f"Left out, with no usable {summary.voxel_noun}: {left_out}."))
    if summary.cross_validation:
        console.print(f"The scores are cross-validated in {summary.cross_validation}.")
    rows = []
    for row in summary.scores:
        others = row.get("significant", ""), number_text(row["cv_r2"], ".4f")
        rows.append([row["subject"], row["model"], row["voxels"], *estimate_texts(row, "r"), *others])
    names = ["subject", "model", f"{summary.voxel_noun}s", "mean r", "95% interval", "q < 0.05", "training R2"]
    console.print("", text_table(names, rows))
    rows = [
        [row["subject"], row["model"], row["against"], *estimate_texts(row, "difference", "+.3f")]
        for row in summary.differences
    ]
    if rows and len(summary.timing) <= _FEW_SUBJECTS:
        console.print("", text_table(["subject", "model", "against", "difference", "paired 95% interval"], rows))
    if summary.layers:
        _show_layers(console, summary.layers)
    if summary.group:
        _show_group(console, summary.group, summary.group_differences or [])
    if summary.scores[0]["setting"] != "text":
        console.print("\nThese models read each test story's own past responses. Judge induction against its controls.")
    console.print(printable(f"Maps: {summary.maps}"))
    if summary.saved:
        console.print(f"To predict: spanwise.load_encoding({summary.saved[0].partition('@')[0]!r}).predict(WORDS_FILE)")
    tables = ["voxel_scores", "encoding_scores", "encoding_differences", "feature_shares", "story_timings"]
    tables += ["pooled_scores"] * any(row["story"] is None for row in summary.scores)
    tables += ["group_scores", "group_differences"] * bool(summary.group) + ["layer_scores"] * bool(summary.layers)
    footer(console, run, ", ".join(tables))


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


def _show_layers(console: Console, scores: Rows) -> None:
    rows = []
    for layer, people in grouped(scores, "layer").items():
        r, cv_r2 = (fmean(row[name] for row in people) for name in ("r", "cv_r2"))
        rows.append([layer, number_text(r), number_text(cv_r2, ".4f"), sum(row["chosen"] for row in people)])
    console.print("", text_table(["layer", "mean r", "training R2", "fits that chose it"], rows))
    console.print("Each fit's other scores are those of the layer that its training R2 chose.")


def _show_group(console: Console, scores: Rows, differences: Rows) -> None:
    overall, *regions = grouped(scores, "model")[scores[0]["model"]]
    note = f", in the best {_MOST_REGIONS} of {len(regions):,} regions" * (len(regions) > _MOST_REGIONS)
    console.print(printable(f"{overall['model']} across people{note}:"), new_line_start=True)
    rows = []
    for row in [overall, *sorted(regions, key=lambda row: -row["r"])[:_MOST_REGIONS]]:
        ceiling = f"{row['ceiling']:.3f} to {row['ceiling_upper']:.3f}" if row.get("ceiling") is not None else ""
        tested = (number_text(row.get(name), ".2g") for name in ("p", "q"))
        rows.append([row["region"] or "all", row["subjects"], *estimate_texts(row, "r"), *tested, ceiling])
    console.print(text_table(["region", "people", "mean r", "95% interval", "p", "q", "ceiling"], rows))
    rows = [
        [row["model"], row["against"], *estimate_texts(row, "difference", "+.3f"), number_text(row.get("p"), ".2g")]
        for row in differences
    ]
    if rows:
        console.print("", text_table(["model", "against", "difference", "across people", "p"], rows))


def _timing_text(timing: TimingSummary) -> str:
    onsets = " to ".join(f"{onset:g}" for onset in dict.fromkeys(timing.audio_onset))
    clock = f"TR {timing.tr:g} s, audio onset {onsets} s" if timing.tr else "words by volume"
    stories = "1 story" if timing.stories == 1 else f"{timing.stories:,} stories"
    words = counted(timing.words, "event" if timing.events else "word")
    return (
        f"{stories}, {counted(timing.rows, 'volume')} kept; {clock}, "
        f"trimmed by {timing.trim[0]} and {timing.trim[1]}. Of {words}, "
        f"{timing.words_before:,} fall before the first volume and {timing.words_after:,} after the last."
    )
