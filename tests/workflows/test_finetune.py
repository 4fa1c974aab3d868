"""`finetune` on a real Ray, with tiny models."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import spanwise
from spanwise.storage.results.tracking import mirror
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.engine.trainee import Training
from spanwise.workflows.engine.training import train
from spanwise.workflows.finetune import ADAPTER
from spanwise.workflows.registry import results_in
from tests.support.processes import alive, start, wait_until
from tests.support.tasks_on_disk import write_task
from tests.support.tracked import tracked_runs, tracking_client

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]

QUICK = {"steps": 20, "learning_rate": 0.02, "rank": 4, "batch_size": 4, "max_new_tokens": 4}
KINDS = {"Mood (1)": "classification", "stars": "regression", "quiz": "choice", "sums": "generation", "prose": "text"}


@pytest.fixture(scope="module")
def sweep(cluster, tiny_model, tmp_path_factory):
    """Each kind of task, with a learning rate that works and one that fails every trial."""
    folder = tmp_path_factory.mktemp("sweep")
    tasks = [write_task(folder / name, kind, scored=20) for name, kind in KINDS.items()]
    settings = QUICK | {"model": tiny_model, "workspace": folder / "workspace", "variants": "off,large", "seeds": "0,1"}
    return spanwise.finetune(tasks, **settings | {"learning_rate": "0.02,1e38"}), tasks, settings


def rows(run, query):
    return spanwise.sql(query.replace("THIS", f"run_id = '{run.run_id}'"), workspace=run.workspace).to_pylist()


def weights(run):
    (name,) = run.summary["adapters"]
    files = Workspace.at(run.workspace).artifacts(ADAPTER).open(name).parts[0]
    return load_file(files.local("adapter_model.safetensors")) | load_file(files.local("twikers.safetensors"))


def test_failed_trials_are_reported_and_the_others_are_scored(sweep):
    run = sweep[0]
    trials = run.table("trials").to_pylist()
    assert len(trials) == 5 * 2 * 2 * 2
    for trial in trials:
        failed = json.loads(trial["settings"])["learning_rate"] > 1
        assert (trial["status"] == "failed", "Lower the learning rate" in (trial["error"] or "")) == (failed, failed)
    assert (run.ok, len(run.summary["failed"])) == (False, 20)
    headlines = {row["task"]: row["metric"] for row in run.summary["scores"]}
    assert headlines == dict(
        zip(map(str.lower, KINDS), ["accuracy", "pearson", "accuracy", "exact_match", "perplexity"], strict=True)
    )
    assert any("scored examples of quiz are trained on too" in warning for warning in run.warnings)
    figures = {entry.location.name for entry in Workspace.at(run.workspace).figures(run.run_id).entries()}
    assert figures == {"differences.png", "validation.png", "loss.png", "deviation.png"}


def test_scores_and_the_comparison_follow_from_the_predictions(sweep):
    found = rows(
        sweep[0],
        """select * from (from finetune_comparison where THIS and metric = 'loss') join (
            select task, variant, sum(loss) / sum(tokens) as expected from finetune_predictions where THIS group by all
        ) using (task, variant) join (
            select task, variant, avg(value) as scored from finetune_scores where THIS and metric = 'loss' group by all
        ) using (task, variant)""",
    )
    assert len(found) == 10
    off = {row["task"]: row["expected"] for row in found if row["variant"] == "off"}
    for row in found:
        assert (row["scored"], row["mean"], row["seeds"], row["examples"]) == pytest.approx(
            (row["expected"], row["expected"], 2, 20)
        )
        if row["variant"] == "large":
            assert row["difference"] == pytest.approx(row["expected"] - off[row["task"]])
            assert row["ci_low"] < row["difference"] < row["ci_high"]


def test_mlflow_has_a_child_with_curves_for_each_trial_also_after_a_replay(sweep):
    run = sweep[0]
    folder = sweep[2]["workspace"]
    client = tracking_client(folder)
    parent = run.table("runs")["mlflow_run_id"][0].as_py()
    client.delete_tag(parent, "spanwise.status")
    mirror(results_in(Workspace.at(folder)))
    children = [each for each in tracked_runs(folder) if each.data.tags.get("mlflow.parentRunId") == parent]
    assert sorted(child.info.status for child in children) == ["FAILED"] * 20 + ["FINISHED"] * 20
    (child,) = (each for each in children if each.info.run_name == "quiz-large-seed1-lr0.02")
    assert (child.data.params["variant"], child.data.params["learning_rate"]) == ("large", "0.02")
    assert [child.data.params[key] for key in ("steps", "epochs", "lora_targets")] == ["20", "1.667", "c_attn"]
    assert not {"epochs", "lora_targets"} & set(client.get_run(parent).data.params)
    stored = rows(run, f"select metric, value from finetune_scores where THIS and trial = '{child.info.run_name}'")
    assert {row["metric"]: row["value"] for row in stored}.items() <= child.data.metrics.items()
    for curve in ("train_loss", "mean_deviation"):
        assert sorted(point.step for point in client.get_metric_history(child.info.run_id, curve)) == [*range(1, 21)]


def test_a_rerun_trains_nothing_even_after_a_file_was_touched(sweep):
    _, tasks, settings = sweep
    (tasks[1] / "train.jsonl").touch()
    again = spanwise.finetune(tasks[1], **settings)
    assert (again.ok, again.summary["trials_reused"], len(again.table("finetune_predictions"))) == (True, 4, 4 * 20)
    assert spanwise.verify(workspace=settings["workspace"]).ok


def test_adapters_predict_in_a_fresh_process_what_their_trials_did(sweep, tmp_path):
    run, tasks, settings = sweep
    names = {
        json.loads(row["settings"])["task"]: row["adapter"] for row in run.table("trials").to_pylist() if row["adapter"]
    }
    program = """
import json, pathlib, sys, spanwise, torch
torch.manual_seed(99)
for name, file in zip(sys.argv[2::2], sys.argv[3::2]):
    records = list(map(json.loads, pathlib.Path(file).read_text().splitlines()))
    print(json.dumps(spanwise.load_adapter(name, sys.argv[1]).predict(records)))
"""
    arguments = [each for task in tasks[:4] for each in (names[task.name.lower()], task / "dev.jsonl")]
    done = subprocess.run([sys.executable, "-c", program, run.workspace, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for task, line in zip(tasks[:4], done.stdout.splitlines(), strict=True):
        own = f"THIS and task = '{task.name.lower()}' and variant = 'large' and seed = 1"
        expected = [row["predicted"] for row in rows(run, f"select predicted from finetune_predictions where {own}")]
        assert json.loads(line) == (pytest.approx([*map(float, expected)]) if task.name == "stars" else expected)

    adapter = spanwise.load_adapter(names["stars"], settings["workspace"])
    assert adapter.predict([("w5", "w6")]) == adapter.predict({"sentence1": "w5", "sentence2": "w6"})
    with pytest.raises(spanwise.InputError, match="for each of: sentence1, sentence2"):
        adapter.predict(["w5"])
    adapter.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_workers": 4000}, "asks for 4000 CPUs"),
        ({"gpus": 64}, "64 GPUs"),
        ({"sharded": True}, "Add --train-workers"),
        ({"stop_early": True}, "nothing to choose between"),
        ({"kernel_size": 4}, "odd number"),
        ({"kernel_layers": "0,7"}, "from 0 to 1"),
        ({"variants": "off,huge"}, "--variants cannot be 'huge'"),
        ({"max_length": 5000}, "at most 1,024 tokens"),
        ({"label_column": "lable"}, "Did you mean 'label'"),
    ],
)
def test_a_mistake_is_refused_before_any_training(settings, message, tiny_model, workspace, tmp_path):
    with pytest.raises(spanwise.InputError, match=message):
        spanwise.finetune(write_task(tmp_path / "task"), model=tiny_model, workspace=workspace, **settings)
    assert not (workspace / "units/train").exists()


def test_a_full_disk_ends_a_training_at_its_first_try(workspace, tmp_path):
    def begin(rank, workers):
        (tmp_path / f"tried-{os.getpid()}").touch()
        Path("/dev/full").write_text("x")

    job = Job("test", WorkflowConfig(workspace=str(workspace)))
    with pytest.raises(OSError, match="No space left"):
        job.run(lambda *_: train(job, [Training("0", begin, 1, None)], job.workspace.units("train"), 1, Needs()))
    assert len(list(tmp_path.glob("tried-*"))) == 1


@pytest.mark.long
def test_a_quantized_sweep_stops_its_worst_rates_and_its_adapter_predicts_as_it_did(tiny_model, workspace, tmp_path):
    task = write_task(tmp_path / "task")
    settings = QUICK | {"model": tiny_model, "variants": "off", "quantize": "4bit", "workers": 1, "stop_early": True}
    settings["learning_rate"] = "1e-9,1e-4,0.02"
    plan = spanwise.finetune(task, workspace=workspace, dry_run=True, **settings)
    assert "a worker needs about 0.6 GiB" in str(plan)
    run = spanwise.finetune(task, workspace=workspace, **settings)
    trials = run.table("trials").to_pylist()
    assert [(row["status"], row["steps"]) for row in trials] == [("stopped", 5), ("stopped", 10), ("finished", 20)]
    assert (run.ok, len(run.summary["stopped"]), list(run.summary["adapters"])) == (True, 2, [trials[2]["trial"]])
    adapter = spanwise.load_adapter(trials[2]["adapter"], workspace)
    predictions = run.table("finetune_predictions").to_pydict()
    assert adapter.predict(predictions["text"]) == predictions["predicted"]
    assert adapter.model.is_loaded_in_4bit
    adapter.export(tmp_path / "merged")
    assert {weight.dtype.name for weight in load_file(tmp_path / "merged/model.safetensors").values()} == {"float32"}


@pytest.mark.long
@pytest.mark.parametrize("sharded", [False, True])
def test_two_workers_with_uneven_shares_train_and_score_as_one_does(sharded, tiny_model, workspace, tmp_path):
    task = write_task(tmp_path / "task", training=9, scored=5)
    settings = QUICK | {"model": tiny_model, "variants": "large"}
    alone = spanwise.finetune(task, workspace=workspace, **settings)
    shared = spanwise.finetune(task, workspace=tmp_path / "other", train_workers=2, sharded=sharded, **settings)
    assert shared.table("finetune_predictions")["example"].to_pylist() == [f"dev.jsonl:{n}" for n in range(1, 6)]
    expected, found = (run.table("finetune_predictions")["loss"].to_pylist() for run in (alone, shared))
    assert found == pytest.approx(expected, abs=5e-3)


@pytest.mark.long
def test_shared_trials_end_as_lone_ones_after_a_kill_and_an_interrupt(tiny_model, workspace, tmp_path):
    task = write_task(tmp_path / "task")
    settings = {"model": tiny_model, "variants": "large", "steps": 400, "workers": 1, "seeds": "0,1"}
    flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
    driver = start("finetune", task, *flags, "--checkpoint-every", 10, "--workspace", workspace)

    def saved_step():
        return max(
            (json.loads(file.read_text())["summary"]["step"] for file in workspace.glob("checkpoints/*/commit.json")),
            default=0,
        )

    wait_until(saved_step)
    (worker,) = (child for child in driver.children(recursive=True) if "RayTrainWorker" in " ".join(child.cmdline()))
    worker.kill()
    killed_at = saved_step()
    wait_until(lambda: saved_step() > killed_at + 10)
    wait_until(lambda: any("train_loss" in each.data.metrics for each in tracked_runs(workspace)))
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    assert driver.wait(120) == 1
    wait_until(lambda: not alive(family), 30)
    assert [each.info.status for each in tracked_runs(workspace)] == ["KILLED"] * 3

    both = spanwise.finetune(task, workspace=workspace, learning_rate="0.001,0.002", **settings)
    store = Workspace.at(workspace).units("train")
    starts = sorted(store.committed(key).summary["resumed_at"] for key in store.stored_keys())
    assert (both.ok, starts[:2], min(starts[2:]) > killed_at) == (True, [0, 0], True)
    settings["seeds"] = "1"
    expected = weights(spanwise.finetune(task, workspace=tmp_path / "other", **settings))
    for name, found in weights(spanwise.finetune(task, workspace=workspace, **settings)).items():
        # The kernels' rate is a hundred times LoRA's, and so is what rounding does to them.
        assert found == pytest.approx(expected[name], abs=0.05 if "tables" in name else 1e-3), name
    assert not list(workspace.glob("checkpoints/*"))


@pytest.mark.long
def test_a_gim_head_trains_alone_or_with_kernels_and_comes_back_with_its_adapter(sweep):
    _, tasks, settings = sweep
    run = spanwise.finetune(tasks[0], tasks[-1], **settings | {"variants": "off,gim,small+gim", "seeds": "0"})
    assert (run.ok, run.summary["trials_reused"]) == (True, 2)
    losses = rows(run, "select value from finetune_scores where THIS and task = 'prose' and metric = 'loss'")
    assert len({row["value"] for row in losses}) == 3
    for name, variant, kernels in [("prose-gim-seed0", "gim", False), ("prose-small-gim-seed0", "small+gim", True)]:
        added = dict(spanwise.load_adapter(name, run.workspace).model.named_parameters())
        assert [bool(value.any()) for key, value in added.items() if "gim_head" in key] == [True, True]
        assert any("twiker" in key for key in added) == kernels
        assert variant in {row["variant"] for row in run.summary["scores"] if "difference" in row}
