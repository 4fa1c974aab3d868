import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, rel_entr

from spanwise import InputError
from spanwise.storage.filesystem.location import Location
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.gim.matcher import losses, vectors
from spanwise.tasks.gim.matcher.matcher import SKETCH_SIZE, WEIGHTS, Matcher
from spanwise.tasks.gim.matcher.recipe import Recipe
from spanwise.tasks.gim.matcher.targets import (
    Targets,
    sample_windows,
    write_directions,
    write_reduced_targets,
    write_targets,
)
from spanwise.tasks.gim.matcher.teacher import sketch
from spanwise.tasks.gim.matcher.training import Distillation
from spanwise.tasks.models.causal import resolve_model
from tests.support import models
from tests.support.corpora import GPT2, SMOL, build_index, random_documents


def unit(*shape):
    return torch.nn.functional.normalize(
        torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))), dim=-1
    )


def stored(folder, key, write, *arguments):
    attempt = UnitStore(Location.parse(folder)).attempt(key)
    return attempt.commit(write(*arguments, attempt))


def distillation(folder, teacher, documents, dtype="float32", **settings):
    model, tokenizer = resolve_model(str(teacher), dtype)
    shard = build_index(folder, documents, tokenizer.identity.name).shards[0].output
    places = list(sample_windows([shard], 16, 40))
    targets = stored(folder, "targets", write_targets, Matcher.of_model(model), places, 16)
    recipe = replace(Recipe(model, 1, 12, 16, "embedding", 40, 4, 5e-3, False, 0), **settings)
    return lambda: Distillation(recipe, [targets])


def test_sketches_estimate_the_bhattacharyya_coefficient():
    logits = 2 * torch.randn(30, 9000, generator=torch.Generator().manual_seed(0))
    roots = logits.softmax(-1).sqrt()
    assert (sketch(logits, SKETCH_SIZE) @ sketch(logits, SKETCH_SIZE).T - roots @ roots.T).abs().max() < 0.08
    roots = logits[:, :500].softmax(-1).sqrt()
    exact = sketch(logits[:, :500], SKETCH_SIZE)
    assert torch.allclose(exact @ exact.T, roots @ roots.T, atol=1e-5)


def test_the_losses_equal_their_definitions():
    student = unit(2, 6, 4)
    teacher = unit(2, 6, 9)
    terms = []
    for ours, theirs in zip(student.numpy(), teacher.numpy(), strict=True):
        for at in range(6):
            mine, wanted = (log_softmax(np.delete(window @ window[at], at) / 0.1) for window in (ours, theirs))
            terms.append(-mine[wanted.argmax()] + rel_entr(np.exp(mine), np.exp(wanted)).sum())
    assert losses.pairwise_loss(student, teacher).item() == pytest.approx(np.mean(terms), rel=1e-4)

    flat = torch.cat([student, torch.zeros(2, 6, 5)], dim=-1)  # A teacher that four directions describe in full.
    projection = losses.main_directions(flat.flatten(0, 1), 4)
    assert losses.embedding_loss(flat @ projection, flat, projection).item() == pytest.approx(0, abs=1e-6)
    assert losses.embedding_loss(-flat @ projection, flat, projection).item() == pytest.approx(2)


def test_reduced_targets_keep_the_main_directions_and_each_windows_dot_products(tmp_path, tiny_model, words):
    teacher = Matcher.of_model(resolve_model(str(tiny_model))[0])
    shard = build_index(tmp_path, random_documents(0, 10, 200), words).shards[0].output
    places = list(sample_windows([shard], 16, 10))
    whole = stored(tmp_path, "whole", write_targets, teacher, places, 16)
    directions = stored(tmp_path, "directions", write_directions, [whole], 12)
    reduced = stored(tmp_path, "reduced", write_reduced_targets, teacher, directions, places, 16)
    windows, expected = Targets([whole]).read(range(10))
    left, values, _ = np.linalg.svd(expected.reshape(160, -1), full_matrices=False)
    best = left[:, :12] * values[:12]
    for output in (directions, reduced):
        tokens, found = Targets([output]).read(range(10))
        assert np.array_equal(tokens, windows)
        assert found.reshape(160, 12) @ found.reshape(160, 12).T == pytest.approx(best @ best.T, abs=3e-3)
        _, found = Targets([output], within_windows=True).read(range(10))
        assert found.shape == (10, 16, 16)
        assert np.inner(found[3], found[3]) == pytest.approx(np.inner(expected[3], expected[3]), abs=3e-3)


def test_a_vector_depends_on_a_bounded_window_of_earlier_tokens(tiny_model):
    matcher = replace(Matcher.of_model(resolve_model(str(tiny_model))[0]), window=16)
    tokens = np.array(random_documents(0, 1, 200)[0][:100])
    whole = matcher.embed(tokens)
    assert np.linalg.norm(whole, axis=1) == pytest.approx(1, abs=1e-5)
    assert matcher.embed(tokens, 37, 71) == pytest.approx(whole[37:71], abs=1e-5)
    changed = np.abs(matcher.embed(np.where(np.arange(100) == 50, 77, tokens)) - whole).max(axis=1) > 1e-5
    assert np.flatnonzero(changed)[0] == 50
    assert np.flatnonzero(changed)[-1] < 50 + 16


def test_stored_vectors_are_each_documents_own_also_when_kept_on_disk(tmp_path, tiny_model, words, monkeypatch):
    matcher = Matcher.of_model(resolve_model(str(tiny_model))[0])
    documents = random_documents(0, 3, 30)
    shard = build_index(tmp_path, documents, words).shards[0]
    store = UnitStore(Location.parse(tmp_path))
    outputs = []
    for start in range(0, shard.size, 7):
        attempt = store.attempt(str(start))
        outputs.append(
            attempt.commit(vectors.write_vectors(matcher, shard.output, [(start, min(start + 7, shard.size))], attempt))
        )
    monkeypatch.setattr(vectors, "_IN_MEMORY_BYTES", 0)
    for start, document in zip(shard.starts, documents, strict=False):
        found = vectors.read_vectors(outputs, start, start + len(document))
        assert isinstance(found, np.memmap)
        assert np.abs(found - matcher.embed(np.array(document))).max() < 1e-3


@pytest.mark.parametrize(
    ("architecture", "loss", "train_layers"),
    [("gpt2", "embedding", False), ("llama", "pairwise", True), ("qwen2", "embedding", True)],
)
def test_training_learns_and_a_restored_run_equals_an_undisturbed_one(
    tmp_path, words, architecture, loss, train_layers
):
    teacher = models.tiny_model(tmp_path / "teacher", GPT2 if architecture == "qwen2" else words, architecture)
    begin = distillation(tmp_path, teacher, random_documents(0, 10, 200), loss=loss, train_layers=train_layers)
    whole = begin()
    resumed = begin()
    while whole.done < whole.steps:
        whole.step()
        if whole.done == 5:
            whole.save(tmp_path)
    resumed.restore(tmp_path)
    while resumed.done < resumed.steps:
        resumed.step()
    assert (resumed.student.to_bytes(), resumed.curves) == (whole.student.to_bytes(), whole.curves)
    validation = [point["value"] for point in whole.curves if point["metric"] == "validation_loss"]
    assert validation[-1] < 0.95 * validation[0]
    assert any(name.startswith("body.") for name in whole.trained) == train_layers


@pytest.mark.parametrize("teacher", [GPT2, SMOL])
def test_a_real_teacher_gives_a_student_that_reloads(tmp_path, teacher):
    text = "The cat sat on the mat, and the dog lay by the door. It was late, and nobody came. " * 3
    training = distillation(tmp_path, teacher, [text], steps=2, layers=2)()
    for _ in range(2):
        training.step()
    attempt = UnitStore(Location.parse(tmp_path)).attempt("student")
    output = attempt.commit(training.finish(attempt))
    identity = training.recipe.student.tokenizer
    reloaded = Matcher("m", "m", output.files[WEIGHTS]["sha256"], identity, 16, 12, output)
    expected = training.student(torch.tensor([[identity.end_of_text, 50, 60, 70]], device=training.projection.device))[
        0, 1:
    ]
    assert reloaded.embed(np.array([50, 60, 70])) == pytest.approx(expected.detach().cpu().numpy(), abs=1e-5)


def test_a_model_that_is_not_causal_or_has_only_pickles_is_refused(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "model")
    (tmp_path / "model/model.safetensors").rename(tmp_path / "model/pytorch_model.bin")
    with pytest.raises(InputError, match="no weights in safetensors"):
        resolve_model(str(tmp_path / "model"))
    with pytest.raises(InputError, match="not a causal language model"):
        resolve_model("google-bert/bert-base-uncased")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_vectors_of_the_cpu(tiny_model):
    from transformers import AutoModelForCausalLM

    logits = AutoModelForCausalLM.from_pretrained(tiny_model)(torch.tensor([[3, 5, 6, 7]])).logits
    expected = sketch(logits, SKETCH_SIZE)[0, 1:]
    found = Matcher.of_model(resolve_model(str(tiny_model))[0]).embed(np.array([5, 6, 7]))
    assert found == pytest.approx(expected.detach().numpy(), abs=1e-3)


@pytest.mark.parametrize(("dtype", "train_layers"), [("bfloat16", False), ("bfloat16", True), ("float16", True)])
def test_a_student_computes_in_the_runs_precision_and_resumes(dtype, train_layers, tiny_model, tmp_path):
    begin = distillation(tmp_path, tiny_model, random_documents(0, 20, 100), dtype, steps=8, train_layers=train_layers)
    training = begin()
    computed = set()
    training.student.head.linear.register_forward_hook(lambda *call: computed.add(call[2].dtype))
    for step in range(8):
        if step == 4:
            training.save(tmp_path)
        training.step()
    assert computed == {getattr(torch, dtype)}
    assert {weight.dtype for weight in training.trained.values()} == {torch.float32}
    assert training.curves[-1]["value"] < training.curves[1]["value"]
    resumed = begin()
    resumed.restore(tmp_path)
    while resumed.done < 8:
        resumed.step()
    assert resumed.curves == training.curves
