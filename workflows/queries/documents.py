"""The documents of indices, as `sql --index` offers them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from spanwise.storage.results.views import IndexedDocuments
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram.index import Index
from spanwise.tasks.gim.ngram.listing import SCHEMA, document_texts, list_documents
from spanwise.workflows.engine.hosts import hosts_at
from spanwise.workflows.index import INDEX


@contextmanager
def documents_of(
    workspace: Workspace, references: Sequence[str], address: str | None
) -> Iterator[list[IndexedDocuments]]:
    """Yield the documents of each index. With an `address`, the nodes that hold the shards read them."""
    with hosts_at(address) as hosts:
        indices = {each: Index(workspace.artifacts(INDEX), each, hosts=hosts) for each in references}
        yield [
            IndexedDocuments(reference, SCHEMA, partial(list_documents, index), partial(document_texts, index))
            for reference, index in indices.items()
        ]
