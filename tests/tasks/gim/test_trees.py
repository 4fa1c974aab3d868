"""A tree is verified as its branches would be one by one, and `gim-tree` drafts from what it has learned."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache

import spanwise
from spanwise.tasks.gim.generate.generation import _MEMORIES, continue_prompt
from spanwise.tasks.gim.generate.linear import multiply, narrow_products
from spanwise.tasks.gim.generate.matching import LENGTH_WEIGHT, MOST_MATCHES, match_votes
from spanwise.tasks.gim.generate.memory import Memory, Outputs, TopTokens
from spanwise.tasks.gim.generate.passes import Passes
from spanwise.tasks.gim.generate.policy import WIDTHS, ExpiringCosts
from spanwise.tasks.gim.generate.tree import Tree
from spanwise.tasks.gim.generate.tree_drafter import TreeDrafter
from spanwise.tasks.gim.generate.votes import Odds, Vote
from spanwise.tasks.models.architectures import DECODERS
from tests.support.additions import VOCABULARY, close, lora, stock, with_additions
from tests.support.drafting import PROMPT, Fixed, plain, tree_drafter


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


def without_windows(architecture, **changes):
    sizes = {"hidden_size": 24, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"vocab_size": VOCABULARY, "initializer_range": 0.3, "bos_token_id": None, "eos_token_id": None}
    grouped = {"num_key_value_heads": 2, "head_dim": 6, "sliding_window": None} if architecture in DECODERS[2:] else {}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **sizes | grouped | changes)).eval()


def rows_to(tree, row):
    return [*rows_to(tree, tree.parents[row - 1]), row] if row else [0]


def tokens_to(tree, row):
    return [tree.tokens[each - 1] for each in rows_to(tree, row)[1:]]


def started(model):
    passes = Passes(model, {"cache": DynamicCache(config=model.config), "use_cache": True}, range(64))
    passes.logits(torch.tensor([PROMPT[:-1]]), Tree())
    return passes


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("architecture", DECODERS)
@torch.no_grad()
def test_each_row_of_a_tree_has_the_logits_of_its_own_text_read_afresh(architecture, attention):
    model = without_windows(architecture)
    model.set_attn_implementation(attention)
    passes = started(model)
    assert passes.can_branch
    random = np.random.default_rng(0)
    text = list(PROMPT)
    for size in (9, 0, 5, 1, 12, 2, 7):
        tree = Tree(random.permutation(VOCABULARY)[:size].tolist(), [random.integers(row + 1) for row in range(size)])
        expected = [model(torch.tensor([text + tokens_to(tree, row)])).logits[0, -1] for row in range(tree.width)]
        close(passes.logits(torch.tensor([text]), tree), torch.stack(expected))
        last = random.integers(tree.width)
        passes.keep(rows_to(tree, last), tree.width)
        text += [*tokens_to(tree, last), 3]


@torch.no_grad()
def test_a_model_that_goes_by_places_in_the_cache_verifies_one_branch(tokenizer):
    windowed = stock("mistral")
    alibi = without_windows("bloom")
    for model in (windowed, alibi, with_additions(stock("llama"), "small"), with_additions(stock("llama"), "gim")):
        assert not started(model).can_branch
        found = continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 40}, tree_drafter())
        assert found.token_ids == plain(model, max_new_tokens=40)
        assert found.spans


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "temperature": 0.7}])
def test_what_was_learned_before_changes_the_passes_and_never_a_token(options, tokenizer):
    model = lora(stock("llama")).eval()
    options = options | {"max_new_tokens": 25}
    prompts = np.random.default_rng(0).integers(3, VOCABULARY, (5, 4)).tolist()

    def passes(order, memories):
        counts = []
        for number, memory in zip(order, memories, strict=True):
            torch.manual_seed(number)
            expected = plain(model, prompts[number], **options)
            torch.manual_seed(number)
            found = continue_prompt(model, tokenizer, prompts[number], options, TreeDrafter(memory))
            assert found.token_ids == expected
            counts.append(found.forward_passes)
        return sum(counts)

    apart = passes(range(5), [Memory(Fixed(0.01)) for _ in prompts])
    assert passes([3, 1, 4, 0, 2], [Memory(Fixed(0.01))] * 5) < apart


def test_each_span_is_where_it_says_and_an_earlier_output_is_copied(tokenizer):
    model = stock("llama")
    memory = Memory(Fixed(0.01))
    outputs = {}
    sources = Counter()
    for name, prompt in {"a": PROMPT, "b": [9, 10], "c": [11, 3, 12], "again": [9, 10]}.items():
        found = continue_prompt(model, tokenizer, prompt, {"max_new_tokens": 40}, TreeDrafter(memory, name=name))
        assert found.forward_passes + sum(span.tokens for span in found.spans) == 40
        for span in found.spans:
            sources[span.source] += 1
            if span.source == "model":
                assert (span.document, span.source_position) == (None, None)
                continue
            source = outputs[span.document] if span.source == "output" else prompt + found.token_ids
            assert source[span.source_position :][: span.tokens] == found.token_ids[span.position :][: span.tokens]
        outputs[name] = found.token_ids
    assert sources.keys() == {"context", "output", "model"}
    assert found.forward_passes < 15


def test_a_rejected_row_teaches_what_follows_it():
    memory = Memory(Fixed())
    memory.top_tokens.add([1], {2: 0.6, 3: 0.4})
    drafter = TreeDrafter(memory)
    drafter.begin([1], sampling=False)
    assert drafter.draft(2, can_branch=True) == Tree([2, 3], [0, 0])
    drafter.verified(torch.eye(8)[[2, 5, 7]].log(), rows=[0, 1], tokens=[2, 5])
    assert [vote for vote in memory.top_tokens.votes([1, 3]) if vote.match_length == 2] == [Vote(7, 1.0, "model", 2)]


def test_a_tree_shrinks_as_tokens_get_dearer_and_branches_only_if_it_may():
    def draft(price, can_branch=True):
        drafter = tree_drafter(price)
        drafter.begin([1, 2, 7, 1, 3, 7, 1, 2, 8, 1, 4, 9, 1], sampling=False)
        return drafter.draft(100, can_branch)

    assert 1 == draft(0.9).width < draft(0.08).width < draft(0.005).width
    assert not draft(0.005).is_chain
    assert draft(0.005, can_branch=False).is_chain


def test_a_plain_pass_is_timed_before_anything_is_drafted():
    memory = Memory()
    drafter = TreeDrafter(memory)
    drafter.begin([1, 2] * 20, sampling=False)
    assert drafter.draft(10, can_branch=True).width == 1
    memory.costs.record(1, 0.05)
    assert drafter.draft(10, can_branch=True).width > 1


def test_a_slow_timing_is_doubted_after_a_while_and_ever_more_seldom():
    costs = ExpiringCosts()
    retried = []
    for number in range(600):
        costs.record(1, 1.0)
        if costs.estimates()[WIDTHS.index(4)] < 2:
            costs.record(4, 9.0)
            retried.append(number)
    assert np.diff(retried).tolist() == [12, 36, 108, 324]


@settings(max_examples=150)
@given(st.lists(st.integers(-1, 2), max_size=150), st.lists(st.integers(0, 2), min_size=1, max_size=6))
def test_votes_equal_a_search_of_every_place(text, suffix):
    matches = [
        (length, place)
        for place, token in enumerate(text)
        if token >= 0
        and (length := max(n for n in range(len(suffix) + 1) if text[:place][::-1][:n] == suffix[::-1][:n]))
    ]
    matches = sorted(matches)[-MOST_MATCHES:]
    votes = match_votes("context", np.array(text, np.int64), np.array(suffix))
    assert sorted(vote.token for vote in votes) == sorted({text[place] for _, place in matches})
    for vote in votes:
        own = [(length, place) for length, place in matches if text[place] == vote.token]
        weight, total = (sum(LENGTH_WEIGHT**length for length, _ in each) for each in (own, matches))
        assert (vote.match_length, vote.position) == max(own)
        assert vote.share == pytest.approx(weight / total)


def test_the_odds_come_near_those_of_maximum_likelihood():
    random = np.random.default_rng(0)
    shares = random.uniform(0.2, 1, (3000, 2))

    def chances(odds):
        weights = np.c_[shares * odds, np.ones(len(shares))]
        return weights / weights.sum(1, keepdims=True)

    actual = np.array([random.choice(3, p=row) for row in chances([4, 0.3])])
    best = minimize(lambda logs: -np.log(chances(np.exp(logs))[np.arange(len(actual)), actual]).sum(), [0, 0])
    odds = Odds({"a": [1], "b": [1]})
    for (a, b), token in zip(shares, actual, strict=True):
        odds.learn([Vote(0, a, "a", 0), Vote(1, b, "b", 0)], token)
    assert [odds.of(Vote(0, 1, source, 0)) for source in "ab"] == pytest.approx(np.exp(best.x), rel=0.15)


def test_the_memory_averages_what_it_sees_and_drops_the_oldest():
    top = TopTokens(capacity=3)
    top.add([1], {5: 1.0})
    top.add([2], {5: 1.0})
    top.add([1], {5: 0.5, 6: 0.5})
    top.add([3], {7: 1.0})
    assert [(vote.token, vote.share) for vote in top.votes([1]) if vote.match_length] == [(5, 0.75), (6, 0.25)]
    assert {vote.match_length for vote in top.votes([2])} == {0}

    outputs = Outputs()
    for name, tokens in {"a": [1, 2], "b": [3], "c": [4, 5, 6]}.items():
        outputs = outputs.with_output(name, tokens, capacity=6)
    assert outputs.tokens.tolist() == [3, -1, 4, 5, 6, -1]
    assert [outputs.locate(position) for position in (0, 2, 4)] == [("b", 0), ("c", 0), ("c", 2)]


@settings(max_examples=60, deadline=None)
@given(st.integers(1, 10), st.integers(1, 70), st.integers(1, 11))
def test_a_narrow_product_equals_pytorchs(rows, features, outputs):
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(1, features, rows, generator=generator).mT
    weight = torch.randn(outputs, features, generator=generator)
    close(multiply(inputs, weight), inputs @ weight.T)


def test_narrow_products_keep_a_models_output_and_leave_it_as_it_was(tokenizer, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)
    model = without_windows("gpt_neox", intermediate_size=2**12, initializer_range=0.1)
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            layer.bias.data.normal_(std=0.1)

    def changed():
        return sum("forward" in vars(module) for module in model.modules())

    ids = torch.tensor([PROMPT])
    expected = model(ids).logits
    with narrow_products(model):
        assert changed() == 4
        model(ids).logits.sum().backward()
        with torch.no_grad():
            close(model(ids).logits, expected)
    assert all(parameter.grad is not None for parameter in model.parameters())
    found = continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 20}, tree_drafter())
    assert found.token_ids == plain(model, max_new_tokens=20)
    with pytest.raises(spanwise.InputError, match="one sequence"):
        continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 2, "num_beams": 2}, tree_drafter())
    assert changed() == 0


def test_speculate_learns_from_its_earlier_calls_with_that_model_only(tiny_model, tokenizer):
    def sources(model):
        found = spanwise.speculate(model, tokenizer, "w10 w11", draft="gim-tree", max_new_tokens=30, do_sample=True)
        return {span.source for span in found.spans}

    first, second = (AutoModelForCausalLM.from_pretrained(tiny_model) for _ in range(2))
    copied = []
    for model in (first, first, second):
        torch.manual_seed(0)
        _MEMORIES.setdefault(model, Memory(Fixed(0.01)))
        copied.append("output" in sources(model))
    assert copied == [False, True, False]
    with pytest.raises(spanwise.InputError, match="Pass gim or gim-tree"):
        spanwise.speculate(first, tokenizer, "w1", draft="tree")
