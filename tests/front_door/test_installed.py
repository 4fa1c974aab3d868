"""Installed away from the checkout, it runs from a folder that has modules of the same names as ours."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpora import random_documents, write_jsonl
from tests.support.processes import environment

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PROGRAM = """
import json, ray, spanwise, sys
with spanwise.connect():
    spanwise.index("corpus.jsonl", name="a", tokenizer=sys.argv[1])
    run = spanwise.evaluate("corpus.jsonl", index="a")
    on_worker = ray.get(ray.remote(lambda: __import__("spanwise.tasks.rows", fromlist=["_"]).__file__).remote())
print(json.dumps([spanwise.__file__, on_worker, len(run.table("lm_scores")), spanwise.report().path]))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("spanwise", "workflows", "tasks", "storage"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)
    return folder


def installed_files(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.glob("spanwise/**/*.*") if file.suffix != ".pyc"
    }


@pytest.mark.slow
def test_from_a_wheel_and_from_a_git_url(repository, words, workspace, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository], check=True)
    for name, source in {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{repository.as_uri()}"}.items():
        subprocess.run([*PIP, "install", "--no-deps", "--no-compile", "--target", tmp_path / name, source], check=True)
    assert installed_files(tmp_path / "wheel") == installed_files(tmp_path / "git")  # So one run speaks for both.

    write_jsonl(tmp_path / "project/corpus.jsonl", random_documents(0, 5, 40))
    (tmp_path / "project/storage").mkdir()
    for name in ("tasks.py", "storage/__init__.py"):
        (tmp_path / "project" / name).write_text("raise SystemExit('the wrong module')")
    variables = environment(PYTHONPATH=str(tmp_path / "git"), SPANWISE_WORKSPACE=str(workspace))
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, words], cwd=tmp_path / "project", env=variables)
    on_driver, on_worker, scores, page = json.loads(printed)
    assert [Path(file).is_relative_to(tmp_path / "git") for file in (on_driver, on_worker)] == [True, True]
    assert (scores, "lm_scores" in Path(page).read_text()) == (4, True)
