"""The settings of `submit` and `jobs`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import VERBATIM, Config, Text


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
