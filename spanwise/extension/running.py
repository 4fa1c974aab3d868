"""What a workflow of another package needs while it runs."""

from spanwise.storage.keys import Algorithm, unit_key
from spanwise.storage.readers.corpus.documents import read_documents
from spanwise.storage.readers.corpus.packing import pack_by_content
from spanwise.storage.readers.corpus.pieces import Piece
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.ngram.index import Index, PinnedIndex
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.evidence import StoredRun
from spanwise.workflows.findings import Finding
from spanwise.workflows.reading import compute_packs, find_pieces, find_texts

__all__ = [
    "Algorithm",
    "Attempt",
    "Finding",
    "Index",
    "Job",
    "Piece",
    "PinnedIndex",
    "StoredRun",
    "Unit",
    "compute_packs",
    "find_pieces",
    "find_texts",
    "pack_by_content",
    "read_documents",
    "unit_key",
]
