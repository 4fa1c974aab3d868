"""`verify`: check a workspace's files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from spanwise.storage.filesystem.location import Location
from spanwise.storage.results.files import table_files
from spanwise.storage.results.history import recover_if_writable
from spanwise.storage.workspace.artifacts import DamagedError, Manifest
from spanwise.storage.workspace.commits import Output
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.models.tokenizer import StoredTokenizer, TokenizerIdentity
from spanwise.workflows.admin.config import VerifyConfig
from spanwise.workflows.engine.progress import progress
from spanwise.workflows.registry import artifact_kinds, results_in

_REBUILD = "Run the command that made it again: only this part is rebuilt."
_RESTORE = "Restore it from a backup; or delete it, and run the command that made it again."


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
    subject: str
    integrity_error: Callable[[], str | None]
    remedy: str = _REBUILD


def verify(config: VerifyConfig) -> Verification:
    """Read every stored file, and return what is damaged."""
    workspace = Workspace.at(config.workspace).require()
    checks: list[_Check] = []
    problems: list[Problem] = []
    results = results_in(workspace)
    for kind in artifact_kinds():
        artifacts = workspace.artifacts(kind)
        for name in artifacts.names():
            subject = f"{kind.name} {name}"
            parts = artifacts.parts(name).outputs()
            try:
                manifest = artifacts.open(name)
                if isinstance(manifest.details.get("tokenizer"), dict):
                    checks.append(_Check(subject, partial(_tokenizer_error, manifest, artifacts.tokenizers(name))))
                parts += manifest.parts
            except DamagedError as error:
                problems.append(Problem(subject, error.args[2], _REBUILD))
            checks += [_Check(subject, part.verify) for part in {part.folder: part for part in parts}.values()]
    for stage in workspace.stages():
        outputs: list[Output] = workspace.units(stage).outputs()
        checks += [_Check(f"{stage} unit", output.verify) for output in outputs]
    for table in results.stored_tables:
        files = table_files(workspace, table)
        checks += [_Check(f"table {table.name}", partial(_table_error, file.location), _RESTORE) for file in files]

    with ThreadPoolExecutor(8) as threads, progress("verify", len(checks)) as advance:
        for check, error_text in zip(checks, threads.map(lambda check: check.integrity_error(), checks), strict=True):
            problems += [Problem(check.subject, error_text, check.remedy)] if error_text else []
            advance()
    if not problems:
        recover_if_writable(results)
    return Verification(not problems, len(checks), problems)


def _tokenizer_error(manifest: Manifest, folder: Location) -> str | None:
    stored = StoredTokenizer(TokenizerIdentity(**manifest.details["tokenizer"]), folder)
    return None if stored.is_valid() else f"{stored.file} is missing, or does not match its checksum"


def _table_error(file: Location) -> str | None:
    try:
        with file.open() as stream:
            for _ in pq.ParquetFile(stream, page_checksum_verification=True).iter_batches():
                pass
    except (pa.ArrowException, OSError) as error:
        return f"{file} cannot be read ({str(error).strip()})"
    return None
