"""Shared passes, packing, quantized and sharded weights: each against the trial that does without."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from peft import PeftModel
from torch import distributed, multiprocessing
from transformers import AutoModelForCausalLM

from spanwise import SpanwiseError
from spanwise.tasks.models import onednn
from spanwise.tasks.twikers.finetune import memory, network, shared_pass, team
from spanwise.tasks.twikers.finetune.batches import held_out
from spanwise.tasks.twikers.finetune.preparing import TRAINING
from spanwise.tasks.twikers.finetune.recipe import PREDICTIONS
from spanwise.tasks.twikers.finetune.team import Team
from spanwise.tasks.twikers.kernels.design import design_for
from tests.support import models
from tests.support.tasks_on_disk import Bench, write_task

RIVALS = [
    {"variant": "off", "rank": 2, "seed": 1},
    {"variant": "small", "learning_rate": 3e-3, "seed": 2, "lora_targets": ()},
    {"variant": "large", "rank": 8, "batch_size": 3},
]


def bench_of(architecture, kind, words, folder, **changes):
    model = models.tiny_model(folder / "model", words, architecture, **changes)
    return Bench(write_task(folder / "task", kind, training=21, scored=5), model, folder / "store")


def stirred(trial):
    """Fresh LoRA, kernels and heads change nothing, which would hide a mistake in how they are applied."""
    generator = torch.Generator().manual_seed(trial.recipe.seed)
    for name, value in trial.trained.items():
        value.data += torch.randn(value.shape, generator=generator).to(value) * (2 if "twiker" in name else 0.05)
    return trial


def gradients(trial):
    return {name: value.grad for name, value in trial.trained.items()}


def run_together(trials):
    together = Team(len(trials))
    while running := [trial for trial in trials if trial.done < trial.steps]:
        together.backward(running)
        assert len(running) == 1 or None not in [trial.pending_loss for trial in running]
        for trial in running:
            trial.step()


@pytest.mark.parametrize(
    ("architecture", "kind", "settings"),
    [
        ("gpt2", "classification", {"gim_head": True}),
        ("gpt_neox", "choice", {}),
        ("llama", "generation", {"gradient_checkpointing": True}),
        ("qwen3", "chat", {"pack": True, "gim_head": True, "gradient_checkpointing": True}),
        ("distilbert", "regression", {}),
        ("roberta", "classification", {}),
        ("llama", "text", {"quantize": "4bit"}),
    ],
)
def test_a_shared_pass_gives_each_trial_its_own_gradient(architecture, kind, settings, words, tmp_path, monkeypatch):
    bench = bench_of(architecture, kind, words, tmp_path, hidden_size=64, intermediate_size=64)
    trials = [stirred(bench.begin(**rival | settings)) for rival in RIVALS]
    expected = [(trial.backward(), copy.deepcopy(gradients(trial))) for trial in trials]
    members = []
    reading = shared_pass.SharedBackbone.reading
    monkeypatch.setattr(
        shared_pass.SharedBackbone, "reading", lambda *given: members.append(given[1]) or reading(*given)
    )
    Team(3).backward(trials)
    assert max(map(len, members)) > 1
    for trial, (loss, own) in zip(trials, expected, strict=True):
        assert trial.pending_loss == pytest.approx(loss, rel=1e-4)
        largest = max(gradient.abs().max() for gradient in own.values())
        torch.testing.assert_close(gradients(trial), own, rtol=1e-3, atol=1e-5 * largest)


def test_shared_trials_end_as_lone_ones_and_plain_peft_loads_them(words, tmp_path):
    bench = bench_of("llama", "generation", words, tmp_path)
    rivals = [rival | {"steps": steps} for rival, steps in zip(RIVALS, (4, 8, 6), strict=True)]
    trials = [bench.begin(**rival) for rival in rivals]
    run_together(trials)
    for trial, rival in zip(trials, rivals, strict=True):
        alone = bench.begin(**rival)
        assert bench.finish(trial).summary.metrics == pytest.approx(bench.finish(alone).summary.metrics, abs=1e-3)
    with bench.finish(trials[0]).as_folder() as folder:
        plain = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(bench.model.source), folder)
    ids = torch.arange(10, 20)[None]
    torch.testing.assert_close(plain(ids).logits, trials[0].network.cpu()(ids).logits)


def test_a_trial_that_diverges_fails_alone(words, tmp_path):
    bench = bench_of("gpt2", "text", words, tmp_path)
    healthy, broken = trials = [stirred(bench.begin(seed=seed)) for seed in (0, 1)]
    expected = healthy.backward()
    for value in broken.trained.values():
        value.data.fill_(torch.nan)
    Team(2).backward(trials)
    assert healthy.pending_loss == pytest.approx(expected, rel=1e-5)
    assert all(gradient.isfinite().all() for gradient in gradients(healthy).values())
    with pytest.raises(SpanwiseError, match="the loss became nan"):
        broken.step()


def test_after_a_shared_pass_fails_the_trials_take_turns(words, tmp_path, monkeypatch, caplog):
    bench = bench_of("gpt2", "classification", words, tmp_path)
    trials = [bench.begin("off", seed=seed) for seed in (0, 1)]
    monkeypatch.setattr(shared_pass.SharedBackbone, "reading", None)
    together = Team(2)
    for _ in range(3):
        together.backward(trials)
        assert all(np.isfinite(trial.train_step()) for trial in trials)
    assert caplog.text.count("A shared pass failed") == 1


@pytest.mark.parametrize(("shared_seconds", "pays"), [(1, True), (9, False)])
def test_a_team_keeps_sharing_only_if_that_was_faster(shared_seconds, pays, words, tmp_path, monkeypatch):
    bench = bench_of("gpt2", "classification", words, tmp_path)
    trials = [bench.begin("off", seed=seed) for seed in (0, 1)]
    costs = []
    monkeypatch.setattr(team.time, "perf_counter", lambda: sum(costs))
    monkeypatch.setattr(Team, "_backward_together", lambda *_: costs.append(shared_seconds) or [0, 0])
    monkeypatch.setattr(type(trials[0]), "backward", lambda _: costs.append(2) or 0)
    together = Team()
    for _ in range(8):
        together.backward(trials)
    assert (costs[-1] == shared_seconds) == pays


def test_a_team_takes_no_more_than_fill_a_pass_or_fit_in_memory(words, tmp_path, monkeypatch):
    bench = bench_of("gpt2", "classification", words, tmp_path)
    small = bench.begin("off")
    small.pass_size.tokens = 3.5 * 8 * small.lengths.mean()
    assert [Team().has_room([small] * count) for count in (1, 2, 3)] == [True, True, False]
    monkeypatch.setattr(team, "_STATE_SHARE", 1e-12)
    assert not Team().has_room([small])
    assert not Team(8).has_room([bench.begin(lora_targets=("wte",))])


@pytest.mark.parametrize(("architecture", "changes"), [("gpt2", {}), ("mistral", {"sliding_window": 5})])
def test_packed_examples_do_not_see_each_other(architecture, changes, words, tmp_path):
    bench = bench_of(architecture, "text", words, tmp_path, **changes)
    design = design_for(bench.model.config(), "large", layers="all", causal="truncate")
    trial = stirred(bench.begin(pack=True, gim_head=True, design=design))
    rows = trial.examples.slice(0, 5).to_pylist()
    expected = []
    for row in rows:
        row["trained"] = [position % 3 == 1 for position in range(row["length"])]
        ids = torch.tensor(row["sequences"], device=trial.network.device)
        log_probabilities = trial.network(ids).logits[0].log_softmax(-1)
        expected.append(-sum(log_probabilities[at - 1, ids[0, at]] for at in np.flatnonzero(row["trained"])))
    for pack in (True, False):
        found = trial.objective.losses(rows, trial.objective.tensors(rows, pack=pack))
        torch.testing.assert_close(found, torch.stack(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:MatMul8bitLt")
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
@pytest.mark.parametrize(("architecture", "kind"), [("llama", "text"), ("gpt2", "classification")])
def test_quantized_trials_learn_with_kernels_and_checkpointing(bits, architecture, kind, words, tmp_path):
    bench = bench_of(architecture, kind, words, tmp_path, hidden_size=64, intermediate_size=64, initializer_range=0.05)
    whole = stirred(bench.begin()).backward()
    quantized = stirred(bench.begin(quantize=bits)).backward()
    assert 0 < abs(quantized - whole) < 0.1 * whole
    first, second = (bench.begin(quantize=bits, gradient_checkpointing=each, steps=12) for each in (True, False))
    assert bench.finish(first).summary.metrics == pytest.approx(bench.finish(second).summary.metrics, abs=1e-4)
    losses = [point["value"] for point in first.curves if point["metric"] == "train_loss"]
    assert losses[-1] < 0.9 * losses[0]
    assert first.twikers.deviations(torch.tensor([10])) > 1e-4
    assert any(weight.dtype in (torch.uint8, torch.int8) for weight in first.network.parameters())


@pytest.mark.parametrize(("architecture", "kind"), [("gpt2", "text"), ("distilbert", "classification")])
def test_onednn_gives_torchs_own_gradient(architecture, kind, words, tmp_path, monkeypatch):
    bench = bench_of(architecture, kind, words, tmp_path)
    usual = stirred(bench.begin())
    network._load.cache_clear()
    monkeypatch.setattr(onednn, "_LEAST_WEIGHTS", 1)
    changed = stirred(bench.begin(gradient_checkpointing=True))
    network._load.cache_clear()
    if not any("forward" in vars(each) for each in changed.network.modules() if hasattr(each, "weight")):
        pytest.skip("needs a CPU with AVX-512")
    assert changed.backward() == pytest.approx(usual.backward(), rel=1e-5)
    torch.testing.assert_close(gradients(changed), gradients(usual), rtol=1e-3, atol=1e-5)


def test_the_estimate_counts_the_weights_that_a_trial_has(words, tmp_path):
    bench = bench_of("llama", "text", words, tmp_path, hidden_size=64, intermediate_size=256, num_hidden_layers=40)
    for bits in (None, "4bit"):
        trial = bench.begin(quantize=bits)
        sizes = {each: sum(w.nbytes for w in trial.network.parameters() if w.requires_grad == each) for each in (0, 1)}
        estimated = memory.estimate(trial.recipe, 0, 64)
        assert estimated.trained == 4 * sizes[True]
        assert estimated.frozen == pytest.approx(sizes[False], rel=0.1 if bits else 0)


def test_a_paused_trial_goes_on_to_the_same_end_and_never_trains_on_what_is_held_out(words, tmp_path):
    bench = bench_of("gpt2", "classification", words, tmp_path)
    paused = bench.begin(hold_out=True, steps=8)
    paused.steps = 2
    output = bench.finish(paused)
    assert (output.summary.paused_at, list(output.summary.metrics)) == (2, ["validation_loss"])
    resumed = bench.begin(hold_out=True, steps=8)
    with output.as_folder() as folder:
        resumed.restore(folder)
    assert bench.finish(resumed).summary == bench.finish(bench.begin(hold_out=True, steps=8)).summary
    examples = bench.data.read_table(TRAINING)
    held = examples.take(held_out(examples))["example"].to_pylist()
    assert sorted(held + resumed.examples["example"].to_pylist()) == sorted(examples["example"].to_pylist())


def test_plain_steps_train_all_the_weights_and_leave_the_kernels_and_the_shared_model_alone(words, tmp_path):
    bench = bench_of("gpt2", "text", words, tmp_path)
    before = bench.begin().backward()
    trial = bench.begin(full=True, rank=0, steps=4, plain_steps=2)
    start = copy.deepcopy(trial.trained)
    for expected in ({False}, {False, True}):
        trial.step()
        trial.step()
        assert {"twiker" in name for name in start if not torch.equal(start[name], trial.trained[name])} == expected
    assert len(start) == len(list(trial.network.parameters()))
    assert bench.begin().backward() == before


def _sharded_worker(rank, folder, settings):
    from spanwise.tasks.twikers.finetune import batches, training

    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "group"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    training.TOKENS_ON_A_CPU = batches.TOKENS_ON_A_CPU = 16  # So that the workers have different numbers of passes.
    bench = Bench(folder / "task", folder / "model", folder / f"store-{rank}")
    recipe = bench.begin(**settings).recipe
    trial = training.Trial(replace(recipe, sharded=True), bench.data, bench.vocabulary, rank, 2)
    shards = [weight for weight in trial.network.parameters() if hasattr(weight, "to_local")]
    held = sum(each.to_local().numel() for each in shards) / sum(each.numel() for each in shards)
    torch.save((bench.finish(trial).read_table(PREDICTIONS).to_pylist(), held), folder / f"result-{rank}")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="two workers would need two GPUs")
def test_sharded_on_two_workers_equals_unsharded(words, tmp_path, monkeypatch):
    bench = bench_of("llama", "generation", words, tmp_path)
    settings = {"steps": 6, "batch_size": 5, "gradient_checkpointing": True, "pack": True}
    expected = bench.finish(bench.begin(**settings)).read_table(PREDICTIONS).to_pylist()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.spawn(_sharded_worker, (tmp_path, settings), 2)
    found, held = torch.load(tmp_path / "result-0")
    assert held == 0.5
    assert found == [row | {"loss": pytest.approx(row["loss"], abs=2e-3)} for row in expected]
