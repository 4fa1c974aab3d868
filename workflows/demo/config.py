"""The settings of `demo`."""

from pydantic import Field

from spanwise.workflows.config import Config, PathText


class DemoConfig(Config):
    """Take the tour: every workflow on Python's standard library, ending with a report to open."""

    max_files: int | None = Field(None, ge=2, description="Index only so many of the library's files.")
    teacher: PathText = Field("distilbert/distilgpt2", description="The language model.")
    encoder: PathText = Field("sentence-transformers/all-MiniLM-L6-v2", description="The model that is fine-tuned.")
