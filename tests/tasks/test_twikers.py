"""The contract that kernels keep, on every architecture and in every variant."""

import copy
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, DynamicCache

import spanwise
from spanwise.tasks.twiker.attach import twikers_of
from spanwise.tasks.twiker.design import DECODERS, ENCODERS
from tests.naive_kernels import blended, naive_logits

VOCABULARY, PAD = 23, 1
VARIANTS = {
    "small": {"variant": "small"},
    "large": {"variant": "large"},
    "wide": {"size": 7, "apply_to": "keys", "layers": "all", "share": True, "causal": "truncate"},
    "left": {"variant": "large", "layers": [0, -1], "causal": "left"},
}
CASES = [(name, variant) for name in DECODERS + ENCODERS for variant in VARIANTS]
everywhere = pytest.mark.parametrize(("architecture", "variant"), CASES)
in_decoders = pytest.mark.parametrize(("architecture", "variant"), [case for case in CASES if case[0] in DECODERS])
IDS = torch.randint(3, VOCABULARY, (3, 11), generator=torch.Generator().manual_seed(0))


def stock(architecture):
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
    grouped = {"num_key_value_heads": 2, "head_dim": 6} if architecture in DECODERS[2:] else {}
    sliding = {
        "mistral": {"sliding_window": 5},
        "qwen3": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    }
    config = AutoConfig.for_model(
        architecture,
        vocab_size=VOCABULARY,
        initializer_range=0.3,
        intermediate_size=32,
        pad_token_id=PAD,
        bos_token_id=None,
        eos_token_id=None,
        **sizes | grouped | sliding.get(architecture, {}),
    )
    torch.manual_seed(0)
    return (AutoModelForCausalLM if architecture in DECODERS else AutoModelForMaskedLM).from_config(config).eval()


def with_kernels(model, variant, random=True):
    options = dict(VARIANTS.get(variant, ()) if isinstance(variant, str) else variant)
    if model.config.model_type in ENCODERS and options.get("causal") == "truncate":
        del options["causal"]
    spanwise.add_twikers(model, **options)
    for table in tables(model) if random else ():
        table.data.normal_(std=0.5)
    return model


def tables(model):
    return [value for name, value in model.named_parameters() if "twiker" in name]


def lora(model):
    targets = ["c_attn"] if model.config.model_type == "gpt2" else "all-linear"
    return get_peft_model(
        model, LoraConfig(r=2, target_modules=targets, fan_in_fan_out=targets != "all-linear", init_lora_weights=False)
    )


def close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def agrees_with_the_loop(architecture, variant, ids):
    model = with_kernels(stock(architecture), variant)
    design, learned = twikers_of(model).design, tables(model)
    by_layer = {layer: learned[0 if design.share else number] for number, layer in enumerate(design.layers)}
    expected = naive_logits(stock(architecture), by_layer, ids, apply_to=design.apply_to, causal=design.causal)
    found = model(ids[None]).logits[0]
    close(found, expected)
    return found, expected, learned


def test_the_loop_gives_the_worked_example():
    states, logits = torch.tensor([[[1.0], [10], [100]]]), torch.tensor([[0.2, 0.5, 0.3]]).log()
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


@everywhere
def test_fresh_kernels_are_the_identity_and_random_ones_are_not(architecture, variant):
    expected = stock(architecture)(IDS).logits
    close(with_kernels(stock(architecture), variant, random=False)(IDS).logits, expected, 1e-2)
    assert (with_kernels(stock(architecture), variant)(IDS).logits - expected).abs().max() > 0.3


@in_decoders
def test_no_token_changes_an_earlier_logit(architecture, variant):
    changed = IDS[0].repeat(12, 1)
    changed[range(1, 12), range(11)] = 2
    logits = with_kernels(stock(architecture), variant)(changed).logits
    for position, row in enumerate(logits[1:]):
        close(row[:position], logits[0, :position], 1e-5)
        assert not torch.allclose(row[position], logits[0, position])


@in_decoders
def test_cached_equals_uncached(architecture, variant):
    model = with_kernels(stock(architecture), variant)
    cache, parts = None, []
    for ids in IDS.split([1, 1, 4, 1, 3, 1], 1):
        output = model(ids, cache=cache, use_cache=True)
        cache, parts = output.cache, [*parts, output.logits]
    close(torch.cat(parts, 1), model(IDS, use_cache=False).logits)


@pytest.mark.parametrize("architecture", DECODERS)
def test_beams_and_drafts_reorder_and_crop_the_ids_with_the_cache(architecture):
    model, mask = with_kernels(stock(architecture), "large"), torch.ones_like(IDS)
    mask[0, :4] = 0
    beams = {"attention_mask": mask, "max_new_tokens": 5, "num_beams": 3}
    assert torch.equal(model.generate(IDS, **beams), model.generate(IDS, use_cache=False, **beams))
    prompt = IDS[:1].repeat(1, 2)
    drafted = model.generate(prompt, max_new_tokens=8, prompt_lookup_num_tokens=3)
    assert torch.equal(drafted, model.generate(prompt, max_new_tokens=8, use_cache=False))


@everywhere
def test_alone_equals_in_a_batch_padded_on_either_side(architecture, variant):
    model, mask = with_kernels(stock(architecture), variant), torch.ones_like(IDS)
    mask[0, :5] = mask[1, 4:] = 0
    positions = {} if "roberta" in architecture else {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    together = model(IDS.where(mask == 1, PAD), attention_mask=mask, **positions).logits
    for ids, real, logits in zip(IDS, mask == 1, together, strict=True):
        close(logits[real], model(ids[real][None]).logits[0])


def test_packed_sequences_stay_apart():
    model, positions = with_kernels(stock("llama"), "large"), torch.tensor([[*range(5), *range(6)]])
    expected = torch.cat([model(IDS[:1, :5]).logits, model(IDS[:1, 5:]).logits], 1)
    close(model(IDS[:1], position_ids=positions, use_cache=False).logits, expected)


@everywhere
def test_gradient_checkpointing_under_peft_changes_no_gradient(architecture, variant):
    model, gradients = with_kernels(lora(stock(architecture)), variant).train(), []
    for reentrant in (None, False, True):
        if reentrant is not None:
            model.activation_checkpointing_enable({"use_reentrant": reentrant})
        model.zero_grad()
        torch.manual_seed(0)
        losses = [model(input_ids=ids, labels=ids, use_cache=False).loss for ids in (IDS, IDS[:, 2:].clone())]
        sum(losses).backward()
        gradients.append([table.grad.clone() for table in tables(model)])
    assert all(gradient.any() for gradient in gradients[0])
    close(gradients[1], gradients[0])
    close(gradients[2], gradients[0])


@pytest.mark.parametrize("architecture", DECODERS + ENCODERS)
@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_bfloat16_keeps_the_table_in_float32(architecture, device):
    model = with_kernels(stock(architecture), "large")
    expected, table = model(IDS).logits, tables(model)[0].clone()
    found = model.to(device, torch.bfloat16)(IDS.to(device)).logits
    found.sum().backward()
    assert torch.equal(tables(model)[0].cpu(), table)
    assert tables(model)[0].grad.any()
    assert (found.cpu() - expected).norm() < 0.08 * expected.norm()


def test_every_case_reloads_in_a_fresh_process_and_plain_peft_reads_the_lora_part(tmp_path):
    for architecture, variant in CASES:
        folder = tmp_path / f"{architecture}-{variant}"
        stock(architecture).save_pretrained(folder / "base")
        model = lora(stock(architecture)).eval()
        without = model(IDS).logits
        with_kernels(model, variant).save_pretrained(folder)
        close(PeftModel.from_pretrained(stock(architecture), folder)(IDS).logits, without)
        torch.save((type(model.get_base_model()).__name__, IDS, model(IDS).logits), folder / "expected")
    program = """
import pathlib, sys, peft, spanwise, torch, transformers
for folder in pathlib.Path(sys.argv[1]).iterdir():
    name, ids, expected = torch.load(folder / "expected")
    model = peft.PeftModel.from_pretrained(getattr(transformers, name).from_pretrained(folder / "base"), folder)
    print(torch.allclose(spanwise.load_twikers(model, folder)(ids).logits, expected, atol=1e-5))
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * len(CASES), done.stderr
    with pytest.raises(spanwise.InputError, match="another model"):
        spanwise.load_twikers(stock("gpt2"), tmp_path / "llama-large")
    with pytest.raises(spanwise.InputError, match="holds no kernels"):
        spanwise.load_twikers(stock("gpt2"), tmp_path)


def test_kernels_added_before_peft_still_learn_and_a_copy_has_its_own():
    model = lora(with_kernels(stock("llama"), "small"))
    with pytest.warns(UserWarning, match="after `get_peft_model`"):
        model(IDS).logits.sum().backward()
    assert tables(model)[0].grad.any()
    twin = copy.deepcopy(model)
    tables(twin)[0].data.zero_()
    assert not torch.allclose(twin(IDS).logits, model(IDS).logits)


def test_loading_an_adapter_in_place_as_the_trainer_does_restores_the_kernels(tmp_path):
    saved, resumed = with_kernels(lora(stock("llama")), "large"), with_kernels(lora(stock("llama")), "large", False)
    saved.save_pretrained(tmp_path)
    resumed.load_adapter(tmp_path, "default", is_trainable=True)
    close(tables(resumed), tables(saved), 0)
    assert tables(resumed)[0].requires_grad


def test_a_bare_backbone_under_peft_uses_its_kernels():
    config = LoraConfig(task_type="FEATURE_EXTRACTION")
    with torch.no_grad():
        expected = with_kernels(stock("llama").model, "large")(IDS).last_hidden_state
        close(get_peft_model(with_kernels(stock("llama").model, "large"), config)(IDS).last_hidden_state, expected)


def test_what_is_kept_for_the_backward_pass_grows_linearly_with_the_length():
    model, kept = with_kernels(stock("llama"), {"variant": "large", "layers": "all"}).train(), []
    for length in (256, 1024):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, sizes=sizes: sizes.append(x.numel()) or x, lambda x: x):
            model(torch.full((1, length), 5))
        kept.append(sum(sizes))
    assert kept[1] < 4.01 * kept[0]


def test_a_deviation_is_the_distance_from_the_identity():
    twikers = twikers_of(with_kernels(stock("gpt2"), "small", random=False))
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


def test_calls_that_hide_the_tokens_are_refused():
    model, foreign = with_kernels(stock("llama"), "small"), DynamicCache()
    stock("llama")(IDS, cache=foreign)
    for call, message in [
        (lambda: model(inputs_embeds=torch.zeros(1, 2, 24)), "Pass input_ids"),
        (lambda: model(IDS, cache=foreign), "filled by a model without kernels"),
        (lambda: model.generate(IDS, max_new_tokens=2, cache_implementation="static"), "DynamicCache"),
        (lambda: spanwise.add_twikers(model), "has kernels already"),
        (lambda: spanwise.add_twikers(torch.nn.Linear(1, 1)), "transformers or peft model"),
    ]:
        with pytest.raises(spanwise.InputError, match=message):
            call()
