"""Benchmarks with known leaks: copies of items, reformatted or edited, are planted in a real corpus."""

import gzip
import html
import json
import random
import re
import sysconfig
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION = (
    "Read the question below with care, think it through one step at a time, "
    "and then give only the final answer on a line of its own."
)


def rewrapped(text: str, _: random.Random) -> str:
    return textwrap.fill(" ".join(text.split()), 40)


def curly(text: str, _: random.Random) -> str:
    opened = re.sub(r"(?<!\S)'", "\u2018", re.sub(r'(?<!\S)"', "\u201c", text))
    return opened.replace('"', "\u201d").replace("'", "\u2019")


def edited(text: str, draw: random.Random) -> str:
    """One word in twenty is replaced, dropped or followed by another, at random places."""
    parts = re.split(r"(\w+)", text)
    places = range(1, len(parts), 2)
    for place in draw.sample(places, max(1, round(len(places) / 20))):
        parts[place] = draw.choice(["thing", "", f"{parts[place]} indeed"])
    return "".join(parts)


KINDS: dict[str, Callable[[str, random.Random], str]] = {
    "verbatim": lambda text, _: text,
    "re-wrapped": rewrapped,
    "upper case": lambda text, _: text.upper(),
    "curly quotes": curly,
    "JSON-escaped": lambda text, _: json.dumps(text),
    "HTML-escaped": lambda text, _: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "one word in twenty changed": edited,
    "the question alone": lambda text, _: text,
}
INEXACT = tuple(KINDS)[-2:]


@dataclass(frozen=True)
class Plant:
    item: str
    kind: str
    document: str
    text: str


def prose_items(books: Sequence[Path], count: int, draw: random.Random) -> list[dict[str, str]]:
    """Questions of 15 to 80 words and answers of 3 to 60, cut from books. No two overlap."""
    words = [word for book in books for word in book.read_text().split()[500:]]
    items = []
    for number, start in enumerate(draw.sample(range(0, len(words) - 150, 150), count)):
        middle = start + draw.randint(15, 80)
        answer = " ".join(words[middle + 10 :][: draw.randint(3, 60)])
        items.append({"id": f"prose-{number}", "question": " ".join(words[start:middle]), "answer": answer})
    return items


def code_items(human_eval: Path) -> list[dict[str, str]]:
    records = map(json.loads, gzip.decompress(human_eval.read_bytes()).splitlines())
    return [
        {"id": each["task_id"], "question": each["prompt"], "answer": each["canonical_solution"]} for each in records
    ]


def novel_documents(folder: Path, size: int = 8000) -> list[str]:
    lines = (line for file in sorted(folder.iterdir()) for line in gzip.decompress(file.read_bytes()).splitlines())
    novels = (json.loads(line)["text"] for line in lines)
    return [novel[start : start + size] for novel in novels for start in range(0, len(novel), size)]


def code_documents(packages: Sequence[str]) -> list[str]:
    folder = Path(sysconfig.get_path("purelib"))
    return [file.read_text() for name in packages for file in sorted((folder / name).rglob("*.py"))]


def plant(
    items: Sequence[dict[str, str]], kinds: Sequence[str], documents: list[str], draw: random.Random
) -> list[Plant]:
    """Put each item into one to three documents, in place. The kinds take turns."""
    plants = []
    inserted: dict[int, list[tuple[int, str]]] = {}
    for number, item in enumerate(items):
        kind = kinds[number % len(kinds)]
        text = item["question"] if kind == "the question alone" else f"{item['question']}\nAnswer: {item['answer']}"
        for holder in draw.sample(range(len(documents)), draw.randint(1, 3)):
            place = documents[holder].rfind("\n", 0, draw.randint(0, len(documents[holder]))) + 1
            plants.append(Plant(item["id"], kind, f"d{holder}", KINDS[kind](text, draw)))
            inserted.setdefault(holder, []).append((place, plants[-1].text))
    for holder, copies in inserted.items():
        for place, copy in sorted(copies, reverse=True):
            documents[holder] = f"{documents[holder][:place]}\n{copy}\n{documents[holder][place:]}"
    return plants


def write_records(file: Path, records: Sequence[dict[str, str]]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(json.dumps(record) + "\n" for record in records).encode()
    file.write_bytes(gzip.compress(data, 1) if file.suffix == ".gz" else data)
    return file


def write_corpus(folder: Path, documents: Sequence[str], files: int = 6) -> Path:
    records = [{"id": f"d{number}", "text": text} for number, text in enumerate(documents)]
    for number in range(files):
        write_records(folder / f"{number:02}.jsonl.gz", records[number::files])
    return folder
