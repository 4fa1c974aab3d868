"""The workspace: where everything that Spanwise writes goes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.cache import cache_folder
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import content_key
from spanwise.storage.workspace.artifacts import ArtifactKind, Artifacts
from spanwise.storage.workspace.commits import UnitStore

# In a folder of `inputs/`, it says that Spanwise wrote the folder, and may remove it.
MARKER_FILE = ".spanwise"


@dataclass(frozen=True)
class Workspace:
    root: Location

    @classmethod
    def at(cls, where: str | os.PathLike[str] | None = None) -> Workspace:
        """Return the workspace at `where`, else `SPANWISE_WORKSPACE`, else the default. Nothing is created."""
        root = Location.parse(where or os.environ.get("SPANWISE_WORKSPACE") or "spanwise-workspace")
        if root.is_file():
            raise InputError(f"the workspace {root} is a file.\nPass a folder, new or existing, as --workspace.")
        return cls(root)

    @property
    def results(self) -> Location:
        """The folder of the result tables."""
        return self.root / "results"

    @property
    def databases(self) -> Path:
        """The local folder of the DuckDB and MLflow databases, which an object store cannot hold."""
        if self.root.is_local:
            return Path(self.root.path)
        return cache_folder() / "workspaces" / content_key(self.root.uri)

    @property
    def tokenizers(self) -> Location:
        """The folder of the tokenizers that belong to no artifact."""
        return self.root / "tokenizers"

    @property
    def inputs(self) -> Location:
        """Copies of a user's files, for nodes that cannot read the originals, and of tables that were in memory."""
        return self.root / "inputs"

    def artifacts(self, kind: ArtifactKind) -> Artifacts:
        """Return the artifacts of one kind."""
        return Artifacts(kind, self.root / "artifacts" / kind.name)

    @property
    def checkpoints(self) -> UnitStore:
        """The state of each unfinished training, under the training's key."""
        return UnitStore(self.root / "checkpoints")

    def units(self, stage: str) -> UnitStore:
        """Return the store of one stage's units."""
        return UnitStore(self.root / "units" / stage)

    def figures(self, run_id: str) -> Location:
        """Return the folder of a run's figures and its report."""
        return self.root / "figures" / run_id

    def maps(self, run_id: str) -> Location:
        """Return the folder of a run's brain maps."""
        return self.root / "maps" / run_id

    def scratch(self, run_id: str) -> Location:
        """Return a folder that is removed when the run ends."""
        return self.root / "scratch" / run_id

    def stages(self) -> list[str]:
        """Return the stages that have units."""
        return [entry.location.name for entry in (self.root / "units").entries() if entry.is_folder]

    def require(self) -> Workspace:
        """Return the workspace. Refuse one that does not exist, rather than answer from it with no rows."""
        if not self.root.is_folder():
            raise InputError(
                f"there is no workspace at {self.root}.\n"
                "Pass --workspace, set SPANWISE_WORKSPACE, or run a workflow such as `spanwise index` to make one."
            )
        return self
