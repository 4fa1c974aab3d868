"""States, windows, patches and explanations, against each model's own forward pass."""

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from spanwise import InputError
from spanwise.storage.readers.concepts.sample import Mask, Sample, Span
from spanwise.storage.readers.formats.files import find_files
from spanwise.tasks.concepts.diagnostics.explainers import Alignment, Perturbable
from spanwise.tasks.concepts.encoders import activations
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.encoders.text import cut
from spanwise.tasks.concepts.fitting.probe import Scaling
from spanwise.tasks.concepts.inference import prompt
from spanwise.tasks.models.pretrained import pin
from tests.support import models
from tests.support.corpora import GPT2
from tests.support.planted import attempt_in

BERT = "google-bert/bert-base-uncased"
TEXTS = ["w5 w6 w7 w8 w9 w10 w11", "w20", "w30 w31 w32"]


def encoder_of(folder, images=False, window=510, whole=False):
    return resolve_encoder(str(folder), "float32", images, window, whole)


def stored_states(encoder, samples, layer, folder):
    """Return the states of all the tokens, and of the whole samples."""
    attempt = attempt_in(folder)
    output = attempt.commit(activations.write_activations(encoder, samples, [layer], attempt))
    directions, norms = (
        np.load(output.local(name(layer))) for name in (activations.directions_file, activations.norms_file)
    )
    return np.split(directions * norms[:, None], [-len(samples)])


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "bert", "albert", "distilbert", "t5", "mllama"])
def test_text_states_in_a_batch_equal_the_models_own_for_one_sample(tmp_path, words, architecture):
    folder = tmp_path / "model"
    if architecture == "mllama":
        network = hf.AutoModel.from_pretrained(models.tiny_vision(folder, "mllama", words)).language_model
    elif architecture == "t5":
        hf.PreTrainedTokenizerFast(tokenizer_file=str(words), eos_token="</s>").save_pretrained(folder)
        hf.T5Model(hf.T5Config(vocab_size=310, d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2)).save_pretrained(
            folder
        )
        network = hf.T5EncoderModel.from_pretrained(folder)
    else:
        network = hf.AutoModel.from_pretrained(models.tiny_model(folder, words, architecture))
    encoder = encoder_of(folder)
    assert encoder.depth == 2
    assert len(encoder.before) == (architecture in ("gpt2", "llama", "mllama"))
    for layer in (0, 1):
        expected = []
        for text in TEXTS:
            ids = [*encoder.before, *(int(word[1:]) for word in text.split())]
            states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states[layer]
            expected.append(states[0, len(encoder.before) :].detach().numpy())
        tokens, whole = stored_states(encoder, [Sample("", text) for text in TEXTS], layer, tmp_path)
        assert tokens == pytest.approx(np.vstack(expected), rel=2e-3, abs=2e-3)
        assert whole == pytest.approx(np.array([each.mean(0) for each in expected]), rel=2e-3, abs=2e-3)
    assert stored_states(encoder, [Sample("", TEXTS[0])], 2, tmp_path)[0].shape == (7, 16)


def test_outsized_first_and_padding_states_change_nothing_that_is_stored(tmp_path, tiny_model, monkeypatch):
    encoder = encoder_of(tiny_model)
    samples = [Sample("", text) for text in TEXTS]
    forward = Encoder.forward
    plain = stored_states(encoder, samples, 1, tmp_path)

    def outsized(self, windows, layers):
        found = forward(self, windows, layers)
        for states, window in zip(found[1], windows, strict=True):
            states[0] *= 1000
            states[window.length :] *= 1000
        return found

    monkeypatch.setattr(Encoder, "forward", outsized)
    assert all(map(np.array_equal, stored_states(encoder, samples, 1, tmp_path), plain))


def test_blocks_past_the_deepest_layer_do_not_run(tiny_model):
    from spanwise.tasks.models.blocks import Blocks

    network = hf.AutoModel.from_pretrained(tiny_model)
    ran = []
    for number, block in enumerate(network.h):
        block.mlp.register_forward_hook(lambda *_, number=number: ran.append(number))
    Blocks(network).states({"input_ids": torch.tensor([[1, 2]])}, [1])
    assert ran == [0]


@pytest.mark.parametrize(("architecture", "tokenizer"), [("gpt2", GPT2), ("bert", BERT)])
def test_spans_survive_emoji_subwords_and_windows(tmp_path, architecture, tokenizer):
    encoder = encoder_of(models.tiny_model(tmp_path, tokenizer, architecture), window=16)
    text = "👩‍👩‍👧 日本語 café. " * 12 + "We met in Ouagadougou 🎉 today"
    start = text.index("Ouagadougou")
    sample = Sample("", text, spans=(Span("city", start, start + 11),))
    found = encoder.tokenise(sample)
    inside = found.places[encoder.token_labels(sample, found.places, "city")]
    assert len(inside) > 1
    assert "".join(text[first:last] for first, last in inside) == "Ouagadougou"
    assert max(len(window.rows) for window in found.windows) <= 16
    whole = hf.AutoTokenizer.from_pretrained(tokenizer)(text, add_special_tokens=False)["input_ids"]
    assert np.concatenate([window.inputs["input_ids"][window.rows] for window in found.windows]).tolist() == whole
    assert encoder.has_cls == (architecture == "bert")
    assert len(encoder.tokenise(Sample("", "\u200b")).places) >= 1


@given(st.lists(st.sampled_from(["w1", "w2.", "w3\n"]), min_size=1, max_size=80), st.integers(1, 12), st.integers(0, 9))
@settings(max_examples=60)
def test_windows_cover_every_token_once(tiny_model, pieces, size, spare):
    from spanwise.tasks.models.hub import load_tokenizer

    text = " ".join(pieces)
    tokens = load_tokenizer(str(tiny_model)).encode(text)
    runs = cut(text, tokens, size, size + spare)
    assert [at for start, stop in runs for at in range(start, stop)] == list(range(len(tokens.ids)))
    assert all(0 < stop - start <= size + spare for start, stop in runs)


@pytest.mark.parametrize("family", ["vit", "dinov2", "dinov2_with_registers", "clip", "siglip", "mllama"])
@pytest.mark.parametrize("size", [(120, 60), (50, 90)])
def test_an_off_centre_mask_lands_on_the_patches_that_show_it(tmp_path, words, family, size):
    """The oracle is the model itself: which patches' embeddings change when the masked pixels do."""
    encoder = encoder_of(models.tiny_vision(tmp_path / "model", family, words), images=True)
    black = Image.new("RGB", size)
    found = encoder.tokenise_image(black)
    boxes = found.places
    chosen = (found.grid[0] - 2) * found.grid[1] + 1
    left, top, right, bottom = boxes[chosen] + [3, 3, -3, -3]
    painted = black.copy()
    painted.paste("white", (left, top, right, bottom))
    samples = []
    for name, image in (("black", black), ("painted", painted)):
        image.save(tmp_path / f"{name}.png")
        samples.append(Sample(name, image=find_files([str(tmp_path / f"{name}.png")])[0]))
    before, after = np.split(stored_states(encoder, samples, 0, tmp_path)[0], 2)
    polygon = [[left, top, right, top, right, bottom, left, bottom]]
    sample = Sample("", masks=(Mask("spot", [list(map(float, polygon[0]))]),), size=size)
    assert np.abs(after - before).sum(1).argmax() == chosen
    assert np.flatnonzero(encoder.token_labels(sample, boxes, "spot")).tolist() == [chosen]
    assert np.isfinite(stored_states(encoder, samples, encoder.depth, tmp_path)[1]).all()


def test_a_crop_and_a_squeeze_of_a_wide_photo(tmp_path):
    folder = models.tiny_vision(tmp_path, "dinov2")
    photo = Image.new("RGB", (200, 100))
    cropped, whole = (encoder_of(folder, images=True, whole=whole).tokenise_image(photo) for whole in (False, True))
    # 200 x 100 becomes 80 x 40, whose middle 32 x 32 is kept.
    assert cropped.places[[0, -1]].tolist() == [[60, 10, 80, 30], [120, 70, 140, 90]]
    assert whole.places[[0, -1]].tolist() == [[0, 0, 50, 25], [150, 75, 200, 100]]
    assert whole.windows[0].inputs["pixel_values"].shape == (1, 3, 32, 32)


def test_llamas_vision_tower_loads_its_own_weights(tmp_path, words):
    folder = models.tiny_vision(tmp_path, "mllama", words)
    expected = hf.AutoModel.from_pretrained(folder).vision_model.state_dict()
    loaded = encoder_of(folder, images=True).load_network().state_dict()
    assert all(torch.equal(loaded[name], weights) for name, weights in expected.items())


def test_a_model_of_the_other_kind_or_a_layer_too_deep_is_refused(tmp_path, tiny_model):
    with pytest.raises(InputError, match="image patches are not known"):
        encoder_of(tiny_model, images=True)
    with pytest.raises(InputError, match="does not read text"):
        encoder_of(models.tiny_vision(tmp_path, "vit"))
    with pytest.raises(InputError, match="has no layer 3"):
        encoder_of(tiny_model).choose_layers([1, 3])
    assert encoder_of(tiny_model).choose_layers([-1, 0]) == [0, 2]
    assert encoder_of(tiny_model).choose_layers(["all", 0]) == [0, 1, 2]


@pytest.mark.parametrize("images", [False, True])
def test_every_explainer_finds_the_token_that_the_target_came_from(tmp_path, tiny_model, images):
    """At layer 0 no token affects another, so the exact effect of each is known."""
    encoder = encoder_of(models.tiny_vision(tmp_path, "vit") if images else tiny_model, images)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    found = encoder.tokenise_image(noise) if images else encoder.tokenise(Sample("", TEXTS[0]))
    window = Perturbable(encoder, found.windows[0], found.grid, {0: Scaling(torch.zeros(16), torch.tensor(1.0))})
    alignment = Alignment(window, 0, torch.nn.functional.normalize(window.whole[0][5], dim=0))
    exact = alignment(torch.eye(window.tokens)) - alignment(torch.zeros(1, window.tokens))
    for name in ("cosine", "lime", "kernelshap", "rise", "integrated-gradients", "grad-cam"):
        attributions = alignment.explain(name, 600, 0)
        assert attributions.argmax() == 5, name
        if name in ("kernelshap", "integrated-gradients"):
            assert torch.allclose(attributions, exact, atol=3e-3), name
    inserted, deleted = alignment.areas(exact)
    backwards = alignment.areas(-exact)
    assert inserted > deleted
    assert backwards == pytest.approx((deleted, inserted), abs=1e-5)


def test_questions_that_share_a_prefix_get_the_answers_that_they_get_alone(tmp_path):
    folder = models.tiny_model(tmp_path, GPT2, "llama", max_position_embeddings=64)
    with pytest.raises(InputError, match="not an instruction-tuned model"):
        prompt.resolve_chat_model(str(folder), "float32", images=False)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}\nAnswer:")
    model = pin(str(folder), "float32")[0]
    questions = ["Is it a cat?", "Is it a rather large dog?", "Is it?"]
    for text in ("A cat <|endoftext|> sat.", "Far too long for one window. " * 20):
        alone = [prompt.log_odds(model, Sample("", text), [question])[0] for question in questions]
        assert prompt.log_odds(model, Sample("", text), questions) == pytest.approx(alone, abs=1e-3)
        assert len(set(alone)) == 3
