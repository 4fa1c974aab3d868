"""Joining the blocks of one fit: its tables by voxel, and its maps."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load
from scipy.stats import false_discovery_control

from spanwise.storage.readers.fmri.companions import read_regions
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.fmri.fitting import SCORES, Design
from spanwise.tasks.fmri.matching import SIMILARITIES, moments_file
from spanwise.tasks.fmri.plan import INDUCTION, Split, model_name
from spanwise.tasks.fmri.responses import CEILING, read_space
from spanwise.tasks.rows import Row

VOXELS = "voxels.parquet"
SHARES = "shares.parquet"
REGIONS = "regions.parquet"
MATCHES = "matches.parquet"
RESAMPLED = "resampled.npy"

FALSE_DISCOVERY_RATE = 0.05
_MATCHES_LISTED = 5


@dataclass(frozen=True)
class FitResults:
    means: list[Row]  # For each test story and model, the scores over its voxels.
    maps: list[Row]  # Each map's story, model, measure and file.
    left_out: int  # The voxels that are NaN or constant in some story.


def write_results(
    about: Row, design: Design, blocks: list[Output], atlas: list[InputFile], matches: Output | None, attempt: Attempt
) -> FitResults:
    """Write the tables and the maps of one fit, and return its mean scores.

    about: the subject and the setting.
    """
    split = design.split
    models = design.models
    tested = design.responses[len(split.train) :]
    read = [load((block.folder / SCORES).read_bytes()) for block in blocks]
    valid = np.concatenate([each["valid"] for each in read])
    space = read_space(tested[0])
    measures = "r", "p", "cv_r2", "penalties"
    joined = {name: np.concatenate([each[name] for each in read], -1)[..., valid] for name in measures}
    q = false_discovery_control(joined["p"].clip(0, 1), axis=-1)
    coordinates = {"voxel": np.arange(len(valid)), **space.coordinates()}
    places = {name: pa.array(values, from_pandas=True).filter(valid) for name, values in coordinates.items()}
    if atlas:
        places["region"] = pa.array(read_regions(atlas, space), pa.string()).filter(valid)
    voxels = []
    shares = []
    means: list[dict[str, Any]] = []
    maps: list[dict[str, str]] = []

    def add_map(story: str, model: str, measure: str, values: np.ndarray, outside: float = 0) -> None:
        whole = np.full(len(valid), outside, np.float32)
        whole[valid] = values
        for ending, data in space.encode(whole, outside).items():
            maps.append({"story": story, "model": model, "measure": measure, "file": f"{len(maps)}{ending}"})
            attempt.write(maps[-1]["file"], data)

    for number, (story, responses) in enumerate(zip(split.test_names, tested, strict=True)):
        of_story = {**about, "story": story}
        main = model_name(models.main)
        r = dict(zip(models.fitted, joined["r"][:, number], strict=True))
        ceiling = {"ceiling": responses.read_array(CEILING)[valid]} if CEILING in responses.files else {}
        for at, model in enumerate(models.fitted):
            scores = {"r": r[model], "cv_r2": joined["cv_r2"][at]}
            named = of_story | {"model": model_name(model)}
            scores |= {"r_normalised": r[model] / ceiling["ceiling"]} if ceiling else {}
            averages = {name: float(values.mean(dtype=float)) for name, values in scores.items()}
            means.append(named | {"voxels": int(valid.sum())} | averages)
            if model in models.reported:
                means[-1]["significant"] = int((q[at, number] <= FALSE_DISCOVERY_RATE).sum())
                significance = {"p": joined["p"][at, number], "q": q[at, number]}
                voxels.append(_table(named, places | scores | ceiling | significance))
                add_map(story, model_name(model), "r", r[model])
        add_map(story, main, "q", q[0, number], 1)
        for name, values in ceiling.items():
            add_map(story, main, name, values)
        for group, penalty in zip(models.main, joined["penalties"], strict=True):
            unique = _signed_square(r[models.main]) - _signed_square(r.get(models.without(group), 0))
            by_voxel = {"voxel": places["voxel"], "unique_r2": unique, "penalty": penalty}
            shares.append(_table(of_story | {"feature": group}, by_voxel))
            add_map(story, main, f"unique-{group}", unique)

    attempt.write_table(VOXELS, table := pa.concat_tables(voxels, promote_options="default"))
    attempt.write_table(SHARES, pa.concat_tables(shares))
    attempt.write_array(RESAMPLED, sum(each["resampled"].astype(np.float64) for each in read) / valid.sum())
    if "region" in places:
        in_regions = table.filter(table["region"].is_valid())
        grouped = in_regions.group_by([*about, "story", "model", "region"], use_threads=False)
        averaged = grouped.aggregate([("r", "mean"), ("r", "count")])
        attempt.write_table(REGIONS, averaged.rename_columns({"r_mean": "r", "r_count": "voxels"}))
    if matches and (rows := [{**about, **row} for row in _matches(split, matches)]):
        attempt.write_table(MATCHES, pa.Table.from_pylist(rows))
    return FitResults(means, maps, int((~valid).sum()))


def _signed_square(r: Any) -> Any:
    return r * np.abs(r)


def _table(constants: Mapping[str, str], columns: Mapping[str, Any]) -> pa.Table:
    repeated = {name: pa.repeat(value, len(columns["voxel"])) for name, value in constants.items()}
    return pa.table({**repeated, **columns})


def _matches(split: Split, matches: Output) -> Iterator[Row]:
    """Yield the best few matches of each volume of the test stories."""
    moments = matches.read_array(moments_file(INDUCTION))[:, :_MATCHES_LISTED]
    similarities = matches.read_array(SIMILARITIES)
    rows = [(story.name, *row) for story in split.stories for row in enumerate(story.timing.passages(story.words))]
    first = split.starts[len(split.train)]
    for row, rank in np.argwhere(moments[first:] >= 0) + np.array([first, 0]):
        volume = rows[row]
        other = rows[moments[row, rank]]
        match: dict[str, Any] = {"rank": int(rank) + 1, "similarity": float(similarities[row, rank])}
        match |= {"lag": volume[1] - other[1] if volume[0] == other[0] else None}
        columns = "story", "volume", "text", "match_story", "match_volume", "match_text"
        yield dict(zip(columns, volume + other, strict=True)) | match
