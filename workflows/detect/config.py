"""The settings of `detect`, and of `load_detector`."""

from typing import Annotated

from pydantic import Field

from spanwise.tasks.concepts.fitting.recipe import HoldRate, TailDetector, Vector
from spanwise.workflows.concepts.config import Share
from spanwise.workflows.config import ADDED, Config, DataPath, Listed, Names, Paths, PathText, Text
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
    alpha: Share = Field(
        0.05,
        description="The share of clean documents that may fire. Default: as fitted, or 0.05 with --negatives.",
    )
    hold_rate: Annotated[HoldRate, ADDED] = Field(
        "long", description="Which documents get a threshold that holds --alpha at their length."
    )
    token_spans: Annotated[bool, ADDED] = Field(
        False, description="Mark only the tokens that reach the document's threshold, and not whole spans of words."
    )


class DetectConfig(SavedConfig, TextsConfig, DeviceConfig):
    """Apply a saved detector to new texts or images, and write the spans or boxes that it finds."""

    arguments = ("saved", "data")
    data: Paths = Field(description="Text, JSONL, Parquet, CSV, CoNLL or images: files, folders or globs.")
    negatives: Listed[DataPath] = Field(
        [], description="Documents like yours that have none of the concepts, to choose new thresholds on."
    )
    draw: Annotated[Names, ADDED] = Field(
        [], description="The documents to draw in the report, as ids, file names or globs. Default: the strongest."
    )
    name: Text | None = Field(None, description="What to call the run. Default: after its data.")
