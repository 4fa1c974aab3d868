"""The speed of ridge, the memory of a whole simulated subject, and responses paired with the wrong stories.

python -m benchmarks.encoding ridge,memory,wrong LEBEL    # a folder with responses_pc200/ and words_by_tr/
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.ridge import RidgeCV
from sklearn.model_selection import PredefinedSplit

from benchmarks.measure import Report, run_spanwise, seconds
from spanwise.tasks.fmri.ridge import FoldedDesign, cross_validate
from spanwise.tasks.fmri.statistics import correlation
from tests.support import simulated_scans as simulated

PENALTIES = np.logspace(0, 6, 13, dtype=np.float32)


def ridge(report, rows=9000, columns=1600, voxels=5000):
    """Both sides get every core, and return the weights at each voxel's best penalty."""
    random = np.random.default_rng(0)
    found = {}
    features = torch.from_numpy(simulated.autocorrelated(random, rows + 500, columns)).float()
    weights = torch.from_numpy(random.normal(size=(columns, voxels)) * np.geomspace(1e-3, 0.03, voxels)).float()
    targets = features @ weights + torch.from_numpy(random.normal(size=(rows + 500, voxels))).float()
    x = features[:rows]
    y = targets[:rows]
    folds = torch.arange(rows) * 5 // rows
    penalties = torch.tensor(PENALTIES)

    def ours():
        *bases, last = FoldedDesign(x, folds).bases(torch.ones(columns))
        products = torch.stack([own.T @ other for own, other in zip(x.chunk(5), y.chunk(5), strict=True)])
        found["ours"] = last.weights(products.sum(0), penalties[cross_validate(bases, products, penalties).argmin(0)])

    def himalaya(backend):
        set_backend(backend)
        model = RidgeCV(PENALTIES, cv=PredefinedSplit(folds.numpy())).fit(x.numpy(), y.numpy())
        found[backend] = torch.as_tensor(model.coef_)

    own = seconds(ours)
    theirs = {backend: seconds(lambda b=backend: himalaya(b)) for backend in ("torch", "numpy")}
    faster = min(theirs, key=theirs.get)
    gap = (
        correlation(features[rows:] @ found["ours"], targets[rows:])
        - correlation(features[rows:] @ found[faster], targets[rows:])
    ).abs()
    peers = ", ".join(f"{name} {time:.0f} s" for name, time in theirs.items())
    result = (
        f"{theirs[faster] / own:.1f}x; r differs by at most {gap.max():.1e}, and by over 1e-3 in {(gap > 1e-3).sum()}"
    )
    report.add(
        "Cross-validated ridge",
        f"{own:.1f} s",
        peers,
        result,
        "5x, to 1e-3",
        theirs[faster] > 5 * own and gap.max() < 1e-3,
    )


def memory(report, folder, stories=30, volumes=300, voxels=95_556):
    """Simulated noise as int16 in gzipped NIfTI, with 400 columns of features once they are delayed."""
    random = np.random.default_rng(0)
    mask = np.zeros((60, 60, 40), np.uint8)
    mask.ravel()[random.permutation(mask.size)[:voxels]] = 1
    simulated.write_nifti(folder / "S1/mask.nii.gz", mask)
    lines = (f"{word} {' '.join(map(str, random.normal(size=99)))}\n" for word in simulated.VOCABULARY)
    (folder / "vectors.txt").write_text("".join(lines))
    for story in range(stories):
        simulated.write_events(folder / f"words/{story}_events.tsv", simulated.story_words(story, volumes))
        simulated.write_nifti(folder / f"S1/{story}.nii.gz", random.integers(0, 8, (*mask.shape, volumes), np.int16))
    files = "--responses", folder / "S1", "--words", folder / "words", "--embeddings", folder / "vectors.txt"
    run = run_spanwise("encode", *files, "--test", 0, "--weightings", 3, "--workspace", folder / "workspace")
    peak = run.worker_peak_bytes / 1e9
    report.add("A simulated whole subject", f"{peak:.2f} GB, {run.work_seconds:.0f} s", "", "", "under 4 GB", peak < 4)


def wrong(report, folder, lebel):
    """Give each story the responses to the next longer one, cut to its length. The longest is left out."""
    responses = {file.stem: h5py.File(file)["data"][()] for file in (lebel / "responses_pc200/UTS03").iterdir()}
    order = sorted(responses, key=lambda story: (len(responses[story]), story))
    for story, other in pairwise(order):
        simulated.write_hdf5(folder / f"UTS03/{story}.hf5", responses[other][: len(responses[story])])
    run = run_spanwise("encode", "--responses", folder, "--words", lebel / "words_by_tr", "--test", "wheretheressmoke")
    (row,) = run.result["scores"]
    found = f"mean r {row['r']:+.3f}, {row['significant']} voxels at q < 0.05"
    report.add("Responses to the wrong stories", found, "", "", "within 0.03 of 0", abs(row["r"]) < 0.03)


def main(names, lebel):
    report = Report()
    for name in names.split(","):
        with tempfile.TemporaryDirectory() as folder:
            work = {
                "ridge": lambda _: ridge(report),
                "memory": lambda f: memory(report, f),
                "wrong": lambda f: wrong(report, f, lebel),
            }
            work[name](Path(folder))
    report.print()


if __name__ == "__main__":
    main(sys.argv[1], Path(*sys.argv[2:]))
