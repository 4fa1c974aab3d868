"""The GIM head, against a naive loop. `test_additions.py` has the contract that it shares with kernels."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import spanwise
from spanwise.tasks.gim.head import module
from tests.support.additions import close, stock, tables


def naive_states(backbone, head, ids):
    hidden = backbone(torch.tensor([ids])).last_hidden_state[0]
    embedded = backbone.embed_tokens.weight[ids]
    rows = []
    for now in range(len(ids)):
        added = 0
        for length in range(min(head.longest_match, now), 0, -1):
            ending = ids[now + 1 - length : now + 1]
            if followers := [at for at in range(length, now + 1) if ids[at - length : at] == ending]:
                means = [
                    sum(each[at] / each[at].norm() for at in followers) / len(followers) for each in (embedded, hidden)
                ]
                added = 30 * head.gains[length] * means[0] + head.projection @ torch.cat(means)
                break
        rows.append(hidden[now] + added)
    return torch.stack(rows)


@settings(max_examples=40)
@given(st.lists(st.integers(3, 5), min_size=1, max_size=14), st.integers(1, 5), st.sampled_from([20, 1 << 24]))
def test_the_head_equals_a_naive_loop_in_blocks_of_any_size(ids, longest, pairs):
    model = spanwise.add_gim_head(stock("llama"), longest)
    for table in tables(model):
        table.data.normal_(std=0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "_PAIRS_AT_ONCE", pairs)
        found = model.model(torch.tensor([ids])).last_hidden_state[0]
    close(found, naive_states(stock("llama").model, model.model.gim_head, ids))


def test_the_head_alone_teaches_a_random_model_to_copy():
    model = spanwise.add_gim_head(stock("gpt2").requires_grad_(False))
    optimiser = torch.optim.Adam(tables(model), 3e-3)
    random = torch.Generator().manual_seed(0)

    def loss_on_a_repeat():
        ids = (torch.rand(16, 20, generator=random).argsort()[:, :8] + 3).repeat(1, 2)
        return model(ids, labels=ids.where(torch.arange(16) > 8, -100)).loss

    before = loss_on_a_repeat().item()
    for _ in range(80):
        optimiser.zero_grad()
        loss_on_a_repeat().backward()
        optimiser.step()
    assert before > 3 > 0.5 > loss_on_a_repeat().item()


@pytest.mark.parametrize(
    ("architecture", "longest", "message"), [("bert", 8, "this 'bert' model"), ("gpt2", 0, "1 to 255")]
)
def test_what_cannot_work_is_refused(architecture, longest, message):
    with pytest.raises(spanwise.InputError, match=message):
        spanwise.add_gim_head(stock(architecture), longest)
