"""The settings of `evaluate`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import COMMA_SEPARATED, WITHOUT_REPEATS, Amount, DataPath, Paths, PathText, Text
from spanwise.workflows.settings import (
    DEFAULT_THRESHOLD,
    FILES,
    MODEL,
    DeviceConfig,
    Method,
    SourcesConfig,
    TextsConfig,
)

DEFAULT_GATE = "fitted"

ModelMethod = Literal[Method, "llm", "llm+corpus"]


class EvaluateConfig(SourcesConfig, DeviceConfig, TextsConfig):
    """Score next-token prediction on texts.

    Each file is a data set, and so is each folder as a whole.
    """

    arguments = ("texts",)
    texts: Paths = Field(description=FILES)
    methods: Annotated[list[ModelMethod], COMMA_SEPARATED, WITHOUT_REPEATS] | None = Field(
        None, min_length=1, description="The methods to score. Default: all that the other settings allow."
    )
    context_length: Annotated[list[Annotated[Amount, Field(ge=2)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [1024], min_length=1, description="The tokens in a window; several lengths are each scored."
    )
    stride: Amount | None = Field(None, description="The tokens from one window to the next. Default: half a window.")
    max_tokens: Amount | None = Field(None, description="Score only the first so many positions of each data set.")
    threshold: Annotated[list[Annotated[int, Field(ge=0, lt=1 << 40)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [DEFAULT_THRESHOLD], min_length=1, description="The shortest exact match that gim prefers to fuzzy; or several."
    )
    llm: PathText | None = Field(None, description=f"A language model to score beside the methods: {MODEL}.")
    llm_weight: float = Field(0.8, gt=0, lt=1, description="The model's weight in llm+corpus.")
    ablate: bool = Field(False, description="Also score gim and mixture with each source dropped in turn.")
    typos: float = Field(0, ge=0, le=1, description="First put a typo into this share of the texts' words.")
    fit_gate: Annotated[list[DataPath], COMMA_SEPARATED] = Field(
        [], description="Refit the mixture's gate on these texts, and store it as --gate, or else as `fitted`."
    )
    fit_tokens: Amount = Field(50_000, description="Fit the gate on the first so many positions of each data set.")
    seed: int = Field(0, ge=0, lt=1 << 63, description="Seeds the bootstrap, the typos and the gate's fit.")
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")

    @model_validator(mode="after")
    def _windows_overlap(self) -> Self:
        if self.stride and self.stride >= min(self.context_length):
            raise ValueError(f"--stride {self.stride} leaves no context: it must be less than --context-length.")
        return self
