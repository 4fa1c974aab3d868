"""From the fits of `encode` to its tables, maps, metrics and figures."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from spanwise.storage.filesystem.arrays import Floats, Ints
from spanwise.storage.readers.fmri.spaces import Regions
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.fmri import figures, results
from spanwise.tasks.fmri.matching import FOLLOWING, GAP
from spanwise.tasks.fmri.plan import SHUFFLED_WORDS, Models, model_name
from spanwise.tasks.plotting import MOST_PANELS
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.tasks.stats.intervals import interval
from spanwise.workflows.display import counted
from spanwise.workflows.encode import tables
from spanwise.workflows.encode.config import EncodeConfig
from spanwise.workflows.encode.group import group_differences, group_scores
from spanwise.workflows.encode.maps import write_maps
from spanwise.workflows.encode.scored import Fit, Scored, pool
from spanwise.workflows.encode.tables import EncodeSummary
from spanwise.workflows.engine.job import Job

_FILES = {
    results.VOXELS: tables.VOXEL_SCORES,
    results.SHARES: tables.FEATURE_SHARES,
    results.REGIONS: tables.REGION_SCORES,
    results.MATCHES: tables.INDUCTION_MATCHES,
}

_AVERAGED = ("r", "cv_r2", "r_normalised")
_FEWEST_IN_HISTOGRAM = 20


def report(job: Job, config: EncodeConfig, models: Models, people: Sequence[Scored]) -> EncodeSummary:
    """Publish each subject's results and the group's, and return the run's summary."""
    main = model_name(models.main)
    fits = [fit for each in people for fit in each.fits]
    for file, table in _FILES.items():
        job.publish_outputs(table, [fit for fit in fits if file in fit.files], file)
    pooled = pool(job, people)
    several = [pooled[each.subject.name] for each in people if len(each.tested) > 1]
    job.publish_outputs(tables.POOLED_SCORES, several, results.VOXELS)
    maps = [write_maps(job, each, pooled[each.subject.name], main, at < MOST_PANELS) for at, each in enumerate(people)]
    job.publish(tables.BRAIN_MAPS, [row for of_subject in maps for row in of_subject])

    scores, differences = _publish_means(job, models, people, pooled)
    for row in scores:
        job.metric("subject_r", row["subject"], row["model"].replace("+", "-"), value=row["r"])
    for name in ("r", "cv_r2"):
        job.metric(name, value=fmean(row[name] for row in grouped(scores, "model")[main]))
    left_out = {each.subject.name: each.fits[0].summary.left_out for each in people}
    for subject in filter(left_out.get, left_out):
        job.warn(f"{subject}: voxels left out, as NaN or constant in some story: {left_out[subject]:,}.")
    _draw(job, models, pooled, scores)
    if models.forecast and len(lags := _lags(fits)):
        job.figure("match_lags", figures.lags(lags))
        if models.released:
            _warn_of_released(job, config, models, scores, lags)
    subjects = [each.subject for each in people]
    return EncodeSummary(
        [subject.timing for subject in subjects],
        str(job.workspace.maps(job.run_id)),
        scores,
        differences,
        left_out,
        cross_validation=None if config.test else _cross_validation(people),
        group=group_scores(job, subjects, pooled) if len(people) > 1 else None,
        group_differences=group_differences(job, differences) if len(people) > 1 else None,
        layers=_layer_scores(job, config.layer, people) if isinstance(config.layer, list) else None,
        regions=all(isinstance(subject.space, Regions) for subject in subjects) or None,
    )


def _publish_means(
    job: Job, models: Models, people: Sequence[Scored], pooled: Mapping[str, Output[Any]]
) -> tuple[list[Row], list[Row]]:
    """Publish every story's means and differences, and return each subject's over all its test stories."""
    by_story: tuple[list[Row], list[Row]] = [], []
    overall: tuple[list[Row], list[Row]] = [], []
    for each in people:
        for means, resampled in _stories(each.fits):
            reported = zip(means[: len(models.reported)], resampled, strict=False)
            scores = [row | interval(drawn) for row, drawn in reported]
            differences = list(_differences(models, means, resampled))
            by_story[0].extend(scores)
            by_story[1].extend(differences)
        q = pooled[each.subject.name].read_table(results.VOXELS, ["q"])["q"].to_numpy().reshape(len(scores), -1)
        for row, of_model in zip(scores, q, strict=True):
            row["significant"] = int((of_model <= results.FALSE_DISCOVERY_RATE).sum())
        overall[0].extend(scores)
        overall[1].extend(differences)
    job.publish(tables.ENCODING_SCORES, by_story[0])
    job.publish(tables.ENCODING_DIFFERENCES, by_story[1])
    return overall


def _layer_scores(job: Job, layers: Sequence[int], people: Sequence[Scored]) -> list[Row]:
    """Publish, draw and return the main model's means at each layer."""
    rows = []
    for each in people:
        for number, fits in enumerate(zip(*each.by_split, strict=True)):
            *_, (means, resampled) = _stories(fits)
            scores = {name: means[0][name] for name in ("subject", "setting", "r", "cv_r2")}
            rows.append(
                scores | interval(resampled[0]) | {"layer": layers[number], "chosen": each.chosen.count(number)}
            )
    job.publish(tables.LAYER_SCORES, rows)
    job.figure("layers", figures.layer_curve(rows))
    return rows


def _cross_validation(people: Sequence[Scored]) -> str:
    ways = (
        f"{len(splits)} contiguous blocks, with a gap of {counted(block.gap, 'volume')}"
        if (block := splits[0].block)
        else f"{len(splits)} folds of whole runs"
        for splits in (each.subject.splits for each in people)
    )
    return ", or ".join(dict.fromkeys(ways))


def _lags(fits: Sequence[Fit]) -> Ints:
    matched = [fit.read_table(results.MATCHES, ["lag"]) for fit in fits if results.MATCHES in fit.files]
    return np.asarray(pa.concat_tables(matched)["lag"].to_numpy() if matched else [], np.int64)


def _warn_of_released(job: Job, config: EncodeConfig, models: Models, scores: Rows, lags: Ints) -> None:
    r = {model: fmean(row["r"] for row in rows) for model, rows in grouped(scores, "model").items()}
    gain, control = (
        r[model_name(model)] - r.get(model_name(models.words), 0)
        for model in (models.main, (*models.words, SHUFFLED_WORDS))
    )
    recent = np.mean((lags >= GAP) & (lags <= GAP + 2))
    unsafe = np.mean(lags + min(config.delays) <= FOLLOWING)
    job.warn(
        f"the released matcher adds {gain:+.3f} to the mean r, and {control:+.3f} with the words shuffled: only the "
        f"difference is due to language. Of its matches, {recent:.0%} lie {GAP} to {GAP + 2} volumes back, where "
        f"BOLD's own autocorrelation predicts, and {unsafe:.1%} read the very volume that is predicted."
    )


def _stories(outputs: Sequence[Fit]) -> Iterator[tuple[list[Row], Floats]]:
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


def _draw(job: Job, models: Models, pooled: Mapping[str, Output[Any]], means: Rows) -> None:
    """Draw each subject's scores over all its test stories."""
    words = model_name(models.words)
    short = {name: name.replace(f"{words}+", "words+", bool(words)) for name in map(model_name, models.reported)}
    job.figure("mean_r", figures.means(means, short))
    scores = {}
    for subject, output in pooled.items():
        by_model = output.read_table(results.VOXELS, ["model", "r"]).to_pandas().groupby("model", sort=False)
        scores[subject] = {short[name]: of_model.r.to_numpy() for name, of_model in by_model}
    if means[0]["voxels"] >= _FEWEST_IN_HISTOGRAM:
        job.figure("histograms", figures.histograms(scores))
    joined = {name: np.concatenate([by_model[name] for by_model in scores.values()]) for name in short.values()}
    pairs = [(short.get(model_name(first)), short.get(model_name(second))) for first, second in models.comparisons]
    if shown := {(first, second): (joined[first], joined[second]) for first, second in pairs if first and second}:
        job.figure("model_against_model", figures.model_against_model(shown))
