"""The clean copies of an audit: the benchmarks without their leaked items, and the corpus without what leaks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from spanwise.storage.errors import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.benchmarks.files import BenchmarkFile
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.workspace.commits import Output
from spanwise.storage.writers.benchmarks import copy_benchmark
from spanwise.storage.writers.records import Stretch, copy_without
from spanwise.tasks.audit.judging import LEAKS
from spanwise.tasks.audit.verdicts import LEAKED
from spanwise.tasks.rows import Rows, batches, grouped_by
from spanwise.workflows.audit.config import AuditConfig
from spanwise.workflows.engine.job import Job

_BYTES_A_CALL = 64 << 20
_BYTES_A_SECOND = 5e6  # Of a compressed file that is written again.


class CleanCopies:
    """Where each copy will go. That is checked before any work, and no input is ever written over."""

    def __init__(
        self,
        config: AuditConfig,
        benchmarks: Sequence[BenchmarkFile],
        corpus: Sequence[InputFile],
        others: Sequence[InputFile],
    ) -> None:
        self._config = config
        self._benchmarks = benchmarks
        self._benchmark_targets: dict[InputFile, Location] = {}
        self._corpus_targets: dict[InputFile, Location] = {}
        files = [each.file for each in benchmarks]
        if config.clean_benchmark:
            path = Location.parse(config.clean_benchmark)
            is_folder = len(files) > 1 or path.is_folder() or config.clean_benchmark.endswith("/")
            self._benchmark_targets = _in_folder(path, files, "--clean-benchmark") if is_folder else {files[0]: path}
        if config.clean_corpus:
            self._corpus_targets = _in_folder(Location.parse(config.clean_corpus), corpus, "--clean-corpus")

        taken = {file.location.resolved() for file in (*files, *corpus, *others)}
        folders = [Location.parse(path).resolved() for path in (*config.benchmarks, *config.corpus)]
        for target in (*self._benchmark_targets.values(), *self._corpus_targets.values()):
            real = target.resolved()
            if real in taken:
                raise InputError(f"a clean copy would replace {target}.\nName a new file or folder for it.")
            if inside := [folder for folder in folders if real.uri.startswith(f"{folder}/")]:
                raise InputError(f"{target} would become a part of the input {inside[0]}.\nName a place outside it.")
            taken.add(real)

    def write_benchmarks(self, job: Job, verdicts: Rows) -> str | None:
        """Write each benchmark without its leaked items, and return where. verdicts: the rows of `audit_items`."""
        if not self._config.clean_benchmark:
            return None
        leaked = {(row["dataset"], row["item"]) for row in verdicts if row["verdict"] in LEAKED}
        for each in self._benchmarks:
            dropped = {item for item in each.items if (item.dataset, item.id) in leaked}
            target = self._benchmark_targets[each.file]
            job.write(copy_benchmark, each, dropped, self._config.item_reading.encoding, target)
        return Location.parse(self._config.clean_benchmark).uri

    def write_corpus(self, job: Job, pieces: Sequence[Piece], judged: Sequence[Output]) -> str | None:
        """Have workers write each file without the documents that leak, and return their folder."""
        if not self._config.clean_corpus:
            return None
        sources = defaultdict(set)
        for output in judged:
            for leak in output.read_table(LEAKS).to_pylist():
                sources[leak["piece"]].add(leak["source"])
        copies = [
            (of_file[0], [_stretch(piece, sources[piece.key]) for piece in of_file], self._corpus_targets[file])
            for file, of_file in grouped_by(pieces, lambda piece: piece.file).items()
        ]
        calls = [partial(_copy, group) for group in batches(copies, _BYTES_A_CALL, lambda copy: copy[0].file.size)]
        seconds = sum(first.file.size for first, *_ in copies) / _BYTES_A_SECOND
        job.write(partial(job.map, "clean", calls, seconds=seconds))
        return Location.parse(self._config.clean_corpus).uri


def _in_folder(folder: Location, files: Sequence[InputFile], flag: str) -> dict[InputFile, Location]:
    if folder.is_file():
        raise InputError(f"{flag} needs a folder, but {folder} is a file.\nName a folder, which may be new.")
    return {file: folder / str(PurePosixPath(file.name).with_name(file.location.name)) for file in files}


def _stretch(piece: Piece, sources: set[str]) -> Stretch:
    numbers = {1 if piece.structure.layout == "file" else int(source.rpartition(":")[2]) for source in sources}
    return Stretch(piece.cut.stop - piece.cut.start, piece.cut.first_line, numbers)


def _copy(copies: Sequence[tuple[Piece, list[Stretch], Location]]) -> None:
    for first, stretches, target in copies:
        copy_without(first.file, first.structure.layout, first.options.encoding, stretches, target)
