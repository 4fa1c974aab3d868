"""The texts of the prediction study: what is trained on, what settings are chosen on, and what is scored."""

import gzip
import json
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from spanwise.workflows.demo.inputs import standard_library

POSITIONS = 30_720

_CODE = {
    "validation": ("argparse", "pdb", "subprocess", "smtplib", "shutil", "statistics"),
    "test": ("calendar", "configparser", "difflib", "ftplib", "ipaddress", "pickle", "tarfile", "threading"),
}


@dataclass(frozen=True)
class Splits:
    reference: list[Path]
    training: list[Path]  # The reference less its last file, whose novels are for validation.
    smaller: dict[str, Path]  # The openings of the training novels: a hundredth and a tenth of the reference's size.
    training_code: list[Path]
    validation: list[Path]
    test: list[Path]


def prepare(corpus: Path, folder: Path) -> Splits:
    reference = sorted((corpus / "reference").glob("*.jsonl.gz"))
    training = [book for file in reference[:-1] for book in _books(file)]
    left_out = _books(reference[-1])
    novels = {
        "validation": {book["id"]: book["text"] for book in left_out[::3]},
        "test": {file.stem: file.read_text() for file in sorted((corpus / "eval-books").glob("*.txt"))},
    }
    library = Path(sysconfig.get_path("stdlib"))
    sets = {}
    for split, wiki in (("validation", "wiki.valid.raw"), ("test", "wiki.test.raw")):
        code = {name: (library / f"{name}.py").read_text() for name in _CODE[split]}
        sets[split] = [
            _write(folder / split / "books.jsonl", _excerpts(novels[split], 4.2)),
            _write(folder / split / "wikitext.jsonl", {wiki: (corpus / "wikitext-2-raw" / wiki).read_text()}),
            _write(folder / split / "code.jsonl", _excerpts(code, 2.3)),
        ]
    size = sum(len(book["text"]) for book in training + left_out) // len(training)
    smaller = {
        name: _write(folder / f"{name}.jsonl", {book["id"]: book["text"][: size // part] for book in training})
        for name, part in (("hundredth", 100), ("tenth", 10))
    }
    held_out = {library / f"{name}.py" for names in _CODE.values() for name in names}
    code_files = [file for file in standard_library() if file not in held_out]
    return Splits(reference, reference[:-1], smaller, code_files, sets["validation"], sets["test"])


def _books(file: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]


def _excerpts(texts: dict[str, str], characters_a_token: float) -> dict[str, str]:
    """Take an equal part of each text, from the first line after its first tenth, to make up the positions."""
    size = round(1.05 * POSITIONS * characters_a_token / len(texts))
    return {name: text[text.index("\n", len(text) // 10) + 1 :][:size] for name, text in texts.items()}


def _write(file: Path, texts: dict[str, str]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in texts.items()))
    return file
