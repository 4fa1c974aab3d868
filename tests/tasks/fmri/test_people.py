"""Pooling one person's test stories, and what holds across people."""

import numpy as np
import pytest
from scipy.stats import norm

from spanwise.storage.readers.fmri.scans import read_scan
from spanwise.storage.readers.fmri.spaces import Volume
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.fmri import people, responses
from spanwise.tasks.fmri.pooling import pooled_p
from tests.support.planted import attempt_in
from tests.support.simulated_scans import write_nifti


@pytest.mark.parametrize("features", [1, 30])
def test_pooled_p_keeps_its_rate_on_noise_where_folds_train_on_each_other(features):
    """With orthonormal features, a story is just its products with them, and its score is exactly normal."""
    products = np.random.default_rng(0).normal(size=(5, features, 20_000))
    weights = products.sum(axis=0) - products
    p = norm.sf((weights * products).sum(axis=1) / np.linalg.norm(weights, axis=1))
    assert np.mean(pooled_p(p, are_folds=True) < 0.05) < 0.055 < 0.07 < np.mean(pooled_p(p, are_folds=False) < 0.05)


def test_pooled_p_of_separate_test_stories_is_uniform():
    pooled = pooled_p(np.random.default_rng(0).uniform(size=(4, 20_000)), are_folds=False)
    assert np.quantile(pooled, [0.01, 0.05, 0.5]) == pytest.approx([0.01, 0.05, 0.5], rel=0.15)


def test_ceilings_compare_the_same_place_whatever_each_mask(tmp_path, monkeypatch):
    monkeypatch.setattr(people, "_VOXELS_AT_ONCE", 4)
    random = np.random.default_rng(0)
    brains = random.normal(size=(3, 2, 2, 40)) + random.normal(size=(3, 3, 2, 2, 40))
    masks = np.ones((3, 3, 2, 2), bool)
    masks[0, 0, 0, 0] = masks[1, 1, 1, 0] = False
    header = read_scan(find_files([str(write_nifti(tmp_path / "a.nii", brains[0]))])).space.header
    stored = []
    for number, (brain, mask) in enumerate(zip(brains, masks, strict=True)):
        attempt = attempt_in(tmp_path, str(number))
        attempt.write_array(responses.RESPONSES, brain[mask].astype(np.float32))
        responses.write_space(Volume(mask, header), attempt)
        stored.append(attempt.commit(None))
    parts = [range(15), range(15, 40)]
    output = (attempt := attempt_in(tmp_path)).commit(people.write_ceilings(stored, parts, attempt))

    found = output.read_array(people.ceilings_file(1))
    for voxel, place in enumerate(map(tuple, np.argwhere(masks[1]))):
        first, own, third = (brain[place] for brain in brains)
        means = (first + third) / 2, (first + own + third) / 3
        expected = [np.mean([np.corrcoef(own[rows], mean[rows])[0, 1] for rows in parts]) for mean in means]
        assert found[:, voxel] == pytest.approx(expected if any(place) else [np.nan] * 2, abs=1e-5, nan_ok=True)


def test_the_test_across_people_is_students():
    """Student's own data: the extra hours of sleep."""
    found = people.across_people([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    assert found == pytest.approx({"ci_low": 0.7001, "ci_high": 2.4599, "t": 4.0621, "p": 0.002833}, rel=1e-3)
    assert people.across_people([0.3]) == people.across_people([0.3, 0.3]) == {}
