"""What a workflow says of its input before any work: mistakes with their remedies, and dry runs."""

import pytest

import spanwise
from spanwise.workflows.engine.scheduler import Scheduler
from tests.support.files import saved
from tests.support.processes import command, command_json

BROKEN = '{"text": "w1 w2"}\n{"text": oops}\n'
UNNAMED = '{"a": "w1", "b": "w2"}\n'
SCORES = "text,grade\n" + "".join(f"w{n},{n % 2}\n" for n in range(20))


@pytest.fixture(autouse=True)
def no_work(monkeypatch):
    for name in ("cluster", "executor"):
        monkeypatch.setattr(Scheduler, name, lambda *_: pytest.fail("work began"))


@pytest.mark.parametrize(
    ("workflow", "settings"),
    [
        ("index", {"name": "a", "tokenizer": "nowhere"}),
        ("trace", {"index": "none"}),
        ("evaluate", {"llm": "nowhere"}),
        ("agreement", {"model": "nowhere"}),
        ("distill", {"name": "a", "teacher": "nowhere"}),
        ("generate", {"model": "nowhere"}),
        ("finetune", {"model": "nowhere"}),
        ("concepts", {"name": "a", "model": "nowhere"}),
    ],
)
def test_a_bad_record_is_found_before_any_model_is_looked_for(workflow, settings, workspace, tmp_path):
    saved(tmp_path / "a.jsonl", BROKEN)
    with pytest.raises(spanwise.InputError, match=r"a\.jsonl, line 2: invalid JSON"):
        getattr(spanwise, workflow)(tmp_path / "a.jsonl", workspace=workspace, **settings)
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(
    ("workflow", "name", "content", "mistake", "remedies"),
    [
        ("index", "a.jsonl", BROKEN, {}, [{"skip_bad_records": True}]),
        ("index", "a.jsonl", UNNAMED, {}, [{"text_column": "a"}, {"format": "text"}]),
        ("index", "a.txt", UNNAMED, {"text_column": "a"}, [{"format": "jsonl"}, {"format": "text"}]),
        ("index", "a.txt", "café".encode("cp1252"), {}, [{"encoding": "cp1252"}]),
        ("generate", "a.jsonl", UNNAMED, {}, [{"text_column": "a"}]),
        ("finetune", "a.csv", SCORES, {}, [{"label_column": "grade"}, {"kind": "text"}]),
        ("finetune", "a.csv", "a,b,label\nw1,w2,1\nw3,w4,0\n", {}, [{"text_columns": "a,b"}]),
        (
            "concepts",
            "a.csv",
            "text,kind\n" + "".join(f"w{n},k{n % 2}\n" for n in range(60)),
            {},
            [{"label_columns": "kind"}],
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_each_remedy_that_a_message_offers_leads_to_work(
    workflow, name, content, mistake, remedies, tiny_model, workspace, tmp_path
):
    saved(tmp_path / name, content)
    settings = {"tokenizer" if workflow == "index" else "model": tiny_model, "name": "a", "workspace": workspace}
    with pytest.raises(spanwise.InputError) as error:
        getattr(spanwise, workflow)(tmp_path / name, **settings, **mistake)
    for remedy in remedies:
        assert all(f"--{key.replace('_', '-')}" in str(error.value) for key in remedy)
        plan = getattr(spanwise, workflow)(tmp_path / name, dry_run=True, **settings, **mistake | remedy)
        assert " of " in plan.left
    assert not list(workspace.iterdir())


def test_a_first_dry_run_of_a_task_counts_its_classes_and_gives_its_warnings(tiny_model, workspace, tmp_path):
    saved(tmp_path / "a.csv", "text,label\nw1,good\nw2,GOOD\nw3,good\nw4,poor\n")
    plan = spanwise.finetune(tmp_path / "a.csv", model=tiny_model, workspace=workspace, dry_run=True)
    assert [(each.records, each.classes) for each in plan.inputs] == [(4, {"good": 3, "poor": 1})]
    assert ["GOOD" in warning for warning in plan.warnings] == [True]


def test_a_dry_run_shows_how_the_files_are_read_and_what_is_left(words, workspace, tmp_path):
    saved(tmp_path / "a\x1b[2J.csv", "id,body,n\n1,w1 w2,3\n")
    arguments = "index", tmp_path / "a\x1b[2J.csv", "--name", "a", "--tokenizer", words, "--workspace", workspace
    done = command(*arguments, "--dry-run")
    assert done.stderr == "Reading a\\x1b[2J.csv: CSV or TSV; text from body; id from id\n"
    assert done.stdout == "Left to do: 1 unit of survey, and what follows.\n"
    assert not list(workspace.iterdir())
    command(*arguments)
    plan = command_json(*arguments, "--dry-run")
    assert (plan["left"], plan["inputs"][0]["columns"]) == ("", {"text": "body", "id": "id"})
