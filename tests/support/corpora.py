"""Small corpora and tokenizers for tests, and a way to index them without a cluster."""

import json
import pickle
import random
from collections import Counter
from dataclasses import asdict
from functools import cache

from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.packing import pack
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.readers.corpus.survey import survey
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.readers.formats.options import ReadOptions
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram.build import build_shard
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.models import hub
from spanwise.workflows.index import INDEX
from tests.support.models import END, spell

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M"

load_tokenizer = cache(lambda name: hub.load_tokenizer(str(name)))


def random_documents(seed, count, length, alphabet=8):
    chooser = random.Random(seed)
    tokens = [token for token in range(alphabet) if token != END]
    return [chooser.choices(tokens, k=chooser.randint(length // 2, length)) for _ in range(count)]


def write_jsonl(path, documents, prefix="d"):
    """documents: texts, lists of word tokens, or records with a text."""
    texts = (document if isinstance(document, str | dict) else spell(document) for document in documents)
    records = (text if isinstance(text, dict) else {"text": text} for text in texts)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"id": f"{prefix}{n}"} | each) + "\n" for n, each in enumerate(records)))
    return path


def pieces_of(paths, tokens=10**7, **options):
    reading = ReadOptions(**options)
    surveys = (
        (file, survey(file, reading, tokens, lambda text: len(text) // 3)) for file in find_files(list(map(str, paths)))
    )
    return [Piece(file, found.structure, cut, reading) for file, found in surveys for cut in found.cuts]


def read(*paths, left_out=None, **options):
    return list(read_documents(pieces_of(paths, **options), Counter() if left_out is None else left_out))


def build_index(folder, documents, tokenizer, shard_tokens=10**7):
    workspace = Workspace.at(folder / "workspace")
    indices = workspace.artifacts(INDEX)
    stored = load_tokenizer(tokenizer).save(indices.tokenizers("test"))
    pieces = pieces_of([write_jsonl(folder / "corpus.jsonl", documents)], shard_tokens)
    shards = []
    for number, group in enumerate(pack(pieces, shard_tokens)):
        attempt = indices.parts("test").attempt(str(number))
        shards.append(attempt.commit(build_shard(stored, group, attempt)))
    sizes = {size: sum(getattr(shard.summary, size) for shard in shards) for size in ("documents", "tokens")}
    indices.publish("test", shards, sizes | {"tokenizer": asdict(stored.identity)})
    return Index(indices, "test")


class PicklingHosts:
    """Calls and answers travel as they do to a cluster's nodes."""

    def run(self, calls):
        return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(call))())) for _, call in calls]


def sharded_indices(folder, documents, tokenizer):
    """Return indices with a shard for each document, with a few on other machines, and with one."""
    built = [build_index(folder / str(size), documents, tokenizer, size) for size in (1, 70, 10**6)]
    built[1].shards.hosts = PicklingHosts()
    assert len(built[0].shards) >= len(built[1].shards) > len(built[2].shards) == 1
    return built
