"""`verify`: check a workspace's files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.filesystem.location import Location
from spanwise.storage.results.files import Results, table_files
from spanwise.storage.results.history import recover_if_writable
from spanwise.storage.workspace.artifacts import Artifacts, DamagedError
from spanwise.storage.workspace.commits import Output, UnitStore
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.models.tokenizer import StoredTokenizer, TokenizerIdentity
from spanwise.workflows.admin.config import VerifyConfig
from spanwise.workflows.engine.connecting import check_address, connect
from spanwise.workflows.engine.executors import Executor, InProcess, RayTasks, results_in_order
from spanwise.workflows.engine.needs import Needs, reserve
from spanwise.workflows.engine.units import require_visible
from spanwise.workflows.registry import artifact_kinds, existing_results

_REBUILD = "Run the command that made it again: only this part is rebuilt."
_RESTORE = "Restore it from a backup; or delete it, and run the command that made it again."
_THREADS = 8
_MOST_BATCHES = 1000


@dataclass(frozen=True)
class Problem:
    subject: str
    fault: str
    remedy: str


@dataclass(frozen=True)
class Verification:
    ok: bool
    checked: int
    problems: list[Problem]


@dataclass(frozen=True)
class _Check:
    """`read` returns what is wrong with each part that it has read, or None for one that is whole."""

    subject: str
    read: Callable[[], list[str | None]]
    remedy: str = _REBUILD


def verify(config: VerifyConfig) -> Verification:
    """Read every stored file, on a cluster's workers if there is an address, and return what is damaged."""
    results = existing_results(config.workspace)
    checks = list(_checks(results))
    count = min(len(checks), _MOST_BATCHES)
    batches = [checks[part * len(checks) // count : (part + 1) * len(checks) // count] for part in range(count)]
    with ExitStack() as stack:
        executor: Executor = InProcess(_THREADS)
        calls = [partial(_verify, batch) for batch in batches]
        if config.address:
            check_address(config.address)
            cluster = stack.enter_context(connect(config.address))
            executor = RayTasks(cluster, reserve(cluster, Needs(), count))
            calls = [partial(_verify_on_worker, results.workspace, batch) for batch in batches]
        outcomes = list(chain(*results_in_order(executor, "verify", calls)))
    if not (problems := list(filter(None, outcomes))):
        recover_if_writable(results)
    return Verification(not problems, len(outcomes), problems)


def _checks(results: Results) -> Iterator[_Check]:
    """Only manifests and listings are read here."""
    workspace = results.workspace
    for artifacts in map(workspace.artifacts, artifact_kinds()):
        for name in artifacts.names():
            yield from _artifact_checks(artifacts, name)
    for stage in workspace.stages():
        store = workspace.units(stage)
        yield from (_Check(f"{stage} unit", partial(_read_unit, store, key)) for key in store.stored_keys())
    listings = workspace.root.map(partial(table_files, workspace), results.stored_tables)
    for table, files in zip(results.stored_tables, listings, strict=True):
        yield from (_Check(f"table {table.name}", partial(_read_table, file), _RESTORE) for file in files)


def _artifact_checks(artifacts: Artifacts, name: str) -> Iterator[_Check]:
    subject = f"{artifacts.kind.name} {name}"
    store = artifacts.parts(name)
    listed: dict[str, Output] = {}
    try:
        manifest = artifacts.open(name)
        listed = {part.key: part for part in manifest.parts}
        if isinstance(identity := manifest.details.get("tokenizer"), dict):
            tokenizer = StoredTokenizer(TokenizerIdentity(**identity), artifacts.tokenizers(name))
            yield _Check(subject, partial(_read_tokenizer, tokenizer))
    except DamagedError as error:
        yield _Check(subject, partial(list, [error.args[2]]))
    for key in sorted({*store.stored_keys(), *listed}):
        yield _Check(subject, partial(_read_unit, store, key, listed.get(key)))


def _verify_on_worker(workspace: Workspace, checks: Sequence[_Check]) -> list[Problem | None]:
    require_visible(workspace)
    return _verify(checks)


def _verify(checks: Sequence[_Check]) -> list[Problem | None]:
    """Return an outcome for each part that was read: None if it is whole."""
    faults = ((check, fault) for check in checks for fault in check.read())
    return [Problem(check.subject, fault, check.remedy) if fault else None for check, fault in faults]


def _read_unit(store: UnitStore, key: str, listed: Output | None = None) -> list[str | None]:
    """listed: the attempt that a manifest names, which may not be the last one committed."""
    outputs = {output.folder: output for output in (store.committed(key), listed) if output}
    return [output.verify() for output in outputs.values()]


def _read_tokenizer(stored: StoredTokenizer) -> list[str | None]:
    return [None if stored.is_valid() else f"{stored.file} is missing, or does not match its checksum"]


def _read_table(file: Location) -> list[str | None]:
    try:
        with file.open() as stream:
            for _ in pq.ParquetFile(stream, page_checksum_verification=True).iter_batches():
                pass
    except (pa.ArrowException, OSError) as error:
        return [f"{file} cannot be read ({str(error).strip()})"]
    return [None]
