"""The texts of the prediction study: what is trained on, what settings are chosen on, and what is scored."""

import gzip
import json
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from spanwise.workflows.demo.inputs import standard_library

POSITIONS = 30_720
PROSE_POSITIONS = 8192

_CODE = {
    "fitting": ("aifc", "datetime", "doctest", "imaplib", "inspect", "mailbox", "optparse", "pathlib", "zipfile"),
    "validation": ("argparse", "pdb", "subprocess", "smtplib", "shutil", "statistics"),
    "test": ("calendar", "configparser", "difflib", "ftplib", "ipaddress", "pickle", "tarfile", "threading"),
}
# The gate is fitted on no essay, and scripture is in no split but the last.
_PROSE = {
    "fitting": {"epic": ("iliad/butler.txt", "iliad/pope.txt")},
    "validation": {
        "epic": ("iliad/buckley.txt", "iliad/chapman.txt"),
        "essays": ("secB1.md.gz", "secD1.md.gz"),
    },
    "test": {
        "epic": ("iliad/lang-leaf-myers.txt", "iliad/derby.txt"),
        "essays": ("secE1.md.gz", "secI1.md.gz"),
        "scripture": ("bible/web.txt",),
    },
}


@dataclass(frozen=True)
class Splits:
    reference: list[Path]
    training: list[Path]  # The reference less its last file, whose novels are for validation.
    smaller: dict[str, Path]  # The openings of the training novels: a hundredth and a tenth of the reference's size.
    training_code: list[Path]
    fitting_code: list[Path]  # The modules among those that the gate is fitted on.
    fitting: list[Path]  # What the default gate is fitted on.
    validation: list[Path]
    test: list[Path]
    validation_prose: list[Path]  # Further kinds of prose.
    test_prose: list[Path]
    long: list[Path]  # Test texts of one long document each.


def prepare(corpus: Path, folder: Path, essays: Path | None = None) -> Splits:
    """Write the splits to `folder`. Without `essays`, they have no further kinds of prose."""
    reference = sorted((corpus / "reference").glob("*.jsonl.gz"))
    training = [book for file in reference[:-1] for book in _books(file)]
    left_out = _books(reference[-1])
    novels = {
        "fitting": {book["id"]: book["text"] for book in left_out[1::3] + left_out[2::3]},
        "validation": {book["id"]: book["text"] for book in left_out[::3]},
        "test": {file.stem: file.read_text() for file in sorted((corpus / "eval-books").glob("*.txt"))},
    }
    library = Path(sysconfig.get_path("stdlib"))
    valid, test = ((corpus / "wikitext-2-raw" / f"wiki.{part}.raw").read_text() for part in ("valid", "test"))
    wikis = {  # Only the start of the validation file is scored.
        "fitting": _excerpts(
            {f"wiki.valid.raw, part {part}": valid[part * len(valid) // 9 :] for part in range(2, 8)}, 4.4
        ),
        "validation": {"wiki.valid.raw": valid},
        "test": {"wiki.test.raw": test},
    }
    sets = {}
    for split, wiki in wikis.items():
        code = {name: (library / f"{name}.py").read_text() for name in _CODE[split]}
        sets[split] = [
            _write(folder / split / "books.jsonl", _excerpts(novels[split], 4.2)),
            _write(folder / split / "wikitext.jsonl", wiki),
            _write(folder / split / "code.jsonl", _excerpts(code, 2.3)),
        ]
    size = sum(len(book["text"]) for book in training + left_out) // len(training)
    smaller = {
        name: _write(folder / f"{name}.jsonl", {book["id"]: book["text"][: size // part] for book in training})
        for name, part in (("hundredth", 100), ("tenth", 10))
    }
    held_out = {library / f"{name}.py" for split in ("validation", "test") for name in _CODE[split]}
    code_files = [file for file in standard_library() if file not in held_out]
    prose = _prose(corpus.parent / "translations", essays, folder) if essays else {split: [] for split in _PROSE}
    long = {
        "books": _excerpts({"frankenstein": novels["test"]["shelley-frankenstein"]}, 4.2),
        "wikitext": wikis["test"],
        "code": _excerpts({"tarfile": (library / "tarfile.py").read_text()}, 2.3),
    }
    return Splits(
        reference=reference,
        training=reference[:-1],
        smaller=smaller,
        training_code=code_files,
        fitting_code=[library / f"{name}.py" for name in _CODE["fitting"]],
        fitting=sets["fitting"] + prose["fitting"],
        validation=sets["validation"],
        test=sets["test"],
        validation_prose=prose["validation"],
        test_prose=prose["test"],
        long=[_write(folder / "long" / f"{kind}.jsonl", texts) for kind, texts in long.items()],
    )


def _prose(translations: Path, essays: Path, folder: Path) -> dict[str, list[Path]]:
    """Write further kinds of prose, and return each split's files. `essays` is from Debian's package `anarchism`."""

    def read(name: str) -> str:
        if name.endswith(".gz"):
            return gzip.decompress((essays / name).read_bytes()).decode()
        return (translations / name).read_text()

    return {
        split: [
            _write(
                folder / split / f"{kind}.jsonl", _excerpts({name: read(name) for name in names}, 4, PROSE_POSITIONS)
            )
            for kind, names in kinds.items()
        ]
        for split, kinds in _PROSE.items()
    }


def _books(file: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]


def _excerpts(texts: dict[str, str], characters_a_token: float, positions: int = POSITIONS) -> dict[str, str]:
    """Take an equal part of each text, from the first line after its first tenth, to make up the positions."""
    size = round(1.05 * positions * characters_a_token / len(texts))
    return {name: text[text.index("\n", len(text) // 10) + 1 :][:size] for name, text in texts.items()}


def _write(file: Path, texts: dict[str, str]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in texts.items()))
    return file
