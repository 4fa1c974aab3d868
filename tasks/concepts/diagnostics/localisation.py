"""Where in a detected sample its concept lies, by each explainer, and how well that agrees with the labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from torch.nn import functional

from spanwise.storage.keys import Algorithm, content_key, keyed
from spanwise.storage.readers.concepts.sample import Sample
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.concepts.datasets.labels import Part
from spanwise.tasks.concepts.datasets.stream import Stream
from spanwise.tasks.concepts.encoders.encoder import Encoder
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import Choice
from spanwise.tasks.concepts.fitting.thresholds import f1_at, sweep
from spanwise.tasks.rows import Row, grouped, rows_table

LOCALISATION = Algorithm("localising concepts", 2)

ATTRIBUTIONS = "attributions.parquet"


@keyed("explainers=names perturbations seed", added="faithfulness")
@dataclass(frozen=True)
class Explainers:
    names: tuple[str, ...]
    perturbations: int
    seed: int
    faithfulness: bool = True  # Measure insertion and deletion even if no explainer needs the model.

    @property
    def run_model(self) -> bool:
        """Whether the model must run. Otherwise the stored states are enough, and there are no curves."""
        return self.faithfulness or not {*self.names} <= {"cosine", "grad-cam", "random"}


@dataclass(frozen=True)
class Picked:
    """A sample to explain: where its states are, and for which concepts."""

    part: Part
    number: int
    choices: list[Choice]


def pick_samples(parts: Sequence[Part], fitted: Fitted, most: int, seed: int) -> dict[str, Picked]:
    """Draw up to `most` rightly detected samples for each concept, and return them by their ids."""
    scores = fitted.sample_scores(parts)
    # A threshold may be a sample's own score, which another processor rounds otherwise.
    fired = (scores >= fitted.cutoffs) | np.isclose(scores, fitted.cutoffs, rtol=1e-6, atol=1e-6)
    hits = fired & (fitted.sample_labels(parts) == 1)
    ids = Stream(parts, 0).about()["id"].to_pylist()
    places = [(part, number) for part in parts for number in range(part.labels.summary.samples)]
    picked: dict[str, Picked] = {}
    for choice, is_hit in zip(fitted.choices, hits.T, strict=True):
        # One order for all the concepts, so that they share samples, and with those their perturbations.
        for number in sorted(np.flatnonzero(is_hit), key=lambda number: content_key(seed, ids[number]))[:most]:
            picked.setdefault(ids[number], Picked(*places[number], [])).choices.append(choice)
    return picked


def explain_sample(
    encoder: Encoder, alone: Sequence[Sample], picked: Picked, leaders: Fitted, explainers: Explainers, attempt: Attempt
) -> None:
    """Explain the one sample in `alone`, in the window that has each concept's highest token."""
    from spanwise.tasks.concepts.diagnostics.explainers import Alignment, Perturbable

    (sample,) = alone
    fitted = replace(leaders, choices=picked.choices)
    tokenised = encoder.tokenise(sample)
    scalings = {choice.layer: fitted.probes[choice.probe].scaling for choice in fitted.choices}
    starts = np.cumsum([0, *(len(window.rows) for window in tokenised.windows)])
    stored = {layer: Stream([picked.part], layer).sample(picked.number)[0] for layer in scalings}
    windows = []
    for inputs, start, stop in zip(tokenised.windows, starts, starts[1:], strict=False):
        in_window = {layer: states[start:stop] for layer, states in stored.items()}
        windows.append(Perturbable(encoder, inputs, tokenised.grid, scalings, in_window))
    has_curves = explainers.run_model and sample.split == "test"
    seed = int(content_key(explainers.seed, sample.id)[:8], 16)
    rows = []
    for choice in fitted.choices:
        probe = fitted.probe_of(choice)
        states = [each.whole[choice.layer].to(probe.centre.device) * probe.radius + probe.centre for each in windows]
        number, scores = max(enumerate(probe(each)[:, 0].cpu() for each in states), key=lambda pair: pair[1].max())
        window = windows[number]
        places = tokenised.places[starts[number] : starts[number + 1]]
        superactivators = window.whole[choice.layer][scores >= min(choice.cutoff, float(scores.max()))]
        targets = {"global": probe.direction(0).cpu(), "local": functional.normalize(superactivators.mean(0), dim=0)}
        inside = encoder.token_labels(sample, places, choice.concept) if choice.concept in sample.located else None
        about = {"document": sample.id, "split": sample.split} | choice.row()
        about |= {"labels": None if inside is None else inside.tolist(), "places": places.tolist()}
        for explainer, (name, target) in product(explainers.names, targets.items()):
            alignment = Alignment(window, choice.layer, target)
            attributions = torch.nan_to_num(alignment.explain(explainer, explainers.perturbations, seed))
            insertion, deletion = alignment.areas(attributions) if has_curves else (None, None)
            result = {"attributions": attributions.tolist(), "insertion": insertion, "deletion": deletion}
            rows.append(about | {"explainer": explainer, "target": name} | result)
    attempt.write_table(ATTRIBUTIONS, rows_table(rows))


def score_localisation(explained: Sequence[Output]) -> Iterator[Row]:
    """Yield the rows of `localisation_scores`. Each sample's attributions are first scaled to run from 0 to 1."""
    keys = ("concept", "vector", "explainer", "target")
    tables = (output.read_table(ATTRIBUTIONS).drop_columns("places") for output in explained)
    for key, rows in sorted(grouped((row for table in tables for row in table.to_pylist()), *keys).items()):
        if not (tested := [row for row in rows if row["split"] == "test"]):
            continue
        areas = {name: [row[name] for row in tested] for name in ("insertion", "deletion")}
        scores = {name: None if None in values else float(np.mean(values)) for name, values in areas.items()}
        calibration, test = (_tokens(rows, split) for split in ("calibration", "test"))
        if calibration[1].any() and test[1].any():
            cutoff = sweep(*calibration)[0]
            scores |= {"cutoff": float(cutoff[0]), "f1": float(f1_at(*test, cutoff[None])[0, 0])}
            scores["baseline_f1"] = float(2 * test[1].mean() / (1 + test[1].mean()))
        yield dict(zip(keys, key, strict=True)) | {"f1": None, "samples": len(tested)} | scores


def _tokens(rows: Sequence[Row], split: str) -> tuple[np.ndarray, np.ndarray]:
    labelled = [row for row in rows if row["split"] == split and row["labels"] is not None]
    attributions = [np.array(row["attributions"]) for row in labelled]
    scaled = [(values - values.min()) / (np.ptp(values) or 1) for values in attributions]
    labels = [label for row in labelled for label in row["labels"]]
    return np.concatenate([[], *scaled])[:, None], np.array(labels, bool)
