"""The settings of `detect`, and of `load_detector`."""

from pydantic import Field

from spanwise.tasks.concepts.fitting.recipe import TailDetector, Vector
from spanwise.workflows.concepts.config import ALPHA_HELP, Share
from spanwise.workflows.config import Config, DataPath, Listed, Names, Paths, PathText, Text
from spanwise.workflows.settings import DeviceConfig, Dtype, TextsConfig


class SavedConfig(Config):
    """Which parts of a saved detector to apply."""

    saved: Text = Field(description="A detector: NAME, or NAME@VERSION.")
    concepts: Names = Field([], description="The concepts to look for. Default: all.")
    vector: Vector | None = Field(None, description="The kind of vector. Default: the first that was fitted.")
    detector: TailDetector | None = Field(None, description="Whose thresholds. Default: superactivator, or else sweep.")
    model: PathText | None = Field(None, description="Where the detector's model is now, if it has moved.")
    dtype: Dtype | None = Field(
        None, description="The model's precision. Default: the one that the detector was fitted in."
    )


class DetectConfig(SavedConfig, TextsConfig, DeviceConfig):
    """Apply a saved detector to new texts or images, and write the spans or boxes that it finds."""

    arguments = ("saved", "data")
    data: Paths = Field(description="Text, JSONL, Parquet, CSV, CoNLL or images: files, folders or globs.")
    negatives: Listed[DataPath] = Field(
        [], description="Documents like yours that have none of the concepts, to choose new thresholds on."
    )
    alpha: Share = Field(0.05, description=ALPHA_HELP)
    name: Text | None = Field(None, description="What to call the run. Default: after its data.")
