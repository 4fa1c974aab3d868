"""The manual's commands, programs and queries run as written."""

import json
import re
import shutil
from pathlib import Path

import pytest

import spanwise
from spanwise.cli import cli
from spanwise.workflows.command_line import parse_words
from spanwise.workflows.registry import find_command
from tests.support.corpora import GPT2
from tests.support.manual import PAGES, README, ROOT, blocks, commands
from tests.support.planted import write_texts
from tests.support.simulated_scans import write_study
from tests.support.tasks_on_disk import write_task


def test_every_command_has_valid_settings():
    assert len(commands()) > 12
    for arguments in commands():
        typed = parse_words(arguments)
        config = typed.command.config.parse(typed.values)
        assert arguments[0] != "submit" or parse_words(config.command).values


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    "pages",
    [pytest.param([README], marks=pytest.mark.slow), pytest.param(PAGES, marks=pytest.mark.long)],
    ids=["readme", "manual"],
)
def test_every_example_runs(pages, workspace, tiny_teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPANWISE_WORKSPACE", str(workspace))
    shutil.copytree(ROOT / "docs", "corpus", ignore=shutil.ignore_patterns("*.png"))
    Path("held-out").mkdir()
    shutil.copy(ROOT / "README.md", "held-out/readme.txt")
    shutil.copy(ROOT / "Makefile", "validation.txt")
    Path("benchmark.jsonl").write_text(json.dumps({"question": PAGES[1].read_text()[:300], "answer": "Yes."}))
    for task in ("RTE", "SST-2"):
        write_task(Path("glue", task))
    Path("translations").mkdir()
    for page in PAGES[:2]:
        shutil.copy(page, "translations")

    shutil.copy(ROOT / "examples/prompts.txt", "prompts.txt")
    shutil.copy(ROOT / "examples/chats.jsonl", "chats.jsonl")
    Path("study.yaml").write_text(*blocks("yaml"))
    write_texts(Path("labelled"), (30, 20, 20))
    study = write_study(Path("study"), ("souls", "life", "wheretheressmoke"))
    shutil.move(study / "words", "words_by_tr")
    shutil.move(study / "S1", "responses/UTS03")

    recipe = ["finetune", "glue/RTE", "--model", GPT2, "--config", str(ROOT / "examples/glue-llama-3-8b.yaml")]
    configured = [recipe, ["evaluate", "--config", str(ROOT / "examples/evaluate.yaml")]] if pages == PAGES else []
    for arguments in [*commands(pages), *configured]:
        # A small random model stands in for each real one, and is trained briefly.
        arguments = [str(tiny_teacher) if word == GPT2 else word for word in arguments]
        if arguments[0] == "distill":
            arguments += ["--teacher", str(tiny_teacher), "--layers", "1", "--tokens", "1k", "--steps", "2"]
        if arguments[0] in ("finetune", "style"):
            arguments += ["--model", str(tiny_teacher), "--steps", "4"]
        if "chats.jsonl" in arguments:  # The small model has no template.
            arguments += ["--chat-template", "none"]
        if arguments[0] in ("concepts", "encode"):
            arguments += ["--model" if arguments[0] == "concepts" else "--embeddings", str(tiny_teacher)]
        if "workers" in find_command(arguments[0]).config.model_fields:  # Each would take longer to start than to work.
            arguments += ["--workers", "1"]
        # These serve until they are stopped or need a cluster, and have tests of their own.
        if arguments[0] not in ("ui", "submit", "jobs") and "--address" not in arguments:
            assert cli.main(arguments, standalone_mode=False) == 0, arguments
    for program in blocks("python", pages):
        exec(program, {})
    for query in blocks("sql", pages):
        assert len(spanwise.sql(query)) > 0, query


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    return {*slugs, *(f"{slug}-{number}" for slug in slugs for number in range(1, slugs.count(slug)))}


def test_every_link_leads_somewhere():
    for page in [README, ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)
