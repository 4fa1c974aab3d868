"""Lists and objects in a cell of a table: as JSON, or as pandas prints Python's and NumPy's."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?""")
# NumPy names its types, as in `array([1, 2], dtype=int32)`, and may part items by space alone, as in `[1 2]`.
_NUMPY = re.compile(
    rf"(?P<string>{_STRING.pattern})|\b(array|np\.\w+)(?=\()|,\s*+dtype=[^)]*"
    r"""|(?<=[\w.'")\]}])(?P<gap>\s++)(?![)\]},:])"""
)
_MOST_SYNTAX = 1 << 20  # Characters outside strings. Python's parser takes a hundred times as many bytes.


def as_nested(value: Any) -> Any:
    """Return the list or the object that a text spells out, or else the value itself."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(_STRING.sub("", text)) > _MOST_SYNTAX:
        return value
    source = _NUMPY.sub(lambda match: "," if match["gap"] else match["string"] or "", text)
    unparsable = suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with unparsable, warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
        # Through JSON, tuples become lists, and the `...` of an array that NumPy has cut short is refused.
        return json.loads(json.dumps(ast.literal_eval(source)))
    return value
