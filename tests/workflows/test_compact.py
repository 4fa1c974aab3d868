"""Merging, by `index` and by `compact`."""

import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spanwise
from spanwise import InputError, SpanwiseError
from spanwise.tasks.gim.ngram import merge
from spanwise.workflows.index import compact, shards
from tests.support import oracles
from tests.support.corpora import random_documents, write_jsonl
from tests.support.processes import alive, start, wait_until
from tests.tasks.gim.test_ngram import check_scan

pytestmark = pytest.mark.usefixtures("in_process")

DOCUMENTS = random_documents(0, 600, 12)


@pytest.fixture
def build(workspace, words, tmp_path):
    write_jsonl(tmp_path / "corpus/0.jsonl", DOCUMENTS)

    def run(**settings):
        defaults = {"name": "test", "tokenizer": words, "workspace": workspace}
        defaults |= {} if "shard_tokens" in settings else {"unit_tokens": 500}
        return spanwise.index(tmp_path / "corpus", **defaults | settings)

    return run


def files_of(workspace, name="test"):
    parts = json.loads((workspace / f"artifacts/index/{name}/manifest.json").read_text())["parts"]
    return [{name: file for name, file in part["files"].items() if name.endswith(".npy")} for part in parts]


def work_of(run):
    query = f"select stage, units - reused as done from timings where run_id = '{run.run_id}' and units > reused"
    rows = spanwise.sql(query, workspace=run.workspace).to_pylist()
    return {row["stage"]: row["done"] for row in rows if row["stage"] != "survey"}


def answers(index):
    scan = index.scan(DOCUMENTS[3] + DOCUMENTS[599])
    return scan.predicted.tolist(), scan.occurrences.tolist(), index.search([1, 2, 4], None)


def test_merged_units_are_the_shard_that_one_worker_builds_and_nothing_else_is_left(build, workspace):
    run = build()
    build(name="whole", shard_tokens="1M")
    assert work_of(run)["texts"] > 8
    assert files_of(workspace) == files_of(workspace, "whole")
    assert answers(spanwise.open_index("test", workspace)) == answers(spanwise.open_index("whole", workspace))
    assert {unit.parent.name for unit in workspace.glob("units/*/*")} == {"survey"}
    again = build()
    assert (work_of(again), again.summary) == ({}, run.summary | {"shards_reused": 1})


@pytest.mark.parametrize("seed", range(2))
def test_answers_equal_brute_force_whatever_the_history(build, workspace, tmp_path, seed):
    chooser = random.Random(seed)
    (tmp_path / "corpus/0.jsonl").unlink()
    files = {}
    versions = {}
    for step in range(14):
        file = tmp_path / f"corpus/{chooser.randrange(12):02}.jsonl"  # New, or changed, and anywhere in the order.
        files[file] = random_documents(100 * seed + step, chooser.choice([1, 2, 30]), 12)
        write_jsonl(file, files[file], file.stem + "-")
        if step % 5 == 4:
            files.pop(gone := min(files.keys() - {file}))
            gone.unlink()
        run = build(unit_tokens=60, largest_shard=600)
        if step % 4 == 3:
            run = spanwise.compact("test", unit_tokens=60, workspace=workspace)
        versions[run.summary["version"]] = {
            f"{file.stem}-{number}": document for file in files for number, document in enumerate(files[file])
        }
    for version, documents in versions.items():
        index = spanwise.open_index(f"test@{version}", workspace)
        corpus = list(documents.values())
        text = corpus[0] + corpus[-1]
        expected = [oracles.infinigram(corpus, text[:stop]) for stop in range(len(text))]
        scan = index.scan(text)
        assert scan.match_length.tolist() == [length for length, _ in expected]
        assert scan.predicted.tolist() == [oracles.ranked(counts)[0][0] for _, counts in expected]
        places = [(list(documents)[number], place) for number, place in oracles.occurrences(corpus, [1, 2])]
        assert sorted((hit.document, hit.position) for hit in index.search([1, 2], None)) == sorted(places)


def test_an_addition_or_a_change_tokenises_only_itself(build, workspace, tmp_path):
    (tmp_path / "corpus/1.jsonl").write_text('{"text": ""}\n{"text": "w1 w2"}\n')
    build()
    write_jsonl(tmp_path / "corpus/2.jsonl", DOCUMENTS[:2])
    assert work_of(build()) == {"shards": 1}
    write_jsonl(tmp_path / "corpus/3.jsonl", DOCUMENTS[:2])
    run = build()
    assert (work_of(run)["texts"], run.summary["shards"], run.summary["shards_reused"]) == (1, 2, 1)
    write_jsonl(tmp_path / "corpus/0.jsonl", DOCUMENTS[:-1])
    run = build()
    assert (work_of(run)["texts"], run.summary["shards"], run.summary["left_out"]) == (1, 1, {"empty": 1})


def test_compact_needs_no_corpus_moves_no_position_and_leaves_a_reader_undisturbed(build, workspace, tmp_path):
    before = build(shard_tokens=500).summary
    old = spanwise.open_index("test", workspace)
    expected = answers(spanwise.open_index("test", workspace))
    (tmp_path / "corpus").rename(tmp_path / "away")
    with ThreadPoolExecutor(1) as pool:
        merging = pool.submit(spanwise.compact, "test", largest_shard=4000, workspace=workspace)
        while not merging.done():
            assert answers(old) == expected
    after = merging.result().summary
    new = spanwise.open_index("test", workspace)
    assert (after["shards_before"], after["shards"], len(new.shards)) == (before["shards"], 2, 2)
    assert answers(old) == answers(new) == expected
    assert (new.positions([1, 2], None), new.text_version) == (old.positions([1, 2], None), old.version)
    with pytest.raises(InputError, match="not the current version"):
        spanwise.compact(old.reference, workspace=workspace)
    assert spanwise.compact(new.reference, largest_shard=4000, workspace=workspace).summary["version"] == new.version
    spanwise.remove(f"index/test@{old.version}", workspace=workspace)
    check_scan(spanwise.open_index("test", workspace), DOCUMENTS, DOCUMENTS[300][3:] + DOCUMENTS[599])
    (tmp_path / "away").rename(tmp_path / "corpus")
    assert build(largest_shard=4000).summary["version"] == new.version


def test_the_same_corpus_keeps_its_version_and_is_told_of_compact(build):
    before = build(shard_tokens=500)
    run = build()
    assert run.summary["version"] == before.summary["version"]
    assert ["`spanwise compact test`" in warning for warning in run.warnings] == [True]


@pytest.mark.parametrize(
    ("step", "passed", "left"),
    [("join_tokens", 0, {"join", "sort", "merge"}), ("sort_range", 3, {"sort", "merge"}), ("_summary", 0, {"merge"})],
)
def test_a_merge_that_fails_at_any_step_goes_on_from_there(build, workspace, tmp_path, monkeypatch, step, passed, left):
    from spanwise.tasks.gim.ngram import suffix_sort

    module = suffix_sort if step == "sort_range" else merge
    original = getattr(module, step)
    calls = []

    def failing(*arguments) -> None:
        calls.append(len(arguments[0]))
        if sum(size != 64 for size in calls) > passed:
            raise OSError("No space left on device")
        return original(*arguments)

    first = build()
    write_jsonl(tmp_path / "corpus/1.jsonl", DOCUMENTS[:300])
    monkeypatch.setattr(module, step, failing)
    with pytest.raises((OSError, SpanwiseError), match="No space"):
        build(workers=1)
    monkeypatch.setattr(module, step, original)
    assert spanwise.open_index("test", workspace).version == first.summary["version"]
    assert work_of(build()).keys() == left
    build(name="whole", shard_tokens="1M")
    assert files_of(workspace) == files_of(workspace, "whole")


def test_a_flipped_bit_is_not_merged_and_a_damaged_merged_shard_is_rebuilt(build, workspace):
    build(shard_tokens=500)
    expected = answers(spanwise.open_index("test", workspace))
    victim = min(workspace.glob("artifacts/index/test/parts/*/*/tokens.npy"))
    np.save(victim, np.load(victim)[::-1])
    with pytest.raises(SpanwiseError, match=f"nothing was merged, since {victim}"):
        spanwise.compact("test", workspace=workspace)
    assert work_of(build()) == {"shards": 1}
    version = spanwise.compact("test", workspace=workspace).summary["version"]
    spanwise.open_index("test", workspace).shards[0].output.local("suffixes.npy").unlink()
    assert build().summary["version"] == version
    assert answers(spanwise.open_index("test", workspace)) == expected


def test_compact_does_not_undo_an_addition_that_came_meanwhile(build, workspace, tmp_path, monkeypatch):
    build(shard_tokens=500)

    def add_first(*arguments):
        write_jsonl(tmp_path / "corpus/1.jsonl", DOCUMENTS[:1])
        build(shard_tokens=500)
        return shards.merge_shards(*arguments)

    monkeypatch.setattr(compact, "merge_shards", add_first)
    with pytest.raises(InputError, match="new version meanwhile"):
        spanwise.compact("test", workspace=workspace)
    assert spanwise.open_index("test", workspace).document_count == 601


def test_settings_that_contradict_each_other_are_refused(build):
    with pytest.raises(InputError, match="--shard-tokens merges nothing"):
        build(shard_tokens=500, largest_shard=1000)


@pytest.mark.slow
def test_a_killed_merge_loses_nothing(build, workspace, tmp_path):
    write_jsonl(tmp_path / "corpus/0.jsonl", random_documents(1, 300, 2000))
    before = build(shard_tokens="50k").summary["version"]
    driver = start("compact", "test", "--unit-tokens", "1k", "--address", "local", "--workspace", workspace)
    wait_until(lambda: len(list(workspace.glob("units/sort/*/commit.json"))) >= 5)
    family = driver.children(recursive=True)
    driver.send_signal(signal.SIGKILL)
    wait_until(lambda: not alive(family), 20)
    done = len(list(workspace.glob("units/sort/*/commit.json")))
    assert spanwise.open_index("test", workspace).version == before

    resumed = spanwise.compact("test", unit_tokens="1k", workspace=workspace)
    query = f"select reused from timings where run_id = '{resumed.run_id}' and stage = 'sort'"
    assert spanwise.sql(query, workspace=workspace).to_pylist() == [{"reused": done}]
    build(name="whole", shard_tokens="1B")
    assert files_of(workspace) == files_of(workspace, "whole")
