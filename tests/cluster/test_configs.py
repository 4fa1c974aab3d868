"""The two cluster configs, checked offline."""

import json
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import yaml

ROOT = Path(__file__).parents[2]


def test_the_launchers_config_fits_rays_schema_and_opens_no_port():
    config = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())
    jsonschema.validate(
        config,
        json.loads(Path(find_spec("ray").origin).with_name("autoscaler").joinpath("ray-schema.json").read_text()),
    )
    # For a node without a group of its own, Ray makes one that opens port 22 to every address.
    assert all(node["node_config"]["SecurityGroupIds"] for node in config["available_node_types"].values())
    assert all(node["node_config"]["ImageId"] for node in config["available_node_types"].values())
    assert config["provider"]["use_internal_ips"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_both_run_the_pinned_ray_with_a_token():
    (version,) = (line[5:] for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("ray=="))
    launcher, kuberay = (yaml.safe_load((ROOT / f"{name}_cluster.yaml").read_text()) for name in ("ray", "kuberay"))
    assert (kuberay["spec"]["rayVersion"], launcher["docker"]["image"].split(":")[1].split("-")[0]) == (
        version,
        version,
    )
    for group in (kuberay["spec"]["headGroupSpec"], *kuberay["spec"]["workerGroupSpecs"]):
        assert {"name": "RAY_AUTH_MODE", "value": "token"} in group["template"]["spec"]["containers"][0]["env"]
    assert all("RAY_AUTH_MODE=token" in launcher[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))


def test_both_use_the_autoscaler_that_says_what_it_could_add():
    launcher, kuberay = (yaml.safe_load((ROOT / f"{name}_cluster.yaml").read_text()) for name in ("ray", "kuberay"))
    assert "RAY_enable_autoscaler_v2=1" in launcher["head_start_ray_commands"][-1]
    assert kuberay["spec"]["autoscalerOptions"]["version"] == "v2"
    groups = kuberay["spec"]["headGroupSpec"], *kuberay["spec"]["workerGroupSpecs"]
    assert {group["template"]["spec"]["restartPolicy"] for group in groups} == {"Never"}
