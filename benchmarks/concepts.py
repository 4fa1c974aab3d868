"""The speed, memory and false positives of concept detectors.

python -m benchmarks.concepts DATA [embedding fitting memory conformal long_wnut long_goemotions]

DATA is a folder with concepts-text/ and concepts-images/.
"""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from threadpoolctl import threadpool_limits
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

import spanwise
from benchmarks.measure import run_parts, run_spanwise, seconds
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.datasets import read_dataset
from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.readers.concepts.sample import SPLITS, Reading
from spanwise.storage.readers.formats.files import find_files
from spanwise.storage.workspace.commits import UnitStore
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.encoders.activations import cut_shards, write_activations
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import SPARSITIES, Recipe, best_layers
from spanwise.tasks.concepts.fitting.selection import fit_layer
from spanwise.tasks.concepts.fitting.thresholds import conformal_rank, conformal_threshold
from spanwise.workflows.concepts import data
from spanwise.workflows.concepts.config import ConceptsConfig
from spanwise.workflows.concepts.samples import read, split
from spanwise.workflows.engine.job import Job

TEXT = "sentence-transformers/all-MiniLM-L6-v2"
VISION = "facebook/dinov2-small"
WNUT = "concepts-text/wnut17"
GOEMOTIONS = "concepts-text/goemotions"
COCO = "concepts-images/coco-subset"
BASIC_EMOTIONS = ["anger", "disgust", "fear", "joy", "sadness", "surprise"]


def samples_of(path):
    return [sample for file in read_dataset(find_files([str(path)]), Reading()).files for sample in file]


@contextmanager
def store_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        yield UnitStore(Location.parse(scratch))
    torch.set_num_threads(threads)


def embedding(report, options):
    with store_on_one_thread() as store:
        sentences = samples_of(options.data / WNUT / "emerging.test.annotated")
        embedding_speed(report, "1,287 sentences", sentences, TEXT, store)
        embedding_speed(report, "64 photos", samples_of(options.data / COCO)[:64], VISION, store)


def embedding_speed(report, name, samples, model, store):
    images = samples[0].image is not None
    encoder = resolve_encoder(model, "float32", images, 510, False)
    network = AutoModel.from_pretrained(model)
    prepare = (AutoImageProcessor if images else AutoTokenizer).from_pretrained(model)

    def ours(some):
        for shard in cut_shards(some, encoder):
            write_activations(encoder, shard, encoder.choose_layers([]), store.attempt("states"))

    @torch.inference_mode()
    def plain(some):
        kept = []
        for start in range(0, len(some), 32):
            batch = [open_image(each.image.location) if images else each.text for each in some[start : start + 32]]
            inputs = prepare(batch, return_tensors="pt", **{} if images else {"padding": True})
            kept.append(network(**inputs, output_hidden_states=True).hidden_states)

    ours(samples[:2]), plain(samples[:2])
    first = seconds(lambda: ours(samples))
    second = seconds(lambda: plain(samples))
    report.add(
        f"Embedding {name}", f"{first:.1f} s", f"{second:.1f} s", f"{second / first:.2f}x", "1.5x", second > 1.5 * first
    )


def embedded(path, model, layers, **settings):
    config = ConceptsConfig.parse({"data": path, "model": model, "name": "benchmark", **settings})
    reading = config.fill(Reading, label_columns=tuple(config.label_columns))
    embeddings = []

    def embed(job, _):
        job.start(config.name)
        dataset = read(job, find_files(config.data), reading, [])
        splits = split(job, dataset, False, [], False, 0)
        encoder = resolve_encoder(model, "bfloat16", bool(dataset.images), config.window, False)
        embeddings.append(data.embed(job, encoder, splits.samples, splits.concepts, layers, 0))

    Job("concepts", config).run(embed)
    return embeddings[0]


def scikit_learn_layer(splits):
    """Return each concept's best calibration F1, its sparsity, and its test verdicts."""
    (train, labels, _), (calibration, inside, starts), (test, _, test_starts) = splits
    centre = train.mean(0)
    radius = np.sqrt((train**2).sum(1).mean())
    train, calibration, test = ((states - centre) / radius for states in (train, calibration, test))
    for column in range(labels.shape[1]):
        model = LogisticRegression(fit_intercept=False, class_weight="balanced").fit(train, labels[:, column])
        scores = model.decision_function(calibration)
        truth = inside[1][:, column]
        highest = np.maximum.reduceat(scores, starts)
        thresholds = np.quantile(scores[inside[0][:, column]], 1 - np.array(SPARSITIES))
        f1 = [2 * (fired & truth).sum() / (fired.sum() + truth.sum()) for fired in highest >= thresholds[:, None]]
        verdicts = np.maximum.reduceat(model.decision_function(test), test_starts) >= thresholds[np.argmax(f1)]
        yield -max(f1), SPARSITIES[np.argmax(f1)], verdicts


def fitting(report, options):
    text = embedded(options.data / WNUT, TEXT, [2, 4, 6])
    photos = embedded(options.data / COCO, VISION, [4, 8, 12], supercategories=True)
    with store_on_one_thread() as store:
        fitting_speed(report, "WNUT", text, [2, 4, 6], store)
    with store_on_one_thread() as store:
        fitting_speed(report, "COCO", photos, [4, 8, 12], store)


def fitting_speed(report, name, states, layers, store):
    parts = states.parts
    concepts = states.concepts
    fits = []
    theirs = []
    first = 0
    second = 0
    recipe = Recipe("linear", ("superactivator",))
    some = Stream(parts["calibration"], layers[0])
    fit_layer(some, some, concepts, recipe, store.attempt("warm"))  # Loads the compiled loops.
    for layer in layers:
        attempt = store.attempt(f"fit-{layer}")
        arguments = Stream(parts["train"], layer), Stream(parts["calibration"], layer), concepts, recipe, attempt
        first += seconds(lambda: fits.append(attempt.commit(fit_layer(*arguments))))  # noqa: B023
        splits = []  # The loop is given its arrays in memory, and that is not timed.
        for stream in (Stream(parts[name], layer) for name in SPLITS):
            tokens = torch.cat([block.states for block in stream]).numpy()
            labels = torch.cat([block.labels == 1 for block in stream]).numpy()
            labels = (labels, stream.sample_labels() == 1) if splits else labels
            splits.append((tokens, labels, np.cumsum(stream.lengths()) - stream.lengths()))
        second += seconds(lambda: theirs.append(list(scikit_learn_layer(splits))))  # noqa: B023
    choices = best_layers(choice for fit in fits for choice in fit.summary.choices)
    fitted = Fitted(fits[0], choices, concepts, fits[1:])
    truth = Stream(parts["test"], layers[0]).sample_labels() == 1
    chosen = np.array([min(own, key=lambda each: each[:2])[2] for own in zip(*theirs, strict=True)]).T
    f1 = [
        f1_score(truth, found, average="weighted")
        for found in (fitted.sample_scores(parts["test"]) >= fitted.cutoffs, chosen)
    ]
    cells = f"{first:.2f} s, F1 {f1[0]:.3f}", f"{second:.2f} s, F1 {f1[1]:.3f}", f"{second / first:.1f}x"
    report.add(f"Fitting {name}", *cells, "10x, F1 within 0.01", second > 10 * first and abs(f1[0] - f1[1]) <= 0.01)


def memory(report, options):
    samples = samples_of(options.data / GOEMOTIONS)[:50_000]
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "data.jsonl")
        settings = "--layers", 1, "--dtype", "bfloat16", "--preamble", "", "--workspace", Path(scratch, "workspace")
        for count in (5000, 50_000):
            records = ({"text": sample.text, "labels": sorted(sample.labels)} for sample in samples[:count])
            file.write_text("\n".join(map(json.dumps, records)))
            peaks.append(run_spanwise("concepts", file, "--model", TEXT, "--name", "m", *settings).worker_peak_bytes)
    cells = f"{peaks[1] / 1e6:.0f} MB", f"{peaks[0] / 1e6:.0f} MB at a tenth", f"{peaks[1] / peaks[0]:.2f}x"
    report.add("A worker's peak memory", *cells, "the same", peaks[1] < 1.05 * peaks[0])


def conformal(report, options, splits=2000):
    """The vector and the layer come from the train split, so any cut of the test negatives is a fair trial."""
    run = spanwise.concepts(options.data / WNUT, model=TEXT, name="benchmark", dtype="bfloat16", preamble="")
    verdicts = run.table("concept_predictions").to_pandas()
    random = np.random.default_rng(0)
    for concept, own in verdicts[verdicts.detector == "conformal"].groupby("concept"):
        negatives = own.score[~own.label].to_numpy()
        positives = own.score[own.label].to_numpy()
        rates = []
        recalls = []
        half = len(negatives) // 2
        for _ in range(splits):
            calibration, test = np.split(random.permutation(negatives), [half])
            threshold = conformal_threshold(calibration, 0.05)
            rates.append(np.mean(test > threshold))
            recalls.append(np.mean(positives > threshold))
        exact = 1 - conformal_rank(half, 0.05) / (half + 1)
        errors = (np.mean(rates) - exact) / (np.std(rates) / np.sqrt(splits))
        cells = f"{np.mean(rates):.4f}, recall {np.mean(recalls):.2f}", f"{exact:.4f}", f"{errors:+.1f} standard errors"
        report.add(f"Conformal, {concept}", *cells, "within 3", abs(errors) <= 3)


def long_wnut(report, options):
    long_documents(report, options.data / WNUT, [])


def long_goemotions(report, options):
    long_documents(report, options.data / GOEMOTIONS, BASIC_EMOTIONS)


def long_documents(report, path, concepts, documents=500, planted=100):
    """Join random test samples that have none of the concepts, and in some documents plant one sample of each."""
    settings = {"layers": [2], "detectors": "conformal", "dtype": "bfloat16", "preamble": "", "concepts": concepts}
    spanwise.concepts(path, model=TEXT, name="long", **settings)
    detector = spanwise.load_detector("long")
    concepts = detector.concepts
    fixed = np.array(list(detector.thresholds.values()))
    test = [sample for sample in samples_of(path) if sample.split == "test"]
    clean = np.array([sample.text for sample in test if sample.concepts.isdisjoint(concepts)], object)
    positives = [[sample.text for sample in test if concept in sample.concepts] for concept in concepts]
    random = np.random.default_rng(0)

    def scan(texts):
        scored = detector.scores([" ".join(parts) for parts in texts])
        return (scored[column].to_numpy().reshape(len(texts), -1) for column in ("score", "detected"))

    for times in (10, 100):
        scores, fired = scan(random.choice(clean, (documents, times)))
        texts = random.choice(clean, (planted, times))
        for parts in texts:
            parts[random.choice(times, len(concepts), replace=False)] = [random.choice(each) for each in positives]
        planted_scores, found = scan(texts)
        # The thresholds that --negatives takes from each half of the clean documents, tried on the other half.
        halves = np.stack(np.split(scores, 2))
        renewed = np.stack([conformal_threshold(half, 0.05) for half in halves])[:, None]
        renewed_recall = np.mean(planted_scores > renewed)
        rates = fired.mean(axis=0)
        report.add(
            f"{path.name}, {times} times the length",
            f"{rates.mean():.1%} fire ({rates.min():.1%} to {rates.max():.1%}), recall {found.mean():.3f}",
            f"--negatives: {np.mean(halves[::-1] > renewed):.1%} fire, recall {renewed_recall:.3f}",
            f"--hold-rate none: {np.mean(scores > fixed):.1%} fire",
            "3 to 7%, recall no lower",
            0.03 <= rates.mean() <= 0.07 and found.mean() >= renewed_recall,
        )


if __name__ == "__main__":
    run_parts(__doc__, ["data"], [embedding, fitting, memory, conformal, long_wnut, long_goemotions])
