"""`index`: build the exact index of a corpus."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import pack
from spanwise.storage.workspace.artifacts import Artifacts, DamagedError, check_name, version_of
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.ngram.texts import count_repeated_ids
from spanwise.tasks.gim.ngram.units import TextUnit, units_of
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.needs import Needs
from spanwise.workflows.index import INDEX
from spanwise.workflows.index.config import IndexConfig
from spanwise.workflows.index.merging import discard
from spanwise.workflows.index.shards import build_shards
from spanwise.workflows.index.tables import IndexSummary
from spanwise.workflows.reading import find_pieces, find_texts

_IDS_A_SECOND = 2e6
_BYTES_AN_ID = 150


def index(job: Job, config: IndexConfig) -> IndexSummary:
    """Build the shards that are missing, point the name to them, and return the index's size."""
    indices = job.workspace.artifacts(INDEX)
    check_name(config.name)
    files = find_texts(job, config.corpus, config.reading)
    loaded = load_tokenizer(config.tokenizer, config.revision)
    unit_tokens = config.shard_tokens or config.unit_tokens
    earlier = _earlier_shards(indices, config.name, unit_tokens)

    job.start(config.name)
    tokenizer = job.store_tokenizer(loaded, indices.tokenizers(config.name))
    job.inputs["tokenizer"] = tokenizer.identity.reference
    pieces = find_pieces(job, files, config.reading, tokenizer, unit_tokens)
    packs = pack(pieces, unit_tokens, (unit.summary.pieces for units in earlier for unit in units))
    built = build_shards(job, config, packs, tokenizer, earlier)
    shards = built.shards

    sizes = {
        "documents": sum(shard.summary.documents for shard in shards),
        "tokens": sum(shard.summary.tokens for shard in shards),
    }
    if not sizes["tokens"]:
        raise InputError(f"the corpus is empty: there is no text in {', '.join(config.corpus)}.\nCheck the paths.")
    if (longest := max(shard.summary.longest for shard in shards)) > 2 * max(unit_tokens, 10_000_000):
        job.warn(
            f"one document has {longest:,} tokens, and a document is never split between workers. "
            "If it is a text file of many, pass --text-documents paragraph or line."
        )
    if any(piece.structure.id_column for piece in pieces):
        _check_ids(job, shards, sizes["documents"])
    details = sizes | {"tokenizer": asdict(tokenizer.identity), "shard_tokens": unit_tokens}
    details["content_version"] = version_of(built.unit_keys)
    manifest = job.save_artifact(INDEX, config.name, shards, details)
    discard(job, "texts", built.tokenised)
    sizes |= {"files": len(files), "shards": len(shards), "shards_reused": job.reused("shards") + job.reused("merge")}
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


def _earlier_shards(indices: Artifacts, name: str, unit_tokens: int) -> list[list[TextUnit]]:
    """Return the units of each shard of the index's current version, if that has units of the same size."""
    if name in indices.names():
        with suppress(DamagedError):
            manifest = indices.open(name)
            if manifest.details["shard_tokens"] == unit_tokens:
                return list(map(units_of, manifest.parts))
    return []
