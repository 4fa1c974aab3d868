"""The stages that every workflow over users' texts shares: surveying the files, and running units over pieces."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from spanwise.storage.keys import Algorithm, UnitKey, content_key, unit_key
from spanwise.storage.readers.corpus.pieces import Piece, stage
from spanwise.storage.readers.corpus.structure import preview, require_same_guess
from spanwise.storage.readers.corpus.survey import Survey, survey
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Attempt, Output, UnitStore
from spanwise.tasks.gim.ngram.texts import TOKENISING, TextsSummary, write_texts
from spanwise.tasks.gim.predict.typos import with_typos
from spanwise.tasks.models.bulk import fast_encoder
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit

READING = Algorithm("reading and cutting files", 2)

# The tokens in a unit that only tokenises.
PACK_TOKENS = 1_000_000

_LARGEST_PIECE_TOKENS = 16_000_000
_SMALL_FILE_BYTES = 1 << 20
# On one CPU, from the benchmark of the exact index. Compressed files are the slowest to read.
_BYTES_READ_A_SECOND = 20e6
_TOKENISED_A_SECOND = 4e6
_SECONDS_A_FILE = 0.005
# A worker holds a pack's text, its tokens and, in an index, their suffix array.
_WORKER_BYTES = 250 << 20
_BYTES_A_TOKEN = 30


class PackSummary(Protocol):
    """The summary of a unit that reads records."""

    @property
    def left_out(self) -> Mapping[str, int]:
        """How many records it did not use, by their reason."""


Summary = TypeVar("Summary", bound=PackSummary)


@dataclass(frozen=True)
class _Unreadable:
    unreadable: str


@dataclass(frozen=True)
class _Surveys:
    files: list[Survey | _Unreadable]


def find_texts(job: Job, arguments: Sequence[str], options: ReadOptions) -> list[InputFile]:
    """Return the files that `arguments` name, once their first records have been checked."""
    files = job.find_files(arguments)
    check_texts(job, files, options)
    return files


def check_texts(job: Job, files: Sequence[InputFile], options: ReadOptions) -> None:
    """Refuse a mistake in the first records of `files`, and say how they are read. This needs no model or cluster."""
    for summary in preview(files, options, job.warn) if files else ():
        job.report_input(summary)


def find_pieces(
    job: Job, files: Sequence[InputFile], options: ReadOptions, tokenizer: StoredTokenizer | None, tokens: int
) -> list[Piece]:
    """Cut `files` into pieces of about `tokens` tokens, and record them as the run's inputs.

    Without a `tokenizer`, a token is four characters.
    """
    surveys = survey_files(job, files, options, tokenizer, tokens)
    job.publish(
        INPUT_FILES,
        (
            {"path": file.location.uri, "bytes": file.size, "sha256": surveyed.sha256}
            for file, surveyed in surveys.items()
        ),
    )
    return [
        Piece(file, surveyed.structure, cut, options) for file, surveyed in surveys.items() for cut in surveyed.cuts
    ]


def survey_files(
    job: Job, files: Sequence[InputFile], options: ReadOptions, tokenizer: StoredTokenizer | None, tokens: int
) -> dict[InputFile, Survey]:
    """Survey each of `files` that can be read. Only those that have changed are read again."""
    if tokenizer:
        job.prepare_workers(partial(_load, tokenizer))
    tokens = min(tokens, _LARGEST_PIECE_TOKENS)
    settings = READING, options, tokenizer and tokenizer.identity, tokens
    units = [
        Unit(
            unit_key(settings, [file.version for file in batch]),
            partial(_survey, batch, options, tokenizer, tokens),
            _reading_seconds(batch),
        )
        for batch in file_batches(files, 256, _SMALL_FILE_BYTES)
    ]
    results = [result for output in job.compute("survey", units) for result in output.summary.files]
    surveys = {}
    for file, result in zip(files, results, strict=True):
        if isinstance(result, _Unreadable):
            job.warn(f"left out a file: {result.unreadable}")
        else:
            surveys[file] = result
    require_same_guess({file: surveyed.structure for file, surveyed in surveys.items()}, options)
    return surveys


def pack_key(settings: object, pieces: Sequence[Piece]) -> UnitKey:
    """Return the key of the unit that `compute_packs` makes of a pack."""
    return unit_key(READING, settings, pieces)


def compute_packs(
    job: Job,
    stage_name: str,
    packs: Sequence[Sequence[Piece]],
    work: Callable[[Sequence[Piece], Attempt], Summary],
    settings: Callable[[Sequence[Piece]], object],
    store: UnitStore | None = None,
    *,
    gpus: float | None = 0,
    memory: int = 0,
    actors: bool = False,
    tokens_a_second: float | None = None,
) -> list[Output[Summary]]:
    """Return the output of `work` on each pack of pieces. `settings` gives all else that decides a pack's output.

    memory: the bytes that `work` holds beside a pack's text and tokens.
    tokens_a_second: its speed on one CPU, if it is safe in threads.
    """
    store = store or job.workspace.units(stage_name)
    scratch = job.workspace.scratch(job.run_id)
    units = []
    staged = {}
    for pack in packs:
        pieces = [replace(piece, staged=scratch / piece.key) if piece.needs_staging else piece for piece in pack]
        key = pack_key(settings(pieces), pieces)
        units.append(Unit(key, partial(work, pieces), _tokens(pack) / tokens_a_second if tokens_a_second else math.inf))
        staged[key] = [piece for piece in pieces if piece.staged]

    # A compressed file cannot be entered in the middle, so one task unpacks the pieces that are needed from it.
    by_file: dict[InputFile, list[Piece]] = {}
    for unit in job.missing([unit for unit in units if staged[unit.key]], store):
        for piece in staged[unit.key]:
            by_file.setdefault(piece.file, []).append(piece)
    job.map("unpack", [partial(stage, pieces) for pieces in by_file.values()], seconds=_reading_seconds(by_file))

    memory += _WORKER_BYTES + _BYTES_A_TOKEN * max(map(_tokens, packs), default=0)
    outputs = job.compute(stage_name, units, store, gpus=gpus, memory=memory, actors=actors)
    job.leave_out(*(output.summary.left_out for output in outputs))
    return outputs


def tokenise(
    job: Job, packs: Sequence[Sequence[Piece]], tokenizer: StoredTokenizer, typos: float = 0, seed: int = 0
) -> list[Output[TextsSummary]]:
    """Store each pack's documents as tokens, with typos in that share of their words."""
    settings = TOKENISING, tokenizer.identity, (typos, seed) if typos else None
    work = partial(_tokenise, tokenizer, typos, seed)
    speed = None if typos else _TOKENISED_A_SECOND
    return compute_packs(job, "tokenise", packs, work, lambda _: settings, tokens_a_second=speed)


def run_name(files: Sequence[InputFile]) -> str:
    """Name a run after its data sets."""
    first, *others = dict.fromkeys(file.dataset for file in files)
    return f"{first} and {len(others)} more" if others else first


def file_batches(files: Sequence[InputFile], about: int, alone: float = math.inf) -> Iterator[list[InputFile]]:
    """Group files, `about` so many together, and end a group after one of over `alone` bytes.

    Their paths decide where a group ends, so a new file disturbs only its own group.
    """
    batch: list[InputFile] = []
    for file in files:
        batch.append(file)
        if file.size > alone or int(content_key(file.location.uri)[:8], 16) * about < 16**8:
            yield batch
            batch = []
    if batch:
        yield batch


def _tokens(pack: Sequence[Piece]) -> int:
    return sum(piece.cut.tokens for piece in pack)


def _reading_seconds(files: Iterable[InputFile]) -> float:
    return sum(_SECONDS_A_FILE + file.size / _BYTES_READ_A_SECOND for file in files)


def _tokenise(
    tokenizer: StoredTokenizer, typos: float, seed: int, pieces: Sequence[Piece], attempt: Attempt
) -> TextsSummary:
    edit = partial(with_typos, typos, seed) if typos else None
    return write_texts(attempt, pieces, tokenizer.load(), edit).summary


def _load(tokenizer: StoredTokenizer) -> None:
    fast_encoder(tokenizer.load())
    tokenizer.load().decode([0])


def _token_counter(stored: StoredTokenizer | None) -> Callable[[str], int]:
    if not stored:
        return lambda text: len(text) // 4
    tokenizer = stored.load()
    encode = fast_encoder(tokenizer) or (lambda text: tokenizer.encode(text).ids)
    return lambda text: len(encode(text))


def _survey(
    files: Sequence[InputFile], options: ReadOptions, stored: StoredTokenizer | None, tokens: int, _: Attempt
) -> _Surveys:
    count_tokens = _token_counter(stored)
    surveys: list[Survey | _Unreadable] = []
    for file in files:
        try:
            surveys.append(survey(file, options, tokens, count_tokens))
        except UnreadableFileError as error:
            if not options.skip_bad_records:
                raise
            surveys.append(_Unreadable(str(error).partition("\n")[0]))
    return _Surveys(surveys)
