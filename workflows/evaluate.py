"""`evaluate`: score next-token prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import accumulate

from spanwise.storage.commits import Attempt, Output, Summary
from spanwise.storage.corpus.files import InputFile, find_files
from spanwise.storage.corpus.packing import pack
from spanwise.storage.corpus.pieces import Piece
from spanwise.storage.errors import InputError
from spanwise.storage.hashing import content_key
from spanwise.storage.results.schemas import LM_MATCH_LENGTHS, LM_SCORES, LM_SOURCES, PREDICTIONS
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.ngram import texts
from spanwise.tasks.predict import figures, scoring
from spanwise.tasks.predict.scoring import Assignment
from spanwise.tasks.predict.sources import Sources
from spanwise.tasks.predict.tallies import Scores, summarise
from spanwise.workflows.configs import EvaluateConfig
from spanwise.workflows.engine.job import Job, Unit
from spanwise.workflows.engine.result import Run
from spanwise.workflows.reading import compute_packs, find_pieces, run_name
from spanwise.workflows.sources import resolve_sources

_PACK_TOKENS = 1_000_000
_UNIT_TOKENS = 250_000
_BLOCK_POSITIONS = 512
_FEWEST_BLOCKS = 8
_VERBATIM_WARNING = 0.01


def evaluate(config: EvaluateConfig) -> Run:
    job = Job("evaluate", config)
    files = find_files(config.texts, job.workspace.root)
    sources = resolve_sources(job.workspace, config)
    methods = sources.check(config.methods)

    with job.running(config.name or run_name(files)):
        job.inputs |= sources.versions()
        tokenizer = sources.tokenizer.save(job.workspace.tokenizers)
        datasets = _tokenise(job, config, files, tokenizer)
        plan = [task for name, packs in datasets.items() for task in _assign(name, packs, methods, config)]
        units = [
            Unit(
                content_key(scoring.ALGORITHM_VERSION, sources.key, asdict(task) | {"texts": task.texts.key}),
                partial(scoring.score, sources.pinned(tokenizer), task),
            )
            for task in plan
        ]
        outputs = job.compute("score", units)
        job.publish_outputs(PREDICTIONS, outputs, "predictions.parquet")
        _report(job, summarise(plan, outputs, config.seed), sources, config)
    return job.result()


def _tokenise(
    job: Job, config: EvaluateConfig, files: Sequence[InputFile], tokenizer: StoredTokenizer
) -> dict[str, list[Output]]:
    """Return each data set's tokenised texts: all of them, or enough for `max_tokens`."""
    pieces: dict[str, list[Piece]] = {file.dataset: [] for file in files}
    for piece in find_pieces(job, files, config.reading, tokenizer, _PACK_TOKENS):
        pieces[piece.file.dataset].append(piece)
    waiting = {name: pack(found, _PACK_TOKENS) for name, found in pieces.items()}
    done: dict[str, list[Output]] = {name: [] for name in pieces}
    settings = texts.ALGORITHM_VERSION, tokenizer.identity.key
    while any(waiting.values()):
        batch = []
        for name, packs in waiting.items():
            wanted = (config.max_tokens or float("inf")) - sum(map(_positions, done[name]))
            before = accumulate((sum(piece.cut.tokens for piece in group) for group in packs), initial=0)
            count = min(len(packs), sum(tokens < wanted for tokens in before))
            batch += [(name, group) for group in packs[:count]]
            waiting[name] = packs[count:] if count else []
        outputs = compute_packs(
            job, "tokenise", [group for _, group in batch], partial(_write, tokenizer), lambda _: settings
        )
        for (name, _), output in zip(batch, outputs, strict=True):
            done[name].append(output)
    for name, outputs in done.items():
        if not sum(map(_positions, outputs)):
            where = next(file.location for file in files if file.dataset == name)
            raise InputError(f"{where} has nothing to score: no document of two tokens or more.\nLeave it out.")
    return done


def _write(tokenizer: StoredTokenizer, pieces: Sequence[Piece], attempt: Attempt) -> Summary:
    return texts.write_texts(attempt, pieces, tokenizer.load()).summary


def _positions(output: Output) -> int:
    return int(output.summary["tokens"] - output.summary["documents"])


def _assign(dataset: str, packs: list[Output], methods: list[str], config: EvaluateConfig) -> Iterator[Assignment]:
    """Split a data set's positions into units, for each context length."""
    total = sum(map(_positions, packs))
    total = min(total, config.max_tokens or total)
    block = max(1, min(_BLOCK_POSITIONS, total // _FEWEST_BLOCKS))
    for length in config.context_length:
        stride = config.stride or length // 2
        size, left = max(length, _UNIT_TOKENS * stride // length), total
        for number, output in enumerate(packs):
            count = min(left, _positions(output))
            left -= count
            for start in range(0, count, size):
                stop = min(start + size, count)
                yield Assignment(dataset, number, output, start, stop, methods, length, stride, block)


def _report(job: Job, scores: Scores, sources: Sources, config: EvaluateConfig) -> None:
    index = sources.index
    about = {"index_name": index and index.name, "index_version": index and index.version}
    job.publish(LM_SCORES, scores.overall, tokenizer=sources.tokenizer.identity.name, **about)
    job.publish(LM_MATCH_LENGTHS, scores.by_match_length)
    job.publish(LM_SOURCES, scores.by_source)
    job.summary["scores"] = scores.overall
    for (method, length), accuracy in scores.mean_accuracy().items():
        job.metric("accuracy", method, *_variant(length, config), value=accuracy)
    for row in scores.overall:
        name = row["method"], row["dataset"], *_variant(row["context_length"], config)
        job.metric("dataset_accuracy", *name, value=row["accuracy"])
    job.figure("accuracy_by_method", figures.accuracy_by_method(scores.overall))
    job.figure("accuracy_by_match_length", figures.accuracy_by_match_length(scores.by_match_length))
    for dataset, share in {row["dataset"]: row["verbatim_share"] for row in scores.overall}.items():
        if index and share and share >= _VERBATIM_WARNING:
            job.warn(
                f"{share:.1%} of {dataset} occurs verbatim in the index {index.name!r}, which flatters the methods "
                "that use it. `spanwise trace` lists the spans."
            )


def _variant(context_length: int, config: EvaluateConfig) -> list[str]:
    return [f"context_{context_length}"] if len(config.context_length) > 1 else []
