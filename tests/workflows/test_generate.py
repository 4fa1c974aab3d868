"""`generate` and `agreement` on a real Ray, with tiny models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import spanwise
from spanwise.cli import cli
from spanwise.tasks.gim.generate.policy import ExpiringCosts
from spanwise.tasks.gim.generate.proposals import CorpusSource
from tests.support import corpora, models
from tests.support.drafting import Fixed
from tests.support.tracked import rows, tracked_runs

pytestmark = pytest.mark.usefixtures("in_process")

PROMPTS = [[5, 6, 7, 8, 5, 6], [10, 11], [20] * 9]


def in_order(run):
    return sorted(rows(run, "generations"), key=lambda row: (row["prompt_id"], row["draft"]))


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(map(models.spell, PROMPTS)))
    return tmp_path / "prompts.txt"


@pytest.fixture(scope="module")
def own_outputs(tiny_model):
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    return [model.generate(torch.tensor([ids]), max_new_tokens=24)[0, len(ids) :].tolist() for ids in PROMPTS]


def test_every_draft_gives_the_models_output_and_each_span_is_where_it_says(
    prompts, own_outputs, tiny_model, words, workspace, tmp_path, capsys
):
    documents = [[9, 9, *PROMPTS[1], *own_outputs[1]], *corpora.random_documents(0, 5, 40)]
    spanwise.index(
        corpora.write_jsonl(tmp_path / "corpus.jsonl", documents), name="c", tokenizer=tiny_model, workspace=workspace
    )
    assistant = models.tiny_model(tmp_path / "assistant", words, num_hidden_layers=1)
    settings = {
        "model": tiny_model,
        "index": "c",
        "matcher": tiny_model,
        "assistant": assistant,
        "workspace": workspace,
    }
    settings |= {"draft": "none,gim,prompt-lookup,assistant", "lookup_tokens": "2,5", "max_new_tokens": 24}
    run = spanwise.generate(prompts, **settings)

    found = in_order(run)
    assert [row["token_ids"] for row in found] == [output for output in own_outputs for _ in range(5)]
    assert all(row["forward_passes"] == row["tokens"] for row in found if row["draft"] == "none")
    assert rows(run, "generations", draft="gim", prompt_id="2")[0]["forward_passes"] < 12
    for span in (spans := rows(run, "draft_spans")):
        number = int(span["prompt_id"]) - 1
        source = documents[int(span["document"][1:])] if span["document"] else PROMPTS[number] + own_outputs[number]
        copied = source[span["source_position"] :][: span["tokens"]]
        assert copied == own_outputs[number][span["position"] :][: span["tokens"]]
        assert span["text"].split() == models.spell(copied).split()
        (own,) = rows(run, "generations", draft="gim", prompt_id=span["prompt_id"])
        assert own["text"][span["char_start"] :].startswith(span["text"])
    drafted = rows(run, "generations", draft="gim")
    assert sum(row["tokens"] - row["forward_passes"] for row in drafted) == sum(span["tokens"] for span in spans)
    assert "d0" in {span["document"] for span in spans}

    gim, plain = ([row for row in found if row["draft"] == name] for name in ("gim", "none"))
    (score,) = rows(run, "generation_scores", draft="gim")
    assert score["speedup"] == pytest.approx(sum(r["seconds"] for r in plain) / sum(r["seconds"] for r in gim))
    assert tracked_runs(workspace)[0].data.metrics["tokens_per_pass/gim"] == pytest.approx(score["tokens_per_pass"])
    flags = [text for key, value in settings.items() for text in (f"--{key.replace('_', '-')}", str(value))]
    assert cli.main(["generate", str(prompts), *flags], standalone_mode=False) == 0
    assert "prompt-lookup 5" in capsys.readouterr().out
    assert (
        spanwise.sql("select max(reused) as n from timings where stage = 'generate'", workspace=workspace)["n"][
            0
        ].as_py()
        == 3
    )

    loaded = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)
    alone = spanwise.speculate(*loaded, "w10 w11", index="c", workspace=workspace, max_new_tokens=24)
    assert (alone.token_ids, alone.spans[0].document) == (own_outputs[1], "d0")
    with pytest.raises(spanwise.InputError, match="share one tokenizer"):
        spanwise.speculate(loaded[0], AutoTokenizer.from_pretrained(corpora.GPT2), "a", index="c", workspace=workspace)


def test_a_tree_learns_from_the_earlier_prompts_of_its_own_run_only(
    own_outputs, tiny_model, workspace, tmp_path, monkeypatch
):
    monkeypatch.setattr(ExpiringCosts, "estimates", Fixed(0.01).estimates)
    documents = corpora.write_jsonl(tmp_path / "corpus.jsonl", [[9, 9, *PROMPTS[1], *own_outputs[1]]])
    spanwise.index(documents, name="c", tokenizer=tiny_model, workspace=workspace)
    (tmp_path / "twice.txt").write_text("w10 w11\nw10 w11")
    settings = {"model": tiny_model, "draft": "none,gim,gim-tree", "max_new_tokens": 24, "workspace": workspace}

    indexed = spanwise.generate(tmp_path / "twice.txt", index="c", matcher=tiny_model, **settings)
    assert [row["token_ids"] for row in in_order(indexed)] == [own_outputs[1]] * 6
    assert [row["earlier_prompts"] for row in in_order(indexed)] == [None, 0, None, None, 1, None]
    spans = rows(indexed, "draft_spans", draft="gim-tree")
    assert ("corpus", "d0") in {(span["source"], span["document"]) for span in spans}

    alone = spanwise.generate(tmp_path / "twice.txt", **settings)
    assert [row["token_ids"] for row in in_order(alone)] == [own_outputs[1]] * 6
    assert [row["earlier_prompts"] for row in in_order(alone)] == [None, 0, None, None, 1, None]
    spans = rows(alone, "draft_spans", source="output")
    assert {(span["prompt_id"], span["document"]) for span in spans} == {("2", "twice/1")}


@pytest.mark.long
def test_a_seed_fixes_the_sample_and_a_stop_string_ends_it(tiny_teacher, workspace, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"id": name, "prompt": "a b a b a"}) for name in "xy"))
    settings = {"model": tiny_teacher, "workspace": workspace, "temperature": 1, "max_new_tokens": 12}
    x, x_drafted, y, y_drafted = (row["text"] for row in in_order(spanwise.generate(tmp_path / "a.jsonl", **settings)))
    assert x == x_drafted != y == y_drafted
    stop = max(x.split()[2:5], key=len).strip(",")[1:]
    stopped = rows(spanwise.generate(tmp_path / "a.jsonl", **settings, stop=stop), "generations", prompt_id="x")
    assert [(row["text"], row["tokens"] < 12) for row in stopped] == [(x.partition(stop)[0], True)] * 2


def test_a_prompt_that_is_too_long_is_named_and_one_that_nearly_is_gets_fewer_tokens(tiny_model, workspace, tmp_path):
    (tmp_path / "a.txt").write_text("w1 " * 1022 + "\n" + "w1 " * 1024)
    with pytest.raises(spanwise.InputError, match=r"a\.txt, line 2: it has 1,024 tokens"):
        spanwise.generate(tmp_path / "a.txt", model=tiny_model, workspace=workspace)
    run = spanwise.generate(tmp_path / "a.txt", model=tiny_model, workspace=workspace, skip_bad_records=True)
    assert ([row["tokens"] for row in rows(run, "generations")], len(run.warnings)) == ([2, 2], 2)


@pytest.mark.parametrize("shard_tokens", [60, 10**6])
def test_the_corpus_is_followed_as_a_fresh_search_would(tmp_path, words, shard_tokens):
    index = corpora.build_index(tmp_path, corpora.random_documents(1, 12, 40, alphabet=5), words, shard_tokens)
    source = CorpusSource(index)
    text = []
    random = np.random.default_rng(0)
    for _ in range(150):
        source.extend(
            new := random.choice(
                [0, 1, 2, 4, models.END, 7, 999], random.integers(1, 4), p=[0.235] * 4 + [0.02] * 3
            ).tolist()
        )
        text += new
        expected = index.next_tokens([min(token, 298) for token in text])
        found = source.propose(5)
        if not expected.match_length or expected.tokens[0] == models.END:
            assert found is None
            continue
        assert (found.match_length, found.tokens[0]) == (expected.match_length, expected.tokens[0])
        assert found.shares[0] == pytest.approx(expected.probabilities[0])
        span = text[len(text) - found.match_length :] + found.tokens
        assert index.following(found.position - found.match_length, len(span)) == span


@pytest.mark.long
def test_agreement_samples_each_length_of_match_and_its_tables_agree(tiny_model, workspace, tmp_path, capsys):
    documents = [own + own[-12:] for own in corpora.random_documents(0, 30, 60, alphabet=30)]
    texts = corpora.write_jsonl(tmp_path / "texts.jsonl", documents)
    settings = {"model": tiny_model, "workspace": workspace, "positions": 3, "context_length": 26, "steps": 4}
    run = spanwise.agreement(texts, **settings, matcher=tiny_model, threshold=2)

    explained = rows(run, "attributions", method="attnlrp")
    lengths = sorted(row["match_length"] for row in explained)
    assert (lengths[:9], {*lengths[9:12]} <= {3, 4}, lengths[12] >= 5) == ([0, 0, 0, 1, 1, 1, 2, 2, 2], True, True)
    found = []
    for row in explained:
        assert (
            row["token_texts"][1:] == models.spell(documents[int(row["document"][1:])][: row["position"]][-26:]).split()
        )
        positive = np.maximum(row["attributions"], 0)
        found.append(
            [positive[each].sum() / positive.sum() for each in (row["in_spans"], slice(-sum(row["in_spans"]), None))]
        )
    (score,) = rows(run, "agreement_scores", measure="attnlrp", scope="all", matches="all", predictions="all")
    assert [score["gim"], score["recent"]] == pytest.approx(np.mean(found, 0))
    assert score["recent_low"] < score["gim"] - score["recent"] < score["recent_high"]
    assert {file.name for file in Path(workspace, "figures", run.run_id).iterdir()} == {
        "examples.png",
        "match-lengths.png",
    }

    command = ["agreement", str(texts), "--model", str(tiny_model), "--workspace", str(workspace), "--positions", "1"]
    assert cli.main([*command, "--context-length", "26", "--methods", "occlusion"], standalone_mode=False) == 0
    assert "probability-drop" in capsys.readouterr().out
    with pytest.raises(spanwise.InputError, match="lower --context-length"):
        spanwise.agreement(texts, **settings | {"context_length": 100})
