"""Keys and checksums."""

import hashlib
import json


def content_key(*parts: object) -> str:
    """Return a 96-bit key for JSON values, whatever the order of their dictionaries."""
    return checksum(json.dumps(parts, sort_keys=True).encode())[:24]


def checksum(data: bytes) -> str:
    """Return the SHA-256 of `data`, as `sha256sum` prints it."""
    return hashlib.sha256(data).hexdigest()
