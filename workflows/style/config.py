"""The settings of `style`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from spanwise.workflows.config import Amount, DataPath, Paths, PathText, Text
from spanwise.workflows.finetune.config import TrialsConfig
from spanwise.workflows.settings import MODEL, Seed


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


class StyleConfig(TrialsConfig):
    """Learn kernels on each part of each text, and cluster the parts by how their parts of speech deviate."""

    arguments = ("texts",)
    texts: Paths = Field(description="Plain English texts: files, folders or globs.")
    model: PathText = Field("distilbert/distilgpt2", description=f"A causal language model: {MODEL}.")
    parts: int = Field(3, gt=0, le=1000, description="How many parts each text is cut into.")
    labels: DataPath | None = Field(None, description="A table with the columns file and label. Default: the stems.")
    clusters: int | None = Field(None, ge=2, description="How many clusters to find. Default: one for each label.")
    tokens: Amount = Field(16384, description="The tokens sampled from each part, if the shortest has so many.")
    window: int = Field(256, ge=8, description="The tokens in a sample.")
    strip: Annotated[Text, AfterValidator(_compiles)] | None = Field(
        None, description="A regular expression for what is not the text, such as footnotes."
    )
    train: Literal["kernels", "lora"] = Field("kernels", description="Train the kernels alone, or LoRA with them.")
    learning_rate: float = Field(1e-3, gt=0, description="LoRA's, at its peak.")
    kernel_learning_rate: float = Field(0.1, gt=0, description="The kernels', at its peak.")
    epochs: float = Field(1, gt=0, description="How often a trial reads its samples.")
    batch_size: int = Field(1, gt=0, description="The samples in a step.")
    seed: Seed = Field(0, description="Seeds the training and the k-means starts.")
    name: Text | None = Field(None, description="What to call the run. Default: after its texts.")
