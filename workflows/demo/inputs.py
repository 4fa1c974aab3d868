"""The tour's inputs, made from the running Python's standard library. Only the BOLD is simulated."""

import ast
import io
import json
import keyword
import os
import random
import re
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.layout import MARKER_FILE

HELD_OUT = ("calendar.py", "fractions.py", "textwrap.py")
PACKAGES = ("asyncio", "email", "logging")
STORIES = tuple(f"page{number}" for number in range(1, 7))

# Tests, installed packages, and tables that a program wrote.
_NOT_THE_LIBRARY = {"test", "tests", "idle_test", "site-packages", "dist-packages", "encodings", "pydoc_data"}
_WORDS_IN_A_VOLUME = 4
_VOXELS = 40


def library(*parts: str) -> Path:
    """Return a path in the running Python's standard library."""
    return Path(sysconfig.get_path("stdlib"), *parts)


def standard_library() -> list[Path]:
    """Return the standard library's modules, less its tests and its generated tables."""
    files = []
    for folder, inner, names in os.walk(library()):
        inner[:] = sorted(set(inner) - _NOT_THE_LIBRARY)
        files += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    return files


def write_inputs(folder: Location, corpus: Sequence[Path]) -> None:
    """Splits go by file, so that nothing of a scored module is trained on. Unchanged files are left as they are."""
    modules = corpus[:240]
    held_out = [library(name) for name in HELD_OUT]
    prompts = ({"prompt": f"{code}\n\n{code.partition('(')[0]}_again("} for code in _short_functions(held_out))
    files = {
        "prompts.jsonl": _jsonl(prompts),
        "exercises.jsonl": _jsonl([*_exercises(held_out, 30), *_exercises(modules[:8], 10)]),
        "docstrings/train.jsonl": _jsonl(_docstring_pairs([file for n, file in enumerate(modules) if n % 4], 1200)),
        "docstrings/dev.jsonl": _jsonl(_docstring_pairs(modules[::4], 200)),
        MARKER_FILE: b"",
        "new-lines.jsonl": _jsonl({"text": line["text"]} for line in _labelled_lines(held_out, 100)),
    }
    for number, (split, count) in enumerate({"train": 500, "dev": 250, "test": 250}.items()):
        files[f"lines/{split}.jsonl"] = _jsonl(_labelled_lines(modules[number::3][:25], count))
    for package in PACKAGES:
        files[f"packages/{package}.txt"] = "\n\n".join(_docstrings(sorted(library(package).glob("*.py")))).encode()
    for name, content in (files | dict(_simulated_listening())).items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != content:
            (folder / name).write_bytes(content)


def _jsonl(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _source(file: Path) -> str:
    with tokenize.open(file) as opened:
        return opened.read()


def _functions(files: Iterable[Path]) -> Iterator[ast.FunctionDef]:
    return (node for file in files for node in ast.walk(ast.parse(_source(file))) if isinstance(node, ast.FunctionDef))


def _docstrings(files: Iterable[Path]) -> Iterator[str]:
    return filter(None, map(ast.get_docstring, _functions(files)))


def _short_functions(files: Sequence[Path]) -> list[str]:
    return [code for code in map(ast.unparse, _functions(files)) if 200 < len(code) < 400][:6]


def _exercises(files: Sequence[Path], count: int) -> list[dict[str, str]]:
    """Write a function, given its docstring. The solutions are laid out anew, and have lost their comments."""
    documented = [(node, text) for node in _functions(files) if len(text := ast.get_docstring(node) or "") > 100]
    return [
        {"id": node.name, "prompt": text, "solution": "\n".join(map(ast.unparse, node.body[1:]))}
        for node, text in documented[:count]
    ]


def _docstring_pairs(files: Sequence[Path], count: int) -> Iterator[dict[str, Any]]:
    """Does a docstring's first line belong to this function? Every second one is another function's."""
    documented = [(node, text.partition("\n")[0]) for node in _functions(files) if (text := ast.get_docstring(node))]
    random.Random(0).shuffle(documented)
    for number, (node, text) in enumerate(documented[:count]):
        signature = f"{node.name}({', '.join(argument.arg for argument in node.args.args[:4])})".replace("_", " ")
        shown = documented[number - 1][1] if number % 2 else text
        yield {"sentence1": signature, "sentence2": shown, "label": 1 - number % 2}


def _labelled_lines(files: Sequence[Path], count: int) -> Iterator[dict[str, Any]]:
    """Lines of code, with the spans that Python's own tokenizer finds."""
    lines: dict[str, set[tuple[int, int, str]]] = {}
    for file in files:
        for token in tokenize.generate_tokens(io.StringIO(_source(file)).readline):
            text = token.line.strip()
            indent = len(token.line) - len(token.line.lstrip())
            label = {tokenize.NUMBER: "number", tokenize.STRING: "string", tokenize.COMMENT: "comment"}.get(token.type)
            if 12 < len(text) < 80 and "\n" not in text and token.start[0] == token.end[0]:
                spans = lines.setdefault(text, set())
                if label := label or ("keyword" if keyword.iskeyword(token.string) else None):
                    spans.add((token.start[1] - indent, min(token.end[1] - indent, len(text)), label))
    for text in random.Random(0).sample(sorted(lines), min(count, len(lines))):
        yield {"text": text, "spans": sorted(lines[text])}


def _simulated_listening() -> Iterator[tuple[str, bytes]]:
    """Pages of Python's own manual, read aloud to a simulated brain whose voxels each follow a few common words."""
    from pydoc_data.topics import topics

    common = ["the", "is", "a", "of", "in", "and", "to", "an"]
    generator = np.random.default_rng(0)
    tuning = generator.normal(size=(len(common), _VOXELS)) * np.linspace(0, 1, _VOXELS)
    for story, text in zip(STORIES, sorted(topics.values(), key=len)[-len(STORIES) :], strict=True):
        words = re.findall(r"[a-z]+", text.lower())[: 200 * _WORDS_IN_A_VOLUME]
        volumes = [words[start : start + _WORDS_IN_A_VOLUME] for start in range(0, len(words), _WORDS_IN_A_VOLUME)]
        neural = np.array([[in_volume.count(word) for word in common] for in_volume in volumes]) @ tuning
        slow = np.apply_along_axis(np.convolve, 0, neural, [0, 0.3, 1, 0.7, 0.2])[: len(volumes)]
        np.save(stored := io.BytesIO(), (slow + generator.normal(size=slow.shape)).astype(np.float32))
        yield f"simulated-brain/{story}.npy", stored.getvalue()
        rows = "".join(f"{row}\t{' '.join(in_volume)}\n" for row, in_volume in enumerate(volumes))
        yield f"words/{story}.tsv", f"row\ttext\n{rows}".encode()
