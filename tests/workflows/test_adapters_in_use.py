"""Trained adapters in `predict`, `generate`, `speculate` and `export`. They are trained here, without Ray."""

import json
from dataclasses import asdict

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import spanwise
from spanwise import InputError
from spanwise.cli import cli
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.twikers.finetune.recipe import ADAPTER_FILES, variant_parts
from spanwise.workflows.finetune import ADAPTER
from tests.support import models
from tests.support.additions import close
from tests.support.tasks_on_disk import Bench, write_task
from tests.support.tracked import rows

pytestmark = pytest.mark.usefixtures("in_process")

# Each one's kind of task, its variant, and how it is trained.
TRIALS = {
    "chat": ("chat", "off", {"steps": 150, "learning_rate": 0.02}),
    "kernels": ("text", "large+gim", {"kernel_learning_rate": 1}),
    "sums": ("generation", "off", {}),
    "tied": ("text", "off", {"lora_targets": ("lm_head",)}),
    "mood": ("classification", "off", {}),
    "stars": ("regression", "off", {}),
}
PROMPTS = [[10, 11, 12] * 3, [5, 6, 7, 5, 6], [20]]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    adapters = Workspace.at(folder / "workspace").artifacts(ADAPTER)
    for name, (kind, variant, changes) in TRIALS.items():
        bench = Bench(write_task(folder / name, kind, training=100), tiny_model, folder / "workspace/units" / name)
        kernels, head = variant_parts(variant)
        output = bench.finish(bench.begin(kernels, gim_head=head, **changes))
        details = {"model": bench.model.locator, "model_version": bench.model.version, "dtype": "float32"}
        details["task"] = asdict(bench.data.summary.task)
        adapters.publish(name, [adapters.parts(name).adopt(output, ADAPTER_FILES)], details)
    return folder / "workspace"


def greedy(model, ids, count):
    """The oracle has no cache and no draft."""
    ids = list(ids)
    new = []
    while len(new) < count and models.END not in new:
        new.append(int(model(torch.tensor([ids + new], device=model.device), use_cache=False).logits[0, -1].argmax()))
    return new


def test_an_adapter_answers_a_chat_in_any_form(trained):
    adapter = spanwise.load_adapter("chat", trained)
    earlier = [user("w25 w11"), {"role": "assistant", "content": "w51 w60"}]
    chats = ["w25 w30 w10", [user("w21 w12")], [*earlier, user("w11")], {"messages": earlier}]
    expected = [[1, 25, 30, 10, 3, 2], [1, 21, 12, 3, 2], [1, 25, 11, 3, 2, 51, 60, 3, 1, 11, 3, 2], [1, 25, 11, 3, 2]]
    answers = [greedy(adapter.model, ids, 6) for ids in expected]
    assert [answer[-1] for answer in answers] == [models.END] * 4
    assert adapter.predict(chats) == [models.spell(answer[:-1]) for answer in answers]
    assert adapter.predict(chats[2]) == adapter.predict(chats)[2:3]
    assert spanwise.speculate(adapter, adapter.tokenizer, chats[2], max_new_tokens=6).token_ids == answers[2]
    for wrong, problem in (
        ({"text": "w5"}, "not a list of objects"),
        (" ", "no message"),
        ("w5 " * 1024, "1,027 tokens"),
    ):
        with pytest.raises(InputError, match=f"cannot answer .*{problem}.*\nGive a text, a list of messages"):
            adapter.predict([wrong])


def test_every_draft_gives_the_own_output_of_an_adapter_with_kernels_and_a_head(trained, tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(map(models.spell, PROMPTS)))
    adapter = spanwise.load_adapter("kernels", trained)
    expected = [greedy(adapter.model, ids, 20) for ids in PROMPTS]
    with adapter.model.disable_adapter():
        assert expected != [greedy(adapter.model, ids, 20) for ids in PROMPTS]
    settings = {"max_new_tokens": 20, "workspace": trained, "assistant": tiny_model}
    settings["draft"] = "none,gim,gim-tree,prompt-lookup,assistant"
    run = spanwise.generate(tmp_path / "prompts.txt", adapter="kernels", **settings)

    found = sorted(rows(run, "generations"), key=lambda row: row["prompt_id"])
    assert [row["token_ids"] for row in found] == [output for output in expected for _ in range(5)]
    assert {row["adapter"] for row in [*found, *rows(run, "generation_scores")]} == {adapter.reference}
    assert {row["draft"] for row in rows(run, "draft_spans")} == {"gim", "gim-tree"}
    assert any("with kernels and a GIM head, gim-tree verifies one branch" in warning for warning in run.warnings)
    for draft in ("gim", "gim-tree"):
        made = spanwise.speculate(adapter, adapter.tokenizer, models.spell(PROMPTS[0]), draft=draft, max_new_tokens=20)
        assert made.token_ids == expected[0]

    base = spanwise.generate(tmp_path / "prompts.txt", model=tiny_model, workspace=trained, max_new_tokens=20)
    assert {row["adapter"] for row in rows(base, "generations")} == {None}
    assert [row["token_ids"] for row in rows(base, "generations") if row["prompt_id"] == "1"] != expected[:1] * 2


@pytest.mark.parametrize("name", ["chat", "sums"])
def test_generate_puts_a_prompt_as_the_adapter_was_trained_to(name, trained, tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("w25 w10")
    settings = {"model": tiny_model, "draft": "gim-tree", "max_new_tokens": 6, "workspace": trained}
    (row,) = rows(spanwise.generate(tmp_path / "prompts.txt", adapter=name, **settings), "generations")
    assert [row["text"].strip()] == spanwise.load_adapter(name, trained).predict("w25 w10")
    assert row["prompt_tokens"] == 5


def test_generate_refuses_an_adapter_that_it_cannot_use(trained, tiny_teacher, tmp_path):
    (tmp_path / "prompts.txt").write_text("w5")
    for settings, problem in [
        ({}, "--model is needed, or --adapter"),
        ({"adapter": "mood"}, "is for classification, and writes no text"),
        ({"adapter": "chat", "model": tiny_teacher}, "was trained on .*\nLeave out --model"),
        ({"adapter": "chats"}, "Did you mean"),
    ]:
        with pytest.raises(InputError, match=problem):
            spanwise.generate(tmp_path / "prompts.txt", workspace=trained, **settings)


@pytest.mark.parametrize("name", ["chat", "tied"])
def test_an_exported_model_is_the_adapted_one_in_plain_transformers(name, trained, tiny_model, tmp_path):
    adapter = spanwise.load_adapter(name, trained)
    adapter.export(tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    ids = torch.tensor(PROMPTS[:1])
    close(merged(ids).logits, adapter.model(ids.to(adapter.model.device)).logits.cpu(), 1e-3)
    assert not torch.allclose(merged(ids).logits, base(ids).logits, atol=0.01)
    assert merged.config.resid_pdrop == base.config.resid_pdrop > 0
    assert not [file for file in tmp_path.rglob("*") if "adapter" in file.name or file.name.startswith(".")]
    if name == "chat":
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "merged")
        inputs = tokenizer.apply_chat_template([user("w25 w10")], add_generation_prompt=True, return_tensors="pt")
        answer = merged.generate(inputs["input_ids"], max_new_tokens=6)[0, 5:]
        assert [tokenizer.decode(answer, skip_special_tokens=True)] == adapter.predict("w25 w10")


def test_an_exported_head_has_its_labels_or_its_scale(trained, tmp_path):
    texts = ["w20 w10", "w21 w30 w11", "w12"]
    for name, inputs in (("mood", texts), ("stars", [("w5", text) for text in texts])):
        spanwise.export(name, tmp_path / name, workspace=trained)
        model = AutoModelForSequenceClassification.from_pretrained(tmp_path / name)
        joined = [each if name == "mood" else " ".join(each) for each in inputs]
        batch = AutoTokenizer.from_pretrained(tmp_path / name)(joined, padding=True, return_tensors="pt")
        logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        expected = spanwise.load_adapter(name, trained).predict(inputs)
        if name == "mood":
            assert [model.config.id2label[each] for each in logits.argmax(1).tolist()] == expected
        else:
            found = logits[:, 0] * model.config.target_scale + model.config.target_mean
            assert found.tolist() == pytest.approx(expected, abs=0.1)


def test_the_command_exports_in_any_precision_and_refuses_what_it_cannot(trained, tmp_path, capsys):
    words = ["export", "chat", str(tmp_path / "half"), "--dtype", "bfloat16", "--workspace", str(trained), "--json"]
    assert cli.main(words, standalone_mode=False) == 0
    assert json.loads(capsys.readouterr().out)["path"] == str(tmp_path / "half")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "half").dtype == torch.bfloat16
    with pytest.raises(InputError, match="is there already"):
        spanwise.export("chat", tmp_path / "half", workspace=trained)
    with pytest.raises(InputError, match="has kernels and a GIM head, which no plain model can hold"):
        spanwise.export("kernels", tmp_path / "other", workspace=trained)
    assert [each.name for each in tmp_path.iterdir()] == ["half"]
