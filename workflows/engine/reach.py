"""A job that checks that every node has some paths. Run as a module, with the paths as its arguments."""

import json
import socket
import sys
from collections.abc import Sequence
from functools import partial

from spanwise.storage.filesystem.location import Location
from spanwise.workflows.engine.connecting import connect


def lacking(paths: Sequence[str]) -> dict[str, str]:
    """Return why this node cannot read each path that it cannot."""
    faults = {}
    for location in map(Location, paths):
        try:
            if not (location.is_file() or location.is_folder()):
                faults[location.uri] = f"the node {socket.gethostname()} does not have it"
        except OSError as error:
            faults[location.uri] = f"the node {socket.gethostname()} cannot read it ({error})"
    return faults


if __name__ == "__main__":
    with connect() as cluster:
        found = cluster.on_every_node(partial(lacking, sys.argv[1:]))
    print(json.dumps({path: fault for faults in found for path, fault in faults.items()}))
