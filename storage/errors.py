"""The errors that reach a user as one message, without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable

VERIFY_REMEDY = "Run `spanwise verify` to find all that is damaged, and then the command that made it again."


class SpanwiseError(Exception):
    """A failure whose message says what happened and what to do about it."""


class InputError(SpanwiseError, ValueError):
    """An argument or a file is wrong, so trying again will not help."""


def require_readable(kind: str, version: int, newest: int, where: object) -> None:
    """Refuse a format version that only a later release can read."""
    if version > newest:
        raise InputError(
            f"{where} has {kind} format version {version}, but this release reads up to version {newest}.\n"
            "Upgrade Spanwise to open it."
        )


def is_full_disk(error: object) -> bool:
    """Return whether an error says that the disk, or the user's quota, is full."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_corrupt_parquet(error: OSError) -> bool:
    """Return whether an error is about a file's bytes. Arrow raises the same class when the storage fails."""
    about_bytes = re.search(r"thrift|corrupt|page|decompress|end of stream|parquet", str(error), re.IGNORECASE)
    return bool(about_bytes) and not error.errno and "AWS" not in str(error)


def suggest(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Return a sentence that offers the choice nearest to `word`, or if none is near `otherwise`, or all of them."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else otherwise or f"Choose from: {', '.join(known)}."


def unreadable_result(reason: object) -> OSError:
    """Return the error for a damaged file of a result table."""
    return OSError(f"a result file cannot be read: {reason}\nRun `spanwise verify` to list the damaged files.")
