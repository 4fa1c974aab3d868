"""The style study's parts, without training."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import v_measure_score
from transformers import AttentionInterface, AutoModelForCausalLM

from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.models.causal import resolve_model
from spanwise.tasks.twikers.finetune.encoding import Vocabulary
from spanwise.tasks.twikers.finetune.preparing import TRAINING
from spanwise.tasks.twikers.kernels.design import design_for
from spanwise.tasks.twikers.style import features, gradient, parts
from spanwise.tasks.twikers.style.chance import chance_levels
from spanwise.tasks.twikers.style.clustering import cluster
from spanwise.tasks.twikers.style.layout import normalise
from spanwise.tasks.twikers.style.tagging import CLASSES, WORD, tag
from tests.support import models
from tests.support.corpora import GPT2, load_tokenizer


def sample_of(text, part, shape, folder):
    store = UnitStore(Location.parse(folder))
    (folder / "a.txt").write_text(text)
    tokenizer = load_tokenizer(GPT2).save(store.root)
    whole = store.attempt("a")
    attempt = store.attempt("b")
    source = whole.commit(parts.write_text(find_files([str(folder / "a.txt")])[0], None, None, tokenizer, whole))
    return attempt.commit(parts.write_part(source, part, shape, tokenizer, attempt))


def type_rows(*rows):
    return [dict(zip(("token", "pos", "count", "words", "deviation"), row, strict=True)) for row in rows]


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


@pytest.mark.parametrize(
    ("word", "sentences"),
    [
        ("sail", {"VERB": "They will sail at dawn.", "NOUN": "The sail was torn."}),
        ("had", {"AUX": "She had not seen him.", "VERB": "She had a ship."}),
        ("that", {"SCONJ": "He said that we were late.", "DET": "Look at that ship.", "PRON": "Who did that?"}),
    ],
)
def test_a_words_class_depends_on_its_context(word, sentences):
    for expected, sentence in sentences.items():
        words = WORD.findall(sentence)
        assert tag(words)[words.index(word)] == expected, sentence


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text(max_size=12) | st.sampled_from(["the", "of", ".", "'s", "x" * 5000]), max_size=12))
def test_any_text_can_be_tagged(pieces):
    words = WORD.findall(" ".join(pieces))
    classes = tag(words)
    assert len(classes) == len(words)
    assert set(classes) <= {*CLASSES, "NUM", "PUNCT", "X"}


def test_a_part_samples_its_own_stretch_and_tells_whole_words_from_pieces(tmp_path):
    text = "We sang loudly. " * 40 + "We saw the ships of Agamemnon. " * 20
    sample = sample_of(text, 2, parts.Shape(3, 2, 20, 0), tmp_path)
    assert sample.read_table(TRAINING)["length"].to_pylist() == [21, 21]
    types = {row["token_text"]: row for row in sample.read_table(parts.TYPES).to_pylist()}
    assert sum(row["count"] for row in types.values()) == 40
    whole = {text: row["pos"] for text, row in types.items() if row["words"] == row["count"]}
    assert whole == {" We": "PRON", " saw": "VERB", " the": "DET", " ships": "NOUN", " of": "ADP"}
    assert {(row["pos"], row["words"]) for text, row in types.items() if text not in whole} == {
        ("PROPN", 0),
        ("PUNCT", 0),
    }
    assert set((sample.folder / parts.WORDS).read_json()) == {"we", "saw", "the", "ships", "of", "agamemnon"}


def test_a_token_takes_its_class_from_where_it_is_a_whole_word(tmp_path):
    text = "We saw Andromache. " * 5 + "And we sang."
    tokens = len(load_tokenizer(GPT2).encode(text).ids)
    types = sample_of(text, 0, parts.Shape(1, 1, tokens, 0), tmp_path).read_table(parts.TYPES).to_pylist()
    assert [(row["pos"], row["count"], row["words"]) for row in types if row["token_text"] == " And"] == [
        ("CCONJ", 6, 1)
    ]


def test_overlapping_windows_cover_the_sample_evenly_and_it_is_counted_once(tmp_path):
    text = " ".join(map(str, range(200)))
    ids = load_tokenizer(GPT2).encode(text).ids.tolist()
    sample = sample_of(text, 1, parts.Shape(2, 3, 10, 7, overlapping=5), tmp_path)
    expected = [[[7, *ids[first : first + 10]]] for first in (100, 105, 110, 115, 120)]
    assert sample.read_table(TRAINING)["sequences"].to_pylist() == expected
    assert sample.read_array(parts.WINDOWS).ravel().tolist() == ids[100:130]
    assert sample.read_table(parts.TYPES)["count"].to_pylist() == [1] * 30


def test_features_follow_their_definitions():
    piece = (4, "DET", 6, 0, 9.0)
    first = type_rows((0, "DET", 7, 5, 0.4), (1, "DET", 1, 1, 0.2), (2, "NOUN", 2, 2, 0.1), (3, "NUM", 4, 4, 1), piece)
    second = type_rows((1, "DET", 1, 1, 0.5), (2, "NOUN", 1, 1, 0.7), (0, "VERB", 2, 2, 0.3))
    both = [first, second]

    def classes(**values):
        return [values.get(name, 0) for name in CLASSES]

    assert len(CLASSES) == 12
    deviations = [classes(DET=0.3, NOUN=0.1), classes(DET=0.5, NOUN=0.7, VERB=0.3)]
    np.testing.assert_allclose(features.by_pos(both, "deviation"), deviations)
    shares = [classes(DET=0.3, NOUN=0.1), classes(DET=0.25, NOUN=0.25, VERB=0.5)]
    np.testing.assert_allclose(features.by_pos(both, "share"), shares)
    assert features.mean_embeddings(both, np.array([[1.0], [3], [7], [9], [11]])).tolist() == [[2, 7], [3, 7]]
    assert features.word_frequencies([{"a": 3, "b": 1}, {"a": 1}]).tolist() == [[0.75, 0.25], [1, 0]]
    assert features.common_tokens(both) == [0, 4, 3, 2, 1]
    assert features.of_tokens(both, [0, 4], "count").tolist() == [[7, 6], [2, 0]]


def direct_gradients(folder, windows, start, layers, heads):
    """Differentiate a stock model whose attention blends each value anew for each query, with plain weights."""
    network = AutoModelForCausalLM.from_pretrained(folder).double().eval()
    sides = torch.zeros(2, network.config.vocab_size, len(layers), heads, dtype=torch.float64, requires_grad=True)
    ids = torch.tensor([[start, *window] for window in windows])

    def attention(module, query, key, value, _mask, **_):
        group = query.shape[1] // heads
        outputs = []
        for i in range(query.shape[2]):
            seen = list(value[:, :, : i + 1].unbind(2))
            for j in range(i) if module.layer_idx in layers else ():
                left, right = sides[:, ids[:, j], layers.index(module.layer_idx), :, None]
                own = value[:, :, j]
                seen[j] = own + left * (value[:, :, max(0, j - 1)] - own) + right * (value[:, :, j + 1] - own)
            keys = key[:, :, : i + 1].repeat_interleave(group, 1)
            weights = (query[:, :, i : i + 1] @ keys.mT / query.shape[-1] ** 0.5).softmax(-1)
            outputs.append(weights @ torch.stack(seen, 2).repeat_interleave(group, 1))
        return torch.cat(outputs, 2).transpose(1, 2), None

    AttentionInterface.register("direct-kernels", attention)
    network.set_attn_implementation("direct-kernels")
    torch.nn.functional.cross_entropy(network(ids).logits[:, :-1].mT, ids[:, 1:], reduction="sum").backward()
    return sides.grad[:, np.unique(windows)].flatten(2).numpy()


@pytest.mark.parametrize(("architecture", "heads", "layers"), [("gpt2", 2, [0]), ("llama", 1, [0, 1])])
def test_the_gradient_is_that_of_plain_weights_at_the_identity(architecture, heads, layers, words, tmp_path):
    folder = models.tiny_model(tmp_path, words, architecture)
    model = resolve_model(str(folder))[0]
    vocabulary = Vocabulary.of(model)
    design = design_for(model.config(), "small", layers=layers, per_head=True)
    setup = gradient.Setup(model, design, vocabulary, checkpointing=architecture == "llama")
    windows = np.random.default_rng(0).integers(1, 8, (130, 8))  # More than one pass takes.
    found = gradient.kernel_gradients(windows, setup, parts.Shape(1, 130, 8, 0).task)
    expected = direct_gradients(folder, windows.tolist(), vocabulary.start, layers, heads)
    np.testing.assert_allclose(found, expected, atol=0.005 * np.abs(expected).max())


def test_chance_is_the_score_over_every_order_of_the_labels():
    labels = "aaabbc"
    clusters = [0, 0, 1, 1, 2, 2]
    nearest = [1, 0, 1, 4, 5, 4]
    orders = sorted(set(permutations(labels)))
    v_measures = [v_measure_score(order, clusters) for order in orders]
    found = chance_levels([None, *labels], [1, *clusters], 0)
    assert found["v_chance"] == pytest.approx(np.mean(v_measures), abs=0.01)
    assert found["v_chance_high"] == pytest.approx(np.quantile(v_measures, 0.95, method="higher"))
    right = [order[part] == order[other] for order in orders for part, other in enumerate(nearest)]
    assert found["attribution_chance"] == pytest.approx(np.mean(right))
    assert set(chance_levels([*"abc"], [0, 0, 1], 0).values()) == {None}


def test_without_standardising_a_large_difference_outweighs_small_noise():
    noise = np.random.default_rng(0).normal(0, 1e-4, (12, 40))
    profiles = np.column_stack([np.repeat([0.01, 0.02, 0.03], 4), noise])
    labels = [*"aaaabbbbcccc"]
    assert cluster(profiles, labels, 3, 0, standardise=False).scores["v_measure"] == 1
    assert cluster(profiles, labels, 3, 0, standardise=True).scores["v_measure"] < 0.7


def test_labels_score_the_clusters_and_never_choose_them():
    random = np.random.default_rng(0)
    labels = [*"aaaabbbbccc", None]
    apart = (np.repeat(np.eye(3), 4, 0) + random.normal(0, 0.01, (12, 3))) * [1, 1e-6, 1e6]
    found = cluster(apart, labels, 3, 0, standardise=True)
    assert (found.scores["v_measure"], found.scores["attribution"], found.nearest[-1]) == (1, 1, "c")

    noise = random.normal(size=(12, 30))
    found = cluster(noise, labels, 3, 0, standardise=True)
    blind = cluster(noise, [None] * 12, 3, 0, standardise=True)
    assert found.clusters == blind.clusters
    assert found.scores["v_low"] < found.scores["v_measure"] < found.scores["v_high"]
    assert set(blind.scores.values()) == {None}
    assert cluster(noise, list("abcdefghijkl"), 12, 0, standardise=True).scores["v_measure"] is None

    z = (noise - noise.mean(0)) / noise.std(0)
    delta = [min((np.abs(z[i] - z[j]).mean(), labels[j]) for j in range(11) if j != i)[1] for i in range(12)]
    assert found.nearest == delta
