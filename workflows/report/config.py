"""The settings of `report`."""

from pydantic import Field

from spanwise.workflows.config import Config, PathText, Text


class ReportConfig(Config):
    """Write a run's findings, figures, evidence and tables as one HTML page, or compare two runs."""

    arguments = ("run", "other")
    outputs = ("out",)
    run: Text = Field("latest", min_length=1, description="A run's id or the start of it, its name, or latest.")
    other: Text | None = Field(None, min_length=1, description="A run of the same workflow to compare with it.")
    out: PathText | None = Field(None, description="Also write the page to this file.")
    rows: int = Field(50, gt=0, le=10_000, description="How many rows of each table to show.")
