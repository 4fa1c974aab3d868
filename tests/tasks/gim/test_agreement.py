"""GIM's spans, the spans that they are compared with, and the three attributions."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spanwise.tasks.gim.agreement.attnlrp import attnlrp_rules
from spanwise.tasks.gim.agreement.attribution import Prediction
from spanwise.tasks.gim.agreement.measuring import shares
from spanwise.tasks.gim.agreement.spans import gim_spans, most_recent, shuffled
from spanwise.tasks.gim.predict.context import scan_context
from spanwise.tasks.models.architectures import DECODERS
from tests.support.additions import IDS, stock
from tests.support.naive_lrp import gpt2_relevance, llama_relevance

TEXT = IDS[0].numpy()


def marks(mask):
    return "".join(".x"[int(each)] for each in mask)


def test_a_worked_example():
    spans = gim_spans(np.array([1, 2, 7, 9, 1, 2, 8, 2, 7, 1, 2, 7, 1, 2]))
    assert (spans.predicted, spans.match_length, marks(spans.mask)) == (7, 4, ".......xxxxx..")
    eligible = np.arange(14) < 11
    assert marks(most_recent(spans.mask, eligible)) == ".......xxxx..."
    attributions = np.array([4, -9, 0, 0, 0, 0, 0, 0, 1, 1, 2, 50, 0, 0])
    assert shares(attributions, spans.mask[None], eligible).tolist() == [0.5]
    vectors = np.eye(8, dtype=np.float32)[[0, 1, 2, 3, 4, 5, 6, 4]]
    fuzzy = gim_spans(np.arange(8), vectors, 5, 0.1)
    assert (fuzzy.predicted, fuzzy.match_length, marks(fuzzy.mask)) == (5, 0, ".xxxxx..")


@given(st.lists(st.integers(0, 3), min_size=6, max_size=30))
def test_the_spans_are_behind_the_prediction_that_evaluate_scores(text):
    spans = gim_spans(np.array(text))
    scan = scan_context(np.array([*text, 0]))
    assert (spans.predicted, spans.match_length) == (scan.predicted[-1], scan.match_length[-1])
    assert text[np.flatnonzero(spans.mask)[-1]] == spans.predicted


def test_random_spans_keep_their_sizes_and_take_every_place_alike():
    mask = np.array([0, 1, 1, 1, 0, 0], bool)
    eligible = np.array([1, 1, 0, 1, 1, 1], bool)
    random = np.random.default_rng(0)
    counts = Counter(marks(shuffled(mask, eligible, random)) for _ in range(2000))
    assert counts == pytest.approx(dict.fromkeys(["xx....", ".x.x..", "...xx.", "....xx"], 500), abs=70)


@pytest.mark.parametrize(("architecture", "oracle"), [("llama", llama_relevance), ("gpt2", gpt2_relevance)])
def test_attnlrp_equals_its_rules_applied_one_by_one(architecture, oracle):
    model = stock(architecture)
    for name, weight in model.named_parameters():
        weight.data += 0.1 * torch.randn_like(weight) * ("bias" in name or "norm" in name or "ln_" in name)
    prediction = Prediction(model, TEXT)
    found = prediction.attribute("attnlrp")
    assert found == pytest.approx(oracle(model.double(), IDS[0], prediction.token), abs=1e-3)


@pytest.mark.parametrize("architecture", DECODERS)
def test_the_rules_change_gradients_and_nothing_else_and_only_for_a_while(architecture):
    model = stock(architecture)

    def run():
        logits = model(IDS).logits
        return logits, torch.autograd.grad(logits[0, -1, 0], model.get_input_embeddings().weight)[0]

    before = run()
    with attnlrp_rules(model):
        during = run()
    assert torch.allclose(during[0], before[0], atol=1e-4)
    assert not torch.allclose(during[1], before[1], atol=1e-2)
    assert all(map(torch.equal, run(), before))


def test_occlusion_equals_a_loop_and_integrated_gradients_add_up():
    model = stock("gpt2")
    prediction = Prediction(model, TEXT, 400)
    table = model.get_input_embeddings().weight

    def without(places):
        embeddings = table[IDS[0]].clone()
        embeddings[places] = table.mean(0)
        return model(inputs_embeds=embeddings[None]).logits[0, -1].log_softmax(-1)[prediction.token].item()

    assert prediction.attribute("occlusion") == pytest.approx(
        [without([]) - without([at]) for at in range(11)], abs=1e-4
    )
    assert prediction.attribute("integrated-gradients").sum() == pytest.approx(
        without([]) - without([*range(11)]), abs=0.01
    )
