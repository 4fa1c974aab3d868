import inspect
import json
import subprocess
import sys

import pytest

import spanwise
from spanwise.workflows.registry import built_in_commands
from tests.support.corpora import GPT2, build_index
from tests.support.processes import command, command_json

STYLED = "Look: [bold red]cat[/] :smile: \x1b[2J gone"


@pytest.fixture(scope="module")
def here(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cats")
    build_index(folder, ["Cat sat. the cat. bobcat", STYLED, "a b c a b d a b c"], GPT2)
    return "--workspace", folder / "workspace"


@pytest.mark.parametrize(
    ("text", "count", "tokens", "suggestion"),
    [("cat", 2, [9246], None), (" cat", 1, [3797], None), ("Cat", 1, [21979], None), ("sat", 0, [49720], " sat")],
)
def test_count_shows_its_tokens_and_points_a_miss_to_the_leading_space(here, text, count, tokens, suggestion):
    expected = {
        "count": count,
        "tokens": tokens,
        "token_texts": [text],
        "suggestion": suggestion and {"text": suggestion, "count": 1},
    }
    assert command_json("count", "test", text, *here) == expected
    assert f'"{suggestion or text}"' in command("count", "test", text, *here).stdout


def test_search_shows_users_text_as_text(here):
    printed = command("search", "test", "Look", "--context", "30", *here).stdout
    assert r"[Look]: [bold red]cat[/] :smile: \x1b[2J gone" in printed
    (hit,) = command_json("search", "test", " the cat", "--context", "1", *here)["occurrences"]
    assert [hit[key] for key in ("document", "source", "before", "text", "after")] == [
        "d0",
        "corpus.jsonl:1",
        ".",
        " the cat",
        ".",
    ]


def test_explain_shows_the_spans_behind_a_prediction(here):
    found = command_json("explain", "x a b", "--index", "test", *here)
    assert [found[key] for key in ("predicted_text", "source", "match_length", "probability")] == [
        " c",
        "corpus",
        2,
        0.5,
    ]
    assert [(item["text"], item["probability"]) for item in found["candidates"]] == [(" c", 0.5), (" d", 0.5)]
    assert "a b c[ a b]{ d} a b c" in command("explain", "x a b", "--index", "test", *here).stdout

    tied = spanwise.explain("x a b e a b", index="test", workspace=here[1])
    (span,) = tied.candidates[0].contributions[0].spans
    assert (tied.source, span.before, span.match, span.continuation, span.after) == (
        "context",
        "x",
        " a b",
        " e",
        " a b",
    )
    (span,) = spanwise.explain(" bobcat", index="test", workspace=here[1]).candidates[0].contributions[0].spans
    assert (span.match, span.continuation) == (" bobcat", "")


@pytest.mark.parametrize("arguments", [["--help"], ["evaluate", "--help"], ["count", "test", " cat"]])
def test_help_and_count_import_nothing_heavy(here, arguments):
    program = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "spanwise",
        *arguments,
        *(here if "count" in arguments else ()),
    ]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "spanwise.cli" in imported
    assert not imported & {"torch", "ray", "numba", "mlflow", "duckdb", "transformers", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["indx"], "Did you mean 'index'"),
        (["index", "."], "--name is needed"),
        (["index", ".", "--name", "../up"], "cannot be a name"),
        (["index", ".", "--name", "a", "--shard-token", "5"], "--shard-tokens"),
        (["index", ".", "--name", "a", "--shard-tokens", "0"], "--shard-tokens cannot be '0'"),
        (["index", "missing.txt", "--name", "a"], "missing.txt does not exist"),
        (["evaluate", ".", "--methods", "best", "--methods", "gim"], "'best'"),
        (["count", "test", ""], "TEXT"),
        (["sql", "select nothing from lm_scores"], "nothing"),
    ],
)
def test_a_mistake_exits_with_2_and_one_message(here, arguments, message):
    done = command(*arguments, *here, "--json", code=2)
    assert (message in done.stderr, done.stdout) == (True, "")


def test_reading_commands_make_no_workspace(tmp_path):
    assert "there is no workspace" in command("runs", code=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_settings_come_from_yaml_and_flags_win(here, tmp_path):
    (tmp_path / "a.yaml").write_text("index: test\ntext: ' b'\nlimit: 1\ncontext: 0\n")
    found = command_json("search", "--config", tmp_path / "a.yaml", "--limit", "2", *here)
    assert [(hit["text"], hit["after"]) for hit in found["occurrences"]] == [(" b", "")] * 2
    (tmp_path / "a.yaml").write_text("limt: 1\n")
    assert "Did you mean 'limit'" in command("search", "test", "a", "--config", tmp_path / "a.yaml", code=2).stderr


def test_sql_gives_json_for_any_type(here):
    query = "select sum(1) a, 1.5 a, 'nan'::double b, date '2020-01-02' c, [1] d, {'x': null} e, now() is not null f"
    assert command_json("sql", query, *here) == [
        {"a": 1, "a_1": 1.5, "b": None, "c": "2020-01-02", "d": [1], "e": {"x": None}, "f": True}
    ]
    assert "latest_trace_scores" in command("sql", "show tables", *here).stdout


def test_verify_exits_with_1_for_damage(tmp_path):
    build_index(tmp_path, ["a b c"], GPT2)
    assert command_json("verify", "--workspace", tmp_path / "workspace")["ok"]
    next(tmp_path.glob("workspace/results/lm_scores/*")).write_bytes(b"PAR1")
    done = command("verify", "--workspace", tmp_path / "workspace", "--json", code=1)
    assert [problem["subject"] for problem in json.loads(done.stdout)["problems"]] == ["table lm_scores"]


def test_each_command_is_a_function_with_the_same_settings():
    for name, found in built_in_commands().items():
        assert name in spanwise.__all__
        assert set(inspect.signature(getattr(spanwise, name)).parameters) == set(found.config.model_fields)


def test_a_second_main_prints_a_line_once_and_keeps_the_programs_own_handler():
    program = """
import contextlib, logging, sys
from spanwise.cli import main
log = logging.getLogger("spanwise")
log.addHandler(logging.StreamHandler(sys.stdout))
for _ in range(2):
    with contextlib.suppress(SystemExit):
        main()
log.info("a line")
"""
    done = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True, check=True)
    assert done.stderr == "a line\n"
    assert done.stdout.endswith("a line\n")
