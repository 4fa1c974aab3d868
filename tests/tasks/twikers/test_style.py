"""The style study's parts, without training."""

import numpy as np
import pyarrow as pa
import pytest

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.twikers.finetune.preparing import TRAINING
from spanwise.tasks.twikers.style import parts
from spanwise.tasks.twikers.style.clustering import cluster
from spanwise.tasks.twikers.style.features import features
from spanwise.tasks.twikers.style.layout import normalise
from spanwise.tasks.twikers.style.tagging import WORD, tag
from tests.support.corpora import GPT2, load_tokenizer


def test_editions_of_one_text_normalise_alike():
    prose = '"Sing," he said--it\'s\nthe  fine wrath.'
    verse = "  \u201cSing,\u201d[12] he said \u2014 it\u2019s      275\r\n\r\n\tthe _\ufb01ne_\u00a0wrath.\r\n"
    assert normalise(verse, r"\[\d+\]") == normalise(prose) == '"Sing," he said--it\'s the fine wrath.'


def test_words_get_universal_classes():
    words = WORD.findall("Thou didn't sail o'er the sea--and Hector slowly died, because 3 old ships were lost.")
    assert words[1:5] == ["did", "n't", "sail", "o'er"]
    found = dict(zip(words, tag(words), strict=True))
    expected = {"Thou": "PRON", "the": "DET", "sea": "NOUN", "--": "PUNCT", "and": "CCONJ", "Hector": "PROPN"}
    expected |= {"slowly": "ADV", "died": "VERB", "because": "SCONJ", "3": "NUM", "old": "ADJ", "were": "AUX"}
    assert {word: found[word] for word in expected} == expected


def test_a_part_samples_its_own_stretch_and_each_token_takes_its_words_class(tmp_path):
    store = UnitStore(Location.parse(tmp_path))
    text = tmp_path / "a.txt"
    text.write_text("we sang loudly. " * 40 + "the ships of Agamemnon, " * 20)
    tokenizer = load_tokenizer(GPT2).save(store.root)
    whole = store.attempt("a")
    part = store.attempt("b")
    source = whole.commit(parts.write_text(find_files([str(text)])[0], None, None, tokenizer, whole))
    sample = part.commit(parts.write_part(source, 2, parts.Shape(3, 2, 16, 0), tokenizer, part))
    assert sample.read_table(TRAINING)["length"].to_pylist() == [17, 17]
    types = sample.read_table(parts.TYPES).to_pydict()
    classes = dict(zip(types["token_text"], types["pos"], strict=True))
    assert [classes.pop(token) for token in (" the", " ships", " of", ",")] == ["DET", "NOUN", "ADP", "PUNCT"]
    assert (set(classes.values()), sum(types["count"])) == ({"PROPN"}, 32)
    assert set((sample.folder / parts.WORDS).read_json()) == {"the", "ships", "of", "agamemnon"}


def test_features_follow_their_definitions():
    first = {
        "token": [0, 1, 2, 3],
        "pos": ["DET", "DET", "NOUN", "X"],
        "count": [5, 1, 2, 2],
        "deviation": [0.4, 0.2, 0.1, 1],
    }
    second = {"token": [1, 2], "pos": ["DET", "NOUN"], "count": [1, 3], "deviation": [0.5, 0.7]}
    found = features(
        [pa.table(first), pa.table(second)], [{"a": 3, "b": 1}, {"a": 1}], np.array([[1.0], [3], [7], [9]])
    )
    expected = {
        "twiker": [0.3, 0.1, 0.5, 0.7],
        "pos": [0.6, 0.2, 0.25, 0.75],
        "embedding": [2, 7, 3, 7],
        "delta": [0.75, 0.25, 1, 0],
    }
    for name, values in expected.items():
        assert found[name].ravel() == pytest.approx(values), name


def test_labels_score_the_clusters_and_never_choose_them():
    random = np.random.default_rng(0)
    labels = [*"aaaabbbbccc", None]
    apart = (np.repeat(np.eye(3), 4, 0) + random.normal(0, 0.01, (12, 3))) * [1, 1e-6, 1e6]
    found = cluster(apart, labels, 3, 0)
    assert (found.scores["v_measure"], found.scores["attribution"], found.nearest[-1]) == (1, 1, "c")

    noise = random.normal(size=(12, 30))
    found = cluster(noise, labels, 3, 0)
    blind = cluster(noise, [None] * 12, 3, 0)
    assert found.clusters == blind.clusters
    assert found.scores["v_low"] < found.scores["v_measure"] < found.scores["v_high"]
    assert set(blind.scores.values()) == {None}
    assert cluster(noise, list("abcdefghijkl"), 12, 0).scores["v_measure"] is None

    z = (noise - noise.mean(0)) / noise.std(0)
    delta = [min((np.abs(z[i] - z[j]).mean(), labels[j]) for j in range(11) if j != i)[1] for i in range(12)]
    assert found.nearest == delta
