"""Configs. One class gives a command's flags, its YAML keys and its Python arguments."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from spanwise.storage.errors import InputError, suggest

Item = TypeVar("Item")
Record = TypeVar("Record")

_WITH_SCALE = re.compile(r"(\d+(?:\.\d+)?)([kmbg]|e\d{1,2})", re.IGNORECASE)
_SCALES = {"k": "e3", "m": "e6", "b": "e9", "g": "e9"}


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike | int | float) else value


def _split(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else _listed(value)


def _scaled(value: Any) -> Any:
    match = _WITH_SCALE.fullmatch(value) if isinstance(value, str) else None
    return round(float(match[1] + _SCALES.get(match[2].lower(), match[2]))) if match else value


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not valid UTF-8") from None
    return text


Text = Annotated[str, AfterValidator(_unicode)]
# A path that may also be a name, such as a model's; and one of data, which `submit` may copy to the cluster.
PATH = BeforeValidator(_path)
_DATA = "data"
PathText = Annotated[Text, PATH]
DataPath = Annotated[PathText, _DATA]
# From Python, a list of data paths may also be texts or tables in memory: see `in_memory.py`.
Paths = Annotated[list[DataPath], BeforeValidator(_listed), Field(min_length=1)]
SCALED = BeforeValidator(_scaled)
# A positive number that may be written as 500k, 10M or 1e9.
Amount = Annotated[int, SCALED, Field(gt=0, lt=1 << 62)]

COMMA_SEPARATED = BeforeValidator(_split)
VERBATIM = BeforeValidator(_listed)  # For a list whose items may hold commas or end in spaces.
ADDED = "added"  # For a setting that came after a release. At its default, it leaves a run's `config_key` as it was.
WITHOUT_REPEATS = AfterValidator(lambda items: list(dict.fromkeys(items)))
Listed = Annotated[list[Item], COMMA_SEPARATED]
Distinct = Annotated[list[Item], COMMA_SEPARATED, WITHOUT_REPEATS]

Names = Distinct[Text]
Rates = Annotated[Distinct[Annotated[float, Field(gt=0)]], Field(min_length=1)]

CLUSTER = "A Ray cluster, as HOST:PORT or auto"


class Config(BaseModel):
    """The settings of any command."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    # The fields that are given without a flag, in order.
    arguments: ClassVar[tuple[str, ...]] = ()
    # The fields for which an empty text in YAML is a value, and not a way to leave them out.
    may_be_empty: ClassVar[tuple[str, ...]] = ()

    # The fields that name a file for the command to write.
    outputs: ClassVar[tuple[str, ...]] = ()

    workspace: PathText | None = Field(
        None, description="A folder or s3:// URI. Default: SPANWISE_WORKSPACE, else ./spanwise-workspace."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Return the config with these values, or report every mistake in them at once."""
        try:
            # A setting that is a word of Python's, such as `and`, is a field with an underscore at its end.
            return cls.model_validate({f"{k}_" if f"{k}_" in cls.model_fields else k: v for k, v in values.items()})
        except ValidationError as error:
            raise InputError("\n".join(dict.fromkeys(cls._explain(problem) for problem in error.errors()))) from None

    @classmethod
    def options(cls) -> list[str]:
        """Return the keys that are not arguments, the command's own before those that it shares."""
        declared = [vars(owner).get("__annotations__", {}) for owner in cls.__mro__]
        keys = dict.fromkeys(key for annotations in declared for key in annotations if key in cls.model_fields)
        return [key for key in keys if key not in cls.arguments]

    @classmethod
    def takes_many(cls, key: str) -> bool:
        """Return whether a setting is a list."""
        return get_origin(cls.model_fields[key].annotation) is list

    @classmethod
    def takes_data(cls, key: str) -> bool:
        """Return whether a setting is a list of data paths, for which a program may pass texts or tables."""
        field = cls.model_fields.get(key)
        parts = [field.annotation, *_parts(field.annotation)] if field else []
        return _DATA in parts and list in map(get_origin, parts)

    def relocated(self, place: Callable[[str, bool], str]) -> dict[str, Any]:
        """Return the settings that were given, with each path replaced by `place(path, whether it is data)`."""
        values = self.model_dump(exclude_unset=True, exclude_none=True)
        for key, value in values.items():
            field = type(self).model_fields[key]
            marks = [*field.metadata, *_parts(field.annotation)]
            if PATH in marks and key != "workspace":
                paths = [place(path, _DATA in marks) for path in _listed(value)]
                values[key] = paths if isinstance(value, list) else paths[0]
        return values

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        message = str(problem["msg"]).removeprefix("Value error, ")
        if not problem["loc"]:
            return message
        key = str(problem["loc"][0])
        label = key.upper() if key in cls.arguments else flag(key)
        if problem["type"] in ("extra_forbidden", "invalid_key"):
            return f"there is no setting {key!r}. {suggest(key, cls.model_fields)}"
        if problem["type"] in ("missing", "too_short"):
            return f"{label} is needed. {cls.model_fields[key].description}"
        return f"{label} cannot be {problem['input']!r:.80}: {message[0].lower()}{message[1:]}"

    def fill(self, record: type[Record], **others: Any) -> Record:
        """Return the dataclass `record`, with `others` and with each setting that is named as one of its fields."""
        names = [field.name for field in fields(cast(Any, record)) if field.name in type(self).model_fields]
        return record(**{name: getattr(self, name) for name in names} | others)


class WorkflowConfig(Config):
    """The settings of any command that runs on Ray."""

    address: Text | None = Field(None, description=f"{CLUSTER}. Default: RAY_ADDRESS, else an embedded one.")
    workers: int | None = Field(None, gt=0, description="How many units run at once. Default: one for each CPU.")
    dry_run: bool = Field(False, description="Show how the input is read and what is left to do, and write nothing.")

    @property
    def wants_report(self) -> bool:
        """Whether the run's report is written as soon as it has finished."""
        return False

    def result_settings(self) -> dict[str, Any]:
        """Return the settings that can affect results: all but where the work runs."""
        declared = type(self).model_fields.items()
        unused = {key for key, field in declared if ADDED in field.metadata and getattr(self, key) == field.default}
        return self.model_dump(mode="json", exclude={*WorkflowConfig.model_fields, "gpus", "train_workers", *unused})


def _parts(annotation: Any) -> list[Any]:
    return [part for inner in get_args(annotation) for part in (inner, *_parts(inner))]


def flag(key: str) -> str:
    """Return a setting's flag: `--max-tokens` for `max_tokens`, and `--and` for `and_`."""
    return "--" + key.rstrip("_").replace("_", "-")
