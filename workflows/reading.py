"""The stages that every workflow over users' texts shares: surveying the files, and running units over pieces."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

from spanwise.storage.hashing import content_key
from spanwise.storage.readers.corpus.pieces import Cut, Piece, Structure, stage
from spanwise.storage.readers.corpus.survey import Survey, survey
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.readers.formats.streams import UnreadableFileError
from spanwise.storage.results.tables import INPUT_FILES
from spanwise.storage.workspace.commits import Attempt, Output, Summary, UnitStore
from spanwise.tasks.gim.ngram import texts
from spanwise.tasks.gim.predict.typos import with_typos
from spanwise.tasks.models.bulk import fast_encoder
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.workflows.engine.job import Job, Unit

# Raise this whenever the same file would be read or cut otherwise.
READER_VERSION = 1

# The tokens in a unit that only tokenises.
PACK_TOKENS = 1_000_000

_LARGEST_PIECE_TOKENS = 16_000_000
_SMALL_FILE_BYTES = 1 << 20


def find_pieces(
    job: Job, files: Sequence[InputFile], options: ReadOptions, tokenizer: StoredTokenizer, tokens: int
) -> list[Piece]:
    """Cut `files` into pieces of about `tokens` tokens, and record them as the run's inputs."""
    surveys = survey_files(job, files, options, tokenizer, tokens)
    job.publish(
        INPUT_FILES,
        ({"path": file.location.uri, "bytes": file.size, "sha256": found.sha256} for file, found in surveys.items()),
    )
    return [Piece(file, found.structure, cut, options) for file, found in surveys.items() for cut in found.cuts]


def survey_files(
    job: Job, files: Sequence[InputFile], options: ReadOptions, tokenizer: StoredTokenizer, tokens: int
) -> dict[InputFile, Survey]:
    """Survey each of `files` that can be read. Only those that have changed are read again."""
    job.prepare_workers(partial(_load, tokenizer))
    tokens = min(tokens, _LARGEST_PIECE_TOKENS)
    settings = READER_VERSION, asdict(options), tokenizer.identity.key, tokens
    units = [
        Unit(
            content_key(settings, [file.version for file in batch]),
            partial(_survey, batch, options, tokenizer, tokens),
        )
        for batch in file_batches(files, 256, _SMALL_FILE_BYTES)
    ]
    surveys = {}
    for file, found in zip(
        files, (found for output in job.compute("survey", units) for found in output.summary["files"]), strict=True
    ):
        if "unreadable" in found:
            job.warn(f"left out a file: {found['unreadable']}")
        else:
            surveys[file] = Survey(
                Structure(**found["structure"]), [Cut(**cut) for cut in found["cuts"]], found["sha256"]
            )
    return surveys


def compute_packs(
    job: Job,
    stage_name: str,
    packs: Sequence[Sequence[Piece]],
    work: Callable[[Sequence[Piece], Attempt], Summary],
    settings: Callable[[Sequence[Piece]], object],
    store: UnitStore | None = None,
    *,
    gpus: float | None = 0,
    actors: bool = False,
) -> list[Output]:
    """Run `work` on each pack of pieces. `settings` gives all else that decides a pack's output."""
    store = store or job.workspace.units(stage_name)
    scratch = job.workspace.scratch(job.run_id)
    units, staged = [], {}
    for pack in packs:
        pieces = [replace(piece, staged=scratch / piece.key) if piece.needs_staging else piece for piece in pack]
        key = content_key(READER_VERSION, settings(pieces), [piece.key for piece in pieces])
        units.append(Unit(key, partial(work, pieces)))
        staged[key] = [piece for piece in pieces if piece.staged]

    # A compressed file cannot be entered in the middle, so one task unpacks the pieces that are needed from it.
    by_file: dict[InputFile, list[Piece]] = {}
    for unit in job.missing([unit for unit in units if staged[unit.key]], store):
        for piece in staged[unit.key]:
            by_file.setdefault(piece.file, []).append(piece)
    job.map("unpack", [partial(stage, pieces) for pieces in by_file.values()])

    outputs = job.compute(stage_name, units, store, gpus=gpus, actors=actors)
    report_left_out(job, outputs)
    return outputs


def tokenise(
    job: Job, packs: Sequence[Sequence[Piece]], tokenizer: StoredTokenizer, typos: float = 0, seed: int = 0
) -> list[Output]:
    """Store each pack's documents as tokens, with typos in that share of their words."""
    settings = texts.ALGORITHM_VERSION, tokenizer.identity.key, (typos, seed) if typos else None
    return compute_packs(job, "tokenise", packs, partial(_tokenise, tokenizer, typos, seed), lambda _: settings)


def run_name(files: Sequence[InputFile]) -> str:
    """Name a run after its data sets."""
    first, *others = dict.fromkeys(file.dataset for file in files)
    return f"{first} and {len(others)} more" if others else first


def report_left_out(job: Job, outputs: Iterable[Output]) -> None:
    count_left_out(job, sum((Counter(output.summary["left_out"]) for output in outputs), Counter[str]()))


def count_left_out(job: Job, more: Counter[str]) -> None:
    left_out = more + Counter(job.summary.get("left_out"))
    job.summary["left_out"] = dict(left_out)
    if left_out["bad"]:
        job.warn(f"bad records left out: {left_out['bad']:,}. Run without --skip-bad-records to see the first.")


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


def _tokenise(
    tokenizer: StoredTokenizer, typos: float, seed: int, pieces: Sequence[Piece], attempt: Attempt
) -> Summary:
    edit = partial(with_typos, typos, seed) if typos else None
    return texts.write_texts(attempt, pieces, tokenizer.load(), edit).summary


def _load(tokenizer: StoredTokenizer) -> None:
    fast_encoder(tokenizer.load())
    tokenizer.load().decode([0])


def _survey(
    files: Sequence[InputFile], options: ReadOptions, stored: StoredTokenizer, tokens: int, _: Attempt
) -> Summary:
    tokenizer = stored.load()
    encode = fast_encoder(tokenizer) or (lambda text: tokenizer.encode(text).ids)
    surveys = []
    for file in files:
        try:
            surveys.append(asdict(survey(file, options, tokens, lambda text: len(encode(text)))))
        except UnreadableFileError as error:
            if not options.skip_bad_records:
                raise
            surveys.append({"unreadable": str(error).partition("\n")[0]})
    return {"files": surveys}
