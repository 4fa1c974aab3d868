"""The settings of `agreement`."""

from typing import Literal, get_args

from pydantic import Field

from spanwise.workflows.config import Distinct, Paths, PathText, Text
from spanwise.workflows.settings import DEFAULT_THRESHOLD, FILES, MODEL, DeviceConfig, Seed, TextsConfig

Attribution = Literal["attnlrp", "integrated-gradients", "occlusion"]


class AgreementConfig(DeviceConfig, TextsConfig):
    """Measure how far the spans behind GIM's predictions are those to which a model's own are attributed."""

    arguments = ("texts",)
    texts: Paths = Field(description=FILES)
    model: PathText = Field(description=f"A causal language model: {MODEL}.")
    methods: Distinct[Attribution] = Field(list(get_args(Attribution)), min_length=1, description="The attributions.")
    positions: int = Field(25, gt=0, le=10_000, description="How many positions to explain, at each length of match.")
    context_length: int = Field(128, ge=8, description="The tokens before a position that GIM and the model read.")
    matcher: PathText | None = Field(None, description="A matcher, or a model. Without one, all matches are exact.")
    threshold: int = Field(DEFAULT_THRESHOLD, ge=0, description="The shortest exact match that is preferred to fuzzy.")
    steps: int = Field(32, ge=2, le=10_000, description="The steps of Integrated Gradients.")
    seed: Seed = Field(0, description="Seeds the positions, the random spans and the bootstrap.")
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")
