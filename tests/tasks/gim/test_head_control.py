"""The GIM head's control, which has its weights and matches nothing."""

import torch
from torch.nn.functional import normalize

import spanwise
from spanwise.storage.keys import unit_key
from spanwise.tasks.gim.head.module import GimHead
from spanwise.tasks.twikers.finetune.recipe import variant_parts
from tests.support.additions import IDS, close, stock, tables
from tests.support.tasks_on_disk import Bench, write_task


def control():
    model = spanwise.add_gim_head(stock("llama"), matching=False)
    for table in tables(model):
        table.data.normal_(std=0.1)
    return model


def test_it_has_the_heads_weights_and_reads_only_each_position_itself():
    model = control()
    assert [each.shape for each in tables(model)] == [
        each.shape for each in tables(spanwise.add_gim_head(stock("llama")))
    ]
    plain = stock("llama")
    head = GimHead.of(model)
    state = plain.model(IDS).last_hidden_state
    embedding = normalize(plain.get_input_embeddings()(IDS), dim=-1)
    added = 30 * head.gains[0] * embedding + torch.cat([embedding, normalize(state, dim=-1)], -1) @ head.projection.T
    close(model(IDS).logits, plain.lm_head(state + added))


def test_it_is_saved_as_a_control_and_generates_alike_with_a_cache(tmp_path):
    model = control()
    spanwise.save_gim_head(model, tmp_path)
    loaded = spanwise.load_gim_head(stock("llama"), tmp_path)
    close(loaded(IDS).logits, model(IDS).logits)
    cached, uncached = (loaded.generate(IDS[:1], max_new_tokens=8, use_cache=each) for each in (True, False))
    assert cached.tolist() == uncached.tolist()


def test_its_variant_trains_one_under_a_key_of_its_own(tiny_model, tmp_path):

    bench = Bench(write_task(tmp_path / "task", "text"), tiny_model, tmp_path / "store")
    trials = [
        bench.begin(kernels, gim_head=head) for kernels, head in map(variant_parts, ["gim-control", "gim", "off"])
    ]
    assert len({unit_key(trial.recipe) for trial in trials}) == 3
    bench.finish(trials[0])
    head = GimHead.of(trials[0].network)
    assert not head.matching
    assert head.projection.abs().min() > 0
