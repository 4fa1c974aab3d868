"""A billion tokens of distinct real text: the sources and manuals of Debian 12, as compressed JSONL.

    python -m benchmarks.debian_corpus FOLDER    # needs apt-get and dpkg-deb, and no root

Each UTF-8 file is a document. A file that repeats an earlier one is left out, but licences and generated code
repeat as they do in any collection of sources.
"""

import gzip
import hashlib
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import count
from pathlib import Path

import pyarrow as pa

PACKAGES = [
    "dict-gcide",
    "perl-doc",
    "postgresql-doc-15",
    "python3.11-doc",
    "erlang-src",
    "golang-1.19-src",
    "newlib-source",
    "libboost1.81-dev",
    "openjdk-17-source",
    "rust-src",
    "glibc-source",
    "binutils-source",
    "gdb-source",
    "gcc-12-source",
    "linux-source-6.1",
]
FILE_BYTES = 16 << 20
LARGEST_DOCUMENT_BYTES = 2 << 20


def unpacked(name: str, content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield a file, or else the files inside it."""
    if name.endswith((".tar", ".tar.xz", ".tar.gz")) and len(content) > LARGEST_DOCUMENT_BYTES:
        with tarfile.open(fileobj=BytesIO(content), mode="r|*") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                yield from unpacked(member.name, archive.extractfile(member).read())
    elif name.endswith("src.zip"):
        with zipfile.ZipFile(BytesIO(content)) as archive:
            yield from ((inner, archive.read(inner)) for inner in archive.namelist())
    elif name.endswith((".gz", ".dz")):
        with suppress(OSError, EOFError):
            yield name[:-3], gzip.decompress(content)
    else:
        yield name, content


def records(package: str, seen: set[bytes]) -> Iterator[bytes]:
    """Yield the package's new texts as lines of JSONL. A very long one is cut into several."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        files = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", *Path(folder).glob("*.deb")])
    for name, content in unpacked(f"{package}.tar", files):
        digest = hashlib.sha256(content).digest()
        if digest not in seen and b"\0" not in content:
            seen.add(digest)
            with suppress(UnicodeDecodeError):
                text = content.decode()
                for start in range(0, len(text), LARGEST_DOCUMENT_BYTES):
                    part = text[start : start + LARGEST_DOCUMENT_BYTES]
                    yield json.dumps({"id": f"{package}/{name}:{start}", "text": part}).encode() + b"\n"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    seen: set[bytes] = set()
    numbers = count()
    for package in PACKAGES:
        lines = records(package, seen)
        for first in lines:
            with pa.output_stream(folder / f"{next(numbers):04}-{package}.jsonl.zst") as file:
                written = file.write(first)
                while written < FILE_BYTES and (line := next(lines, None)):
                    written += file.write(line)
        print(package, file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
