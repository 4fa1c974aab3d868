import gzip
import json
import os
import signal

import numpy as np
import pytest

import spanwise
from spanwise import InputError, SpanwiseError
from tests.support import oracles
from tests.support.corpora import GPT2, random_documents, write_jsonl
from tests.support.processes import alive, start, wait_until
from tests.support.tracked import tracked_runs

pytestmark = pytest.mark.usefixtures("in_process")

DOCUMENTS = random_documents(0, 120, 100)


@pytest.fixture
def build(workspace, words):
    def run(*corpus, **settings):
        defaults = {"name": "test", "tokenizer": words, "shard_tokens": 1000, "workspace": workspace}
        return spanwise.index(*corpus, **defaults | settings)

    return run


def shard_files(workspace, name="suffixes.npy"):
    return sorted(workspace.glob(f"artifacts/index/test/parts/*/*/{name}"))


def built(run):
    return run.summary["shards"] - run.summary["shards_reused"]


def assert_holds(workspace, documents, name="test"):
    queries = [[1], [1, 2], [4, 4, 0], documents[-1][-9:]]
    expected = [len(oracles.occurrences(documents, query)) for query in queries]
    assert spanwise.open_index(name, workspace).count_many(queries).tolist() == expected


@pytest.mark.parametrize("compress", [False, True])
def test_one_file_is_several_units_and_a_rerun_does_only_what_is_left(build, workspace, tmp_path, compress):
    file = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    if compress:
        file.write_bytes(gzip.compress(file.read_bytes()))
    first = build(file)
    assert 7 <= built(first) <= 11
    assert (first.summary["documents"], first.summary["tokens"]) == (120, sum(map(len, DOCUMENTS)))
    for lost in shard_files(workspace)[:2]:
        (lost.parent.parent / "commit.json").unlink()
    second = build(file)
    assert (built(second), second.summary["version"]) == (2, first.summary["version"])
    assert built(build(file)) == 0
    assert not list(workspace.glob("scratch/*"))
    assert_holds(workspace, DOCUMENTS)


def test_adding_changing_and_removing_files(build, workspace, tmp_path):
    for number in range(0, 100, 5):
        write_jsonl(tmp_path / f"corpus/{number:03}.jsonl", DOCUMENTS[number : number + 5])
    first = build(tmp_path / "corpus")
    assert 1 < built(first) < 20
    added = write_jsonl(tmp_path / "corpus/052.jsonl", DOCUMENTS[100:105])
    assert built(build(tmp_path / "corpus")) == 1
    assert_holds(workspace, DOCUMENTS[:105])

    # The same size and modification time, and other content.
    before = added.stat()
    write_jsonl(added, [document[::-1] for document in DOCUMENTS[100:105]])
    os.utime(added, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert built(build(tmp_path / "corpus")) == 1
    assert_holds(workspace, DOCUMENTS[:100] + [document[::-1] for document in DOCUMENTS[100:105]])
    assert_holds(workspace, DOCUMENTS[:100], f"test@{first.summary['version']}")

    added.unlink()
    moved = (tmp_path / "corpus").rename(tmp_path / "moved")
    last = build(moved)
    assert (built(last), last.summary["version"]) == (0, first.summary["version"])


def test_a_file_cut_by_one_byte_is_refused_and_only_its_shard_is_rebuilt(build, workspace, tmp_path):
    file = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    build(file)
    for name in ("tokens.npy", "suffixes.npy", "documents.parquet"):
        victim = shard_files(workspace, name)[3]
        victim.write_bytes(victim.read_bytes()[:-1])
        with pytest.raises(SpanwiseError, match=f"'test' is damaged: {victim}"):
            spanwise.open_index("test", workspace)
        assert built(build(file)) == 1
    assert_holds(workspace, DOCUMENTS)


def test_swapped_entries_are_found_by_verify_and_only_their_shard_is_rebuilt(build, workspace, tmp_path):
    file = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    build(file)
    assert spanwise.verify(workspace=workspace).ok
    victim = shard_files(workspace)[3]
    suffixes = np.load(victim)
    suffixes[[10, 20]] = suffixes[[20, 10]]
    np.save(victim, suffixes)
    (problem,) = spanwise.verify(workspace=workspace).problems
    assert str(victim) in problem.fault
    with pytest.raises(SpanwiseError, match="checksum"):
        spanwise.open_index("test", workspace)
    assert built(build(file)) == 1
    assert spanwise.verify(workspace=workspace).ok
    assert_holds(workspace, DOCUMENTS)


def test_rebuilding_a_shard_mends_the_earlier_versions_that_share_it(build, workspace, tmp_path):
    first = build(write_jsonl(tmp_path / "corpus/a.jsonl", DOCUMENTS[:10]).parent)
    (victim,) = shard_files(workspace)
    victim.unlink()
    build(write_jsonl(tmp_path / "corpus/b.jsonl", DOCUMENTS[10:20]).parent)
    assert_holds(workspace, DOCUMENTS[:10], f"test@{first.summary['version']}")


def test_a_damaged_manifest_or_tokenizer_is_found_and_mended(build, workspace, tmp_path):
    file = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    build(file)
    for pattern in ("manifest.json", "tokenizers/*"):
        (victim,) = (workspace / "artifacts/index/test").glob(pattern)
        victim.write_text(victim.read_text()[:50])
        assert [str(victim) in problem.fault for problem in spanwise.verify(workspace=workspace).problems] == [True]
        assert built(build(file)) == 0
    assert spanwise.verify(workspace=workspace).ok


def test_a_newer_index_format_is_refused_by_name(build, workspace, tmp_path):
    build(write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS[:2]))
    manifest = workspace / "artifacts/index/test/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(InputError, match="index format version 2"):
        spanwise.open_index("test", workspace)


@pytest.mark.parametrize("content", ["", '{"text": ""}\n\n', '{"text": "  "}'])
def test_an_empty_corpus_is_a_clear_error(build, workspace, tmp_path, content):
    (tmp_path / "empty.jsonl").write_text(content)
    with pytest.raises(InputError, match=r"corpus is empty.*empty\.jsonl"):
        build(tmp_path / "empty.jsonl")
    with pytest.raises(InputError, match="there is no index 'test'"):
        spanwise.open_index("test", workspace)


def test_a_bad_record_fails_the_run_and_leaves_the_name_on_its_last_version(build, workspace, tmp_path):
    file = write_jsonl(tmp_path / "corpus/a.jsonl", DOCUMENTS)
    build(file.parent)
    (file.parent / "b.jsonl").write_text('{"text": "w1"}\n{"text": oops}\n')
    (file.parent / "c.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"c\.zip is an archive"):
        build(file.parent)
    with pytest.raises(InputError, match=r"b\.jsonl, line 2"):
        build(file.parent / "*.jsonl")
    assert_holds(workspace, DOCUMENTS)
    run = build(file.parent, skip_bad_records=True)
    assert (run.summary["left_out"], run.summary["documents"], len(run.warnings)) == ({"bad": 1}, 121, 2)


def test_one_very_long_document_among_short_ones(build, workspace, tmp_path):
    long = "It was the best of times, it was the worst of times. " * 380_000
    file = write_jsonl(tmp_path / "corpus.jsonl", ["A short one."] * 50 + [long] + ["A short one."] * 50)
    run = build(file, tokenizer=GPT2, shard_tokens="100k")
    index = spanwise.open_index("test", workspace)
    assert run.summary["shards"] > 1
    assert index.count_many([" worst of times", "A short one.", "one.It"]).tolist() == [380_000, 100, 0]


def test_relative_paths_from_a_subfolder_reach_the_workers(build, workspace, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS)
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    build("../corpus.jsonl", workspace="../workspace")
    assert_holds(workspace, DOCUMENTS)


@pytest.mark.long
def test_a_killed_build_resumes_to_the_same_index(build, workspace, words, tmp_path):
    file = write_jsonl(tmp_path / "corpus.jsonl", random_documents(1, 400, 2000))
    driver = start(
        "index", file, "--name", "test", "--tokenizer", words, "--shard-tokens", "5k", "--workspace", workspace
    )
    wait_until(lambda: len(list(workspace.glob("artifacts/index/test/parts/*/commit.json"))) >= 5)
    family = driver.children(recursive=True)
    driver.send_signal(signal.SIGKILL)
    wait_until(lambda: not alive(family), 20)
    done = len(list(workspace.glob("artifacts/index/test/parts/*/commit.json")))
    assert spanwise.runs(workspace=workspace)["status"].to_pylist() == ["interrupted"]

    resumed = build(file, shard_tokens="5k")
    assert resumed.summary["shards_reused"] == done < resumed.summary["shards"]
    assert sorted(run.info.status for run in tracked_runs(workspace)) == ["FINISHED", "KILLED"]
    build(file, shard_tokens="5k", name="undisturbed")
    manifests = (
        json.loads((workspace / f"artifacts/index/{name}/manifest.json").read_text())
        for name in ("test", "undisturbed")
    )
    ours, theirs = ([part["files"] for part in manifest["parts"]] for manifest in manifests)
    assert ours == theirs


def test_repeated_ids_are_counted_and_each_document_is_found_by_its_source(workspace, words, tmp_path):
    for name, documents in {"a": [[1, 2], [4]], "b": [[1, 2, 5]]}.items():
        write_jsonl(tmp_path / f"corpus/{name}.jsonl", documents)
    run = spanwise.index(tmp_path / "corpus", name="twice", tokenizer=words, shard_tokens=2, workspace=workspace)
    assert ["the id of an earlier one: 1." in warning for warning in run.warnings] == [True]
    index = spanwise.open_index("twice", workspace)
    hits = spanwise.search("twice", "w1 w2", limit=None, workspace=workspace).occurrences
    assert [index.document(hit.source).text for hit in hits] == ["w1 w2", "w1 w2 w5"]
