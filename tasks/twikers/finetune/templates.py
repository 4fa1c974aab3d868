"""Chat templates: choosing one, and finding the assistant's turns in what it writes."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tokenizers
from jinja2 import TemplateError
from tokenizers import normalizers

from spanwise.storage.errors import InputError
from spanwise.storage.keys import keyed
from spanwise.storage.readers.finetune.chats import Chat
from spanwise.tasks.models.pretrained import Pretrained

# Unicode keeps these code points for a program's own use. The first stands for a text whose place is sought.
_SLOT = "\ufdd0"
# Inside a special token's spelling, this keeps the tokenizer from finding that token.
_BREAK = "\ufdd1"

_PLAIN = (
    "{% for message in messages %}{{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)


@keyed("source variables ends")
@dataclass(frozen=True)
class Template:
    """A chat template in Jinja, with the tokenizer's `variables` such as `eos_token`.

    ends: the special tokens that can end a turn of the assistant. The first is the one that ends a chat.
    """

    source: str
    variables: Mapping[str, str]
    ends: Sequence[str] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it only joins the texts."""
        return self.source.endswith(_PLAIN)


def resolve_template(model: Pretrained, source: str | None, *, plain: bool = False) -> Template:
    """Return the template in `source`, or else the model's own, once it has written a chat that can be trained on.

    plain: return one that only joins the texts, and ends each answer with the end token.
    """
    from transformers import AutoTokenizer, GenerationConfig

    tokenizer = model.pretrained(AutoTokenizer)
    if plain:
        has_start = tokenizer("").input_ids[:1] == [tokenizer.bos_token_id]
        source = "{{ bos_token }}" * has_start + _PLAIN
    if not source and not tokenizer.chat_template:
        raise InputError(
            f"{model.name!r} has no chat template.\n"
            "Use an instruction-tuned --model, or pass --chat-template: a file with a template of your own, or none."
        )
    subject = "the chat template" if source else f"the chat template of {model.name!r}"
    variables = {name: token for name, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    template = Template(source or tokenizer.get_chat_template(), variables)
    try:
        ends = ChatEncoder(template, tokenizer.backend_tokenizer.to_str()).find_ends()
    except ValueError as error:
        raise InputError(f"{subject} cannot be used: {error}.\nPass --chat-template with one that can.") from None
    stops = [tokenizer.eos_token_id]
    with suppress(OSError):  # The model has no generation config.
        stops += np.ravel(model.pretrained(GenerationConfig).eos_token_id).tolist()
    special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    return replace(template, ends=list(dict.fromkeys([*ends, *(special[each] for each in stops if each in special)])))


class ChatEncoder:
    """From chats to tokens. Only the template writes special tokens: a message that spells one stays text.

    Its methods raise ValueError for a chat that the template cannot write.
    """

    def __init__(self, template: Template, definition: str) -> None:
        """definition: the text of a `tokenizer.json`."""
        from transformers import PreTrainedTokenizerFast

        self._template = template
        self._backend = _backend(definition)
        self._breaking = _backend(definition, with_breaks=True)
        self._renderer = PreTrainedTokenizerFast(tokenizer_object=self._backend)
        added = self._backend.get_added_tokens_decoder().values()
        self._special = _any_of([token.content for token in added if token.special])
        self._end = _any_of(template.ends)

    def prompt(self, chat: Chat) -> list[int]:
        """Return the tokens after which the assistant answers `chat`."""
        return list(self._encode(self._render(self._defused(chat), prompting=True)).ids)

    def encode(self, chat: Chat) -> tuple[list[int], list[bool]]:
        """Return a chat's tokens, and whether each is in one of its answers or ends one."""
        if any("tool_calls" in each for each in chat.messages) and "tool_calls" not in self._template.source:
            raise ValueError("it calls a tool, and the chat template does not write such calls")
        chat = self._defused(chat)
        text = self._render(chat)
        spans = []
        for place in chat.answers:
            start = self._answer_start(chat, place, text)
            if not self._end.search(text, start):  # Some templates leave that to the opening of the next turn.
                text += self._template.ends[0]
            spans.append((start, next(self._end.finditer(text, start)).end()))
        encoded = self._encode(text)
        first, last = np.array(encoded.offsets).reshape(-1, 2).T
        trained = np.zeros(len(first), bool)
        for start, stop in spans:
            trained |= (last > start) & (first < stop)
        trained[:1] = False
        return encoded.ids, trained.tolist()

    def find_ends(self) -> list[str]:
        """Return the special token that follows a chat's last answer, if one does, and that after an earlier one."""
        roles = ("user", "assistant") * 2
        pieces = self._render(Chat([{"role": role, "content": _SLOT} for role in roles])).split(_SLOT)
        if len(pieces) != len(roles) + 1:
            raise ValueError("it does not write the content of each message once")
        earlier = self._special.findall(pieces[2])
        if not earlier:
            raise ValueError("no special token, such as {{ eos_token }}, follows an answer, so none would end")
        return [*self._special.findall(pieces[4])[:1], earlier[0]]

    def _answer_start(self, chat: Chat, place: int, text: str) -> int:
        """Return where in `text` the model would begin to write the message at `place`."""
        prompt = self._render(chat.before(place), prompting=True)
        if text.startswith(prompt):
            return len(prompt)
        # The template writes earlier turns otherwise in a longer chat, so find where another answer would differ.
        messages = list(chat.messages)
        messages[place] = {"role": "assistant", "content": _SLOT}
        other = self._render(Chat(messages, chat.tools))
        return next(
            (at for at, (ours, theirs) in enumerate(zip(text, other, strict=False)) if ours != theirs), len(text)
        )

    def _render(self, chat: Chat, *, prompting: bool = False) -> str:
        try:
            text: str = self._renderer.apply_chat_template(
                list(chat.messages),
                tools=list(chat.tools) or None,
                chat_template=self._template.source,
                add_generation_prompt=prompting,
                tokenize=False,
                **self._template.variables,
            )
        except (TemplateError, TypeError) as error:
            raise ValueError(f"the template fails with {str(error)!r:.200}") from None
        return text

    def _defused(self, chat: Chat) -> Chat:
        def broken(value: Any) -> Any:
            if isinstance(value, dict):
                return {broken(key): broken(each) for key, each in value.items()}
            if isinstance(value, list | tuple):
                return list(map(broken, value))
            if isinstance(value, str):
                return self._special.sub(lambda token: token[0][0] + _BREAK + token[0][1:], value)
            return value

        return Chat(broken(chat.messages), broken(chat.tools))

    def _encode(self, text: str) -> tokenizers.Encoding:
        return (self._breaking if _BREAK in text else self._backend).encode(text, add_special_tokens=False)


def _backend(definition: str, *, with_breaks: bool = False) -> tokenizers.Tokenizer:
    """with_breaks: it seeks special tokens in the text as it is given, and then drops each `_BREAK`."""
    if with_breaks:
        parsed = json.loads(definition)
        for token in parsed["added_tokens"]:
            token["normalized"] &= not token["special"]
        definition = json.dumps(parsed)
    backend = tokenizers.Tokenizer.from_str(definition)
    backend.no_padding()
    backend.no_truncation()
    backend.post_processor = None  # It may trim a token's spaces from its offsets.
    if with_breaks:
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Replace(_BREAK, ""), *own])
    return backend


def _any_of(tokens: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
