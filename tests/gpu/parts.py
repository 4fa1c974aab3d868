"""Every task that computes on a device, each as a function from a model's shape to its results.

The tests compare each part with the same part on a CPU, and the benchmark times it. They must run on a machine with
nothing but torch and its usual company, so they use `tasks` alone, and each part imports what it needs itself.

`python -m tests.gpu.parts FOLDER` writes every part's results for the tiny shape to FOLDER.
"""

import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

WORDS = 300


@dataclass(frozen=True)
class Shape:
    """A LLaMA's sizes, and how much work it is given."""

    width: int
    layers: int
    heads: int
    key_heads: int
    feed_forward: int
    vocabulary: int
    dtype: str
    length: int  # Of a sequence.
    voxels: int


SHAPES = {
    "tiny": Shape(32, 2, 4, 2, 64, WORDS, "float32", 32, 50),
    "135m": Shape(576, 30, 9, 3, 1536, 49152, "bfloat16", 256, 10_000),
    "llama-3-8b": Shape(4096, 32, 32, 8, 14336, 128256, "bfloat16", 512, 100_000),
}


class Setup:
    """A random model of some shape, saved in `folder` as a user's would be, and a place for what parts write."""

    def __init__(self, shape, folder):
        import torch

        from spanwise.tasks.models.causal import resolve_model
        from spanwise.tasks.models.devices import device
        from tests.support.models import tiny_model, word_tokenizer

        self.shape = shape
        self.folder = folder
        self.path = folder / "model"
        if not self.path.exists():
            sizes = {"hidden_size": shape.width, "num_hidden_layers": shape.layers, "vocab_size": shape.vocabulary}
            sizes |= {"num_attention_heads": shape.heads, "num_key_value_heads": shape.key_heads}
            sizes |= {"intermediate_size": shape.feed_forward, "initializer_range": shape.width**-0.5}
            tokenizer = word_tokenizer(folder / "tokenizer.json", WORDS)
            with torch.device(device()):
                tiny_model(self.path, tokenizer, "llama", dtype=shape.dtype, **sizes)
            (self.path / "chat_template.jinja").write_text("{{ messages[0].content }} w5")
        self.model, _ = resolve_model(str(self.path), shape.dtype)

    def tokens(self, *sizes):
        return np.random.default_rng(0).integers(4, WORDS - 1, sizes)

    def attempt(self, key):
        from spanwise.storage.filesystem.location import Location
        from spanwise.storage.workspace.commits import UnitStore

        return UnitStore(Location.parse(self.folder / "units")).attempt(key)

    def samples(self, count):
        from spanwise.storage.readers.concepts.sample import Sample

        rows = self.tokens(count, self.shape.length)
        return [Sample(str(number), " ".join(f"w{token}" for token in row)) for number, row in enumerate(rows)]

    def text_bench(self, length=None):
        import json

        from tests.support.tasks_on_disk import Bench

        length = length or self.shape.length
        task = self.folder / "task"
        task.mkdir(exist_ok=True)
        for split, count in (("train", 32), ("dev", 4)):
            texts = (" ".join(f"w{token}" for token in row) for row in self.tokens(count, length))
            (task / f"{split}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return Bench(task, self.path, self.folder / "units", self.shape.dtype, max_length=length + 2)

    def encoder(self):
        from spanwise.tasks.concepts.encoders.resolve import resolve_encoder

        return resolve_encoder(str(self.path), self.shape.dtype, False, self.shape.length, False)


def next_token(setup):
    from spanwise.tasks.models.next_token import next_token_probabilities

    return {"probabilities": next_token_probabilities(setup.model, setup.tokens(setup.shape.length), 8)}


def matcher(setup):
    from spanwise.tasks.gim.matcher.matcher import Matcher
    from spanwise.tasks.gim.matcher.reader import Reader

    teacher = Matcher.of_model(setup.model)
    return {
        "embedded": teacher.embed(setup.tokens(32 * setup.shape.length)),
        "read": Reader(teacher).read(setup.tokens(20)),
    }


def distillation(setup):
    from spanwise.tasks.gim.matcher.matcher import Matcher
    from spanwise.tasks.gim.matcher.recipe import Recipe
    from spanwise.tasks.gim.matcher.targets import TargetsSummary
    from spanwise.tasks.gim.matcher.training import Distillation

    window = min(setup.shape.length, 256)
    windows = setup.tokens(24, window)
    attempt = setup.attempt("targets")
    attempt.write_array("windows.npy", windows)
    attempt.write_array("teacher.npy", Matcher.of_model(setup.model).embed_windows(windows).astype(np.float16))
    targets = attempt.commit(TargetsSummary(len(windows)))
    losses = {}
    for layers_too in (False, True):  # The pairwise loss, since two devices' eigenvectors may differ in sign.
        training = Distillation(Recipe(setup.model, 2, 12, window, "pairwise", 6, 4, 1e-3, layers_too, 0), [targets])
        for _ in range(training.steps):
            training.step()
        losses[f"layers too: {layers_too}"] = [point["value"] for point in training.curves]
    return losses


def finetuning(setup):
    bench = setup.text_bench()
    losses = {}
    for checkpointing in (False, True):
        trial = bench.begin(
            steps=4, batch_size=16, learning_rate=1e-4, gim_head=True, gradient_checkpointing=checkpointing
        )
        for _ in range(trial.steps):
            trial.step()
        losses[f"checkpointing: {checkpointing}"] = [row["loss"] for row in trial.scored]
    return losses


def lora(setup, quantize=None):
    settings = {"steps": 4, "batch_size": 2, "rank": 16, "learning_rate": 1e-4, "gradient_checkpointing": True}
    trial = setup.text_bench().begin("small", **settings, pack=True, quantize=quantize)
    return {"losses": [trial.train_step() for _ in range(trial.steps)]}


def qlora(setup):
    if not find_spec("bitsandbytes"):
        raise ModuleNotFoundError(name="bitsandbytes")
    return lora(setup, "4bit")


def lone_sweep(setup, team=None):
    bench = setup.text_bench(16)
    settings = {"steps": setup.shape.length // 16, "batch_size": 4, "rank": 16, "lora_targets": ()}
    trials = [bench.begin("off", **settings, learning_rate=number * 2e-5) for number in range(1, 9)]
    losses = []
    for _ in range(settings["steps"]):
        if team:
            team.backward(trials)
        losses.append([trial.train_step() for trial in trials])
    return {"losses": losses}


def shared_sweep(setup):
    from spanwise.tasks.twikers.finetune.team import Team

    return lone_sweep(setup, Team(8))


def attribution(setup):
    from spanwise.tasks.gim.agreement.attribution import Prediction
    from spanwise.tasks.models.causal import load_model

    prediction = Prediction(load_model(setup.model), setup.tokens(min(setup.shape.length, 128)), 8)
    return {method: prediction.attribute(method) for method in ("attnlrp", "integrated-gradients", "occlusion")}


def drafting(setup):
    from transformers import AutoTokenizer

    from spanwise.tasks.gim.generate.generation import continue_prompt, drafter_for
    from spanwise.tasks.models.causal import load_model

    network = load_model(setup.model)
    options = {"max_new_tokens": 32, "do_sample": False}
    prompt = setup.tokens(12).tolist() * 2
    tokenizer = setup.model.pretrained(AutoTokenizer)
    return {"tokens": continue_prompt(network, tokenizer, prompt, options, drafter_for(network, None, None)).token_ids}


def text_activations(setup):
    from spanwise.tasks.concepts.encoders import activations

    attempt = setup.attempt("activations")
    activations.write_activations(setup.encoder(), setup.samples(32), [setup.shape.layers], attempt)
    return {"norms": np.load((attempt.folder / activations.norms_file(setup.shape.layers)).path)}


def image_activations(setup):
    from PIL import Image

    from spanwise.storage.readers.concepts.sample import Sample
    from spanwise.storage.readers.formats.files import find_files
    from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
    from tests.support.models import tiny_vision

    Image.fromarray(setup.tokens(32, 32, 3).astype(np.uint8)).save(setup.folder / "photo.png")
    tower = tiny_vision(setup.folder / "vision", "vit")
    encoder = resolve_encoder(str(tower), setup.shape.dtype, True, 0, False)
    sample = Sample("photo", image=find_files([str(setup.folder / "photo.png")])[0], size=(32, 32))
    (batch,) = encoder.embed([encoder.tokenise(sample)], [2])
    return {"states": batch.states[2].cpu()}


def concept_fitting(setup):
    import torch

    from spanwise.tasks.concepts.datasets.labels import Concept
    from spanwise.tasks.concepts.datasets.stream import Stream
    from spanwise.tasks.concepts.fitting.kmeans import lloyd
    from spanwise.tasks.concepts.fitting.recipe import Recipe
    from spanwise.tasks.concepts.fitting.selection import fit_layer
    from tests.support.fitting import fit_vectors
    from tests.support.planted import stored_part

    random = np.random.default_rng(0)
    lengths = np.full(200, setup.shape.length // 2)
    truth = random.random((lengths.sum(), 2)) < 2 / setup.shape.length
    states = random.standard_normal((len(truth), setup.shape.width), np.float32)
    states[:, :2] += 3 * truth
    part, _ = stored_part(setup.folder / "units", states, truth, lengths)
    concepts = [Concept("first", True), Concept("second", False)]
    results = {}
    for vector in ("mean", "linear"):
        recipe = Recipe(vector, ("superactivator",))
        fitted = fit_vectors(Stream([part], 1), concepts, recipe).probe.vectors
        results[vector] = torch.nn.functional.normalize(fitted, dim=0)[:2].cpu()
        fit_layer(Stream([part], 1), Stream([part], 1), concepts, recipe, setup.attempt(vector))
    points = Stream([part], 1).draw(2000, 0)
    centroids, members = lloyd(points, points[:10])
    return results | {"inertia": (points - centroids[members]).square().mean().cpu()}


def concept_explainers(setup):
    import torch

    from spanwise.tasks.concepts.diagnostics.explainers import Alignment, Perturbable
    from spanwise.tasks.concepts.fitting.probe import Scaling
    from spanwise.tasks.models.devices import device

    encoder = setup.encoder()
    (window,) = encoder.tokenise(setup.samples(1)[0]).windows
    scaling = Scaling(torch.zeros(encoder.width, device=device()), torch.ones((), device=device()))
    target = torch.ones(encoder.width) / encoder.width**0.5
    alignment = Alignment(Perturbable(encoder, window, None, {2: scaling}), 2, target)
    return {name: alignment.explain(name, 64, 0) for name in ("cosine", "rise", "integrated-gradients", "grad-cam")}


def concept_prompting(setup):
    from spanwise.tasks.concepts.inference.prompt import log_odds

    return {"odds": log_odds(setup.model, setup.samples(1)[0], ["w7 w8", "w9 w10 w11"])}


def _story(name, words, volumes):
    from spanwise.storage.readers.fmri.words import Words
    from spanwise.tasks.fmri.features import Story
    from spanwise.tasks.fmri.timing import Timing

    return Story(name, Words(tuple(words), rows=(0,) * len(words)), Timing(2.0, 0.0, volumes))


def word_features(setup):
    from spanwise.tasks.fmri.features import HiddenState

    story = _story("story", [f"w{token}" for token in setup.tokens(4 * setup.shape.length)], 10)
    return {"states": HiddenState(setup.model, setup.shape.layers, setup.shape.length).values(story)}


def ridge(setup):
    from safetensors.numpy import load

    from spanwise.tasks.fmri import fitting, responses
    from spanwise.tasks.fmri.groups import ROWS, GroupSummary
    from spanwise.tasks.fmri.plan import Models, Split

    random = np.random.default_rng(0)
    volumes = 4 * setup.shape.length
    columns = setup.shape.width // 4
    voxels = setup.shape.voxels
    stories = [_story(name, ["w4"], volumes) for name in "abc"]
    features = random.standard_normal((3 * volumes, columns), np.float32)
    attempt = setup.attempt("group")
    attempt.write_array(ROWS, features)
    groups = {"embedding": attempt.commit(GroupSummary(columns))}
    recorded = []
    for story, rows in zip(stories, np.split(features, 3), strict=True):
        attempt = setup.attempt(story.name)
        attempt.write_array(responses.RESPONSES, rows[:, 0] + random.standard_normal((voxels, volumes), np.float32))
        attempt.write_array(responses.VALID, np.ones(voxels, bool))
        recorded.append(attempt.commit(responses.ResponsesSummary("", voxels, False, volumes, 1, {}, [])))
    models = Models(("embedding",), False)
    design = fitting.Design(Split(stories[:2], stories[2:], 2), models, recorded, groups, [0, 1])
    search = fitting.Search([1e3, 10.0], 1, 0)
    bases = {}
    for model in models.fitted:
        attempt = setup.attempt("bases")
        bases[model] = attempt.commit(fitting.write_bases(design, model, search, attempt))
    attempt = setup.attempt("block")
    fitting.fit_block(design, bases, range(voxels), search, fitting.Scoring(10, 100, 0), attempt)
    return {"r": load((attempt.folder / fitting.SCORES).read_bytes())["r"]}


PARTS = {
    part.__name__: part
    for part in (
        *(next_token, matcher, distillation, finetuning, lora, qlora, lone_sweep, shared_sweep),
        *(attribution, drafting),
        *(text_activations, image_activations, concept_fitting, concept_explainers, concept_prompting),
        *(word_features, ridge),
    )
}


def lacking_package(error):
    """Return why a part was not run, if `error` is that of a package that this machine lacks."""
    if (error.name or "").partition(".")[0] in ("", "spanwise", "tests"):
        raise error
    return f"not run: this machine lacks {error.name}"


if __name__ == "__main__":
    tiny = Setup(SHAPES["tiny"], Path(sys.argv[1]))
    for name, part in PARTS.items():
        try:
            np.savez(tiny.folder / f"{name}.npz", **part(tiny))
        except ModuleNotFoundError as error:
            print(name, lacking_package(error))
