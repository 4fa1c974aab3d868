"""The result of several subjects together: means by region, tests across people, and the between-subject ceiling."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from scipy.stats import false_discovery_control

from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.fmri import figures
from spanwise.tasks.fmri.people import AGREEMENT, across_people, ceilings_file, write_ceilings
from spanwise.tasks.fmri.results import VOXELS
from spanwise.tasks.rows import Row, Rows, grouped
from spanwise.workflows.encode import tables
from spanwise.workflows.encode.subjects import Subject
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

_BOUNDS = ("ceiling", "ceiling_upper")


def group_scores(job: Job, subjects: Sequence[Subject], pooled: Mapping[str, Output[Any]]) -> list[Row]:
    """Publish, draw and return each model's mean over people: of all their voxels, and then in each region."""
    ceilings = _ceilings(job, subjects)
    people = [row for name, output in pooled.items() for row in _means(output, ceilings.get(name))]
    rows = []
    for of_model in grouped(people, "model").values():
        by_region = [_over_people(of_region) for of_region in grouped(of_model, "region").values()]
        tested = [row for row in by_region if row["region"] is not None and "p" in row]
        for row, q in zip(tested, false_discovery_control([row["p"] for row in tested]).tolist(), strict=True):
            row["q"] = q
        rows += by_region
    job.publish(tables.GROUP_SCORES, rows)
    main = rows[0]["model"]
    scores = {
        region: [row["r"] for row in own] for region, own in grouped(grouped(people, "model")[main], "region").items()
    }
    job.figure("group", figures.regions(grouped(rows, "model")[main], scores, main))
    return rows


def group_differences(job: Job, differences: Rows) -> list[Row]:
    """Publish and return the mean over people of each difference between two models."""
    rows = []
    for (setting, model, against), people in grouped(differences, "setting", "model", "against").items():
        values = [row["difference"] for row in people]
        about = {"setting": setting, "model": model, "against": against, "subjects": len(values)}
        rows.append(about | {"difference": fmean(values)} | across_people(values))
    job.publish(tables.GROUP_DIFFERENCES, rows)
    return rows


def _ceilings(job: Job, subjects: Sequence[Subject]) -> dict[str, Vectors]:
    """Return (2, voxels) for each subject who shares a test story, its timing and a space with some other."""
    listeners = defaultdict(list)
    for subject in subjects:
        frame = subject.space.frame
        parts = defaultdict(list)
        for split in subject.splits if frame else ():
            for story in split.test:
                parts[story].append(split.block.tested(story.timing.rows) if split.block else range(story.timing.rows))
        for story, rows in parts.items():
            listeners[story.words.key, story.timing, frame, tuple(rows)].append(
                (subject.name, subject.responses[story.name])
            )
    audiences = [(rows, dict(heard)) for (*_, rows), heard in listeners.items() if len(dict(heard)) > 1]
    units = []
    for tested, audience in audiences:
        responses = list(audience.values())
        key = unit_key(AGREEMENT, responses, [(rows.start, rows.stop) for rows in tested])
        units.append(Unit(key, partial(write_ceilings, responses, tested)))
    by_story = defaultdict(list)
    for (_, audience), output in zip(audiences, job.compute("ceilings", units) if units else (), strict=True):
        for number, name in enumerate(audience):
            by_story[name].append(output.read_array(ceilings_file(number)))
    return {name: np.mean(ceilings, axis=0) for name, ceilings in by_story.items()}


def _means(pooled: Output[Any], ceilings: Vectors | None) -> list[Row]:
    """Return one subject's means under each model: over all its voxels, with no region, and over each region's."""
    voxels = pooled.read_table(VOXELS).to_pandas()
    for bound, name in enumerate(_BOUNDS):
        voxels[name] = np.nan if ceilings is None else ceilings[bound, voxels.voxel]
    rows = []
    for columns in (["setting", "model"], ["setting", "model", "region"])[: 1 + ("region" in voxels)]:
        means = voxels.groupby(columns, sort=False, as_index=False)[["r", *_BOUNDS]].mean()
        rows += [{"region": None} | row for row in means.to_dict("records")]
    return rows


def _over_people(people: Rows) -> Row:
    scores = [row["r"] for row in people]
    row = {name: people[0][name] for name in ("setting", "model", "region")}
    for name in _BOUNDS:
        known = [person[name] for person in people if not np.isnan(person[name])]
        row |= {name: fmean(known)} if known else {}
    return row | {"subjects": len(scores), "r": fmean(scores)} | across_people(scores)
