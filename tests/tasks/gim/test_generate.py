"""Speculative decoding gives the model's own output, from drafts that are what their spans say."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import PrefixTuningConfig, get_peft_model
from scipy.stats import chisquare
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

import spanwise
from spanwise.tasks.gim.generate.drafter import SpanDrafter
from spanwise.tasks.gim.generate.generation import Generation, continue_prompt
from spanwise.tasks.gim.generate.policy import WIDTHS, Acceptance, Costs, best_length
from spanwise.tasks.gim.generate.prompting import encode_prompt
from spanwise.tasks.gim.generate.proposals import LONGEST_MATCH, ContextSource, FuzzySource, Proposal
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.matcher.reader import Reader
from spanwise.tasks.models.causal import resolve_model
from tests.support.additions import VOCABULARY, lora, stock, with_additions
from tests.support.corpora import GPT2
from tests.support.drafting import PROMPT, Fixed, Scripted, plain, tree_drafter


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return AutoTokenizer.from_pretrained(tiny_model)


def network(name):
    if name == "mamba":
        torch.manual_seed(0)
        sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 1.0}
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(name, eos_token_id=None, **sizes)).eval()
    return with_additions(lora(stock("qwen3")), "large+gim").eval() if name == "adapted" else stock(name)


@pytest.mark.parametrize("name", ["gpt2", "gpt_neox", "llama", "mistral", "qwen3", "mamba", "adapted"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 3},
        {"do_sample": True, "top_p": 0.9},
        {"use_cache": False},
    ],
)
def test_any_draft_gives_the_models_own_tokens_even_from_a_seed(name, options, tokenizer):
    model = network(name)
    options = options | {"max_new_tokens": 30}
    torch.manual_seed(1)
    expected = plain(model, **options)
    passes = []
    for drafter in (Scripted(PROMPT + expected, 0), SpanDrafter(Fixed()), tree_drafter()):
        torch.manual_seed(1)
        found = continue_prompt(model, tokenizer, PROMPT, options, drafter)
        assert found.token_ids == expected
        passes.append(found.forward_passes)
        assert isinstance(drafter, Scripted) or passes[-1] == 30 - sum(span.tokens for span in found.spans)
    assert passes[0] == 30 if name == "mamba" and "use_cache" not in options else passes[0] < 20


@pytest.mark.parametrize("limit", [1, 2, 3, 25])
def test_end_tokens_in_mid_draft_and_tight_limits(limit, tokenizer):
    model = stock("llama")
    whole = plain(model, max_new_tokens=40)
    distinct = list(dict.fromkeys(whole))
    for ends, seed in product([None, distinct[0], distinct[3], [distinct[6], distinct[4]]], range(3)):
        options = {"max_new_tokens": limit, "eos_token_id": ends}
        found = continue_prompt(model, tokenizer, PROMPT, options, Scripted(PROMPT + whole, seed))
        assert found.token_ids == plain(model, **options)


def test_a_draft_never_reads_past_the_models_last_position(tokenizer):
    model = stock("gpt2")
    prompt = [4, 5] * 30
    for drafter in (SpanDrafter(Fixed()), tree_drafter()):
        found = continue_prompt(model, tokenizer, prompt, {"max_new_tokens": 5}, drafter)
        assert found.token_ids == plain(model, prompt, max_new_tokens=5)


def test_a_cache_that_holds_the_start_of_the_prompt_is_continued(tokenizer):
    model = stock("llama")
    model.generation_config.update(return_dict_in_generate=True, prompt_lookup_num_tokens=3)
    expected = continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 20})
    with torch.no_grad():
        options = {"max_new_tokens": 20, "cache": model(torch.tensor([PROMPT[:8]])).cache}
    assert continue_prompt(model, tokenizer, PROMPT, options, SpanDrafter(Fixed())).token_ids == expected.token_ids
    assert expected.forward_passes == len(expected.token_ids) == 20


@pytest.mark.parametrize("name", ["longrope", "dynamic", "prefix", "rwkv"])
def test_a_model_that_cannot_verify_drafts_still_gives_its_own_output(name, tokenizer, caplog):
    torch.manual_seed(0)
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 16, "num_hidden_layers": 2, "eos_token_id": None}
    scaled = {"short_factor": [1.0] * 4, "long_factor": [9.0] * 4, "original_max_position_embeddings": 16}
    rope = {"rope_type": name, "rope_theta": 10.0, "factor": 4.0} | (scaled if name == "longrope" else {})
    if name == "prefix":
        model = get_peft_model(stock("gpt2"), PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)).eval()
    else:
        llama = {
            "rope_parameters": rope,
            "num_attention_heads": 2,
            "max_position_embeddings": 64 if "long" in name else 16,
        }
        config = (
            AutoConfig.for_model("rwkv", **sizes) if name == "rwkv" else AutoConfig.for_model("llama", **sizes, **llama)
        )
        model = AutoModelForCausalLM.from_config(config).eval()
    found = continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 12}, SpanDrafter(Fixed()))
    assert (found.token_ids, found.spans) == (plain(model, max_new_tokens=12), [])
    assert "nothing is drafted" in caplog.text


def test_samples_have_the_models_exact_distribution(tokenizer):
    torch.manual_seed(0)
    sizes = {"vocab_size": 3, "n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": None, "eos_token_id": None}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", initializer_range=0.4, **sizes)).eval()
    prompt = [0, 1, 2, 0, 0, 2, 1, 1]
    outputs = list(product(range(3), repeat=3))
    texts = torch.tensor([[*prompt, *output] for output in outputs])
    steps = (model(texts).logits[:, -4:-1].double() / 1.5).softmax(-1).gather(2, texts[:, -3:, None])
    options = {"max_new_tokens": 3, "do_sample": True, "temperature": 1.5}
    drawn = [continue_prompt(model, tokenizer, prompt, options, SpanDrafter(Fixed())) for _ in range(900)]
    counts = Counter(tuple(each.token_ids) for each in drawn)
    assert chisquare([counts[output] for output in outputs], 900 * steps.prod(1)[:, 0].detach().numpy()).pvalue > 0.01
    assert 100 < sum(bool(each.spans) for each in drawn) < 800


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_a_gpu(tokenizer):
    model = stock("llama").cuda()
    expected = plain(model, max_new_tokens=30)
    assert (
        continue_prompt(model, tokenizer, PROMPT, {"max_new_tokens": 30}, Scripted(PROMPT + expected, 0)).token_ids
        == expected
    )


@settings(max_examples=150)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=45), min_size=1, max_size=4), st.integers(1, 3))
def test_incremental_matches_equal_a_fresh_search(parts, copies):
    source = ContextSource()
    text = []
    for part in parts * copies:
        source.extend(part)
        text += part
        ends = [
            max(n for n in range(min(at, LONGEST_MATCH) + 1) if text[at - n : at] == text[len(text) - n :])
            for at in range(len(text))
        ]
        assert source.shared[:-1].tolist() == ends
        if (proposal := source.propose(6)) is None:
            assert max(ends) == 0
            continue
        votes = Counter(token for token, length in zip(text, ends, strict=True) if length == max(ends))
        assert votes[proposal.tokens[0]] >= max(votes.values()) - (max(ends) < 4)
        assert proposal.match_length == ends[proposal.position] == max(ends)
        assert proposal.tokens == (text + proposal.tokens)[proposal.position :][:6]


def test_a_copy_resumes_where_an_edit_interrupted_it():
    source = ContextSource()
    source.extend(
        [1, 2, 3, 4, 5, 6, 9, 10, 11, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 9, 20, 21, 1, 2, 3, 4, 5, 99, 9]
    )
    assert source.propose(2).tokens == [10, 11]


def test_a_draft_is_longer_with_more_evidence_or_cheaper_passes_and_ends_when_it_keeps_failing():
    def length(match, slope, acceptance=None):
        gains = (acceptance or Acceptance()).gains(Proposal("context", 0, [0] * 100, [1.0] * 100, match))
        return best_length(gains, [1 + slope * (width - 1) for width in WIDTHS])[1]

    assert 0 == length(1, 0.9) < length(1, 0.1) < length(20, 0.1) < length(20, 0.005)
    learned = Acceptance()
    for _ in range(30):
        learned.learn(Proposal("context", 0, [0], [1.0], 1), [1])
    assert length(1, 0.1, learned) == 0


def test_one_slow_pass_does_not_rule_its_width_out():
    costs = Costs()
    for width, seconds in [(1, 1), (1, 7), (4, 9), (8, 2)]:
        costs.record(width, seconds)
    assert costs.estimates()[:7] == pytest.approx([1, 1.01, 1.02, 2, 2, 2, 2.08])


def test_a_matcher_reads_a_growing_text_as_it_reads_a_whole_one(tiny_model):
    matcher = Matcher.of_model(resolve_model(str(tiny_model))[0])
    text = np.random.default_rng(0).integers(200, size=600)
    reader = Reader(matcher)
    whole = matcher.embed(text)
    for stop in (1, 2, 250, 256, 257, 260, 479, 481, 600):
        np.testing.assert_allclose(reader.read(text[:stop]), whole[:stop], atol=1e-4)
    source = FuzzySource(matcher)
    source.extend(text.tolist())
    best = 1 + max(range(599), key=lambda at: whole[at] @ whole[-1])
    assert (source.propose(1).position, source.propose(1).tokens) == (best, [text[best]])


def test_one_call_with_a_chat_template_stop_strings_and_a_streamer(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    with pytest.raises(spanwise.InputError, match="no chat template"):
        spanwise.speculate(model, tokenizer, [{"role": "user", "content": "w1"}])
    with pytest.raises(spanwise.InputError, match="room for 1,024 more"):
        spanwise.speculate(model, tokenizer, "w1", max_new_tokens=2000)
    with pytest.raises(spanwise.InputError, match="one sequence"):
        spanwise.speculate(model, tokenizer, "w1", num_beams=2, max_new_tokens=2)
    tokenizer.chat_template = "{% for m in messages %}w9 {{ m.content }} {% endfor %}{{ 'w8' * add_generation_prompt }}"
    expected = plain(model, [9, 1, 2, 8], max_new_tokens=12)
    streamer = TextIteratorStreamer(tokenizer, skip_prompt=True)
    found = spanwise.speculate(model, tokenizer, "w1 w2", max_new_tokens=12, streamer=streamer)
    assert (found.token_ids, found.text) == (expected, "".join(f" w{token}" for token in expected))
    assert "".join(streamer).split() == found.text.split()
    assert spanwise.speculate(model, tokenizer, "w9 w1 w2 w8", chat=False, max_new_tokens=12).token_ids == expected


def test_the_repeated_share_counts_runs_of_eight():
    assert [Generation("", ids, 1, 1, []).repeated_share for ids in ([1], [*range(20)], [1, 2] * 10)] == [0, 0, 11 / 20]


@pytest.mark.parametrize("turn", ["<|user|> {} <|end|> <|assistant|>", "[INST] {} [/INST]", "User: {} Assistant:"])
def test_a_prompt_gets_its_template_and_its_start_token_once(turn):
    tokenizer = AutoTokenizer.from_pretrained(GPT2, add_bos_token=True)
    start = tokenizer.bos_token
    assert (
        encode_prompt(tokenizer, f"{start}A heron", None)
        == encode_prompt(tokenizer, "A heron", None)
        == [50256, 32, 607, 261]
    )
    tokenizer.chat_template = "{{ bos_token }}" + turn.format("{{ messages[0].content }}")
    expected = start + turn.format("What is <|end|>?")
    for prompt in ("What is <|end|>?", f"{start}What is <|end|>?", expected, expected.removeprefix(start)):
        assert tokenizer.decode(encode_prompt(tokenizer, prompt, None)) == expected
