"""The `prompt` detector: an instruction-tuned model's yes or no."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from spanwise.storage.errors import InputError
from spanwise.storage.keys import Algorithm
from spanwise.storage.readers.concepts.images import as_rgb, open_image
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.concepts.datasets.labels import UNKNOWN, Concept, sample_labels
from spanwise.tasks.concepts.inference.metrics import Verdicts
from spanwise.tasks.concepts.inference.scoring import write_predictions
from spanwise.tasks.models.devices import as_inputs
from spanwise.tasks.models.pretrained import Pretrained, pin, text_positions

PROMPTING = Algorithm("asking a chat model", 1)

LABELS = "labels.npy"

_QUESTIONS_AT_ONCE = 32
_ROOM_FOR_THE_QUESTION = 256
_LONGEST_TEXT = 2048


def resolve_chat_model(reference: str, dtype: str, images: bool) -> Pretrained:
    """Return the model to ask. Refuse one that has no chat template, or that cannot read `images`."""
    model = pin(reference, dtype)[0]
    reader = None
    with suppress(OSError, ValueError, ImportError):
        reader = _reader(model, images)
    if not getattr(reader, "chat_template", None) or (images and not hasattr(reader, "image_processor")):
        example = "SmolVLM-256M-Instruct" if images else "SmolLM2-135M-Instruct"
        raise InputError(
            f"{model.name!r} is not an instruction-tuned model{' that reads images' * images}.\n"
            f"Pass one with a chat template as --prompt-model, such as HuggingFaceTB/{example}."
        )
    model.require_weights()
    return model


def ask_samples(
    model: Pretrained, question: str, samples: Sequence[Sample], concepts: Sequence[Concept], attempt: Attempt
) -> None:
    """Write the model's answer about each concept in each sample.

    A score is the log odds of yes against no as the first token of the answer.
    """
    truth = sample_labels(samples, concepts)
    scores = np.zeros(truth.shape, np.float32)
    for sample, known, of_sample in zip(samples, truth != UNKNOWN, scores, strict=True):
        names = [concept.name.replace("_", " ") for concept, is_known in zip(concepts, known, strict=True) if is_known]
        of_sample[known] = log_odds(model, sample, [question.replace("{concept}", name) for name in names])
    about = [{"concept": concept.name, "detector": "prompt", "threshold": 0.0} for concept in concepts]
    write_predictions(attempt, pa.array([each.id for each in samples]), about, scores, Verdicts(scores > 0, truth))
    attempt.write_array(LABELS, truth)


@torch.inference_mode()
def log_odds(model: Pretrained, sample: Sample, questions: Sequence[str]) -> list[float]:
    """Return the log odds of yes against no, for each question about one sample.

    A text too long for the model is asked about in parts, and has the highest of their scores.
    """
    images = sample.image is not None
    odds: list[float] = []
    reader = _reader(model, images)
    network = _network(model, images)
    tokenizer = getattr(reader, "tokenizer", reader)
    yes, no = (_first_tokens(tokenizer, word) for word in ("yes", "no"))
    for start in range(0, len(questions), _QUESTIONS_AT_ONCE):
        batch = questions[start : start + _QUESTIONS_AT_ONCE]
        if sample.image:
            chats = [_image_chats(reader, as_rgb(open_image(sample.image.location)), batch)]
        else:
            chats = [_text_chats(reader, part, batch) for part in _parts(tokenizer, sample.text, network.config)]
        logits = torch.stack([next_logits(network, each).float() for each in chats])
        odds += (logits[..., yes].logsumexp(-1) - logits[..., no].logsumexp(-1)).amax(0).tolist()
    return odds


def next_logits(network: Any, chats: Sequence[dict[str, Tensor]]) -> Tensor:
    """Return (chats, vocabulary). What the chats begin with, an image included, is read once for all of them."""
    chats = [as_inputs(network, chat) for chat in chats]
    # Any other input, such as Llama-3.2-Vision's mask of cross-attention, runs along the tokens in a way of its own.
    usual = {"input_ids", "attention_mask", "pixel_values", "pixel_attention_mask"}
    if chats[0].keys() - usual or len(chats) == 1:
        return torch.cat([network(**chat, logits_to_keep=1).logits[:, -1] for chat in chats])
    ids = [chat["input_ids"][0] for chat in chats]
    shortest = torch.stack([each[: min(map(len, ids)) - 1] for each in ids])
    shared = int((shortest == shortest[0]).all(0).cumprod(0).sum())
    start = {name: each for name, each in chats[0].items() if name.startswith("pixel")}
    cache = network(input_ids=ids[0][None, :shared], **start, use_cache=True, logits_to_keep=1).cache
    cache.batch_repeat_interleave(len(ids))
    rests = torch.nn.utils.rnn.pad_sequence([each[shared:] for each in ids], batch_first=True)
    ends = torch.tensor([len(each) - shared - 1 for each in ids], device=rests.device)
    last, which = ends.unique(return_inverse=True)
    return network(input_ids=rests, cache=cache, logits_to_keep=last).logits[torch.arange(len(ids)), which]


def _text_chats(tokenizer: Any, text: str, questions: Sequence[str]) -> list[dict[str, Tensor]]:
    # A user's text must not spell one of the template's own tokens.
    for special in tokenizer.all_special_tokens:
        text = text.replace(special, f"{special[0]} {special[1:]}")
    turns = [[{"role": "user", "content": f"Text: {text}\n\n{question}"}] for question in questions]
    rendered = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    return [{"input_ids": torch.tensor([ids])} for ids in tokenizer(rendered, add_special_tokens=False)["input_ids"]]


def _image_chats(processor: Any, image: Any, questions: Sequence[str]) -> list[dict[str, Tensor]]:
    contents = [[{"type": "image", "image": image}, {"type": "text", "text": question}] for question in questions]
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return [dict(processor.apply_chat_template([{"role": "user", "content": each}], **options)) for each in contents]


def _parts(tokenizer: Any, text: str, config: Any) -> list[str]:
    positions = text_positions(config)
    size = min(_LONGEST_TEXT, max(positions // 2, positions - _ROOM_FOR_THE_QUESTION))
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    starts = [0, *(start for start, _ in offsets[size::size])]
    return [text[start:stop] for start, stop in zip(starts, [*starts[1:], len(text)], strict=True)]


def _first_tokens(tokenizer: Any, word: str) -> list[int]:
    spellings = [space + spelling for spelling in (word, word.title()) for space in ("", " ")]
    encoded = tokenizer(spellings, add_special_tokens=False)["input_ids"]
    return sorted({ids[0] for ids in encoded if tokenizer.decode(ids[:1]).strip()})


@lru_cache(maxsize=1)
def _reader(model: Pretrained, images: bool) -> Any:
    from transformers import AutoProcessor, AutoTokenizer

    if not images:
        return model.pretrained(AutoTokenizer)
    processor = model.pretrained(AutoProcessor)
    if getattr(getattr(processor, "image_processor", None), "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False  # It enlarges even a small photo to 17 tiles.
    return processor


@lru_cache(maxsize=1)
def _network(model: Pretrained, images: bool) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

    return model.load(AutoModelForImageTextToText if images else AutoModelForCausalLM, model.config()).eval()
