"""The demo's study with tiny models: one embedded run of every workflow, which other runs are compared with."""

from dataclasses import dataclass
from pathlib import Path

import spanwise
from spanwise.storage.readers.settings import as_yaml
from spanwise.storage.workspace.layout import Workspace
from spanwise.workflows.demo import inputs
from spanwise.workflows.demo.config import DemoConfig
from spanwise.workflows.demo.run import tour
from spanwise.workflows.registry import find_command
from tests.support.processes import command

FILES = 12


@dataclass(frozen=True)
class Toured:
    workspace: Path
    printed: str
    logged: str
    steps: dict  # Each step's settings, with its `command`.
    run_ids: dict

    def study_file(self, path):
        path.write_text(as_yaml({"name": "everything", "steps": self.steps}))
        return path


def take_tour(folder, model):
    # A user's own modules of these names must not be mistaken for ours, on the driver or on the workers.
    for name in ("tasks", "storage", "workflows"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    # One CPU, like each node of the test cluster: a training on more threads adds in another order.
    arguments = "demo", "--max-files", FILES, "--teacher", model, "--encoder", model
    on_ray = {"SPANWISE_IN_PROCESS_SECONDS": "20", "RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    done = command(*arguments, cwd=folder, timeout=1500, **on_ray)
    workspace = folder / "spanwise-demo"
    corpus = [file for file in inputs.standard_library() if file.name not in inputs.HELD_OUT][:FILES]
    study = tour(DemoConfig(teacher=str(model), encoder=str(model)), corpus, Workspace.at(workspace).inputs / "demo")
    steps = study.relocated(lambda path, _: path)["steps"]
    for values in steps.values():  # A cluster with GPUs would otherwise train in bfloat16.
        values |= {"dtype": "float32"} if "dtype" in find_command(values["command"]).config.model_fields else {}
    rows = spanwise.sql("select step, step_run_id from study_steps", workspace=workspace).to_pydict()
    return Toured(workspace, done.stdout, done.stderr, steps, dict(zip(*rows.values(), strict=True)))
