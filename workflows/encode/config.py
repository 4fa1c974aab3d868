"""The settings of `encode`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from spanwise.workflows.config import (
    ADDED,
    WITHOUT_REPEATS,
    Amount,
    DataPath,
    Distinct,
    Listed,
    Names,
    PathText,
    Rates,
    Text,
)
from spanwise.workflows.settings import (
    DEFAULT_THRESHOLD,
    ENCODING,
    GPT2,
    MODEL,
    DeviceConfig,
    Encoding,
    PrecisionConfig,
    Seed,
)

Counts = Listed[Annotated[int, Field(ge=0, le=1000)]]

# The TR, and the audio's onset. LeBel's files lack their first 20 s, and the audio began 10 s into those.
_PRESETS = {"lebel": (2.0, -10.0)}


class FeaturesConfig(PrecisionConfig):
    """How words become features. A saved model keeps these."""

    features: Distinct[Literal["rate", "embedding", "llm", "induction", "concepts"]] = Field(
        ["rate", "embedding"], description="The groups of features. Each has a penalty of its own."
    )
    embeddings: PathText = Field(GPT2, description="For embedding: a model, or a table of vectors such as Eng1000.")
    llm: PathText = Field(GPT2, description=f"For llm: a causal model, as {MODEL}.")
    layer: Annotated[Counts, Field(min_length=1)] | int | None = Field(
        None, description="The block whose output llm takes, or several for a curve. Default: two thirds up."
    )
    context: int = Field(256, ge=4, description="The most tokens that llm reads at once.")
    matcher: PathText | None = Field(None, description="For induction: a matcher or a model. Default: exact matches.")
    threshold: int = Field(DEFAULT_THRESHOLD, ge=0, description="The shortest exact match that is preferred to fuzzy.")
    detector: Text | None = Field(None, description="For concepts: a saved detector of texts.")

    @field_validator("layer", mode="plain")
    @classmethod
    def _one_or_several(cls, value: Any) -> list[int] | int | None:
        if value is None:
            return None
        layers = sorted(set(TypeAdapter(Counts).validate_python(value)))
        return layers if len(layers) > 1 else next(iter(layers), None)

    @property
    def layers(self) -> list[int | None]:
        """The layers to fit, each in models of its own. None is the default one."""
        return [*self.layer] if isinstance(self.layer, list) else [self.layer]


class EncodeConfig(FeaturesConfig, DeviceConfig):
    """Predict each voxel's response from the words that were heard, and score that on held-out stories."""

    responses: DataPath | None = Field(None, description="NIfTI, CIFTI, GIFTI, HDF5 or text: a folder or a glob.")
    words: DataPath | None = Field(None, description="TextGrids, BIDS events or words by volume. Default: --responses.")
    test: Names = Field([], description="The stories to hold out, or each. Default: cross-validate.")
    pairs: PathText | None = Field(None, description="A table that pairs the files, in place of their names.")
    subjects: Names = Field([], description="The subjects to fit. Default: all.")
    train: Names = Field([], description="The stories to train on. Default: all the others.")
    exclude: Names = Field([], description="Stories to leave out.")
    setting: Literal["text", "forecast", "released"] = Field(
        "text",
        description="forecast also reads a story's own past responses, and released does so as the paper's code.",
    )
    arrays: Names = Field([], description="Your own features, each as NAME=FOLDER with a STORY.npy for every story.")
    dimensions: int = Field(100, ge=0, description="The principal components kept of embedding and llm. 0 keeps all.")
    components: int = Field(100, gt=0, le=2000, description="The principal components of responses, for induction.")
    neighbours: int = Field(50, gt=0, description="The moments that induction averages, in the setting text.")
    delays: Annotated[Counts, WITHOUT_REPEATS, Field(min_length=1)] = Field([1, 2, 3, 4], description="In volumes.")
    preset: Literal["lebel"] | None = Field(None, description="A data set's TR and audio onset.")
    tr: float | None = Field(
        None, gt=0, le=50, description="The seconds between volumes. Default: read from the files."
    )
    audio_onset: float | None = Field(None, description="The seconds from a file's first volume to the audio's start.")
    trim: Annotated[Counts, Field(min_length=1, max_length=2)] = Field([0], description="Volumes to drop: START,END.")
    slack: float = Field(30, ge=0, description="The seconds by which the words and the scan may differ at either end.")
    milliseconds: bool = Field(False, description="The times in the tables of words are milliseconds.")
    tier: Text | None = Field(None, description="The TextGrid tier with the words. Default: found.")
    word_column: Text | None = Field(None, description="The column with the words. Default: found.")
    durations: Annotated[Literal["auto", "use", "ignore"], ADDED] = Field(
        "auto",
        description="Whether an event lasts, or is an instant at its middle. auto: it lasts in a table of blocks.",
    )
    regions: Annotated[Names, ADDED] = Field(
        [], description="A name for each column of the responses, or a file of them."
    )
    mask: DataPath | None = Field(None, description="A NIfTI mask; {subject} stands for each. Default: found.")
    atlas: DataPath | None = Field(None, description="A region for each voxel, in the responses' format; likewise.")
    anatomy: Annotated[DataPath | None, ADDED] = Field(
        None, description="A NIfTI to draw maps over; likewise. Default: found."
    )
    confounds: Names = Field([], description="The confounds to regress out, by name or pattern, such as 'trans_*'.")
    denoise: Annotated[Literal["simple", "scrubbing", "compcor"] | None, ADDED] = Field(
        None, description="One of nilearn's strategies for fMRIPrep's confounds."
    )
    detrend: Annotated[bool, ADDED] = Field(False, description="Take a straight line out of each run.")
    high_pass: Annotated[float | None, ADDED] = Field(
        None, gt=0, description="Take drifts slower than this out of each run, in hertz, such as 0.008."
    )
    penalties: Rates = Field([10 ** (n / 2) for n in range(13)], description="Ridge's. Default: 13, from 1 to 1e6.")
    weightings: int = Field(10, gt=0, le=1000, description="How many ratios between the groups' penalties to try.")
    folds: int = Field(5, ge=2, description="The folds that choose the penalties, and that are tested without --test.")
    gap: Annotated[int, ADDED] = Field(
        10, ge=0, description="The volumes beside a held-out block of a single run that do not train."
    )
    block_volumes: int = Field(10, gt=0, description="The volumes that stay together in a permutation or a resample.")
    permutations: Amount = Field(5000, description="For each voxel's p, which cannot be less than one over this.")
    block_voxels: Amount = Field(2048, description="The voxels in one task.")
    encoding: Encoding | None = Field(None, description=ENCODING)
    skip_bad_records: bool = Field(False, description="Leave out words that cannot be placed, and count them.")
    seed: Seed = Field(0, description="Seeds the ratios, the random controls, the permutations and the resamples.")
    name: Text | None = Field(None, description="What to call the run and its saved models. Default: the subject.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not (self.responses or self.pairs):
            raise ValueError("there are no responses.\nPass --responses, or a table as --pairs.")
        if not self.groups:
            raise ValueError("there are no features.\nPass --features or --arrays.")
        if "concepts" in self.features and not self.detector:
            raise ValueError("concepts needs a detector.\nPass --detector.")
        if len(self.layers) > 1 and "llm" not in self.features:
            raise ValueError("--layer lists layers of llm, which is not among the features.\nAdd it to --features.")
        if (self.high_pass or 0) >= 1:
            raise ValueError(
                f"--high-pass is in hertz.\nFor a period of {self.high_pass:g} s, pass {1 / (self.high_pass or 1):.3g}."
            )
        if self.forecast and 0 in self.delays:
            raise ValueError("a forecast with no delay would read its own answer.\nStart --delays at 1.")
        if len(self.user_arrays) < len(self.arrays):
            raise ValueError("--arrays has one name twice.\nGive each its own.")
        if not all("=" in each.strip("=") for each in self.arrays):
            raise ValueError("--arrays lacks a name.\nWrite NAME=FOLDER.")
        return self

    def relocated(self, place: Callable[[str, bool], str]) -> dict[str, Any]:
        """Return the settings with their paths replaced, those in `arrays` and `regions` too."""
        arrays = [f"{name}={place(folder, True)}" for name, folder in self.user_arrays.items()]
        regions = [place(self.regions_file, True)] if self.regions_file else []
        return super().relocated(place) | {
            key: paths for key, paths in (("arrays", arrays), ("regions", regions)) if paths
        }

    @property
    def regions_file(self) -> str | None:
        """The file that names the regions, if they are not listed."""
        is_file = len(self.regions) == 1 and self.regions[0].lower().endswith((".txt", ".tsv", ".csv"))
        return self.regions[0] if is_file else None

    @property
    def forecast(self) -> bool:
        """Whether the models read a story's own past responses."""
        return self.setting != "text"

    @property
    def user_arrays(self) -> dict[str, str]:
        """The folder of each of the user's features, by its name."""
        return {name: folder for name, _, folder in (each.partition("=") for each in self.arrays)}

    @property
    def groups(self) -> tuple[str, ...]:
        """Induction comes last, and a forecast always has it."""
        words = [name for name in self.features if name != "induction"]
        return (*words, *self.user_arrays, *["induction"] * (self.forecast or "induction" in self.features))

    @property
    def trimmed(self) -> tuple[int, int]:
        """The volumes to drop from the start and from the end of each scan."""
        return self.trim[0], self.trim[-1]

    @property
    def stated_timing(self) -> tuple[float | None, float | None]:
        """The TR and the audio's onset in seconds, as far as the flags or the preset give them."""
        tr, onset = _PRESETS.get(self.preset or "", (None, None))
        return self.tr or tr, onset if self.audio_onset is None else self.audio_onset

    @property
    def word_reading(self) -> dict[str, Any]:
        """The fields of a `WordReading`, which a saved model keeps."""
        shared = self.model_dump(include={"encoding", "tier", "milliseconds", "skip_bad_records"})
        return shared | {"column": self.word_column}
