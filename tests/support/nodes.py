"""A real Ray cluster on loopback: a head that takes no work, and worker nodes that each have a folder of their own.

It lives in a process of its own, which runs this module, so that a test's own Ray and variables are undisturbed.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HOME

from spanwise.workflows.engine.embedded import private_environment, variables, with_local_config
from tests.support.processes import environment, free_port


class Nodes:
    """`variables` are what a client needs. The nodes themselves are given no keys to the object store."""

    def __init__(self, process):
        self.process = process
        about = json.loads(process.stdout.readline())
        self.address = about["address"]
        self.url = about["url"]
        self.folder = Path(about["folder"])
        self.variables = about["variables"]
        self.nodes = {}

    def add(self):
        name = f"node{len(list(self.folder.glob('node*')))}"
        self.nodes[name] = psutil.Process(self._ask("add", name))

    def lose(self, name=None):
        """Kill a node outright: by default, one that is at work."""
        name = name or max(self.nodes, key=lambda each: len(self.workers(each)))
        family = self.nodes.pop(name).children(recursive=True)
        self._ask("remove", name)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def workers(self, name=None):
        """Return the processes that are running a unit or a training."""
        found = []
        for raylet in [self.nodes[name]] if name else self.nodes.values():
            for child in raylet.children(recursive=True):
                with suppress(psutil.Error):
                    title = "".join(child.cmdline()[:1])
                    found += [child] * title.startswith(
                        ("ray::call_with_secrets", "ray::_Worker", "ray::RayTrainWorker")
                    )
        return found

    def _ask(self, *request):
        print(*request, file=self.process.stdin, flush=True)
        return int(self.process.stdout.readline())


@contextmanager
def three_nodes():
    own = {name: value for name, value in environment().items() if "ACCESS_KEY" not in name}
    own["PATH"] = f"{Path(sys.executable).parent}:{own['PATH']}"
    own["RAY_num_workers_soft_limit"] = "3"  # With one CPU, Ray would end a worker between stages, to start another.
    own["SPANWISE_SIMULATED_GPUS"] = "1"
    own.setdefault("HF_HOME", HF_HOME)  # The head has a HOME of its own.
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-m", "tests.support.nodes"], env=own, **options) as process:
        nodes = Nodes(process)
        nodes.add()
        nodes.add()
        yield nodes


def _own_folder(folder):
    folder.mkdir()
    return variables({"TMPDIR": str(folder), "SPANWISE_CACHE": str(folder / "cache")})


def _serve():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with private_environment() as folder:
        from ray.cluster_utils import Cluster

        ports = {"dashboard_port": free_port(), "dashboard_agent_listen_port": free_port()}
        head = {"num_cpus": 0, "include_dashboard": True, "temp_dir": str(folder), **ports}
        with with_local_config(folder), _own_folder(folder / "head"), variables({"RAY_TMPDIR": str(folder)}):
            (folder / "ray").mkdir()
            cluster = Cluster(initialize_head=True, head_node_args=head)
            nodes = {}
        # As `ray start` does. Without it, a job would join whichever Ray on this machine was started last.
        (folder / "ray_current_cluster").write_text(cluster.address)
        shared = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        about = {"address": cluster.address, "url": f"http://{cluster.webui_url}", "folder": str(folder)}
        print(json.dumps(about | {"variables": shared}), file=answers)
        try:
            for action, name in map(str.split, sys.stdin):
                if action == "add":
                    with _own_folder(folder / name):
                        nodes[name] = cluster.add_node(num_cpus=1, num_gpus=1)
                    print(nodes[name].all_processes["raylet"][0].process.pid, file=answers)
                else:
                    cluster.remove_node(nodes.pop(name), allow_graceful=False)
                    print(0, file=answers)
        finally:
            family = psutil.Process().children(recursive=True)
            cluster.shutdown()
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


if __name__ == "__main__":
    _serve()
