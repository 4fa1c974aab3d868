"""`concepts` and `detect` on Ray, with concepts planted in simulated texts and photos."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, roc_auc_score

import spanwise
from spanwise.cli import cli
from spanwise.tasks.concepts.datasets import stream
from spanwise.workflows.concepts import samples
from tests.support import models, planted
from tests.support.tracked import rows, tracked_runs, tracking_client

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]


def fresh(run, stage):
    return sum(row["units"] - row["reused"] for row in rows(run, "timings", stage=stage))


@pytest.fixture(scope="module")
def home(tmp_path_factory, words):
    folder = tmp_path_factory.mktemp("concepts")
    models.tiny_model(folder / "model", words, hidden_size=96, initializer_range=0.02)
    planted.write_texts(folder / "data")
    (folder / "workspace").mkdir()
    return folder


@pytest.fixture(scope="module")
def fit(home, in_process):
    def run(data="data", **settings):
        usual = {"model": home / "model", "name": "other", "workspace": home / "workspace", "preamble": ""}
        return spanwise.concepts(home / data, **usual | settings)

    return run


@pytest.fixture(scope="module")
def fitted(fit):
    explained = {"explainers": "all", "explain_samples": 1, "perturbations": 64}
    return fit(name="planted", vectors="mean,linear", layers="0,1", preamble="w200 w201", **explained)


def test_a_concept_in_a_few_tokens_is_found_by_the_tail_and_missed_by_the_mean(fitted):
    f1 = {row["detector"]: row["f1"] for row in rows(fitted, "concept_averages", vector="mean")}
    assert min(f1["superactivator"], f1["sweep"], f1["conformal"]) > 0.9
    assert max(f1["mean"], f1["last"], f1["random"]) < f1["superactivator"] - 0.2
    assert "random" in next(warning for warning in fitted.warnings if "baseline of always saying yes" in warning)
    assert all(row["beats_baseline"] for row in rows(fitted, "concept_averages", detector="sweep"))
    found = rows(fitted, "superactivators", vector="mean")
    assert np.mean([row["label"] and row["text"] == planted.WORDS[row["concept"]] for row in found]) > 0.95


def test_the_tables_agree_with_each_other(fitted):
    verdicts = fitted.table("concept_predictions").to_pandas().groupby(["concept", "vector", "detector"])
    scores = rows(fitted, "concept_scores")
    assert len(scores) == len(verdicts) == 3 * 2 * 8
    for row in scores:
        own = verdicts.get_group((row["concept"], row["vector"], row["detector"]))
        assert (row["f1"], row["positives"], 90) == (
            pytest.approx(f1_score(own.label, own.detected)),
            own.label.sum(),
            len(own),
        )
        assert row["ci_low"] <= row["f1"] <= row["ci_high"]
        assert row["auroc"] == pytest.approx(roc_auc_score(own.label, own.score))
        assert row["baseline_f1"] == pytest.approx(2 * own.label.sum() / (90 + own.label.sum()))
    (lead,) = rows(fitted, "concept_scores", concept="a@b", vector="linear", detector="superactivator")
    own = {"concept": "a@b", "vector": "linear"}
    (point,) = rows(fitted, "concept_curves", **own, layer=lead["layer"], sparsity=lead["sparsity"])
    assert (point["f1"], point["calibration_f1"]) == pytest.approx((lead["f1"], lead["selection_f1"]))
    assert [row["layer"] for row in rows(fitted, "concept_tails", **own, chosen=True)] == [lead["layer"]]
    assert rows(fitted, "concept_shifts", **own, condition="plain")[0]["f1"] == lead["f1"]
    assert rows(fitted, "concept_shifts", **own, condition="preamble")[0]["samples"] == 90
    missed = sum(row["missed"] for row in rows(fitted, "concept_errors", **own, measure="length"))
    assert missed == round(lead["positives"] * (1 - lead["recall"]))
    for measure in ("position", "norm"):
        counted = sum(row["superactivators"] for row in rows(fitted, "concept_sinks", **own, measure=measure))
        assert counted == len(rows(fitted, "superactivators", **own))
    assert {row["labels"] for row in rows(fitted, "concept_overlaps")} == {0}


def test_localisation_figures_and_metrics(fitted, home):
    found = {(row["explainer"], row["target"]): row for row in fitted.summary["localisation"]}
    assert len(found) == 14
    assert found["cosine", "local"]["f1"] > 0.8 > found["random", "local"]["f1"]
    assert found["integrated-gradients", "global"]["insertion"] > found["integrated-gradients", "global"]["deletion"]
    (tracked,) = [run for run in tracked_runs(home / "workspace") if fitted.run_id in run.data.tags.values()]
    assert len([key for key in tracked.data.metrics if key.startswith("concept_f1/")]) == 3
    drawn = {file.path for file in tracking_client(home / "workspace").list_artifacts(tracked.info.run_id)}
    assert {"detectors.png", "distributions.png", "sparsity.png", "gallery.png", "localisation.png"} <= drawn


def test_other_test_labels_change_no_vector_layer_or_threshold(fitted, fit, home):
    shutil.copytree(home / "data", home / "permuted")
    records = [json.loads(line) for line in (home / "data/test.jsonl").read_text().splitlines()]
    spans = [record["spans"] for record in records]
    moved = [
        r | {"spans": [s | {"start": 0, "end": 2} for s in own]} for r, own in zip(records, spans[::-1], strict=True)
    ]
    planted.write_jsonl(home / "permuted/test.jsonl", moved)
    for folder in ("units/vectors", "units/labels"):
        shutil.rmtree(home / "workspace" / folder)
    again = fit("permuted", vectors="mean,linear", layers="0,1")
    chosen = ["concept", "vector", "detector", "layer", "sparsity", "threshold"]
    assert again.table("concept_scores").select(chosen) == fitted.table("concept_scores").select(chosen)
    assert (fresh(again, "vectors"), fresh(again, "activations")) == (4, 0)
    first, second = (
        next(home.glob(f"workspace/artifacts/detector/{name}/parts/*/*/*")) for name in ("planted", "other")
    )
    assert first.read_bytes() == second.read_bytes()
    assert again.summary["averages"][0]["f1"] < 0.6


@pytest.mark.long
def test_sample_labels_transfer_a_prompt_and_concepts_that_cannot_be_scored(fitted, fit, home, tiny_teacher):
    for seed, split in enumerate(("train", "dev", "test"), 5):
        extra = {"train": ["untested", "lonely"], "dev": ["untested"], "test": ["late"]}[split]
        records = [
            {"text": record["text"], "labels": [span["label"] for span in record["spans"]] + extra * (number < 3)}
            for number, record in enumerate(planted.planted_texts(150, seed, (8, 16)))
        ]
        planted.write_jsonl(home / f"samples/{split}.jsonl", records)
    chat = shutil.copytree(tiny_teacher, home / "chat")
    (chat / "chat_template.jinja").write_text("{{ messages[0].content }}")
    asked = {"prompt_model": chat, "prompt_samples": 20}
    run = fit("samples", layers="1", detectors="superactivator,cls", transfer="planted", **asked)
    assert {row["detector"] for row in run.summary["averages"]} == {"sweep", "cls", "prompt"}
    assert rows(run, "concept_averages", detector="sweep", supervision="samples")[0]["f1"] > 0.9
    assert {row["samples"] for row in rows(run, "concept_scores", detector="prompt")} == {20}
    unscored = {
        row["concept"]: row["note"] for row in rows(run, "concept_scores", f1=None) if row["detector"] != "prompt"
    }
    splits = {"late": "train", "lonely": "calibration", "untested": "test"}
    assert unscored == {concept: f"no positives in the {split} split" for concept, split in splits.items()}
    for condition in ("transferred", "recalibrated"):
        assert [row["f1"] > 0.8 for row in rows(run, "concept_shifts", condition=condition)] == [True] * 3


def test_the_cosine_map_comes_from_the_stored_states(fitted, fit, monkeypatch):
    monkeypatch.setattr("spanwise.tasks.concepts.encoders.encoder._blocks", None)  # Which loads the model.
    run = fit(vectors="mean,linear", layers="0,1", explainers="cosine", explain_samples=1, faithfulness=False)
    with_model = rows(fitted, "localisation_scores", explainer="cosine")
    expected = [(row["f1"], None) for row in with_model]
    assert [(row["f1"], row["insertion"]) for row in rows(run, "localisation_scores")] == expected


@pytest.mark.long
def test_a_large_data_set_is_read_and_fitted_by_workers_alone(fit, tmp_path, monkeypatch):
    data = planted.write_texts(tmp_path / "data")
    planted.write_jsonl(data / "more-train.jsonl", planted.planted_texts(50, 7))  # A second shard.
    settings = {"layers": "0,1", "detectors": "superactivator,cls", "explainers": "cosine", "explain_samples": 1}
    expected = fit(data, **settings, workspace=tmp_path / "small")
    monkeypatch.setattr(samples, "SMALL_BYTES", 0)
    monkeypatch.setattr(stream, "VALUES_IN_A_GROUP", 1)
    monkeypatch.setattr(stream.Stream, "__iter__", None)  # Workers have their own.
    monkeypatch.setattr("spanwise.storage.readers.concepts.sample.Sample.__init__", None)
    monkeypatch.setattr("spanwise.storage.readers.concepts.sample.Sample.__setstate__", None)
    with spanwise.connect():
        run = fit(data, **settings, workspace=tmp_path / "large")
    assert run.table("concept_splits").drop("run_id") == expected.table("concept_splits").drop("run_id")
    assert [row["f1"] for row in run.summary["averages"]] == pytest.approx(
        [row["f1"] for row in expected.summary["averages"]], abs=0.03
    )
    assert not list((tmp_path / "large").rglob("samples/*.json"))


def test_detect_agrees_with_the_fit_and_with_python_in_a_new_process(fitted, home):
    run = spanwise.detect("planted", home / "data/test.jsonl", workspace=home / "workspace")
    expected = {
        (r["document"], r["concept"]): r["score"]
        for r in rows(fitted, "concept_predictions", vector="mean", detector="superactivator")
    }
    assert {(r["document"], r["concept"]): r["score"] for r in rows(run, "detection_scores")} == pytest.approx(
        expected, abs=2e-3
    )
    assert run.warnings == []
    texts = {record["id"]: record["text"] for record in planted.planted_texts(90, 2)}
    found = rows(run, "detections")
    assert len(found) > 60
    assert all(texts[row["document"]][row["char_start"] : row["char_end"]] == row["text"] for row in found)
    for scored in rows(fitted, "span_scores", vector="mean", method="spans"):
        spans = [(each["id"], span) for each in planted.planted_texts(90, 2) for span in each["spans"]]
        truth = {
            (name, at) for name, s in spans if s["label"] == scored["concept"] for at in range(s["start"], s["end"])
        }
        of_concept = [row for row in found if row["concept"] == scored["concept"]]
        marked = {(row["document"], at) for row in of_concept for at in range(row["char_start"], row["char_end"])}
        assert scored["iou"] == pytest.approx(len(truth & marked) / len(truth | marked), abs=0.04)
        assert scored["f1"] > 0.9 > 0.1 > scored["baseline_f1"]
    page = Path(spanwise.report(run.run_id, workspace=home / "workspace").path).read_text()
    assert '</span><span class="match">w1</span><span class="plain"> w' in page
    shown = spanwise.load_detector("planted", home / "workspace").highlight({"<i>": "w20 <b> w1 w30"})._repr_html_()
    assert ("<b>&lt;i&gt;</b>" in shown, re.findall("<mark[^>]*>(.*?)</mark>", shown)[-1:]) == (True, ["w1"])
    assert "&lt;b&gt;" in re.sub("</?mark[^>]*>", "", shown)
    program = (
        "import json, sys, spanwise;"
        "found = spanwise.load_detector('planted', sys.argv[1]).detect(json.load(sys.stdin));"
        "print(json.dumps(found['char_start'].to_pylist())); assert 'ray' not in sys.modules"
    )
    moved = shutil.copytree(home / "workspace/artifacts", home / "moved/artifacts").parent
    printed = subprocess.check_output([sys.executable, "-c", program, moved], input=json.dumps(texts), text=True)
    assert json.loads(printed) == [row["char_start"] for row in found]


@pytest.mark.long
def test_long_documents_are_windowed_drawn_and_can_be_recalibrated(fitted, home, capsys):
    random = np.random.default_rng(9)
    texts = [" ".join(f"w{word}" for word in random.integers(10, 290, 500)) for _ in range(40)]
    planted.write_jsonl(home / "negatives.jsonl", ({"text": text} for text in texts[:20]))
    (home / "long.csv").write_text("\n".join(["text", *texts[21:], texts[20] + " w1 w1"]))
    run = spanwise.detect("planted", home / "long.csv", workspace=home / "workspace", concepts="a@b", draw="*:2,x")
    assert run.warnings == ["--draw x matches no document. The table detection_scores has their ids."]
    assert [(row["document"], row["spans"]) for row in rows(run, "detection_passages")] == [("long.csv:2", [])]
    assert {row["windows"] for row in rows(run, "detection_scores")} <= {11, 12}
    assert rows(run, "detections", document="long.csv:21")[-1]["text"] == "w1 w1"

    arguments = ["detect", "planted", home / "long.csv", "--negatives", home / "negatives.jsonl", "--alpha", 0.1]
    assert (
        cli.main([*map(str, arguments), "--workspace", str(home / "workspace"), "--json"], standalone_mode=False) == 0
    )
    result = json.loads(capsys.readouterr().out)
    detector = spanwise.load_detector("planted", home / "workspace")
    expected = np.sort(detector.scores(texts[:20])["score"].to_numpy().reshape(20, 3), axis=0)[18]
    assert [row["threshold"] for row in result["concepts"]] == pytest.approx(expected, abs=1e-4)
    assert list(detector.recalibrate(texts[:20], 0.1).thresholds.values()) == pytest.approx(expected)
    assert result["warnings"] == []
    with pytest.raises(spanwise.InputError, match="Pass at least 19"):
        detector.recalibrate(texts[:18])


def test_a_threshold_rises_with_the_length_and_unlike_texts_are_named(fitted, home, caplog):
    random = np.random.default_rng(9)
    clean = [" ".join(f"w{word}" for word in random.integers(10, 290, length)) for length in (45, 450, 900)]
    held, fixed = (
        spanwise.load_detector("planted", home / "workspace", concepts="a@b", detector="conformal", hold_rate=rule)
        for rule in ("long", "none")
    )
    scores = held.scores([*clean, clean[2] + " w1"]).to_pydict()
    assert fixed.thresholds["a@b"] == scores["threshold"][0] < scores["threshold"][1] < scores["threshold"][2]
    assert scores["detected"][1:] == [p <= 0.05 for p in scores["p_value"][1:]] == [False, False, True]
    assert not caplog.messages
    assert fixed.scores(clean[2])["threshold"].to_pylist() == scores["threshold"][:1]
    assert "the lengths have shifted" in caplog.messages[-1]
    held.scores("w20 w21 w22 " * 300)
    assert "unlike those that the detector was calibrated on" in caplog.messages[-1]


def test_mistakes_come_before_any_run(fitted, fit, home):
    before = len(spanwise.runs(workspace=home / "workspace"))
    for settings, message in (
        ({"concepts": "a@c"}, "Did you mean"),
        ({"vectors": "sae"}, "--sae"),
        ({"layers": 9}, "no layer 9"),
    ):
        with pytest.raises(spanwise.InputError, match=message):
            fit(**settings)
    with pytest.raises(spanwise.InputError, match="no vector 'kmeans'"):
        spanwise.detect("planted", home / "data", workspace=home / "workspace", vector="kmeans")
    assert len(spanwise.runs(workspace=home / "workspace")) == before


@pytest.mark.long
@pytest.mark.parametrize(
    "gpus", [0, pytest.param(1, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_squares_in_photos_are_detected_with_their_boxes(tmp_path, workspace, gpus):
    boxes = planted.write_photos(tmp_path / "photos")
    model = models.tiny_vision(tmp_path / "model", "vit")
    (tmp_path / "photos/images/broken.png").write_bytes(b"not an image")
    settings = {"workspace": workspace, "gpus": gpus, "skip_bad_records": True}
    fitting = {"model": model, "name": "squares", "layers": 1, "vectors": "linear,kmeans", "clusters": 8}
    run = spanwise.concepts(tmp_path / "photos", **fitting, **settings, explainers="rise", explain_samples=1)
    assert (run.summary["samples"], run.summary["left_out"]) == (
        {"train": 36, "calibration": 12, "test": 12},
        {"bad": 1},
    )
    assert [row["f1"] for row in rows(run, "concept_averages", detector="sweep")] == [1, 1]
    assert "conformal never fires" in run.warnings[-1]
    assert not any(row["detected"] for row in rows(run, "concept_predictions", detector="conformal"))
    recalls = [row["recall"] for row in rows(run, "concept_scores", vector="linear", detector="superactivator")]
    assert [row["iou"] for row in rows(run, "span_scores", vector="linear", method="spans")] == pytest.approx(recalls)
    assert len(rows(run, "concept_averages", detector="pooled")) == 2
    detected = spanwise.detect("squares", tmp_path / "photos/images", detector="sweep", draw="1*.png", **settings)
    assert (workspace / "figures" / detected.run_id / "heat-maps-1.png").is_file()
    found = rows(detected, "detections")
    assert {(f"images/{r['document']}", r["concept"]): (r["x0"], r["y0"], r["x1"], r["y1"]) for r in found} == boxes
    name, concept = next(iter(boxes))
    detector = spanwise.load_detector("squares", workspace, detector="sweep", concepts=[concept])
    x0, y0, *_ = boxes[name, concept]
    assert f'<rect x="{x0}" y="{y0}"' in detector.highlight(tmp_path / "photos" / name)._repr_html_()
    assert detector.scores([tmp_path / "photos" / name, Image.new("L", (9, 9), 128)])["detected"].to_pylist() == [
        True,
        False,
    ]
