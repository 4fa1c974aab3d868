"""The settings of the commands that look at a workspace and look after it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import CLUSTER, VERBATIM, Config, Names, Text
from spanwise.workflows.settings import HostedConfig


class UsageConfig(Config):
    """List what the workspace holds, with sizes: artifacts' versions, runs, and finished work that a rerun reuses."""


class RemoveConfig(Config):
    """Remove artifacts, versions, runs or reusable work. There is no way back."""

    arguments = ("items",)
    items: Annotated[list[Text], VERBATIM] = Field(
        [], description="As `usage` lists them; or KIND/NAME, or a run's id."
    )
    older_than: float | None = Field(
        None, ge=0, description="Remove all that is so many days old, but for the versions that are in use."
    )
    dry_run: bool = Field(False, description="Only list what would go.")

    @model_validator(mode="after")
    def _something_named(self) -> Self:
        if bool(self.items) == (self.older_than is not None):
            raise ValueError("it is not clear what to remove.\nName items from `spanwise usage`, or pass --older-than.")
        return self


class RunsConfig(Config):
    """List the workspace's runs, newest first."""

    limit: int | None = Field(None, gt=0, description="How many runs to list. Default: all.")


class SqlConfig(HostedConfig):
    """Query the result tables, or the documents of an index, with DuckDB."""

    arguments = ("query",)
    query: Text = Field(min_length=1, description="The SQL. `show tables` lists what there is.")
    index: Names = Field([], description="The indices whose documents make up the table `documents`.")


class UiConfig(Config):
    """Serve the MLflow UI for the workspace, until Ctrl-C."""

    port: int = Field(5000, gt=0, lt=65536, description="The port, on 127.0.0.1.")


class VerifyConfig(HostedConfig):
    """Check every stored file against its checksum.

    What is damaged is marked, so that the command that made it rebuilds that part and nothing else.
    """

    address: Text | None = Field(
        None, description=f"{CLUSTER}, whose workers read the files. Default: this machine does."
    )
