"""A dry run: a workflow is planned for real, as far as the first thing that it would do, and nothing is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spanwise.storage.readers.summary import InputSummary
from spanwise.storage.workspace.artifacts import ArtifactKind, Manifest, version_of
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.tasks.gim.ngram.index import Index
from spanwise.workflows.config import WorkflowConfig
from spanwise.workflows.display import counted
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.result import Run
from spanwise.workflows.engine.units import Unit


@dataclass(frozen=True)
class Plan:
    """`inputs` says how the files are read, and `left` what a run would begin with.

    If nothing is left, `run` is what it would return.
    """

    inputs: list[InputSummary]
    warnings: list[str]
    left: str = ""
    run: Run | None = None
    notes: Sequence[str] = ()  # What the work would need.

    def __str__(self) -> str:
        left = f"Left to do: {self.left}." if self.left else "Nothing is left to do: every unit would be reused."
        return "\n".join([*self.notes, left])

    def as_json(self) -> dict[str, Any]:
        """Return what the command prints with `--json`."""
        return {"inputs": self.inputs, "left": self.left, "warnings": self.warnings, "notes": self.notes}


class _WorkLeft(Exception):
    pass


class PlanningJob(Job):
    """A job that leaves out whatever would change the workspace, and stops at the first unit that is missing."""

    def __init__(self, workflow: str, config: WorkflowConfig) -> None:
        super().__init__(workflow, config)
        self._read: list[InputSummary] = []
        self._notes: list[str] = []

    def plan(self, workflow: Callable[[Job, Any], object]) -> Plan:
        """Return what a run of `workflow` has left to do."""
        try:
            return Plan(self._read, self._warnings, run=self.run(workflow), notes=self._notes)
        except _WorkLeft as work:
            return Plan(self._read, self._warnings, str(work), notes=self._notes)

    def report_input(self, summary: InputSummary) -> None:
        """Say how some files are read, and keep that for the plan."""
        super().report_input(summary)
        self._read.append(summary)

    def note_in_plan(self, describe: Callable[[], Sequence[str]]) -> None:
        """Add the lines that `describe` returns to the plan."""
        self._notes += describe()

    def start(self, name: str | None = None) -> None:
        """Take the run's name, and record nothing."""
        self.name = name or self.name

    def write(self, action: Callable[..., object], *arguments: Any) -> None:
        """Leave `action` out."""

    def host(self, index: Index, more_bytes: int = 0) -> None:
        """Leave the shards where they are, so that no cluster is needed."""

    def missing(self, units: Sequence[Unit[Any]], store: UnitStore) -> list[Unit[Any]]:
        """Return no unit: if the store lacks any, the plan ends here."""
        self.announce(store.root.name, len(super().missing(units, store)), 0)
        return []

    def announce(self, stage: str, missing: int, reused: int) -> None:
        """End the plan if a unit of the stage is missing, or else count the reused ones."""
        if missing:
            raise _WorkLeft(f"{counted(missing, 'unit')} of {stage}, and what follows")
        super().announce(stage, missing, reused)

    def save_artifact(
        self, kind: ArtifactKind, name: str, parts: Sequence[Output], details: dict[str, Any], files: Sequence[str] = ()
    ) -> Manifest:
        """Return the artifact if `parts` are its current version. Otherwise the plan ends here."""
        artifacts = self.workspace.artifacts(kind)
        if artifacts.current_version(name) != version_of(parts):
            raise _WorkLeft(f"pointing the name {name} to this version")
        return artifacts.open(name)
