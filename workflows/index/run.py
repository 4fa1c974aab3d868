"""`index`: build the exact index of a corpus."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import pack
from spanwise.storage.workspace.artifacts import Artifacts, DamagedError
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.build import build_shard
from spanwise.tasks.gim.ngram.texts import TOKENISING, TextsSummary, count_repeated_ids
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.index import INDEX
from spanwise.workflows.index.config import IndexConfig
from spanwise.workflows.index.tables import IndexSummary
from spanwise.workflows.reading import compute_packs, find_pieces, find_texts

_TOKENS_A_SECOND = 1.7e6  # On one CPU, from the benchmark.
_IDS_A_SECOND = 2e6
_BYTES_AN_ID = 150


def index(job: Job, config: IndexConfig) -> IndexSummary:
    """Build the shards that are missing, point the name to them, and return the index's size."""
    indices = job.workspace.artifacts(INDEX)
    parts = indices.parts(config.name)
    files = find_texts(job, config.corpus, config.reading)
    loaded = load_tokenizer(config.tokenizer, config.revision)
    earlier = _earlier_shards(indices, config)

    job.start(config.name)
    tokenizer = job.store_tokenizer(loaded, indices.tokenizers(config.name))
    job.inputs["tokenizer"] = tokenizer.identity.reference
    pieces = find_pieces(job, files, config.reading, tokenizer, config.shard_tokens)
    packs = pack(pieces, config.shard_tokens, earlier)
    settings = TOKENISING, tokenizer.identity
    work = partial(build_shard, tokenizer)
    shards = compute_packs(job, "shards", packs, work, lambda _: settings, parts, tokens_a_second=_TOKENS_A_SECOND)

    sizes = {
        "documents": sum(shard.summary.documents for shard in shards),
        "tokens": sum(shard.summary.tokens for shard in shards),
    }
    if not sizes["tokens"]:
        raise InputError(f"the corpus is empty: there is no text in {', '.join(config.corpus)}.\nCheck the paths.")
    if (longest := max(shard.summary.longest for shard in shards)) > 2 * max(config.shard_tokens, 10_000_000):
        job.warn(
            f"one document has {longest:,} tokens, and a document is never split between shards or workers. "
            "If it is a text file of many, pass --text-documents paragraph or line."
        )
    if any(piece.structure.id_column for piece in pieces):
        _check_ids(job, shards, sizes["documents"])
    details = sizes | {"tokenizer": asdict(tokenizer.identity), "shard_tokens": config.shard_tokens}
    manifest = job.save_artifact(INDEX, config.name, shards, details)
    sizes |= {"files": len(files), "shards": len(shards), "shards_reused": job.reused("shards")}
    sizes["bytes"] = manifest.size_in_bytes + tokenizer.file.size()
    for name, value in sizes.items():
        job.metric(name, value=value)
    return IndexSummary(**sizes, version=manifest.version)


def _check_ids(job: Job, shards: Sequence[Output], documents: int) -> None:
    needs = Needs(memory=documents * _BYTES_AN_ID)
    (repeats,) = job.map("ids", [partial(count_repeated_ids, shards)], needs, seconds=documents / _IDS_A_SECOND)
    if repeats:
        job.warn(
            f"documents with the id of an earlier one: {repeats:,}. `Index.document` finds each by its source, as "
            "FILE:LINE, and the tables name them by id alone: pass an --id-column that tells them apart."
        )


def _earlier_shards(indices: Artifacts, config: IndexConfig) -> list[Sequence[str]]:
    """Return the pieces of each shard of the index's current version, if that has shards of the same size."""
    if config.name in indices.names():
        with suppress(DamagedError):
            manifest = indices.open(config.name)
            if manifest.details["shard_tokens"] == config.shard_tokens:
                return [part.typed(TextsSummary).summary.pieces for part in manifest.parts]
    return []
