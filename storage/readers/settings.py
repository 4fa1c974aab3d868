"""Settings as YAML. Every scalar is read as text, so `name: 2024` and `name: no` mean what they would as flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location

_LARGEST_BYTES = 64 << 20


class Settings(dict[str, Any]):
    """A mapping that knows the line of each key, and the keys that the file gave twice."""

    lines: dict[str, int]
    repeated: list[str]

    def with_underscores(self) -> dict[str, Any]:
        """Return the settings with `max_tokens` for `max-tokens`."""
        return {key.replace("-", "_"): value for key, value in self.items()}


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        settings = Settings()
        settings.lines = {}
        settings.repeated = []
        for key_node, value_node in node.value:
            key = str(self.construct_scalar(key_node))
            settings.repeated += [key] * (key in settings.lines)
            settings.lines[key] = key_node.start_mark.line + 1
            if value_node.value not in ("", "null", "~") or getattr(value_node, "style", None):
                settings[key] = self.construct_object(value_node, deep=True)
        return settings


def read_settings(path: str) -> Settings:
    """Return the mapping in a YAML file."""
    file = Location.parse(path)
    try:
        with Path(file.path).open("rb") if file.is_local else file.open() as stream:  # It may be a pipe.
            if len(content := stream.read(_LARGEST_BYTES + 1)) > _LARGEST_BYTES:
                raise OSError(f"it has over {_LARGEST_BYTES >> 20} MiB")
        values = yaml.load(content, _Loader) or yaml.load("{}", _Loader)
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as YAML: {error}\nFix the file, or check its path.") from None
    if not isinstance(values, Settings):
        raise InputError(f"{path} does not map settings to values.\nWrite one `setting: value` a line.")
    return values


def as_yaml(values: Mapping[str, Any]) -> str:
    """Return the YAML from which `read_settings` gives `values`."""
    given = {key: value for key, value in values.items() if value is not None}
    return yaml.safe_dump(given, default_style='"', sort_keys=False)
