"""Kernels, against a naive loop."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

import spanwise
from spanwise.tasks.twikers.kernels.table import Twikers
from tests.support.additions import CASES, IDS, KERNELS, close, stock, tables, with_additions
from tests.support.naive_kernels import blended, naive_logits

everywhere = pytest.mark.parametrize(("architecture", "variant"), [case for case in CASES if case[1] in KERNELS])


def agrees_with_the_loop(architecture, variant, ids):
    model = with_additions(stock(architecture), variant)
    design = Twikers.of(model).design
    learned = tables(model)
    by_layer = {layer: learned[0 if design.share else number] for number, layer in enumerate(design.layers)}
    expected = naive_logits(stock(architecture), by_layer, ids, apply_to=design.apply_to, causal=design.causal)
    found = model(ids[None]).logits[0]
    close(found, expected)
    return found, expected, learned


def test_the_loop_gives_the_worked_example():
    states = torch.tensor([[[1.0], [10], [100]]])
    logits = torch.tensor([[0.2, 0.5, 0.3]]).log()
    found = [blended(states, logits, 1, *case).item() for case in [(1, "shrink"), (0, "shrink"), (0, "truncate")]]
    assert found == pytest.approx([35.2, 10, 5.2 / 0.7])


@everywhere
def test_outputs_and_gradients_equal_a_naive_loop(architecture, variant):
    found, expected, learned = agrees_with_the_loop(architecture, variant, IDS[0, :8])
    gradients = [torch.autograd.grad(logits.sin().sum(), learned) for logits in (found, expected)]
    close(*gradients, tolerance=2e-3)
    for gradient in gradients[0]:
        assert set(gradient.flatten(1).abs().sum(1).nonzero()[:, 0].tolist()) >= set(IDS[0, 1:4].tolist())


@settings(max_examples=30)
@given(
    st.fixed_dictionaries(
        {
            "size": st.sampled_from([1, 3, 5, 9]),
            "apply_to": st.sampled_from(["keys", "values", "both"]),
            "per_head": st.booleans(),
            "layers": st.sampled_from([[0], [1], "all"]),
            "share": st.booleans(),
            "causal": st.sampled_from(["shrink", "truncate", "left"]),
        }
    ),
    st.integers(1, 7),
)
def test_any_design_equals_the_loop_at_any_length(design, length):
    agrees_with_the_loop("llama", design, IDS[1, :length])


def test_a_bare_backbone_under_peft_uses_its_kernels():
    config = LoraConfig(task_type="FEATURE_EXTRACTION")
    with torch.no_grad():
        expected = with_additions(stock("llama").model, "large")(IDS).last_hidden_state
        close(get_peft_model(with_additions(stock("llama").model, "large"), config)(IDS).last_hidden_state, expected)


def test_what_is_kept_for_the_backward_pass_grows_linearly_with_the_length():
    model = with_additions(stock("llama"), {"variant": "large", "layers": "all"}).train()
    kept = []
    for length in (256, 1024):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x):
            model(torch.full((1, length), 5))
        kept.append(sum(sizes))
    assert kept[1] < 4.01 * kept[0]


def test_a_deviation_is_the_distance_from_the_identity():
    twikers = Twikers.of(with_additions(stock("gpt2"), "small", random=False))
    twikers.tables[0].data[7] = torch.tensor([0.2, 0.5, 0.3]).log() * 0.4
    assert twikers.deviations(torch.tensor([7, 8])).tolist() == pytest.approx([0.38**0.5, 0], abs=2e-4)


@pytest.mark.parametrize(
    ("architecture", "options", "message"),
    [
        ("bloom", {}, "cannot be added to this 'bloom' model"),
        ("gpt2", {"variant": "lage"}, "Did you mean 'large'"),
        ("gpt2", {"size": 4}, "odd number"),
        ("gpt2", {"causal": "none"}, "future must stay hidden"),
        ("bert", {"causal": "shrink"}, "does not suit an encoder"),
        ("gpt2", {"layers": [2]}, "from 0 to 1"),
        ("gpt2", {"apply_to": "queries"}, "keys, values, both"),
    ],
)
def test_what_cannot_work_is_refused(architecture, options, message):
    config = AutoConfig.for_model(architecture, vocab_size=9, hidden_size=8, n_head=2)
    model = AutoModelForCausalLM.from_config(config) if architecture == "bloom" else stock(architecture)
    with pytest.raises(spanwise.InputError, match=message):
        spanwise.add_twikers(model, **options)
