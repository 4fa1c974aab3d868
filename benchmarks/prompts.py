"""Prompts of four kinds, from real text. A chat model gets a request, and any other a text to continue."""

import ast
import csv
import random
import re
from pathlib import Path

from spanwise.workflows.demo.inputs import standard_library

COPYING = ("editing", "summarising", "answering")


def make_prompts(data, count, chat, split="test"):
    """Return `count` prompts of each kind. Settings are chosen on `development`, which shares none with `test`."""
    makers = {"editing": _editing, "summarising": _summarising, "answering": _answering, "writing": _writing}
    prompts = {}
    for kind, maker in makers.items():
        pairs = list(maker(Path(data)))
        random.Random(0).shuffle(pairs)
        prompts[kind] = [request if chat else opening for request, opening in pairs[split == "test" :: 2][:count]]
    return prompts


def _editing(_):
    for file in standard_library()[:120]:
        source = file.read_text(errors="replace")
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef) and node.args.args and 8 <= node.end_lineno - node.lineno <= 20:
                code = ast.get_source_segment(source, node)
                old = node.args.args[0].arg
                if len(code) < 700 and len(re.findall(rf"\b{old}\b", code)) > 2:
                    change = f"the argument `{old}` renamed to `given_value`"
                    yield (
                        f"Rewrite this function with {change}. Change nothing else.\n\n```python\n{code}\n```",
                        f"{code}\n\nThe same function, with {change}:\n\ndef {node.name}(given_value",
                    )


def _summarising(data):
    for line in next(data.glob("corpus/wikitext-2-raw/*test*")).read_text().splitlines():
        if 1000 < len(line) < 1400:
            text = re.sub(r" @(.)@ ", r"\1", re.sub(r" ([,.;:)']|%)|(\() ", r"\1\2", line.strip()))
            yield f"Summarise this passage.\n\n{text}", f"{text}\n\nTL;DR:"


def _answering(data):
    """A passage is the sentence that answers a question of QNLI, among three that answer others."""
    with (data / "glue/QNLI/dev.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    rows = [row for row in rows if row["label"] == "entailment"]
    for number, start in enumerate(range(0, len(rows) - 4, 4)):
        passage = " ".join(r["sentence"] for r in rows[start : start + 4])
        question = rows[start + number % 4]["question"]
        yield (
            f"{passage}\n\nAnswer from the passage, in full sentences: {question}",
            f"{passage}\n\nQuestion: {question}\nAnswer:",
        )


def _writing(data):
    for book in sorted(data.glob("corpus/eval-books/*.txt")):
        for paragraph in book.read_text().split("\n\n"):
            if 120 < len(opening := " ".join(paragraph.split())) < 200:
                yield f"Write a long story that begins: {opening}", opening
