"""Simulated stories and simulated brains, written in the formats that labs use."""

import h5py
import nibabel
import numpy as np

AFFINE = np.array([[-3, 0, 0, 9], [0, 3, 0, -6], [0, 0, 4, 2], [0, 0, 0, 1.0]])
VOCABULARY = [f"w{number}" for number in range(10, 40)]


def story_words(seed, volumes, tr=2.0):
    """(start, end, word), at a rate that drifts."""
    random = np.random.default_rng(seed)
    counts = random.poisson(random.uniform(1, 7, volumes))
    starts = np.sort((np.repeat(np.arange(volumes), counts) + random.uniform(0, 0.99, counts.sum())) * tr)
    ends = np.minimum(starts + 0.2, [*starts[1:], volumes * tr])
    return list(zip(starts.tolist(), ends.tolist(), random.choice(VOCABULARY, len(starts)).tolist(), strict=True))


def slow_features(words, volumes, vectors, tr=2.0, onset=0.0):
    """The method note's steps, one word at a time: rate and vectors, resampled, z-scored, and delayed by 1 to 4."""
    rows = np.zeros((volumes, 1 + len(vectors["w10"])))
    for start, end, word in words:
        x = ((np.arange(volumes) + 0.5) * tr - onset - (start + end) / 2) / tr
        rows += np.outer(np.sinc(x) * np.sinc(x / 3) * (np.abs(x) <= 3), [1, *vectors[word]])
    rows = (rows - rows.mean(0)) / rows.std(0)
    late = [np.vstack([np.zeros((delay, rows.shape[1])), rows[:-delay]]) for delay in (1, 2, 3, 4)]
    return np.hstack([each[:, :1] for each in late] + [each[:, 1:] for each in late])


def autocorrelated(random, volumes, voxels):
    noise = random.normal(size=(volumes, voxels))
    for row in range(1, volumes):
        noise[row] += 0.8 * noise[row - 1]
    return noise


def write_events(file, words, scale=1):
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{start * scale}\t{(end - start) * scale}\t{word}\n" for start, end, word in words)
    file.write_text("onset\tduration\tword\n" + "".join(lines))
    return file


def write_by_volume(file, words, volumes, tr=2.0):
    file.parent.mkdir(parents=True, exist_ok=True)
    texts = (" ".join(word for start, _, word in words if start // tr == row) for row in range(volumes))
    file.write_text("row\ttext\n" + "".join(f"{row}\t{text}\n" for row, text in enumerate(texts)))
    return file


def write_hdf5(file, values):
    file.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(file, "w") as content:
        content["data"] = values
    return file


def write_nifti(file, values, tr=2.0, unit="sec", affine=AFFINE, dtype=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    image = nibabel.Nifti1Image(values, affine)
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4] = tr
    image.set_data_dtype(dtype or values.dtype)
    image.to_filename(file)
    return file


def write_study(folder, stories=("first", "second", "third"), volumes=80, voxels=6):
    """Words by volume, and responses that are noise."""
    for seed, story in enumerate(stories):
        write_by_volume(folder / f"words/{story}.tsv", story_words(seed, volumes), volumes)
        write_hdf5(folder / f"S1/{story}.hf5", autocorrelated(np.random.default_rng(seed + 100), volumes, voxels))
    return folder
