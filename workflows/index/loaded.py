"""An exact index in the caller's own process."""

import os

from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram import index as ngram
from spanwise.workflows.engine.cluster import Cluster
from spanwise.workflows.engine.hosts import RayHosts
from spanwise.workflows.index import INDEX


class Index(ngram.Index):
    """One version of a workspace's exact index, as `open_index` returns it.

    Queries take text or token ids, and any number of threads may share it. No match crosses the end of a document.
    """

    def __init__(
        self, workspace: Workspace, reference: str, *, check_files: bool = True, hosts: RayHosts | None = None
    ) -> None:
        super().__init__(workspace.artifacts(INDEX), reference, check_files=check_files, hosts=hosts)


def open_index(name: str, workspace: str | os.PathLike[str] | None = None, *, cluster: Cluster | None = None) -> Index:
    """Open the exact index `name`, or `name@version`. It needs no Ray.

    cluster: what `connect` yields. Its nodes then hold the shards and answer the queries, and nothing is downloaded.
    """
    return Index(Workspace.at(workspace), name, hosts=RayHosts(cluster) if cluster else None)
