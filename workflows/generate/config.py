"""The settings of `generate`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from spanwise.workflows.config import ADDED, COMMA_SEPARATED, VERBATIM, WITHOUT_REPEATS, Amount, Paths, PathText, Text
from spanwise.workflows.settings import ENCODING, MODEL, DeviceConfig, Encoding, Seed

DraftName = Literal["none", "gim", "gim-tree", "prompt-lookup", "assistant"]
GIM_DRAFTS = ("gim", "gim-tree")


class GenerateConfig(DeviceConfig):
    """Continue prompts with speculative decoding, and compare kinds of draft.

    Each file is a data set, and so is each folder as a whole.
    """

    arguments = ("prompts",)
    prompts: Paths = Field(description="Text with one prompt a line; or JSONL, CSV or Parquet with prompt or messages.")
    model: PathText | None = Field(None, description=f"A causal language model: {MODEL}. Default: the adapter's.")
    adapter: Annotated[Text | None, ADDED] = Field(
        None, description="An adapter that `finetune` trained, with its kernels and GIM head: NAME, or NAME@VERSION."
    )
    draft: Annotated[list[DraftName], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        ["none", "gim"], min_length=1, description="The drafts to compare. none is plain decoding."
    )
    index: Text | None = Field(None, description="An index that gim also copies from: NAME, or NAME@VERSION.")
    matcher: PathText | None = Field(None, description="A matcher, or a model, for gim's fuzzy matches in the context.")
    assistant: PathText | None = Field(None, description="For assistant: a smaller model with the same tokenizer.")
    lookup_tokens: Annotated[list[Annotated[int, Field(gt=0, le=1024)]], COMMA_SEPARATED, WITHOUT_REPEATS] = Field(
        [10], min_length=1, description="The length of prompt-lookup's drafts, or several."
    )
    max_new_tokens: Amount = Field(128, description="The most tokens in a continuation.")
    temperature: float = Field(0, ge=0, description="Sample at this temperature. 0 is greedy.")
    top_p: float = Field(1, gt=0, le=1, description="Sample from the likeliest tokens that make up this share.")
    top_k: int = Field(0, ge=0, description="Sample from so many of the likeliest tokens. 0 is all.")
    stop: Annotated[list[Annotated[Text, Field(min_length=1)]], VERBATIM] = Field(
        [], description=r"A text that ends a continuation, as end tokens do; \n is a new line. May be given again."
    )
    no_chat: bool = Field(False, description="Continue each text as it is, with no chat template or adapter's prompt.")
    text_column: Text | None = Field(None, description="The column with the prompt. Default: found.")
    system_column: Annotated[Text | None, ADDED] = Field(
        None, description="A column with a system message, to put before each prompt."
    )
    id_column: Text | None = Field(None, description="The column with each prompt's id. Default: id, or the like.")
    encoding: Encoding | None = Field(None, description=ENCODING)
    skip_bad_records: bool = Field(False, description="Leave out prompts that cannot be used, and count them.")
    seed: Seed = Field(0, description="Seeds the sampling and the bootstrap.")
    name: Text | None = Field(None, description="What to call the run. Default: after its data sets.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.model and not self.adapter:
            raise ValueError(f"--model is needed, or --adapter. A causal language model: {MODEL}.")
        if ("assistant" in self.draft) != bool(self.assistant):
            raise ValueError("the draft assistant and --assistant go together.\nPass both, or neither.")
        if (self.index or self.matcher) and set(self.draft).isdisjoint(GIM_DRAFTS):
            raise ValueError("only the drafts gim and gim-tree use --index and --matcher.\nAdd one to --draft.")
        if self.system_column and self.no_chat:
            raise ValueError("a system message needs the chat template.\nLeave out --no-chat or --system-column.")
        if not self.temperature and (self.top_k or self.top_p < 1):
            raise ValueError("--top-k and --top-p do nothing in greedy decoding.\nPass a --temperature.")
        return self

    @property
    def decoding(self) -> dict[str, Any]:
        """Return the arguments of transformers' `generate`. The model's own generation config gives the others."""
        options = {"max_new_tokens": self.max_new_tokens, "do_sample": self.temperature > 0, "num_beams": 1}
        sampling = self.model_dump(include={"temperature", "top_p", "top_k"}) if self.temperature else {}
        stops = {"stop_strings": [text.replace(r"\n", "\n") for text in self.stop]} if self.stop else {}
        return {**options, **sampling, **stops}
