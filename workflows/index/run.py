"""`index`: build the exact index of a corpus."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from spanwise.storage.errors import InputError
from spanwise.storage.readers.corpus.packing import pack
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.artifacts import Artifacts, DamagedError
from spanwise.tasks.gim.ngram.build import build_shard
from spanwise.tasks.gim.ngram.index import KIND
from spanwise.tasks.gim.ngram.texts import ALGORITHM_VERSION
from spanwise.tasks.models.hub import load_tokenizer
from spanwise.workflows.configs import IndexConfig
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.result import Run
from spanwise.workflows.reading import compute_packs, find_pieces


def index(config: IndexConfig) -> Run:
    job = Job("index", config)
    indices = job.workspace.artifacts(KIND)
    parts = indices.parts(config.name)
    files = find_files(config.corpus, job.workspace.root)
    loaded = load_tokenizer(config.tokenizer, config.revision)
    earlier = _earlier_shards(indices, config)

    with job.running(config.name):
        tokenizer = loaded.save(indices.tokenizers(config.name))
        pieces = find_pieces(job, files, config.reading, tokenizer, config.shard_tokens)
        packs = pack(pieces, config.shard_tokens, earlier)
        settings = ALGORITHM_VERSION, tokenizer.identity.key
        shards = compute_packs(job, "shards", packs, partial(build_shard, tokenizer), lambda _: settings, parts)

        sizes = {size: sum(shard.summary[size] for shard in shards) for size in ("documents", "tokens")}
        if not sizes["tokens"]:
            raise InputError(f"the corpus is empty: there is no text in {', '.join(config.corpus)}.\nCheck the paths.")
        if (longest := max(shard.summary["longest"] for shard in shards)) > 2 * max(config.shard_tokens, 10_000_000):
            job.warn(
                f"one document has {longest:,} tokens, and a document is never split between shards or workers. "
                "If it is a text file of many, pass --text-documents paragraph or line."
            )
        details = sizes | {"tokenizer": asdict(tokenizer.identity), "shard_tokens": config.shard_tokens}
        manifest = indices.publish(config.name, shards, details)

        sizes |= {"files": len(files), "shards": len(shards), "shards_reused": job.reused("shards")}
        sizes["bytes"] = manifest.size_in_bytes + tokenizer.file.size()
        for name, value in sizes.items():
            job.metric(name, value=value)
        job.summary |= sizes | {"version": manifest.version}
        job.inputs["tokenizer"] = tokenizer.identity.reference
    return job.result()


def _earlier_shards(indices: Artifacts, config: IndexConfig) -> list[Sequence[str]]:
    """Return the pieces of each shard of the index's current version, if that has shards of the same size."""
    if config.name in indices.names():
        with suppress(DamagedError):
            manifest = indices.open(config.name)
            if manifest.details["shard_tokens"] == config.shard_tokens:
                return [part.summary["pieces"] for part in manifest.parts]
    return []
