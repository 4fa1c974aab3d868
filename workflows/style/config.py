"""The settings of `style`."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from spanwise.workflows.config import ADDED, Amount, DataPath, Distinct, Paths, PathText, Text
from spanwise.workflows.finetune.config import TrialsConfig
from spanwise.workflows.settings import MODEL, Seed

Features = Literal["twiker", "gradient", "counts", "pos", "embedding", "delta"]
DEFAULT_FEATURES: list[Features] = ["twiker", "pos", "embedding", "delta"]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


class StyleConfig(TrialsConfig):
    """Cluster the parts of texts by the kernels that are learned on each, or by the kernels' gradient."""

    arguments = ("texts",)
    texts: Paths = Field(description="Plain English texts: files, folders or globs.")
    model: PathText = Field("distilbert/distilgpt2", description=f"A causal language model: {MODEL}.")
    features: Annotated[Distinct[Features], ADDED] = Field(
        DEFAULT_FEATURES,
        min_length=1,
        description="What describes a part. Only twiker trains. gradient brings counts along, as its control.",
    )
    parts: int = Field(3, gt=0, le=1000, description="How many parts each text is cut into.")
    labels: DataPath | None = Field(None, description="A table with the columns file and label. Default: the stems.")
    clusters: int | None = Field(None, ge=2, description="How many clusters to find. Default: one for each label.")
    tokens: Amount = Field(16384, description="The tokens sampled from each part, if the shortest has so many.")
    window: int = Field(256, ge=8, description="The tokens in a sample.")
    samples: Annotated[Annotated[Amount, Field(le=1_000_000)] | None, ADDED] = Field(
        None, description="Train on so many overlapping samples of a part's --tokens. Default: no overlap."
    )
    strip: Annotated[Text, AfterValidator(_compiles)] | None = Field(
        None, description="A regular expression for what is not the text, such as footnotes."
    )
    train: Literal["kernels", "lora", "full"] = Field(
        "kernels", description="Train the kernels alone, or with LoRA, or with the whole model."
    )
    learning_rate: float = Field(1e-3, gt=0, description="LoRA's or the whole model's, at its peak.")
    kernel_learning_rate: float = Field(0.1, gt=0, description="The kernels', at its peak.")
    epochs: float = Field(1, gt=0, description="How often a trial reads its samples.")
    plain_epochs: Annotated[float, ADDED] = Field(
        0, ge=0, description="How often it reads them before that, with the kernels held at the identity."
    )
    batch_size: int = Field(1, gt=0, description="The samples in a step.")
    seed: Seed = Field(0, description="Seeds the training and the k-means starts.")
    name: Text | None = Field(None, description="What to call the run. Default: after its texts.")

    @model_validator(mode="after")
    def _plain_epochs_train_something(self) -> Self:
        if self.plain_epochs and self.train == "kernels":
            raise ValueError("--plain-epochs would train nothing.\nPass --train lora or full.")
        return self

    @property
    def kinds(self) -> list[Features]:
        """The kinds of feature to score, in the order of the tables."""
        control = ["counts"] if "gradient" in self.features else []
        return [kind for kind in get_args(Features) if kind in (*self.features, *control)]
