"""Users' files for the tests of readers."""

from spanwise.storage.readers.formats.files import find_files


def saved(path, content):
    """Write text or bytes as they are, and return the file as a reader takes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return find_files([str(path)])[0]
