"""From a prompt to its tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

Conversation = Sequence[Mapping[str, Any]]


def encode_prompt(tokenizer: Any, prompt: str | Conversation, chat: bool | None) -> list[int]:
    """Return a prompt's token ids.

    chat: whether a text is put as a user's message; None means if there is a chat template. Messages always are.

    A prompt that cannot be encoded raises ValueError.
    """
    if isinstance(prompt, str) and not (bool(tokenizer.chat_template) if chat is None else chat):
        ids = tokenizer(prompt, verbose=False).input_ids
    elif not isinstance(prompt, str) and not all(isinstance(message, Mapping) for message in prompt):
        raise ValueError("it is a list, and not of messages")
    elif not tokenizer.chat_template:
        raise ValueError("it is a conversation, and the model has no chat template")
    else:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        try:
            ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        except TemplateError as error:
            raise ValueError(f"the model's chat template refuses it ({error})") from None
    if not ids:
        raise ValueError("it has no tokens")
    return list(ids)
