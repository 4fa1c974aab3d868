"""The speed of ridge, the memory of a whole simulated subject, and scores where there is nothing to find.

python -m benchmarks.encoding DATA [tall wide memory wrong shifted]    # DATA has fmri/lebel and fmri/alice
"""

import tempfile
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np
import torch
from himalaya.backend import set_backend
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV
from sklearn.model_selection import PredefinedSplit

import spanwise
from benchmarks.measure import run_parts, run_spanwise, seconds
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.fmri.textgrid import read_word_tier
from spanwise.tasks.fmri.products import product
from spanwise.tasks.fmri.ridge import GramRidge, decompose
from spanwise.tasks.fmri.statistics import correlation
from tests.support import simulated_scans as simulated

PENALTIES = np.logspace(0, 6, 13, dtype=np.float32)
FOLDS = 5


def tall(report, _):
    """himalaya's torch back end is slower at this than its NumPy one, on a CPU."""
    race(report, 9000, 1600, 10, lambda x, y, folds: RidgeCV(PENALTIES, cv=folds).fit(x, y).coef_, ["numpy"])


def wide(report, _):
    def kernel_ridge(x, y, folds):
        return KernelRidgeCV(PENALTIES, cv=folds).fit(x, y).get_primal_coef()

    race(report, 3000, 12_000, 3, kernel_ridge, ["numpy", "torch"])


def race(report, rows, columns, target, himalaya, backends, voxels=5000):
    """Both sides get every core, and return the weights at each voxel's best penalty."""
    random = np.random.default_rng(0)
    features = torch.from_numpy(simulated.autocorrelated(random, rows + 500, columns)).float()
    weights = torch.from_numpy(random.normal(size=(columns, voxels)) * np.geomspace(1e-3, 0.03, voxels)).float()
    targets = product(features, weights) + torch.from_numpy(random.normal(size=(rows + 500, voxels))).float()
    x = features[:rows]
    y = targets[:rows]
    folds = torch.arange(rows) * FOLDS // rows
    penalties = torch.tensor(PENALTIES)
    found = {}

    def ours():
        (ridge,) = decompose(x, folds, [columns], torch.ones(1, 1), penalties)
        if isinstance(ridge, GramRidge):
            given = [torch.stack([product(a.T, b) for a, b in zip(x.chunk(FOLDS), y.chunk(FOLDS), strict=True)])]
        else:
            given = [x, y]
        found["ours"] = ridge.weights(*given, penalties[ridge.errors(given[-1]).argmin(0)])

    def theirs(backend):
        set_backend(backend)
        found[backend] = torch.as_tensor(himalaya(x.numpy(), y.numpy(), PredefinedSplit(folds.numpy())))

    own = seconds(ours)
    times = {backend: seconds(lambda name=backend: theirs(name)) for backend in backends}
    faster = min(times, key=times.get)
    first, second = (correlation(features[rows:] @ found[name], targets[rows:]) for name in ("ours", faster))
    gap = (first - second).abs().max()
    report.add(
        f"Cross-validated ridge, {rows:,} x {columns:,} x {voxels:,}",
        f"{own:.1f} s",
        ", ".join(f"{name} {time:.0f} s" for name, time in times.items()),
        f"{times[faster] / own:.1f}x; r differs by at most {gap:.1e}",
        f"{target}x, to 1e-3",
        times[faster] > target * own and gap < 1e-3,
    )


def in_a_folder(part):
    """Give a part a temporary folder, and the folder of the fMRI data."""

    def run(report, options):
        with tempfile.TemporaryDirectory() as folder:
            part(report, Path(folder), options.data / "fmri")

    run.__name__ = part.__name__
    return run


@in_a_folder
def memory(report, folder, _, stories=30, volumes=300, voxels=95_556):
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


@in_a_folder
def wrong(report, folder, data):
    """Give each story the responses to the next longer one, cut to its length. The longest is left out."""
    lebel = data / "lebel"
    responses = {file.stem: h5py.File(file)["data"][()] for file in (lebel / "responses_pc200/UTS03").iterdir()}
    order = sorted(responses, key=lambda story: (len(responses[story]), story))
    for story, other in pairwise(order):
        simulated.write_hdf5(folder / f"UTS03/{story}.hf5", responses[other][: len(responses[story])])
    files = "--responses", folder / "UTS03", "--words", lebel / "words_by_tr", "--workspace", folder / "workspace"
    run = run_spanwise("encode", *files, "--test", "wheretheressmoke")
    (row,) = run.result["scores"]
    found = f"mean r {row['r']:+.3f}, {row['significant']} voxels at q < 0.05"
    report.add("Responses to the wrong stories", found, "", "", "within 0.03 of 0", abs(row["r"]) < 0.03)


@in_a_folder
def shifted(report, folder, data, shifts=range(60, 560, 32), start=20, length=724):
    """Move the words of `alice` round its run by a minute or more, so that they explain nothing."""
    (grid,) = (data / "alice").glob("*.TextGrid")
    intervals = read_word_tier(grid.read_text(), Location.parse(grid), None)
    groups = []
    regions = []
    voxels = []
    for shift in shifts:
        moved = [((begin - start + shift) % length, end - begin, word) for begin, end, word in intervals]
        words = simulated.write_events(folder / f"{shift}.tsv", [(at, at + lasts, word) for at, lasts, word in moved])
        files = {"responses": data / "alice/rois", "words": words, "workspace": folder / "workspace"}
        run = spanwise.encode(**files, tr=2, audio_onset=0, detrend=True, high_pass=0.008, weightings=3)
        groups.append(run.summary["group"][0])
        regions += [row["p"] for row in run.summary["group"][1:]]
        voxels += run.table("pooled_scores")["p"].to_pylist()
    means = [group["r"] for group in groups]
    rate = np.mean(np.array(voxels) < 0.05)
    found = (
        f"group r {np.mean(means):+.3f}, from {min(means):+.3f} to {max(means):+.3f}; "
        f"group p < 0.05 in {sum(group['p'] < 0.05 for group in groups)} of {len(groups)}, "
        f"and by region in {sum(p < 0.05 for p in regions)} of {len(regions)}; "
        f"pooled p < 0.05 in {rate:.1%}"
    )
    report.add("Words moved in time", found, "", "", "pooled p in at most 5%", rate <= 0.05)


if __name__ == "__main__":
    run_parts(__doc__, ["data"], [tall, wide, memory, wrong, shifted])
