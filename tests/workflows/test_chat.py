"""`finetune` on chats, from the files to an answer."""

import json

import pytest

import spanwise
from tests.support.tasks_on_disk import WORD_TEMPLATE, write_task
from tests.support.tracked import rows


@pytest.mark.usefixtures("in_process")
def test_a_missing_template_is_refused_before_a_run_starts_and_an_idle_one_is_warned_of(tiny_model, tmp_path):
    settings = {"model": tiny_model, "workspace": tmp_path / "workspace", "dtype": "float32", "dry_run": True}
    chats = write_task(tmp_path / "chats", "chat")
    for template, problem in ((None, "has no chat template"), ("chatml", "'chatml' is no file.\nPass model, none")):
        with pytest.raises(spanwise.InputError, match=problem):
            spanwise.finetune(chats, chat_template=template, **settings)
    plan = spanwise.finetune(write_task(tmp_path / "mood"), chat_template="model", **settings)
    assert "--chat-template is not used" in plan.warnings[0]


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_messages_and_alpacas_columns_train_alike_through_a_users_template(tiny_model, tmp_path):
    pairs = [(f"w{10 + number % 3} w{100 + number}", f"w{50 + number % 3}") for number in range(40)]
    alpaca = [{"instruction": prompt, "input": "", "output": answer} for prompt, answer in pairs]
    turns = [[{"from": "human", "value": prompt}, {"from": "gpt", "value": answer}] for prompt, answer in pairs]
    tasks = [tmp_path / "alpaca.json", tmp_path / "sharegpt.json"]
    tasks[0].write_text(json.dumps(alpaca))
    tasks[1].write_text(json.dumps([{"conversations": each} for each in turns]))
    settings = {"model": tiny_model, "workspace": tmp_path / "workspace", "variants": "off,gim-control", "workers": 1}
    template = tmp_path / "words.jinja"
    template.write_text(WORD_TEMPLATE)
    run = spanwise.finetune(tasks, chat_template=template, steps=60, learning_rate=0.02, lora_targets="all", **settings)

    assert [task["kind"] for task in run.summary["tasks"].values()] == ["chat", "chat"]
    scores = {(row["task"], row["variant"]): row for row in run.summary["scores"]}
    assert {row["metric"] for row in scores.values()} == {"perplexity"}
    assert scores["alpaca", "off"]["mean"] == pytest.approx(scores["sharegpt", "off"]["mean"], rel=1e-3)
    assert {row["tokens"] for row in rows(run, "finetune_predictions")} == {2}
    assert scores["alpaca", "gim-control"]["ci_low"] is None
    assert any("alpaca has 4 scored examples, too few for an interval" in warning for warning in run.warnings)
    adapter = spanwise.load_adapter("alpaca-gim-control-seed0", settings["workspace"])
    answers = adapter.predict(alpaca[:9])
    assert sum(answer == record["output"] for answer, record in zip(answers, alpaca, strict=False)) >= 7
