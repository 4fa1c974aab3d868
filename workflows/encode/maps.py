"""A subject's maps: those of each test story, those over all of them, and the figure over its anatomy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.arrays import Vectors
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri.scans import read_scan
from spanwise.storage.readers.fmri.spaces import Volume
from spanwise.storage.workspace.artifacts import as_name
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.fmri import figures
from spanwise.tasks.fmri.results import FALSE_DISCOVERY_RATE, VOXELS
from spanwise.tasks.rows import Row
from spanwise.workflows.encode.scored import Scored
from spanwise.workflows.encode.subjects import Subject
from spanwise.workflows.engine.job import Job

_MNI = 4  # NIfTI's code for that space.


def write_maps(job: Job, scored: Scored, pooled: Output[Any], model: str, draw: bool) -> Iterator[Row]:
    """Write a subject's maps, and yield their rows of `brain_maps`. Only the main `model` has pooled ones."""
    subject = scored.subject
    for fit in scored.fits:
        for row in fit.summary.maps:
            about = {name: row[name] for name in ("story", "model", "measure")}
            file, listed = _place(job, subject.name, about, "." + row["file"].partition(".")[2])
            job.write((fit.folder / row["file"]).copy_to, file)
            yield listed

    space = subject.space
    voxels = pooled.read_table(VOXELS, ["model", "voxel", "r", "q"]).filter(pc.field("model") == model)

    def whole(column: str, outside: float) -> Vectors:
        values = np.full(space.count, outside, np.float32)
        values[voxels["voxel"].to_numpy()] = voxels[column].to_numpy()
        return values

    r = whole("r", 0)
    q = whole("q", 1)
    significant = r * (q <= FALSE_DISCOVERY_RATE)
    is_pooled = len(scored.tested) > 1
    maps = {"pooled-r": (r, 0), "pooled-q": (q, 1)} if is_pooled else {}
    for measure, (values, outside) in (maps | {"significant-r": (significant, 0)}).items():
        about = {"story": None if is_pooled else scored.tested[0], "model": model, "measure": measure}
        for ending, data in space.encode(values, outside).items():
            file, listed = _place(job, subject.name, about, ending)
            job.write(file.write_bytes, data)
            yield listed
    if draw and isinstance(space, Volume) and r.any():
        kind = "blocks" if subject.splits[0].block else "runs"
        title = f"{subject.name}, {f'pooled over {len(scored.tested)} {kind}' if is_pooled else scored.tested[0]}"
        figure = figures.brain(space.image(r), space.image(significant), _background(job, subject, space), title)
        job.figure(f"slices_{as_name(subject.name)}", figure)


def _place(job: Job, subject: str, about: Row, ending: str) -> tuple[Location, Row]:
    folder = job.workspace.maps(job.run_id) / as_name(subject)
    folder = folder / as_name(about["story"]) if about["story"] else folder
    file = folder / f"{as_name(about['model'].replace('+', '_'))}.{as_name(about['measure'])}{ending}"
    return file, {"subject": subject, "path": file.uri.removeprefix(f"{job.workspace.root}/")} | about


def _background(job: Job, subject: Subject, space: Volume) -> Any:
    """Return the subject's anatomy; or else the MNI template that is installed with nilearn; or else the mask."""
    if subject.anatomy:
        try:
            scan = read_scan(subject.anatomy)
            if isinstance(scan.space, Volume):
                return scan.space.image(np.nan_to_num(scan.repeats[0][0]))
            job.warn(f"{subject.anatomy[0].location} is not a NIfTI volume, so the maps are drawn without it.")
        except InputError as error:
            job.warn(f"the maps of {subject.name} are drawn without anatomy: {str(error).splitlines()[0]}")
    if space.header["sform_code"] == _MNI:
        from nilearn.datasets import load_mni152_template

        return load_mni152_template(2)
    return space.image(np.ones(space.count, np.float32))
