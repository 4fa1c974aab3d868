"""Ray's own autoscaler over its fake node provider, with the node types of `ray_cluster.yaml` and no workers.

The provider starts nodes as processes, on fixed ports. So this runs only in namespaces of its own, which have nothing
but loopback, and whose processes all end with it.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import yaml

from spanwise.workflows.engine.embedded import private_environment, with_local_config

ISOLATED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
ADDRESS = "127.0.0.1:6379"
DASHBOARD = "http://127.0.0.1:8265"

_HEAD_ID = "f" * 51 + "00000"
_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
# What a cloud would say of each instance type, scaled down to one machine. The provider cannot state memory.
_RESOURCES = {"cpu": {"CPU": 2}, "gpu": {"CPU": 1, "GPU": 1}}
MOST_NODES = {"cpu": 2, "gpu": 2}


def cluster_config(idle_seconds):
    shipped = yaml.safe_load((Path(__file__).parents[2] / "ray_cluster.yaml").read_text())
    types = shipped["available_node_types"]
    head = {"resources": types.pop(shipped["head_node_type"])["resources"], "node_config": {}, "max_workers": 0}
    workers = {
        name: kind | {"resources": _RESOURCES[name], "node_config": {}, "max_workers": MOST_NODES[name]}
        for name, kind in types.items()
    }
    switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    return {
        "cluster_name": shipped["cluster_name"],
        "max_workers": shipped["max_workers"],
        "idle_timeout_minutes": idle_seconds / 60,
        "provider": {"type": "external", "module": _PROVIDER, "head_node_id": _HEAD_ID} | dict.fromkeys(switches, True),
        "head_node_type": "ray.head.default",
        "available_node_types": {"ray.head.default": head, **workers},
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{f"{kind}_commands": [] for kind in commands},
        "cluster_synced_files": [],
    }


@contextmanager
def autoscaling_cluster(idle_seconds):
    """Start the head. This process's variables are then those that a client needs."""
    assert os.getppid() == 1, "only inside ISOLATED"
    from huggingface_hub.constants import HF_HOME

    os.environ |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HF_HOME": HF_HOME}
    with private_environment() as folder:
        (folder / "cluster.json").write_text(json.dumps(cluster_config(idle_seconds)))
        os.environ["RAY_TMPDIR"] = str(folder)
        faking = {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_CLOUD_INSTANCE_ID": _HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _HEAD_ID,
            "RAY_enable_autoscaler_v2": "1",
            "SPANWISE_SIMULATED_GPUS": "1",
        }
        with with_local_config(folder):
            start = ["ray", "start", "--head", "--num-cpus=0", f"--autoscaling-config={folder}/cluster.json"]
            subprocess.run(start, env=os.environ | faking, check=True, stdout=sys.stderr)
        yield folder


def crash_reports(folder):
    """Return what the workers that crashed have left in Ray's logs, which are removed with the cluster's `folder`."""
    logs = (file.read_text(errors="replace") for file in Path(folder).glob("ray/session_latest/logs/worker-*.err"))
    return "".join(log[-8000:] for log in logs if "*** SIG" in log or "Check failed" in log)


def nodes_up():
    """Return the type of each worker node that is up, by its id."""
    import ray

    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node: "gpu" if has.get("GPU") else "cpu" for node, has in resources.items() if has.get("CPU")}


@contextmanager
def node_history():
    """Yield a function that gives the type of each worker node that has been up since.

    Ray forgets the resources of a node that the autoscaler has let go, so they are noted while it is up.
    """
    seen = {}
    ended = threading.Event()

    def note():
        while not ended.wait(1):
            seen.update(nodes_up())

    watcher = threading.Thread(target=note)
    watcher.start()
    try:
        yield lambda: sorted((seen | nodes_up()).values())
    finally:
        ended.set()
        watcher.join()
