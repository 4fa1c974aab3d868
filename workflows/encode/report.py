"""From the fits of `encode` to its tables, maps, metrics and figures."""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.workspace.artifacts import as_name
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.fmri import figures, results
from spanwise.tasks.fmri.plan import Models, model_name
from spanwise.tasks.plotting import MOST_PANELS
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.tasks.stats.intervals import interval
from spanwise.workflows.encode import tables
from spanwise.workflows.encode.tables import EncodeSummary, TimingSummary
from spanwise.workflows.engine.job import Job

_FILES = {
    results.VOXELS: tables.VOXEL_SCORES,
    results.SHARES: tables.FEATURE_SHARES,
    results.REGIONS: tables.REGION_SCORES,
    results.MATCHES: tables.INDUCTION_MATCHES,
}
_Fit = Output[results.FitResults]

_AVERAGED = ("r", "cv_r2", "r_normalised")


def report(
    job: Job, models: Models, fits: Mapping[str, Sequence[_Fit]], timings: list[TimingSummary], saved: list[str] | None
) -> EncodeSummary:
    """Publish each subject's results, which come once for each of its splits, and return the run's summary."""
    for file, table in _FILES.items():
        job.publish_outputs(table, [output for output in chain(*fits.values()) if file in output.files], file)
    maps = [row for subject in fits for output in fits[subject] for row in _copy_maps(job, subject, output)]
    job.publish(tables.BRAIN_MAPS, maps)

    summary = EncodeSummary(timings, str(job.workspace.maps(job.run_id)), [], [], {}, saved)
    all_scores = []
    all_differences = []
    for subject, outputs in fits.items():
        for means, resampled in _stories(outputs):
            reported = zip(means[: len(models.reported)], resampled, strict=False)
            scores = [row | interval(drawn) for row, drawn in reported]
            differences = list(_differences(models, means, resampled))
            all_scores += scores
            all_differences += differences
        # The last are those over all the subject's test stories.
        summary.scores.extend(scores)
        summary.differences.extend(differences)
        summary.voxels_left_out[subject] = count = outputs[0].summary.left_out
        if count:
            job.warn(f"{subject}: voxels left out, as NaN or constant in some story: {count:,}.")
    job.publish(tables.ENCODING_SCORES, all_scores)
    job.publish(tables.ENCODING_DIFFERENCES, all_differences)

    for row in summary.scores:
        job.metric("subject_r", row["subject"], row["model"].replace("+", "-"), value=row["r"])
    for name in ("r", "cv_r2"):
        job.metric(name, value=fmean(row[name] for row in grouped(summary.scores, "model")[model_name(models.main)]))
    drawn = {subject: outputs[0] for subject, outputs in list(fits.items())[:MOST_PANELS]}
    _draw(job, models, drawn, summary.scores)
    return summary


def _stories(outputs: Sequence[_Fit]) -> Iterator[tuple[list[Row], Floats]]:
    """Yield each test story's means by model, with their (models, resamples); then, if there are several, of all."""
    stories = list(grouped((row for output in outputs for row in output.summary.means), "story").values())
    resampled = np.concatenate([output.read_array(results.RESAMPLED) for output in outputs], axis=1)
    yield from zip(stories, resampled.swapaxes(0, 1), strict=True)
    if len(stories) > 1:
        means = [
            {name: rows[0][name] for name in ("subject", "setting", "model", "voxels")}
            | {"story": None}
            | {name: fmean(row[name] for row in rows) for name in _AVERAGED if all(name in row for row in rows)}
            for rows in zip(*stories, strict=True)
        ]
        yield means, resampled.mean(axis=1)


def _differences(models: Models, means: Sequence[Row], resampled: Floats) -> Iterator[Row]:
    for first, second in (map(models.fitted.index, pair) for pair in models.comparisons):
        about = {name: means[first][name] for name in ("subject", "setting", "story", "model")}
        difference = {"against": means[second]["model"], "difference": means[first]["r"] - means[second]["r"]}
        yield about | difference | interval(resampled[first] - resampled[second])


def _copy_maps(job: Job, subject: str, output: _Fit) -> Iterator[Row]:
    for row in output.summary.maps:
        folder = job.workspace.maps(job.run_id) / as_name(subject) / as_name(row["story"])
        name = f"{as_name(row['model'].replace('+', '_'))}.{as_name(row['measure'])}.{row['file'].partition('.')[2]}"
        job.write((output.folder / row["file"]).copy_to, folder / name)
        path = (folder / name).uri.removeprefix(f"{job.workspace.root}/")
        yield {"subject": subject, "path": path} | {name: row[name] for name in ("story", "model", "measure")}


def _draw(job: Job, models: Models, fits: Mapping[str, _Fit], means: Rows) -> None:
    """Draw each subject's first test story."""
    words = model_name(models.words)
    short = {name: name.replace(f"{words}+", "words+", bool(words)) for name in map(model_name, models.reported)}
    job.figure("mean_r", figures.means(means, short))
    scores = {}
    for subject, output in fits.items():
        table = output.read_table(results.VOXELS, ["story", "model", "r"]).to_pandas()
        by_model = table[table.story == table.story[0]].groupby("model", sort=False)
        scores[f"{subject}, {table.story[0]}"] = {short[name]: of_model.r.to_numpy() for name, of_model in by_model}
    job.figure("histograms", figures.histograms(scores))
    joined = {name: np.concatenate([by_model[name] for by_model in scores.values()]) for name in short.values()}
    pairs = [(short.get(model_name(first)), short.get(model_name(second))) for first, second in models.comparisons]
    if shown := {(first, second): (joined[first], joined[second]) for first, second in pairs if first and second}:
        job.figure("model_against_model", figures.model_against_model(shown))
    if models.forecast and (matched := [output for output in fits.values() if results.MATCHES in output.files]):
        lags = pa.concat_tables(output.read_table(results.MATCHES, ["lag"]) for output in matched)
        job.figure("match_lags", figures.lags(lags["lag"].to_numpy()))
    for subject, output in fits.items():
        if (file := output.summary.maps[0]["file"]).endswith(".nii.gz"):
            import nibabel

            image = nibabel.Nifti1Image.from_bytes(gzip.decompress((output.folder / file).read_bytes()))
            image = nibabel.as_closest_canonical(image)
            if (volume := image.get_fdata()).any():
                job.figure(f"slices_{as_name(subject)}", figures.slices(volume, image.header.get_zooms(), subject))
