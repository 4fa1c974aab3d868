"""What goes wrong around a device: weights that are not there, a GPU that does not work, and memory that runs out."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel

from spanwise import InputError, SpanwiseError
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.tasks.concepts.diagnostics.explainers import Alignment, Perturbable
from spanwise.tasks.concepts.encoders.encoder import pass_size
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.fitting.probe import Scaling
from spanwise.tasks.gim.agreement.attribution import Prediction
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.gim.matcher.student import Student
from spanwise.tasks.models.causal import load_model, resolve_model
from spanwise.tasks.models.devices import PassSize, bytes_a_token, require_gpu
from spanwise.tasks.twikers.finetune import objectives
from spanwise.tasks.twikers.finetune.network import load_base
from tests.support import models
from tests.support.tasks_on_disk import Bench, write_task

TOKENS = np.random.default_rng(0).integers(4, 299, 600)


def edited(folder, words, rename, architecture="llama"):
    """Return a model whose checkpoint has each weight under `rename(name)`, or lacks it if that is None."""
    file = models.tiny_model(folder, words, architecture) / "model.safetensors"
    save_file({rename(name): each for name, each in load_file(file).items() if rename(name)}, file, {"format": "pt"})
    return resolve_model(str(folder), encoders=True)[0]


@pytest.fixture
def small_memory(monkeypatch):
    """Runs a function on a device that holds 70 tokens, and returns its result."""

    def run(function):
        refused = []

        def embed(table, ids):
            if ids.numel() > 70 and table.num_embeddings == 300:
                refused.append(ids.numel())
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")
            return torch.nn.functional.embedding(ids, table.weight)

        with monkeypatch.context() as patch:
            patch.setattr(torch.nn.Embedding, "forward", embed)
            result = function()
        assert refused
        return result

    return run


def test_every_loader_refuses_a_compiled_models_checkpoint(tmp_path, words):
    model = edited(tmp_path, words, lambda name: f"_orig_mod.{name}")
    for load in (
        lambda: load_model(model),
        lambda: load_base(model, 0, 0),
        lambda: load_base(model, 2, 0),
        lambda: Student.starting_from(model, 1, 8),
        resolve_encoder(str(tmp_path), "float32", False, 64, False).load_network,
    ):
        with pytest.raises(InputError, match=r"lacks .*embed_tokens\.weight, .* and \d+ more, which would be random"):
            load()


def test_a_missing_output_layer_matters_only_where_it_is_used(tmp_path, words):
    model = edited(tmp_path, words, lambda name: None if name.startswith("lm_head") else name)
    for load in (lambda: load_model(model), lambda: load_base(model, 0, 0)):
        with pytest.raises(InputError, match=r"lacks lm_head\.weight, which"):
            load()
    assert load_base(model, 2, 0)[1] == ["score"]
    assert load_base(model, 0, 0, saved_head=True)[1] == ["lm_head"]
    assert resolve_encoder(str(tmp_path), "float32", False, 64, False).load_network()


def test_an_encoder_needs_no_pooler(tmp_path, words):
    model = edited(tmp_path, words, lambda name: name, "bert")
    assert load_base(model, 2, 0)[1] == ["bert.pooler.dense", "classifier"]
    assert resolve_encoder(str(tmp_path), "float32", False, 64, False).load_network()


def test_no_kernels_come_from_the_hub(tiny_model, monkeypatch):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, wanted, *rest: asked.append(wanted))
    model = resolve_model(str(tiny_model))[0]
    model.load(AutoModelForCausalLM, model.config())
    load_base(model, 2, 0)
    assert asked == [False, False]


def test_a_reserved_gpu_that_cannot_be_used_is_an_error():
    require_gpu(0)
    with pytest.raises(SpanwiseError, match=r"GPUs are reserved on .* it can use \d+\.\nInstall a CUDA build"):
        require_gpu(torch.cuda.device_count() + 0.5)


def test_memory_follows_the_weights_and_their_precision(tiny_model):
    whole, half = (resolve_model(str(tiny_model), dtype)[0] for dtype in ("float32", "bfloat16"))
    assert whole.weights_bytes() == (tiny_model / "model.safetensors").stat().st_size
    assert whole.memory() - half.memory() == pytest.approx(whole.weights_bytes() / 2, abs=4)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_tokens_memory_is_near_what_autograd_keeps(checkpointing):
    sizes = {"hidden_size": 64, "intermediate_size": 224, "num_hidden_layers": 16, "num_attention_heads": 4}
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=10, **sizes)).train()
    if checkpointing:
        network.activation_checkpointing_enable({"use_reentrant": False})
    weights = {each.untyped_storage().data_ptr() for each in network.parameters()}
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(torch.zeros(2, 128, dtype=torch.long), use_cache=False)
    measured = sum(size for pointer, size in kept.items() if pointer not in weights) / 256
    # With checkpointing, most of the estimate is the one layer that is computed again, which autograd does not keep.
    assert 0.7 < bytes_a_token(network, gradients=True) / measured < (4 if checkpointing else 1.3)


def test_a_pass_is_halved_for_good_and_the_smallest_that_fails_is_one_message():
    def work(room, tokens):
        if tokens > room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")
        return tokens

    size = PassSize(8192)
    assert (size.run(lambda tokens: work(700, tokens)), size.run(lambda tokens: work(9999, tokens))) == (512, 512)
    with pytest.raises(SpanwiseError, match=r"one sequence at a time does not fit on the GPU \(CUDA.* GiB\)"):
        size.run(lambda tokens: work(0, tokens))


def test_a_trial_that_runs_out_of_memory_trains_and_scores_as_with_plenty(tiny_model, tmp_path, small_memory):
    bench = Bench(write_task(tmp_path / "task", "text"), tiny_model, tmp_path / "store")

    def train():
        trial = bench.begin("off", steps=3, learning_rate=1e-3)
        bench.finish(trial)
        return [row["loss"] for row in trial.scored]

    assert small_memory(train) == pytest.approx(train(), rel=1e-4)


def test_vectors_and_states_do_not_change_when_memory_runs_out(tiny_model, small_memory):
    matcher = Matcher.of_model(resolve_model(str(tiny_model))[0])
    encoder = resolve_encoder(str(tiny_model), "float32", False, 30, False)
    samples = [encoder.tokenise(Sample("a", models.spell(TOKENS)))]

    def states():
        batches = list(encoder.embed(samples, [2]))
        order = np.concatenate([batch.tokens for batch in batches]).argsort()
        return torch.cat([batch.states[2] for batch in batches])[order].cpu()

    for function in (lambda: matcher.embed_windows(TOKENS.reshape(20, 30)), states):
        expected = function()
        np.testing.assert_allclose(small_memory(function), expected, atol=1e-4)


@pytest.mark.parametrize("explainer", ["rise", "integrated-gradients"])
def test_concept_explainers_do_not_change_when_memory_runs_out(tiny_model, small_memory, explainer):
    encoder = resolve_encoder(str(tiny_model), "float32", False, 30, False)
    window = encoder.tokenise(Sample("a", models.spell(TOKENS))).windows[0]
    scalings = {2: Scaling(torch.zeros(encoder.width), torch.tensor(1.0))}
    target = torch.nn.functional.normalize(torch.arange(float(encoder.width)), dim=0)

    def explain():
        attributions = Alignment(Perturbable(encoder, window, None, scalings), 2, target).explain(explainer, 40, 0)
        pass_size.cache_clear()
        return attributions

    expected = explain()
    assert expected.abs().max() > 1e-3
    np.testing.assert_allclose(small_memory(explain), expected, atol=1e-5)


def test_attributions_do_not_change_when_memory_runs_out(tiny_model):
    network = load_model(resolve_model(str(tiny_model))[0])
    methods = "occlusion", "integrated-gradients"
    expected = [Prediction(network, TOKENS[:30], 8).attribute(method) for method in methods]

    def refuse(_, given):
        if len(given[0]) > 2:
            raise torch.OutOfMemoryError

    with network.get_output_embeddings().register_forward_pre_hook(refuse):
        attributions = [Prediction(network, TOKENS[:30], 8).attribute(method) for method in methods]
    np.testing.assert_allclose(attributions, expected, atol=1e-3)


@pytest.mark.parametrize(("architecture", "kind"), [("gpt2", "text"), ("llama", "generation")])
def test_losses_in_chunks_equal_those_from_all_the_logits(architecture, kind, words, tmp_path, monkeypatch):
    model = models.tiny_model(tmp_path / "model", words, architecture)
    trial = Bench(write_task(tmp_path / "task", kind), model, tmp_path / "store").begin(gim_head=True)
    trial.step()
    rows = trial.examples.slice(0, 6).to_pylist()
    widths = []
    trial.network.get_output_embeddings().register_forward_hook(lambda *call: widths.append(call[2].numel() // 300))

    def losses_and_gradients():
        losses = trial.objective.losses(rows)
        return losses, torch.autograd.grad(losses.sum(), list(trial.trained.values()), allow_unused=True)

    expected = losses_and_gradients()
    widths.clear()
    monkeypatch.setattr(objectives, "MOST_LOGITS", 5 * 300)
    torch.testing.assert_close(losses_and_gradients(), expected, atol=1e-4, rtol=1e-4)
    assert max(widths) == 5
