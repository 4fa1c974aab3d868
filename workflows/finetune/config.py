"""The settings of `finetune`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.storage.readers.finetune.layouts import Kind, Prompts
from spanwise.storage.readers.formats.options import MinusOne
from spanwise.tasks.twikers.finetune.recipe import Quantize
from spanwise.tasks.twikers.kernels.design import Causal
from spanwise.workflows.config import ADDED, Amount, Distinct, Listed, Paths, PathText, Rates, Text
from spanwise.workflows.settings import ENCODING, MINUS_ONE_HELP, MODEL, DeviceConfig, Encoding, Seed

Variant = Literal["off", "small", "large", "gim", "small+gim", "large+gim", "gim-control"]


class TrialsConfig(DeviceConfig):
    """A workflow that fans out fine-tunes."""

    dtype: Literal["float32", "bfloat16"] | None = Field(  # type: ignore[assignment]
        None, description="The base model's precision. Default: bfloat16 on GPUs, else float32."
    )
    encoding: Encoding | None = Field(None, description=ENCODING)
    epochs: float = Field(2, gt=0, description="How often a trial reads its examples.")
    steps: Amount | None = Field(None, description="A number of steps, in place of --epochs.")
    batch_size: int = Field(16, gt=0, description="The examples in a step, over all of a trial's workers.")
    lora_targets: Listed[Text] = Field(
        [], description="The layers that get LoRA, by name, or all. Default: attention's queries and values."
    )
    gradient_checkpointing: bool = Field(False, description="Recompute activations, to save memory.")
    train_workers: int = Field(1, gt=0, description="How many Ray Train workers share each trial.")
    trials_per_pass: Annotated[Amount | None, ADDED] = Field(
        None, description="How many trials a worker trains side by side. Default: as many as fit, if that is faster."
    )
    checkpoint_every: Amount | None = Field(None, description="The steps between checkpoints. Default: a minute's.")


class FinetuneConfig(TrialsConfig):
    """Fine-tune with LoRA, with kernels and without: one trial for each task, variant and seed.

    Run again, it does only the trials that are missing, each from its last checkpoint.
    """

    arguments = ("tasks",)
    tasks: Paths = Field(description="For each task, a folder with its train and dev files, or a single file.")
    model: PathText = Field(description=f"A causal language model or a text encoder: {MODEL}.")
    variants: Distinct[Variant] = Field(
        ["off", "small", "large"],
        min_length=1,
        description="What to compare: kernels, a GIM head, or both. gim-control is a head that matches nothing.",
    )
    seeds: Distinct[Seed] = Field(
        [0], min_length=1, description="Each seeds a head, LoRA and the order of the examples."
    )
    learning_rate: Rates = Field([1e-3], description="LoRA's and the head's, at its peak; or several.")
    kernel_learning_rate: Rates = Field([0.1], description="The kernels', at its peak; or several.")
    rank: Distinct[Annotated[int, Field(gt=0, le=4096)]] = Field(
        [16], min_length=1, description="LoRA's rank, or several. Its alpha is twice that."
    )
    max_examples: Amount | None = Field(None, description="Use a random sample of at most so many from each split.")
    max_scored: Amount | None = Field(None, description="The same for the scored split. Default: --max-examples.")
    max_length: Annotated[Amount, Field(ge=8)] | None = Field(
        None,
        description="The tokens kept of an input. "
        "Default: 128 for classification and regression, 1024 for a chat, else 256.",
    )
    max_new_tokens: Amount = Field(256, description="The most tokens in an answer.")
    pack: Annotated[bool, ADDED] = Field(False, description="Lay a batch's examples end to end, without padding.")
    quantize: Annotated[Quantize | None, ADDED] = Field(None, description="Hold the frozen weights in 4 or 8 bits.")
    sharded: Annotated[bool, ADDED] = Field(False, description="Split the frozen weights over the --train-workers.")
    stop_early: Annotated[bool, ADDED] = Field(
        False, description="Stop the worse half of the rates and ranks at a quarter of the steps, and again at half."
    )
    kernel_layers: Listed[int | Literal["all"]] = Field([0], description="The layers with kernels, or all.")
    kernel_size: int | None = Field(None, le=63, description="An odd size, in place of each variant's own.")
    share_kernels: bool = Field(False, description="Give all those layers one table.")
    causal: Causal | None = Field(None, description="What a token near the query reads. Default: shrink, or none.")
    kind: Kind | None = Field(None, description="The kind of task. Default: told from the columns.")
    chat_template: Annotated[PathText | None, ADDED] = Field(
        None,
        description="For chats, and for prompts with answers, which then are chats: model, none, or a file in Jinja. "
        "Default: the model's for chats, and Question and Answer for prompts.",
    )
    text_columns: Listed[Text] = Field([], description="The input's columns. Default: found.")
    label_column: Text | None = Field(None, description="The column to predict. Default: found.")
    split: Text | None = Field(
        None, description="The split to score, such as dev_mismatched. Default: dev or the like."
    )
    skip_bad_records: bool = Field(False, description="Leave out records that cannot be read, and count them.")
    minus_one: Annotated[MinusOne, ADDED] = Field("auto", description=MINUS_ONE_HELP)
    name: Text | None = Field(None, description="What to call the run. It also starts each adapter's name.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sharded and self.train_workers == 1:
            raise ValueError("--sharded splits the model over a trial's workers, and it has one.\nAdd --train-workers.")
        if self.sharded and (self.quantize or (self.gpus or 0) > 1):
            raise ValueError("--sharded goes with neither --quantize nor several --gpus a worker.\nLeave one out.")
        if self.stop_early and len(self.learning_rate) * len(self.kernel_learning_rate) * len(self.rank) == 1:
            raise ValueError("--stop-early has nothing to choose between.\nList several of --learning-rate or --rank.")
        return self

    @property
    def prompts(self) -> Prompts:
        """How a prompt and its answer are put to the model."""
        if not self.chat_template:
            return "question"
        return "plain" if self.chat_template == "none" else "chat"

    @property
    def kernels(self) -> dict[str, Any]:
        """The changes to each variant's design, as `design_for` takes them."""
        layers = "all" if "all" in self.kernel_layers else self.kernel_layers
        return {"layers": layers, "size": self.kernel_size, "share": self.share_kernels, "causal": self.causal}
