"""`encode` on Ray, with simulated stories and simulated brains."""

import json
import shutil
import subprocess
import sys

import h5py
import nibabel
import numpy as np
import pytest
import torch
from nilearn.signal import clean

import spanwise
from spanwise.cli import cli
from spanwise.tasks.fmri.features import HiddenState
from tests.support import planted
from tests.support import simulated_scans as simulated
from tests.support.tracked import rows

pytestmark = pytest.mark.usefixtures("in_process")

VOLUMES = 120
DRIVEN = {(1, 2, 0): slice(0, 4), (3, 0, 2): slice(4, 16)}
QUICK = {"permutations": 999, "weightings": 3}


def correlations(predicted, observed):
    return [np.corrcoef(first, second)[0, 1] for first, second in zip(predicted.T, observed.T, strict=True)]


@pytest.fixture(scope="module")
def brain(tmp_path_factory):
    """A simulated BIDS folder: one voxel follows the word rate, one the words' vectors, and the others nothing."""
    folder = tmp_path_factory.mktemp("bids")
    random = np.random.default_rng(0)
    vectors = dict(zip(simulated.VOCABULARY, random.normal(size=(30, 3)), strict=True))
    (folder / "vectors.txt").write_text("".join(f"{word} {' '.join(map(str, own))}\n" for word, own in vectors.items()))
    weights = random.normal(size=16)
    mask = np.ones((4, 3, 3), np.uint8)
    mask[0] = 0
    for seed, task in ((0, "a"), (1, "b"), (2, "c"), (3, "d_run-1"), (3, "d_run-2")):
        words = simulated.story_words(seed, VOLUMES)
        stem = f"data/sub-7/func/sub-7_task-{task}"
        features = simulated.slow_features(words, VOLUMES, vectors)
        values = random.normal(size=(4, 3, 3, VOLUMES)) / 3
        for voxel, columns in DRIVEN.items():
            values[voxel] += features[:, columns] @ weights[columns]
        values[1, 0, 0] = 1
        values[1, 0, 1, 5] = np.nan if task == "b" else 0
        drift = np.linspace(-9, 9, VOLUMES)
        simulated.write_nifti(folder / f"{stem}_bold.nii.gz", (values + drift + 500).astype(np.float32), 2000, "msec")
        simulated.write_events(folder / f"{stem}_events.tsv", words)
        (folder / f"{stem}_desc-confounds_timeseries.tsv").write_text("\n".join(["drift", *map(str, drift)]))
    simulated.write_nifti(folder / "mask-7.nii", mask)
    simulated.write_nifti(folder / "atlas.nii", np.indices(mask.shape, np.int16)[0])
    return folder, weights


@pytest.mark.parametrize(
    "gpus", [0, pytest.param(1, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_planted_weights_come_back_at_their_voxels(brain, workspace, gpus):
    folder, weights = brain
    files = {"responses": folder / "data", "mask": folder / "mask-{subject}.nii", "embeddings": folder / "vectors.txt"}
    settings = {"test": "d", "confounds": "dri*", "atlas": folder / "atlas.nii", "workspace": workspace, "gpus": gpus}
    run = spanwise.encode(**files, **settings, **QUICK, block_voxels=10)
    scores = {(row["i"], row["j"], row["k"]): row for row in rows(run, "voxel_scores")}
    assert (len(scores), run.summary["voxels_left_out"]) == (25, {"7": 2})
    assert {voxel for voxel, row in scores.items() if row["q"] < 0.05} == DRIVEN.keys()
    assert [scores[1, 2, 0][name] for name in ("x", "y", "z", "region", "story")] == [6, 0, 2, "1", "d"]
    assert [row["r"] for row in rows(run, "region_scores", region="3")] == pytest.approx(
        [np.mean([row["r"] for voxel, row in scores.items() if voxel[0] == 3])]
    )
    (mapped,) = rows(run, "brain_maps", measure="r")
    image = nibabel.load(workspace / mapped["path"])
    model = spanwise.load_encoding("7", workspace)
    assert (image.get_data_dtype(), image.affine.tolist()) == (np.float32, simulated.AFFINE.tolist())
    for (voxel, columns), feature in zip(DRIVEN.items(), ("rate", "embedding"), strict=True):
        row = scores[voxel]
        expected = np.zeros(16)
        expected[columns] = weights[columns]
        assert np.corrcoef(model.weights[:, row["voxel"]], expected)[0, 1] > 0.98
        assert (image.get_fdata()[voxel], row["r_normalised"]) == (pytest.approx(row["r"]), pytest.approx(1, abs=0.06))
        shares = {each["feature"]: each["unique_r2"] for each in rows(run, "feature_shares", voxel=row["voxel"])}
        assert shares.pop(feature) > 0.4 > 0.02 > abs(*shares.values())
    (mapped,) = rows(run, "brain_maps", measure="significant-r")
    assert {*map(tuple, np.argwhere(nibabel.load(workspace / mapped["path"]).get_fdata()).tolist())} == DRIVEN.keys()
    assert (workspace / f"figures/{run.run_id}/slices_7.png").exists()
    assert not run.warnings[1:]
    assert not any((workspace / "units/decompositions").iterdir())

    whole = spanwise.encode(**files, **settings, **QUICK)
    assert whole.table("voxel_scores")["r"].to_pylist() == pytest.approx(
        [row["r"] for row in scores.values()], abs=1e-4
    )
    assert {row["stage"] for row in rows(whole, "timings") if row["units"] and row["reused"] == row["units"]} >= {
        "responses",
        "features",
        "designs",
    }
    program = "import spanwise, sys; print(spanwise.load_encoding('7', sys.argv[1]).predict(sys.argv[2]).tolist())"
    words = folder / "data/sub-7/func/sub-7_task-d_run-1_events.tsv"
    assert json.loads(subprocess.check_output([sys.executable, "-c", program, workspace, words])) == pytest.approx(
        model.predict(words), abs=1e-3
    )


@pytest.fixture
def noise(tmp_path, workspace):
    folder = simulated.write_study(tmp_path, "abcde", volumes=150, voxels=20)
    with h5py.File(folder / "S1/e.hf5") as file:
        observed = file["data"][()]
    files = {"responses": folder / "S1", "words": folder / "words", "workspace": workspace}
    return (
        folder,
        (observed - observed.mean(0)) / observed.std(0),
        files | QUICK | {"test": "e", "features": "rate,induction"},
    )


def test_in_text_no_test_response_changes_any_prediction(noise, workspace):
    folder, observed, settings = noise
    run = spanwise.encode(**settings, neighbours=5)
    model = spanwise.load_encoding("S1", workspace)
    predicted = model.predict(folder / "words/e.tsv")
    assert correlations(predicted, observed) == pytest.approx(
        [row["r"] for row in rows(run, "voxel_scores", model="rate+induction")], abs=1e-3
    )
    assert {row["match_story"] for row in rows(run, "induction_matches")} == {*"abcd"}

    with pytest.raises(spanwise.InputError, match="end in volume 149, and 50 are to be predicted"):
        model.predict(folder / "words/e.tsv", volumes=50)

    voxel = int(np.abs(model.weights[4:]).sum(0).argmax())
    rate = model.predict(folder / "words/e.tsv")[60, voxel] - sum(
        model.explain(folder / "words/e.tsv", voxel, 60)["contribution"].to_pylist()
    )
    counts = np.bincount([int(start // 2) for start, *_ in simulated.story_words(4, 150)], minlength=150)
    assert rate == pytest.approx(
        ((counts - counts.mean()) / counts.std())[59:55:-1] @ model.weights[:4, voxel], abs=1e-5
    )

    simulated.write_hdf5(folder / "S1/e.hf5", observed[::-1] * 3)
    other = spanwise.encode(**settings, neighbours=5)
    assert other.summary["scores"][0]["r"] != run.summary["scores"][0]["r"]
    assert np.array_equal(spanwise.load_encoding("S1", workspace).predict(folder / "words/e.tsv"), predicted)


def test_a_forecast_reads_only_the_past_and_does_not_beat_its_control_on_noise(noise, workspace):
    folder, observed, settings = noise
    run = spanwise.encode(**settings, setting="forecast")
    means = {row["model"]: row["r"] for row in run.summary["scores"]}
    assert len(means) == 8
    assert means["rate+autoregression"] > 0.6 > means["rate+fixed-lag"] > abs(means["rate"])
    (against,) = rows(run, "encoding_differences", model="rate+induction", against="rate+lag-matched")
    assert against["ci_low"] < 0 < against["ci_high"]
    assert min(row["lag"] for row in rows(run, "induction_matches")) == 4

    model = spanwise.load_encoding("S1", workspace)
    changed = observed.copy()
    changed[70:] = 100
    before, after = (model.predict(folder / "words/e.tsv", responses=each) for each in (observed, changed))
    assert correlations(before, observed) == pytest.approx(
        [row["r"] for row in rows(run, "voxel_scores", model="rate+induction")], abs=1e-3
    )
    assert np.array_equal(before[:71], after[:71])
    assert not np.allclose(before[71:], after[71:])


def write_listeners(folder, volumes=150):
    """Four people's regions in text, for one story: `front` follows the word rate, `back` nothing, and both drift."""
    random = np.random.default_rng(0)
    words = simulated.story_words(0, volumes)
    rate = simulated.slow_features(words, volumes, dict.fromkeys(simulated.VOCABULARY, ()))[:, 1]
    (folder / "rois").mkdir()
    for person in range(4):
        values = np.c_[rate, 0 * rate] + random.normal(size=(volumes, 2)) + np.linspace(0, 4, volumes)[:, None]
        np.savetxt(folder / f"rois/s{person}-regions.txt", values * (person != 2))
    words = simulated.write_events(folder / "tale_events.tsv", words)
    return {"responses": folder / "rois", "words": words, "tr": 2, "regions": "front,back", "folds": 3} | QUICK


def test_one_run_each_gives_a_group_result(tmp_path, workspace):
    run = spanwise.encode(**write_listeners(tmp_path), features="rate", detrend=True, workspace=workspace)
    assert (run.summary["subjects_left_out"], len(run.warnings)) == (["s2"], 1)
    assert (run.summary["regions"], run.summary["timing"][0]["events"]) == (True, False)
    blocks = rows(run, "voxel_scores", subject="s1", region="front")
    assert sorted(row["story"] for row in blocks) == [f"tale_events_block-{number}" for number in (1, 2, 3)]
    people = sorted(rows(run, "pooled_scores", region="front"), key=lambda row: row["subject"])
    assert people[1]["r"] == pytest.approx(np.mean([row["r"] for row in blocks]))
    assert {row["region"] for row in rows(run, "pooled_scores") if row["q"] < 0.05} == {"front"}
    everywhere, front, back = rows(run, "group_scores")
    assert (everywhere["region"], front["subjects"]) == (None, 3)
    assert front["r"] == pytest.approx(np.mean([row["r"] for row in people]))
    assert front["q"] < 0.05 < back["q"]
    # Half of the variance is shared, so the rate can score the root of a half.
    assert back["ceiling"] < 0.15 < 0.5 < front["ceiling"] < 0.5**0.5 < front["ceiling_upper"]
    assert front["r"] == pytest.approx(0.5**0.5, abs=0.06)
    (mapped,) = rows(run, "brain_maps", subject="s1", measure="significant-r")
    assert np.loadtxt(workspace / mapped["path"], skiprows=1) == pytest.approx([people[1]["r"], 0])


@pytest.mark.long
def test_a_curve_of_layers_is_one_pass_and_equals_each_layer_alone(tmp_path, workspace, tiny_model, monkeypatch):
    settings = write_listeners(tmp_path) | {
        "features": "llm",
        "llm": tiny_model,
        "dimensions": 3,
        "workspace": workspace,
    }
    passes = []
    by_layer = HiddenState.by_layer
    monkeypatch.setattr(HiddenState, "by_layer", lambda *given: passes.append(given[2]) or by_layer(*given))
    run = spanwise.encode(**settings, layer="1,0")
    assert any("3 of 3 subjects drift" in warning for warning in run.warnings)
    trained = []
    for layer in (0, 1):
        alone = spanwise.encode(**settings, layer=layer)
        assert [row["r"] for row in alone.summary["scores"]] == [
            row["r"] for row in rows(run, "layer_scores", layer=layer)
        ]
        trained.append([row["cv_r2"] for row in rows(alone, "encoding_scores") if row["story"]])
    assert passes == [[0, 1]]
    assert [row["cv_r2"] for row in rows(run, "encoding_scores") if row["story"]] == np.max(trained, axis=0).tolist()
    assert not any((workspace / "units/layers").iterdir())


@pytest.mark.long
def test_blocks_in_run_folders_are_cross_validated_and_a_saved_model_keeps_their_durations(tmp_path, workspace):
    random = np.random.default_rng(0)
    scans = []
    for number in range(4):
        starts = 20 + 50 * np.arange(4) + 2 * random.integers(0, 8, 4)
        folder = tmp_path / f"sub1/BOLD/run{number}"
        events = simulated.write_events(folder / "bold_events.tsv", [(start, start + 20, "face") for start in starts])
        scans.append(random.normal(size=(3, 3, 3, 110)) / 5 + np.linspace(0, 3, 110))
        scans[-1][1, 1, 1] += [any(start <= 2 * (row - 2) < start + 20 for start in starts) for row in range(110)]
        simulated.write_nifti(folder / "bold.nii", scans[-1])
    simulated.write_nifti(tmp_path / "sub1/masks/brain.nii", np.ones((3, 3, 3), np.uint8))
    simulated.write_nifti(tmp_path / "sub1/anatomy/t1.nii", random.random((6, 6, 6)), affine=simulated.AFFINE)
    settings = {"responses": tmp_path / "sub1", "features": "rate", "detrend": True, "high_pass": 0.005}
    settings |= QUICK | {"workspace": workspace}
    run = spanwise.encode(**settings, folds=2)
    (found,) = [row for row in rows(run, "pooled_scores") if row["q"] < 0.05]
    assert (found["voxel"], found["stories"], run.warnings) == (13, 4, [])
    assert ("regions" in run.summary, run.summary["timing"][0]["events"]) == (False, True)
    assert (
        found["r"]
        > 0.88
        > 0.7
        > rows(spanwise.encode(**settings, durations="ignore", slack=50), "pooled_scores")[13]["r"]
    )

    held_out = spanwise.encode(**settings, test="run3")
    observed = clean(scans[3][1, 1, 1][:, None], filter="cosine", high_pass=0.005, t_r=2, standardize=None)
    predicted = spanwise.load_encoding("sub1", workspace).predict(events, volumes=110)[:, [13]]
    assert correlations(predicted, observed) == pytest.approx([rows(held_out, "voxel_scores")[13]["r"]], abs=1e-3)


@pytest.mark.long
def test_the_released_matcher_gains_on_noise_and_so_do_its_controls(noise):
    run = spanwise.encode(**noise[2], setting="released", components=10)
    means = {row["model"].removeprefix("rate+"): row["r"] for row in run.summary["scores"]}
    assert list(means) == ["induction", "rate", "shuffled-words", "no-text", "autoregression"]
    assert means["autoregression"] > means["no-text"] > means["rate"] + 0.05
    (against,) = rows(run, "encoding_differences", model="rate+induction", against="rate+shuffled-words")
    assert against["ci_low"] < 0 < against["ci_high"]
    assert "with the words shuffled" in run.warnings[-1]
    assert "saved" not in run.summary


@pytest.mark.long
def test_alice_and_haxby_as_they_are_published(real_data, workspace):
    (grid,) = (real_data / "fmri/alice").glob("*.TextGrid")
    alice = spanwise.encode(responses=grid.parent / "rois", words=grid, tr=2, audio_onset=-20, workspace=workspace)
    group = alice.summary["group"][0]
    assert (alice.summary["subjects_left_out"], group["subjects"]) == (["s33"], 13)
    assert 0 < group["ci_low"] < group["r"] < group["ceiling"]
    haxby = spanwise.encode(responses=real_data / "fmri/haxby", workspace=workspace)
    (scores,) = haxby.summary["scores"]
    assert (scores["subject"], scores["voxels"], scores["r"] > 0.08) == ("sub001", 129, True)
    assert "drift" in haxby.warnings[0]


@pytest.mark.long
def test_each_story_in_turn_for_two_subjects_with_every_other_feature(tmp_path, workspace, tiny_model, capsys):
    folder = simulated.write_study(tmp_path)
    shutil.copytree(folder / "S1", folder / "S 2")
    for name in ("own", "by-word"):
        (folder / name).mkdir()
    for seed, story in enumerate(("first", "second", "third")):
        with h5py.File(folder / f"S1/{story}.hf5") as file:
            np.save(folder / f"own/{story}.npy", np.roll(file["data"][:, 0], -1))
        np.save(folder / f"by-word/{story}.npy", np.ones((len(simulated.story_words(seed, 80)), 2)))
    spanwise.concepts(
        planted.write_texts(folder / "labelled", (30, 20, 20)),
        model=tiny_model,
        name="d",
        workspace=workspace,
        preamble="",
    )
    arguments = ["encode", "--responses", folder / "S*", "--words", folder / "words", "--test", "each", "--trim", "2,1"]
    arguments += [
        "--features",
        "llm,concepts",
        "--llm",
        tiny_model,
        "--detector",
        "d",
        "--dimensions",
        3,
        "--workspace",
        workspace,
    ]
    arguments += ["--arrays", f"own={folder / 'own'},ones={folder / 'by-word'}", "--weightings", 4]
    assert cli.main(list(map(str, arguments)), standalone_mode=False) == 0
    assert "S 2, S1: 3 stories, 231 volumes kept; words by volume, trimmed by 2 and 1" in capsys.readouterr().out
    found = spanwise.sql(
        "select subject, story, r from voxel_scores where voxel = 0 order by all", workspace=workspace
    ).to_pylist()
    assert [(row["story"], row["r"] > 0.9) for row in found] == [("first", True), ("second", True), ("third", True)] * 2
    means = spanwise.sql(
        "select story, r from encoding_scores where subject = 'S1' order by story", workspace=workspace
    )["r"].to_pylist()
    assert means[3] == pytest.approx(np.mean(means[:3]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": "thrid"}, "Did you mean 'third'"),
        ({"test": "first,second,third"}, "too few stories"),
        ({"words": "words/first.tsv"}, r"second\.hf5 has no words"),
        ({"confounds": "x"}, "no table of confounds"),
        ({"denoise": "simple"}, "no table of confounds"),
        ({"high_pass": 128}, "For a period of 128 s, pass 0.00781"),
        ({"layer": "1,2"}, "not among the features"),
        ({"layer": -1}, "--layer cannot be -1"),
        ({"responses": "S1/third.hf5"}, "Leave out --test to cross-validate"),
        ({"responses": "S1/third.hf5", "test": [], "features": "induction"}, "induction needs others"),
        ({"setting": "forecast", "delays": "0,1"}, "read its own answer"),
        ({"arrays": "own=words"}, r"has no first\.npy"),
    ],
)
def test_mistakes_come_before_any_run(tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(simulated.write_study(tmp_path))
    with pytest.raises(spanwise.InputError, match=message):
        spanwise.encode(**{"responses": "S1", "words": "words", "test": "third", "workspace": "workspace"} | settings)
    assert not (tmp_path / "workspace/results").exists()


def test_a_test_story_may_not_be_a_training_story_under_another_name(tmp_path):
    shutil.copy(simulated.write_study(tmp_path) / "words/first.tsv", tmp_path / "words/third.tsv")
    with pytest.raises(spanwise.InputError, match="third has the very words of the training story first"):
        spanwise.encode(responses=tmp_path / "S1", words=tmp_path / "words", test="third", workspace=tmp_path / "w")
