"""A job that checks that every node has some paths. Run as a module, with the paths as its arguments."""

import json
import socket
import sys
from collections.abc import Sequence
from functools import partial

from spanwise.storage.filesystem.location import Location
from spanwise.workflows.engine.connecting import connect


def unreadable_paths(paths: Sequence[str]) -> dict[str, str]:
    """Return why this node cannot read each path that it cannot."""
    errors = {}
    for location in map(Location, paths):
        try:
            if not (location.is_file() or location.is_folder()):
                errors[location.uri] = f"the node {socket.gethostname()} does not have it"
        except OSError as error:
            errors[location.uri] = f"the node {socket.gethostname()} cannot read it ({error})"
    return errors


if __name__ == "__main__":
    with connect() as cluster:
        by_node = cluster.on_every_node(partial(unreadable_paths, sys.argv[1:]))
    print(json.dumps({path: error for errors in by_node for path, error in errors.items()}))
