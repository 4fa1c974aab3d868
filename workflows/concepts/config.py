"""The settings of `concepts`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spanwise.storage.readers.formats.options import MinusOne, OffsetUnit
from spanwise.tasks.concepts.fitting.recipe import SPARSITIES, DetectorName, Explainer, Vector
from spanwise.workflows.config import ADDED, Amount, Distinct, Listed, Names, Paths, PathText, Text
from spanwise.workflows.settings import ENCODING, MINUS_ONE_HELP, MODEL, DeviceConfig, Encoding, Seed

Share = Annotated[float, Field(gt=0, lt=1)]

_FITTED: list[DetectorName] = ["superactivator", "sweep", "conformal", "max", "mean", "last", "random", "cls"]


class ConceptsConfig(DeviceConfig):
    """Fit a detector for each concept in labelled texts or images, score it, and save it."""

    arguments = ("data",)
    may_be_empty = ("preamble",)
    data: Paths = Field(description="JSON Lines, CoNLL, SemEval XML, tables, COCO JSON, or images with masks.")
    model: PathText = Field(description=f"A text model or a vision tower: {MODEL}.")
    name: Text = Field(description="What to call the saved detector.")
    concepts: Names = Field([], description="The concepts to fit. Default: all.")
    layers: Listed[int | Literal["all"]] = Field(
        [], description="The blocks whose outputs to try; 0 is the embeddings. Default: up to six, evenly spread."
    )
    vectors: Annotated[Distinct[Vector], Field(min_length=1)] = Field(
        ["linear"], description="The kinds of concept vector. Figures and localisation use the first."
    )
    detectors: Distinct[DetectorName] = Field(
        _FITTED, description="The detectors to score. Default: all, and prompt if there is a --prompt-model."
    )
    sparsities: Annotated[Distinct[Share], Field(min_length=1)] = Field(
        list(SPARSITIES), description="The shares of in-concept tokens to try. Default: 14, from 0.005 to 0.95."
    )
    alpha: Share = Field(0.05, description="The share of negatives on which a conformal threshold may fire.")
    penalty: float = Field(1.0, gt=0, description="The L2 penalty of linear vectors: 1 / C in scikit-learn.")
    clusters: int = Field(1000, ge=2, le=1 << 16, description="The clusters of tokens, for the two k-means vectors.")
    sae: PathText | None = Field(None, description="A sparse autoencoder's folder, as SAELens saves it.")
    sample_labels: bool = Field(
        False, description="Learn from the samples' labels alone, and not their spans or masks."
    )
    prompt_model: PathText | None = Field(None, description=f"An instruction-tuned model to ask: {MODEL}.")
    question: Text | None = Field(None, description="What to ask it, with {concept} for the concept's name.")
    prompt_samples: Amount | None = Field(None, description="Ask about only so many test samples, drawn at random.")
    explainers: Distinct[Literal[Explainer, "all"]] = Field([], description="Localise the concepts with these.")
    explain_samples: Amount = Field(20, description="The samples to explain for each concept, in each of two splits.")
    perturbations: int = Field(256, ge=4, description="The masks that LIME, KernelSHAP and RISE try on a sample.")
    faithfulness: Annotated[bool, ADDED] = Field(
        True,
        description="Run the model for insertion and deletion, even if no explainer needs it, as cosine does not.",
    )
    preamble: Text = Field(
        "The train left the station at noon.", description="An unrelated sentence, to test context with. '' skips it."
    )
    transfer: Text | None = Field(None, description="A saved detector, to score on these data too.")
    window: int = Field(510, ge=8, description="The most tokens of a text that the model reads at once.")
    whole_image: bool = Field(False, description="Squeeze each image to the model's size, in place of cropping it.")
    supercategories: bool = Field(False, description="Take COCO's supercategories as the concepts.")
    text_column: Text | None = Field(None, description="The column with the text. Default: found.")
    label_columns: Names = Field([], description="The columns with labels, or with a 0 or 1 each. Default: found.")
    id_column: Text | None = Field(None, description="The column with each record's id. Default: id, or the like.")
    encoding: Encoding | None = Field(None, description=ENCODING)
    skip_bad_records: bool = Field(False, description="Leave out records that cannot be read, and count them.")
    minus_one: Annotated[MinusOne, ADDED] = Field("auto", description=MINUS_ONE_HELP)
    offset_unit: Annotated[OffsetUnit | None, ADDED] = Field(
        None, description="What the offsets of spans count. Default: code-points, unless the spans then cut words."
    )
    span_label: Annotated[Text | None, ADDED] = Field(
        None, description="The concept of the spans that have no label, such as lists of offsets. Default: span."
    )
    background: Annotated[Names, ADDED] = Field(
        [], description="The masks' values or classes that are no concept, or none. Default: 0, unless it is named."
    )
    ignore: Annotated[Names, ADDED] = Field(
        [], description="The masks' values or classes that are unlabelled, beside 255 and one called void."
    )
    seed: Seed = Field(0, description="Seeds the splits that are made, the clusters, the explainers and the intervals.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if ("sae" in self.vectors) != bool(self.sae):
            raise ValueError("the vector sae and --sae go together.\nPass both: --vectors sae --sae FOLDER.")
        if "prompt" in self.detectors and not self.prompt_model:
            raise ValueError("the detector prompt needs a model to ask.\nPass --prompt-model.")
        if self.question and "{concept}" not in self.question:
            raise ValueError("--question does not name the concept.\nPut {concept} in it.")
        return self
