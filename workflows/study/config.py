"""The settings of `run`."""

from typing import Annotated, Any

from pydantic import Field

from spanwise.workflows.config import VERBATIM, Names, PathText, Text, WorkflowConfig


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

    def result_settings(self) -> dict[str, Any]:
        """Return the settings of a study's `config_key`. Stored keys count `dry_run` among them."""
        return super().result_settings() | {"dry_run": self.dry_run}
