import os

import pytest

from spanwise import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.corpus.packing import pack, pack_by_content
from spanwise.storage.readers.formats.files import find_files
from tests.support.corpora import pieces_of, random_documents, write_jsonl


@pytest.fixture
def tree(tmp_path, monkeypatch):
    names = ["a/x.txt", "a/deep/__init__.py", "a/.hidden", "a/__pycache__/x.pyc", "b/x.txt.gz", "w[1]/y.jsonl"]
    for name in [*names, "news.en", "news.de", "w[1]/README.md", "w[1]/_SUCCESS", "a/workspace/results/z.parquet"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    (tmp_path / "a/deep/loop").symlink_to(tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["a"], [("deep/__init__.py", "a"), ("x.txt", "a")]),
        (["a/x.txt", "./a/../a/x.txt"], [("x.txt", "x")]),
        (["a/x.txt", "b/x.txt.gz"], [("a/x.txt", "a/x"), ("b/x.txt", "b/x")]),
        (["*/x.*"], [("a/x.txt", "a/x"), ("b/x.txt", "b/x")]),
        (["**/*.py"], [("a/deep/__init__.py", "__init__")]),
        (["news.*"], [("news.de", "news.de"), ("news.en", "news.en")]),
        (["w[1]"], [("y.jsonl", "w[1]")]),
        (["w[1]/*.jsonl"], [("y.jsonl", "y")]),
        (["w[1]/README.md"], [("README.md", "README")]),
    ],
)
def test_files_get_names_and_data_sets(tree, arguments, expected):
    files = find_files(arguments, Location.parse("a/workspace"))
    assert [(file.name, file.dataset) for file in files] == expected
    assert all(file.location.uri.startswith(str(tree)) for file in files)


@pytest.mark.parametrize(
    ("argument", "message"),
    [("a/x.text", "Did you mean 'x.txt'"), ("a/*.md", "no file matches"), ("", "empty"), ("gs://bucket/a", "s3://")],
)
def test_a_path_that_finds_nothing_is_refused(tree, argument, message):
    with pytest.raises(InputError, match=message):
        find_files([argument])


def test_a_pipe_is_refused_rather_than_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe"):
        find_files([str(tmp_path / "pipe")])


def keys(packs):
    return [[piece.key for piece in group] for group in packs]


def test_packs_are_even_and_a_new_file_moves_no_boundary(tmp_path):
    files = [write_jsonl(tmp_path / f"{n:02}.jsonl", random_documents(n, 2, 50)) for n in range(30)]
    before = pack(pieces_of(files[:10] + files[11:]), 500)
    sizes = [sum(piece.cut.tokens for piece in group) for group in before]
    assert len(sizes) > 3
    assert 350 < min(sizes) <= max(sizes) < 600
    after = keys(pack(pieces_of(files), 500, keys(before)))
    assert [group for group in after if group not in keys(before)] == keys([pieces_of([files[10]])])
    assert len(after) == len(before) + 1


def test_without_an_earlier_packing_a_new_file_disturbs_only_its_own_pack(tmp_path):
    files = [write_jsonl(tmp_path / f"{n:02}.jsonl", random_documents(n, 2, 50)) for n in range(60)]
    before, after = (keys(pack_by_content(pieces_of(chosen), 500)) for chosen in (files[1:], files))
    assert len(before) > 5
    assert after[-len(before) + 1 :] == before[1:]


def test_appending_to_a_file_moves_none_of_its_earlier_cuts(tmp_path):
    documents = random_documents(0, 1500, 1000)
    before, after = (
        keys([pieces_of([write_jsonl(tmp_path / "a.jsonl", documents[:n])], 100_000)])[0] for n in (1000, 1500)
    )
    assert len(before) > 3
    assert after[: len(before) - 1] == before[:-1]
