"""Jobs on a real cluster of three nodes, with the workspace on an object store and a tracking server."""

import json
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import spanwise
from spanwise.storage.filesystem.location import Location
from tests.support import oracles
from tests.support.browser import browser_page
from tests.support.comparing import assert_same, results
from tests.support.corpora import random_documents, write_jsonl
from tests.support.models import spell
from tests.support.processes import command, command_json, environment, start, wait_until
from tests.support.servers import KEYS
from tests.support.tasks_on_disk import write_task

pytestmark = pytest.mark.slow

DOCUMENTS = random_documents(0, 200, 200)


def assert_no_secret_is_kept(lab, workspace, log):
    stored = [*lab.nodes.folder.glob("session_latest/logs/**/*"), lab.tracker.folder / "mlflow.db"]
    texts = [file.read_bytes() for file in stored if file.is_file()] + [log.encode()]
    texts.append(str(spanwise.sql("from runs", workspace=workspace).to_pylist()).encode())
    for secret in (KEYS["AWS_SECRET_ACCESS_KEY"], lab.variables["RAY_AUTH_TOKEN"]):
        assert not any(secret.encode() in text for text in texts)


@pytest.mark.long
@pytest.mark.parametrize("parallel", [1, 2])
def test_one_study_runs_every_workflow_loses_a_node_and_equals_the_embedded_run(lab, toured, tmp_path, parallel):
    workspace = f"s3://lab/everything-{parallel}"
    log = []
    arguments = "run", toured.study_file(tmp_path / "study.yaml"), "--parallel", parallel, "--json"
    client = start("submit", "--address", lab.nodes.url, "--workspace", workspace, "--", *arguments, **lab.variables)
    reader = threading.Thread(target=log.extend, args=[client.stderr])
    reader.start()
    wait_until(lambda: client.poll() is not None or any("[stdlib] finished" in line for line in log))
    assert client.poll() is None, "".join(log)

    # Both stores can be read while it runs.
    statuses = spanwise.sql("select name, status from runs", workspace=workspace).to_pydict()
    assert {("everything", "running"), ("stdlib", "finished")} <= {*zip(*statuses.values(), strict=True)}
    with browser_page() as page:
        page.goto(f"{lab.tracker.url}/#/experiments/1/runs")
        wait_until(lab.nodes.workers)
        lab.nodes.lose()
        expect(page.get_by_role("link", name="run everything").first).to_be_visible(timeout=90_000)
    lab.nodes.add()  # As an autoscaler would.
    assert client.wait(2400) == 0, "".join(log)
    reader.join()

    steps = json.load(client.stdout)["steps"]
    assert [step["step"] for step in steps] == list(toured.run_ids)
    for step in steps:
        assert_same(results(workspace, step["step_run_id"]), results(toured.workspace, toured.run_ids[step["step"]]))
        assert [run.info.status for run in lab.tracked(step["step_run_id"])] == ["FINISHED"]
    assert spanwise.verify(workspace=workspace).ok
    assert_no_secret_is_kept(lab, workspace, "".join(log))


def test_a_submitted_study_runs_its_steps_side_by_side_and_keeps_no_secret(lab, words, tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    step = {"command": "index", "corpus": "corpus.jsonl", "tokenizer": str(words)}
    (tmp_path / "study.yaml").write_text(json.dumps({"steps": {"a": step, "b": step}}))
    submit = "submit", "--address", lab.nodes.url, "--workspace", "s3://lab/side-by-side"
    ended = command(*submit, "--", "run", "study.yaml", cwd=tmp_path, **lab.variables)
    assert_no_secret_is_kept(lab, "s3://lab/side-by-side", ended.stdout + ended.stderr)
    sql = "select max(started_at) < min(finished_at) as overlap, count(*) as runs from runs where workflow = 'index'"
    assert spanwise.sql(sql, workspace="s3://lab/side-by-side").to_pylist() == [{"overlap": True, "runs": 2}]


def test_exit_codes_detaching_listing_and_stopping_from_a_folder_with_a_large_git(lab, words, tmp_path):
    write_jsonl(tmp_path / "my corpus/a.jsonl", random_documents(0, 2000, 400))
    (tmp_path / "my corpus/.git").mkdir()
    with (tmp_path / "my corpus/.git/pack").open("wb") as large:
        large.truncate(150_000_000)
    here = ["--address", lab.nodes.url]
    own = {"cwd": tmp_path, **lab.variables}
    submit = ["submit", *here, "--workspace", "s3://lab/jobs"]
    building = ["index", "my corpus", "--name", "a", "--tokenizer", words, "--shard-tokens", "1k"]
    job = command(*submit, "--detach", "--", *building, **own).stdout.strip()
    wait_until(lambda: Location("s3://lab/jobs/artifacts/index/a/parts").entries())
    assert command_json("jobs", *here, "--stop", job, **own)["status"] == "stopped"
    assert spanwise.runs(workspace="s3://lab/jobs")["status"].to_pylist() == ["interrupted"]
    listed = command_json("jobs", *here, **own)[0]
    assert (listed["job_id"], listed["status"], listed["command"][:17]) == (job, "stopped", "index 'my corpus'")
    assert sum(entry.size for entry in Location("s3://lab/jobs/inputs").files_below()) < 3e6

    text = "null $(touch x) `'\"; \N{CAT FACE}"
    query = "select '" + text.replace("'", "''") + "' as text"
    assert json.loads(command(*submit, "--", "sql", query, "--json", **own).stdout) == [{"text": text}]
    assert "there is no index 'b'" in command(*submit, "--", "count", "b", "w1", code=2, **own).stderr
    assert "RAY_AUTH_TOKEN" in command("jobs", *here, code=2, **own | {"RAY_AUTH_TOKEN": "0" * 64}).stderr


def test_a_workspace_that_the_nodes_do_not_share_is_refused_before_the_job(lab, words, tmp_path):
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*hidden, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    submit = [sys.executable, "-m", "spanwise", "submit", "--address", lab.nodes.url, "--workspace", tmp_path, "runs"]
    done = subprocess.run([*hidden, *submit], env=environment(**lab.variables), capture_output=True, text=True)
    assert (done.returncode, "is not one that every node can reach" in done.stderr) == (2, True), done.stderr


@pytest.mark.long
def test_plain_ray_job_submit_places_fine_tunes_on_every_gpu(lab, tiny_model, tmp_path):
    tuning = ["finetune", write_task(tmp_path / "task"), "--model", tiny_model, "--workspace", tmp_path / "shared"]
    tuning += ["--steps", "2", "--dtype", "float32", "--variants", "off,small"]
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--address", lab.nodes.url, "--", "spanwise"]
    done = subprocess.run([*submit, *tuning], env=environment(**lab.variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    placed = spanwise.sql("select distinct node, gpu_ids from trials", workspace=tmp_path / "shared")
    assert placed["gpu_ids"].to_pylist() == ["0", "0"]


def test_shards_stay_on_their_nodes_and_answers_are_exact_after_losing_one(lab, words, tiny_model, tmp_path):
    here = ["--workspace", "s3://lab/hosted", "--address", lab.nodes.address]
    cache = tmp_path / "cache"
    own = lab.variables | {"SPANWISE_CACHE": str(cache), "SPANWISE_CACHE_GB": "0.00001"}
    corpus = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    built = command_json("index", corpus, "--name", "a", "--tokenizer", words, "--shard-tokens", "2k", *here, **own)
    caches = [lab.nodes.folder / name / "cache/files" for name in lab.nodes.nodes]
    parts = spanwise.open_index("a", "s3://lab/hosted").shards

    def held():
        return [
            {n for n, part in enumerate(parts) if (each / part.output.files["suffixes.npy"]["sha256"]).exists()}
            for each in caches
        ]

    assert command_json("count", "a", "w1 w2", *here, **own)["count"] == len(oracles.occurrences(DOCUMENTS, [1, 2]))
    first, second = held()
    assert (first | second, first & second, bool(first), bool(second)) == ({*range(built["shards"])}, set(), True, True)
    texts = write_jsonl(tmp_path / "texts.jsonl", random_documents(1, 3, 80))
    scored = command_json("evaluate", texts, "--index", "a", *here, **own)
    assert held() == [first, second]

    lab.nodes.lose()
    for question in (
        ["search", "a", "W1  W2 w4", "--ignore-case", "--ignore-spacing", "--not", "w7 w7 w7", "--sample", 5],
        ["explain", spell(DOCUMENTS[7][:5]), "--index", "a", "--method", "mixture"],
    ):
        assert command_json(*question, *here, **own) == command_json(*question, *here[:2])
    assert not list(cache.glob("files/*"))
    alone = command_json("evaluate", texts, "--index", "a", *here[:2], "--seed", 0, "--stride", 511)
    assert_same(*(results("s3://lab/hosted", run["run_id"]) for run in (scored, alone)))


@pytest.mark.long
def test_every_question_gets_the_same_answer_from_the_nodes(lab, words, tmp_path):
    here = ["--workspace", "s3://lab/questions", "--address", lab.nodes.address]
    own = lab.variables | {"SPANWISE_CACHE": str(tmp_path / "cache"), "SPANWISE_CACHE_GB": "0.00001"}
    records = [{"text": spell(document), "part": number % 3} for number, document in enumerate(DOCUMENTS)]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", records)
    command("index", corpus, "--name", "a", "--tokenizer", words, "--shard-tokens", "2k", *here, **own)
    for question in (
        ["search", "a", "w1 w2 w4 w5"],
        ["count", "a", "w1 w2", "--whole-words", "--documents", "--by", "part", "--where", "part>0"],
        ["sql", "select id, tokens, text from documents where metadata.part = 1 order by position", "--index", "a"],
    ):
        assert command_json(*question, *here, **own) == command_json(*question, *here[:2])
    counts = Counter(tuple(each[at : at + 3]) for each in DOCUMENTS for at in range(len(each) - 2))
    listed = command_json("ngrams", "a", "--length", 3, *here, **own)["ngrams"]
    assert [(row["text"], row["count"]) for row in listed] == [(spell(n), c) for n, c in oracles.ranked(counts)[:20]]
    texts = write_jsonl(tmp_path / "texts.jsonl", random_documents(1, 3, 80))
    traced = command_json("trace", texts, "--index", "a", "--rare", "--min-length", 3, *here, **own)
    assert len(results("s3://lab/questions", traced["run_id"])["trace_documents"]) > 0
    # The driver has fetched the list of n-grams, and no file of a shard.
    fetched = {file.read_bytes() for file in tmp_path.glob("cache/files/*")}
    shards = Location.parse("s3://lab/questions/artifacts/index/a/parts").files_below()
    stored = {entry.location.read_bytes() for entry in shards}
    assert (len(fetched), len(stored) > 5, fetched & stored) == (1, True, set())
