"""The settings of `export`."""

from pydantic import Field

from spanwise.workflows.config import Config, PathText, Text
from spanwise.workflows.settings import Dtype


class ExportConfig(Config):
    """Merge an adapter into its model, and write a plain transformers folder.

    The folder needs neither peft nor Spanwise. An adapter with kernels or a GIM head cannot be merged.
    """

    arguments = ("adapter", "folder")
    adapter: Text = Field(description="An adapter that `finetune` trained: NAME, or NAME@VERSION.")
    folder: PathText = Field(description="A new or empty folder for the model and its tokenizer.")
    dtype: Dtype | None = Field(None, description="The precision of the weights. Default: that of the training.")
