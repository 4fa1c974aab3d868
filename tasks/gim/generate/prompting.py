"""From a prompt to its tokens."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

Conversation = Sequence[Mapping[str, Any]]

_SLOT = "SPANWISE"
_MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


def encode_prompt(tokenizer: Any, prompt: str | Conversation, chat: bool | None) -> list[int]:
    """Return a prompt's token ids.

    chat: whether a text is put as a user's message; None means if there is a chat template. Messages always are.

    A text that has its template or its start token already gets neither again.
    A prompt that cannot be encoded raises ValueError.
    """
    start = tokenizer.bos_token or ""
    if isinstance(prompt, str) and not (bool(tokenizer.chat_template) if chat is None else chat):
        ids = tokenizer(prompt, verbose=False).input_ids
        if start and prompt.startswith(start) and ids[:2] == [tokenizer.bos_token_id] * 2:
            ids = ids[1:]
    elif isinstance(prompt, str) and tokenizer.chat_template and (whole := _templated(tokenizer, prompt)):
        ids = tokenizer(whole, add_special_tokens=False, verbose=False).input_ids
    elif not isinstance(prompt, str) and not all(isinstance(message, Mapping) for message in prompt):
        raise ValueError("it is a list, and not of messages")
    elif not tokenizer.chat_template:
        raise ValueError("it is a conversation, and the model has no chat template")
    else:
        messages = (
            [{"role": "user", "content": prompt.removeprefix(start)}] if isinstance(prompt, str) else list(prompt)
        )
        try:
            ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses it ({error})") from None
    if not ids:
        raise ValueError("it has no tokens")
    return list(ids)


def _templated(tokenizer: Any, prompt: str) -> str | None:
    """Return `prompt` with the template's start token, if it is in the chat template already, and else None."""
    try:
        example = tokenizer.apply_chat_template(
            [{"role": "user", "content": _SLOT}], add_generation_prompt=True, tokenize=False
        )
    except TemplateError:
        return None
    start = tokenizer.bos_token or ""
    closing = example.partition(_SLOT)[2].strip()
    markers = tuple(_MARKER.findall(example.removeprefix(start)))
    body = prompt.removeprefix(start)
    opens = prompt.startswith(markers) or body.lstrip().startswith(markers)
    has_turns = opens and any(marker in body.lstrip()[1:] for marker in markers)
    if not has_turns and not (closing and prompt.rstrip().endswith(closing)):
        return None
    return start + body if example.startswith(start) else prompt
