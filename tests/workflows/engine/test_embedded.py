"""The embedded cluster talks to nobody, and leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import spanwise
from tests.support.corpora import random_documents, write_jsonl
from tests.support.processes import (
    LOOPBACK_ONLY,
    alive,
    can_isolate,
    child_called,
    command_json,
    environment,
    start,
    wait_until,
)

# Ray is imported first, as it may be in a user's program.
PROGRAM = """
import os, sys, threading, time, psutil, ray, spanwise
corpus, tokenizer, workspace, *teacher = sys.argv[1:]
listening = set()
def watch():
    while True:
        listening.update(found.laddr.ip for found in psutil.net_connections() if found.status == "LISTEN")
        time.sleep(0.3)
with spanwise.connect():
    threading.Thread(target=watch, daemon=True).start()
    spanwise.index(corpus, name="test", tokenizer=tokenizer, workspace=workspace)
    if teacher:
        small = {"layers": 1, "window": 32, "tokens": 2000, "steps": 200, "train_workers": 2}
        spanwise.distill(corpus, name="test", teacher=teacher[0], workspace=workspace, **small)
    print(*(f"listens {address}" for address in list(listening)), sep="\\n")
    print("home", ray.get(ray.remote(lambda: os.environ["HOME"]).remote()))
    print("token", len(ray.get(ray.remote(lambda: os.environ["RAY_AUTH_TOKEN"]).remote())))
print("variables", [name for name in os.environ if name.startswith("RAY_AUTH")])
"""

# Any other address has no route from the namespace, and a name server on loopback has no listener there.
STRAY_TRAFFIC = ("IpOutNoRoutes", "Ip6OutNoRoutes", "UdpNoPorts", "Udp6NoPorts")

STRAYING = """
import socket, subprocess
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("127.0.0.1", 9))
subprocess.run(["ip", "address", "flush", "lo"], check=True)
socket.socket().connect_ex(("127.0.0.1", 9))
"""

HEAD = """
import sys
from spanwise.workflows.engine.embedded import with_local_config, private_environment
with private_environment() as folder:
    import os, ray, ray.cluster_utils
    os.environ['RAY_TMPDIR'] = str(folder)
    (folder / 'ray').mkdir()
    with with_local_config(folder):
        head = {"num_cpus": 2, "include_dashboard": False, "temp_dir": str(folder)}
        cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    print(cluster.address, os.environ["RAY_AUTH_TOKEN"], folder, flush=True)
    sys.stdin.read()
    cluster.shutdown()
"""


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", random_documents(0, 400, 2000))


def strays(*command, **variables):
    """Run a command where there is only loopback. Return its lines, and the kernel's counts of traffic to nowhere."""
    if not can_isolate():
        pytest.skip("needs the right to make a network namespace")
    counting = ["sh", "-c", '"$@" && echo COUNTERS && nstat --ignore --noupdate --zeros --json', "sh"]
    done = subprocess.run(
        [*LOOPBACK_ONLY, *counting, *command], env=environment(**variables), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    printed, _, counters = done.stdout.partition("COUNTERS\n")
    counts = json.loads(counters)["kernel"]
    return printed.splitlines(), {name for name in STRAY_TRAFFIC if counts.get(name)}


def test_the_kernel_counts_traffic_that_has_no_route_or_no_listener():
    assert strays(sys.executable, "-c", STRAYING)[1] == {"IpOutNoRoutes", "UdpNoPorts"}


@pytest.mark.parametrize("train", [False, pytest.param(True, marks=pytest.mark.long)], ids=["tasks", "training"])
def test_it_listens_on_loopback_and_tries_no_other_address(corpus, words, tiny_model, tmp_path, train):
    long = tmp_path / ("a" * 120)
    long.mkdir()
    arguments = corpus, words, long / "workspace", *[tiny_model] * train
    lines, stray = strays(sys.executable, "-c", PROGRAM, *arguments, TMPDIR=str(long))
    expected = {"listens 127.0.0.1", f"home {Path.home()}", "token 64", "variables []"}
    assert {line.replace("::ffff:", "") for line in lines} == expected
    assert not stray


@pytest.mark.parametrize(
    ("moment", "stop"), [("starting", signal.SIGINT), ("working", signal.SIGINT), ("working", signal.SIGTERM)]
)
@pytest.mark.slow
def test_no_process_or_folder_outlives_an_interrupt(corpus, words, workspace, moment, stop):
    driver = start(
        "index",
        corpus,
        "--name",
        "test",
        "--tokenizer",
        words,
        "--shard-tokens",
        "2k",
        "--workspace",
        workspace,
        "--address",
        "local",
    )
    server = wait_until(lambda: child_called(driver, "gcs_server"))
    folder = Path(wait_until(lambda: server.environ().get("HOME")))
    if moment == "working":
        wait_until(lambda: list(workspace.glob("artifacts/index/test/parts/*/commit.json")))
    family = driver.children(recursive=True)
    (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)  # A terminal signals the whole group.
    _, errors = driver.communicate(timeout=120)
    assert (driver.returncode, errors.strip().splitlines()[-1][:18]) == (1, "error: interrupted"), errors
    assert "Traceback" not in errors
    wait_until(lambda: not alive(family), 5)
    assert not folder.exists()
    assert spanwise.runs(workspace=workspace)["status"].to_pylist() == ["interrupted"]


@pytest.mark.slow
def test_address_uses_an_existing_cluster_leaves_it_running_and_uploads_nothing(corpus, words, workspace, tmp_path):
    (tmp_path / ".git").mkdir()
    with (tmp_path / ".git/pack").open("wb") as large:
        large.truncate(150_000_000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=environment(), **pipes) as head:
        address, token, folder = head.stdout.readline().split()
        variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        arguments = ["index", corpus.name, "--tokenizer", words, "--workspace", workspace]
        first = command_json(*arguments, "--name", "a", "--address", address, cwd=tmp_path, **variables)
        second = command_json(*arguments, "--name", "b", cwd=tmp_path, RAY_ADDRESS=address, **variables)
        assert first["version"] == second["version"]
        session = Path(folder, "session_latest")
        assert len(list(session.glob("logs/python-core-driver-*"))) >= 2
        assert not list(session.glob("runtime_resources/working_dir_files/*"))
    assert token not in str(spanwise.sql("from runs", workspace=workspace).to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_program_that_is_stopped_inside_connect_leaves_nothing(corpus, words, workspace, stop):
    program = """
import sys, spanwise
with spanwise.connect():
    spanwise.index(sys.argv[1], name="a", tokenizer=sys.argv[2], workspace=sys.argv[3], shard_tokens="2k")
"""
    arguments = [sys.executable, "-c", program, corpus, words, workspace]
    driver = psutil.Popen(arguments, env=environment(), stderr=subprocess.PIPE, text=True)
    server = wait_until(lambda: child_called(driver, "gcs_server"))
    folder = Path(wait_until(lambda: server.environ().get("HOME")))
    if stop == signal.SIGTERM:  # The kill comes while Ray starts.
        wait_until(lambda: list(workspace.glob("artifacts/index/a/parts/*/commit.json")))
    family = driver.children(recursive=True)
    driver.send_signal(stop)
    _, errors = driver.communicate(timeout=120)
    wait_until(lambda: not alive(family) and not folder.exists(), 30)
    if stop == signal.SIGTERM:
        assert (driver.returncode, errors) == (128 + signal.SIGTERM, "")
        assert spanwise.sql("select status from run_records where event = 'end'", workspace=workspace)[
            0
        ].to_pylist() == ["interrupted"]
