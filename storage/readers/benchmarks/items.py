"""A benchmark's items: finding the question, the answers and the context among a record's fields."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from spanwise.storage.readers.formats.records import LeftOut
from spanwise.storage.readers.formats.table import CHAT_NAMES
from spanwise.storage.readers.formats.values import as_label, checked_text

Role = Literal["question", "choice", "answer", "context"]

# Names in lower case, with nothing but their letters and digits.
_NAMES: dict[Role, re.Pattern[str]] = {
    "question": re.compile(
        r"(question|sentence)\d?|\dstring|prompts?|problem(statement)?|query|instructions?|inputs?|goal|ctx|stem"
        r"|hypothesis|turns"
    ),
    "choice": re.compile(
        r"[a-j]|(choice|option|ending|sol|distractor|incorrectanswer)(s|\d|[a-j])?|answer[a-j\d]|mc\dtargets|targetscores"
    ),
    "answer": re.compile(
        r"(best|correct|gold)?answers?|(canonical)?solutions?|outputs?|response|targets?|completion|code"
    ),
    "context": re.compile(r"context|passage|article|paragraph|story|premise|support|system|test(list)?"),
}
_TEXT_KEYS = ("text", "content", "value", "aliases")  # Inside a field, they have its role.
_SPEAKERS: dict[str, Role] = {"user": "question", "human": "question", "assistant": "answer", "gpt": "answer"}
# An answer that only points to a choice.
_LETTER = re.compile(r"\s*\(?[A-J]\)?\s*")
_LABEL = re.compile(r"\s*\(?([A-J]|\d)\)?\s*")
_LONGEST_QUESTION = 200_000


class Field(NamedTuple):
    name: str  # Its place in the record, such as `choices.text[1]`.
    role: Role
    text: str


@dataclass(frozen=True)
class Item:
    dataset: str
    id: str
    fields: tuple[Field, ...]

    @property
    def question(self) -> str:
        """The texts of its question, a line apart."""
        return "\n".join(field.text for field in self.fields if field.role == "question")


def role_of(name: str) -> Role | None:
    """Return what a field of this name usually holds."""
    plain = "".join(filter(str.isalnum, name)).lower()
    return next((role for role, names in _NAMES.items() if names.fullmatch(plain)), None)


def usual_columns(names: Sequence[str]) -> dict[str, Role]:
    """Return those of a table's columns that have a role. Without a question, a text or a context stands for one."""
    roles: dict[str, Role] = {name: role for name in names if (role := _column_role(name))}
    if "question" not in roles.values():
        texts = [name for name in names if name.strip().lower() in _TEXT_KEYS[:2]]
        roles |= dict.fromkeys((texts or [name for name in roles if roles[name] == "context"])[:1], "question")
    return roles


def stated_columns(paths: Sequence[str]) -> dict[str, Role]:
    """Return the roles of the fields that a user has named. If none is known as a question, the first is one."""
    roles: dict[str, Role] = {}
    for path in paths:
        known = [role for name in path.split(".") if (role := _column_role(name))]
        roles[path] = known[-1] if known else "answer"
    return roles if "question" in roles.values() else roles | {paths[0]: "question"}


def fields_of(record: Mapping[str, Any], columns: Mapping[str, Role]) -> tuple[Field, ...]:
    """Return the texts in `columns`, which may be dotted. Raise `LeftOut` if there is no question."""
    fields = [field for path, role in columns.items() for field in _at(record, path, "", role) if field.text.strip()]
    label = _LABEL if any(field.role == "choice" for field in fields) else _LETTER
    fields = [field for field in fields if field.role != "answer" or not label.fullmatch(as_label(field.text))]
    asked = sum(len(field.text) for field in fields if field.role == "question")
    if not asked:
        raise LeftOut("empty")
    if asked > _LONGEST_QUESTION:
        raise ValueError(
            f"its question has {asked:,} characters, over the limit of {_LONGEST_QUESTION:,}. "
            "If the file is part of the corpus, put the pattern after --corpus in quotation marks"
        )
    return tuple(fields)


def _column_role(name: str) -> Role | None:
    return "question" if name.strip().lower() in CHAT_NAMES else role_of(name)


def _at(value: Any, path: str, place: str, role: Role) -> Iterator[Field]:
    if not path:
        yield from _within(value, place, role)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _at(each, path, f"{place}[{index}]", role)
    elif isinstance(value, Mapping):
        name, _, rest = (path, "", "") if path in value else path.partition(".")
        yield from _at(value.get(name), rest, f"{place}.{name}" if place else name, role)


def _within(value: Any, place: str, role: Role) -> Iterator[Field]:
    """Of an object, only the texts and the fields with usual names count, and not its labels or offsets."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _within(each, f"{place}[{index}]", role)
    elif isinstance(value, dict):
        if isinstance(speaker := value.get("role", value.get("from")), str):
            role = _SPEAKERS.get(speaker.lower(), "context")
        for name, each in value.items():
            if inner := role if name in _TEXT_KEYS else role_of(name):
                yield from _within(each, f"{place}.{name}", inner)
            elif role == "choice" and isinstance(each, int | float) and name not in ("label", "id"):
                yield Field(f"{place}.{name}", role, checked_text(name))  # The choices are the keys of their scores.
    elif isinstance(value, str | bytes):
        yield Field(place, role, checked_text(value if isinstance(value, str) else value.decode()))
    # True and False are labels, which a copy may spell in any way.
    elif isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
        yield Field(place, role, f"{value:.15g}")
