"""The settings of the commands that arrange work and look after a workspace."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.workflows.engine.config import VERBATIM, Config, PathText, Text, WorkflowConfig
from spanwise.workflows.settings import Names


class StudyConfig(WorkflowConfig):
    """Run the steps of a study file, side by side where they do not need each other.

    Run again, each step does only what is missing.
    """

    arguments = ("study",)
    study: PathText = Field(description="A YAML file with `steps`.")
    set: Annotated[list[Text], VERBATIM] = Field([], description="A variable, as NAME=VALUE. May be given again.")
    only: Names = Field([], description="Run only these steps, and those that they need.")
    parallel: int = Field(4, gt=0, description="How many steps run at once. With 1, they share their workers.")
    check: bool = Field(False, description="Check the file and stop. Its inputs need not exist.")
    dry_run: bool = Field(False, description="Show what each step has left to do, and write nothing.")


class DashboardConfig(Config):
    """A command that talks to the Ray Jobs API."""

    address: Text | None = Field(
        None, description="The URL of Ray's dashboard. Default: RAY_API_SERVER_ADDRESS, or RAY_ADDRESS if it is one."
    )


class SubmitConfig(DashboardConfig):
    """Run any command as a Ray job, follow its log, and exit as it does. `jobs` lists and stops them.

    Write the command after two hyphens: spanwise submit --address URL -- index corpus/ --name books
    """

    arguments = ("command",)
    command: Annotated[list[Text], VERBATIM, Field(min_length=1)] = Field(description="A command, with its settings.")
    detach: bool = Field(False, description="Print the job's id and return.")
    ship_mb: float = Field(100, ge=0, description="The megabytes of local inputs to copy into the workspace.")


class JobsConfig(DashboardConfig):
    """List a cluster's Ray jobs, or follow or stop one."""

    follow: Text | None = Field(None, description="Follow this job's log, and exit as it does.")
    stop: Text | None = Field(None, description="Stop this job. Submitted again, it goes on from there.")

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if self.follow and self.stop:
            raise ValueError("--follow and --stop do not go together.\nPass one of them.")
        return self


class ReportConfig(Config):
    """Write a run's tables, figures and evidence as one HTML page, and log it to MLflow."""

    arguments = ("run",)
    run: Text = Field("latest", min_length=1, description="A run's id or the start of it, its name, or latest.")
    out: PathText | None = Field(None, description="Also write the page to this file.")
    rows: int = Field(50, gt=0, le=10_000, description="How many rows of each table to show.")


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


class SqlConfig(Config):
    """Query the result tables with DuckDB."""

    arguments = ("query",)
    query: Text = Field(min_length=1, description="The SQL. `show tables` lists what there is.")


class UiConfig(Config):
    """Serve the MLflow UI for the workspace, until Ctrl-C."""

    port: int = Field(5000, gt=0, lt=65536, description="The port, on 127.0.0.1.")


class VerifyConfig(Config):
    """Check every stored file against its checksum.

    What is damaged is marked, so that the command that made it rebuilds that part and nothing else.
    """


class DemoConfig(Config):
    """Take the tour: every workflow on Python's standard library, ending with a report to open."""

    max_files: int | None = Field(None, ge=2, description="Index only so many of the library's files.")
    teacher: PathText = Field("distilbert/distilgpt2", description="The language model.")
    encoder: PathText = Field("sentence-transformers/all-MiniLM-L6-v2", description="The model that is fine-tuned.")
