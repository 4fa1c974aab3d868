"""The contract that kernels and the GIM head keep, on every architecture and in every variant."""

import copy
import subprocess
import sys

import pytest
import torch
from peft import PeftModel
from transformers import DynamicCache

import spanwise
from spanwise.tasks.models.architectures import DECODERS, ENCODERS
from tests.support.additions import CASES, IDS, PAD, close, lora, stock, tables, with_additions

everywhere = pytest.mark.parametrize(("architecture", "variant"), CASES)
in_decoders = pytest.mark.parametrize(("architecture", "variant"), [case for case in CASES if case[0] in DECODERS])
each_kind = pytest.mark.parametrize("variant", ["large", "gim", "large+gim"])


@everywhere
def test_a_fresh_addition_is_the_identity_and_a_random_one_is_not(architecture, variant):
    expected = stock(architecture)(IDS).logits
    close(with_additions(stock(architecture), variant, random=False)(IDS).logits, expected, 1e-2)
    assert (with_additions(stock(architecture), variant)(IDS).logits - expected).abs().max() > 0.3


@in_decoders
def test_no_token_changes_an_earlier_logit(architecture, variant):
    changed = IDS[0].repeat(12, 1)
    changed[range(1, 12), range(11)] = 2
    logits = with_additions(stock(architecture), variant)(changed).logits
    for position, row in enumerate(logits[1:]):
        close(row[:position], logits[0, :position], 1e-5)
        assert not torch.allclose(row[position], logits[0, position])


@in_decoders
def test_cached_equals_uncached(architecture, variant):
    model = with_additions(stock(architecture), variant)
    cache = None
    parts = []
    for ids in IDS.split([1, 1, 4, 1, 3, 1], 1):
        output = model(ids, cache=cache, use_cache=True)
        cache = output.cache
        parts = [*parts, output.logits]
    close(torch.cat(parts, 1), model(IDS, use_cache=False).logits)


@each_kind
@pytest.mark.parametrize("architecture", DECODERS)
def test_beams_and_drafts_reorder_and_crop_the_ids_with_the_cache(architecture, variant):
    model = with_additions(stock(architecture), variant)
    mask = torch.ones_like(IDS)
    mask[0, :4] = 0
    beams = {"attention_mask": mask, "max_new_tokens": 5, "num_beams": 3}
    assert torch.equal(model.generate(IDS, **beams), model.generate(IDS, use_cache=False, **beams))
    prompt = IDS[:1].repeat(1, 2)
    drafted = model.generate(prompt, max_new_tokens=8, prompt_lookup_num_tokens=3)
    assert torch.equal(drafted, model.generate(prompt, max_new_tokens=8, use_cache=False))


@everywhere
def test_alone_equals_in_a_batch_padded_on_either_side(architecture, variant):
    model = with_additions(stock(architecture), variant)
    mask = torch.ones_like(IDS)
    mask[0, :5] = mask[1, 4:] = 0
    positions = {} if "roberta" in architecture else {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
    together = model(IDS.where(mask == 1, PAD), attention_mask=mask, **positions).logits
    for ids, real, logits in zip(IDS, mask == 1, together, strict=True):
        close(logits[real], model(ids[real][None]).logits[0])


@each_kind
def test_packed_sequences_stay_apart(variant):
    model = with_additions(stock("llama"), variant)
    positions = torch.tensor([[*range(5), *range(6)]])
    expected = torch.cat([model(IDS[:1, :5]).logits, model(IDS[:1, 5:]).logits], 1)
    close(model(IDS[:1], position_ids=positions, use_cache=False).logits, expected)


@everywhere
def test_gradient_checkpointing_under_peft_changes_no_gradient(architecture, variant):
    model = with_additions(lora(stock(architecture)), variant).train()
    gradients = []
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
def test_bfloat16_keeps_the_additions_in_float32(architecture, device):
    model = with_additions(stock(architecture), "large+gim" if architecture in DECODERS else "large")
    expected = model(IDS).logits
    table = tables(model)[0].clone()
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
        with_additions(model, variant).save_pretrained(folder)
        close(PeftModel.from_pretrained(stock(architecture), folder)(IDS).logits, without)
        torch.save((type(model.get_base_model()).__name__, IDS, model(IDS).logits), folder / "expected")
    program = """
import pathlib, sys, peft, spanwise, torch, transformers
for folder in pathlib.Path(sys.argv[1]).iterdir():
    name, ids, expected = torch.load(folder / "expected")
    model = peft.PeftModel.from_pretrained(getattr(transformers, name).from_pretrained(folder / "base"), folder)
    for file, load in {"twikers": spanwise.load_twikers, "gim_head": spanwise.load_gim_head}.items():
        if (folder / f"{file}.safetensors").exists():
            load(model, folder)
    print(torch.allclose(model(ids).logits, expected, atol=1e-5))
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * len(CASES), done.stderr
    with pytest.raises(spanwise.InputError, match="another model"):
        spanwise.load_twikers(stock("gpt2"), tmp_path / "llama-large")
    with pytest.raises(spanwise.InputError, match="holds no kernels"):
        spanwise.load_twikers(stock("gpt2"), tmp_path)


@each_kind
def test_what_is_added_before_peft_still_learns_and_a_copy_has_its_own(variant):
    model = lora(with_additions(stock("llama"), variant))
    with pytest.warns(UserWarning, match="after `get_peft_model`"):
        model(IDS).logits.sum().backward()
    assert tables(model)[0].grad.any()
    twin = copy.deepcopy(model)
    tables(twin)[0].data.zero_()
    assert not torch.allclose(twin(IDS).logits, model(IDS).logits)


@each_kind
def test_loading_an_adapter_in_place_as_the_trainer_does_restores_the_additions(tmp_path, variant):
    saved, resumed = (with_additions(lora(stock("llama")), variant, random) for random in (True, False))
    saved.save_pretrained(tmp_path)
    resumed.load_adapter(tmp_path, "default", is_trainable=True)
    close(tables(resumed), tables(saved), 0)
    assert tables(resumed)[0].requires_grad


@each_kind
def test_calls_that_hide_the_tokens_are_refused(variant):
    model = with_additions(stock("llama"), variant)
    foreign = DynamicCache()
    stock("llama")(IDS, cache=foreign)
    for call, message in [
        (lambda: model(inputs_embeds=torch.zeros(1, 2, 24)), "Pass input_ids"),
        (lambda: model(IDS, cache=foreign), "filled by a model without"),
        (lambda: model.generate(IDS, max_new_tokens=2, cache_implementation="static"), "DynamicCache"),
        (lambda: with_additions(model, variant), "already"),
        (lambda: spanwise.add_twikers(torch.nn.Linear(1, 1)), "transformers or peft model"),
    ]:
        with pytest.raises(spanwise.InputError, match=message):
            call()


@each_kind
def test_additions_belong_to_their_adapter(tmp_path, variant):
    alone = {"plain": lora(stock("llama")), "other": with_additions(lora(stock("llama")), "small")}
    alone["same"] = with_additions(lora(stock("llama")), variant)
    for table in tables(alone["same"]):
        table.data.mul_(-1)
    model = with_additions(lora(stock("llama")), variant).eval()
    expected = {name: each.eval()(IDS).logits for name, each in (alone | {"default": model}).items()}
    for name, each in alone.items():
        each.save_pretrained(tmp_path / name)
        model.load_adapter(tmp_path / name, name)

    for name, logits in expected.items():
        model.set_adapter(name)
        close(model(IDS).logits, logits)
        with model.disable_adapter():
            close(model(IDS).logits, stock("llama")(IDS).logits)

    model.save_pretrained(tmp_path / "all")
    assert not list((tmp_path / "all/plain").glob("twikers*"))
    reloaded = PeftModel.from_pretrained(stock("llama"), tmp_path / "all/other")
    close(spanwise.load_twikers(reloaded, tmp_path / "all/other")(IDS).logits, expected["other"])
    close(model.merge_and_unload()(IDS).logits, expected["default"], 1e-3)
