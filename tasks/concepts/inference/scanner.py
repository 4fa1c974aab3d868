"""Applying a saved detector to new texts or images."""

import copy
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.filesystem.location import Location
from spanwise.storage.keys import keyed
from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.concepts.encoders.encoder import Tokenised
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.encoders.text import TextEncoder, cut
from spanwise.tasks.concepts.encoders.words import continues_word
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.negatives import Negatives
from spanwise.tasks.concepts.fitting.recipe import TAIL_DETECTORS, Choice, HoldRate, leading
from spanwise.tasks.concepts.fitting.saved import Saved
from spanwise.tasks.concepts.fitting.spans import Flags, marking_scores
from spanwise.tasks.concepts.fitting.thresholds import conformal_rank, conformal_threshold
from spanwise.tasks.concepts.inference.calibration import Calibration
from spanwise.tasks.concepts.inference.markings import Marking, Scanned
from spanwise.tasks.rows import batches

_TOKENS_AT_ONCE = 16384
# A text is long beyond this many times the calibration samples' mean length, or beyond their longest.
_LONG = 3

log = logging.getLogger(__name__)


@keyed("alpha hold_rate token_spans")
@dataclass(frozen=True)
class Rules:
    """How scores become verdicts and spans. Without an `alpha`, it is the one that the detector was fitted with."""

    alpha: float | None = None
    hold_rate: HoldRate = "long"
    token_spans: bool = False


class Scanner:
    """One choice for each of a saved detector's concepts. It is small enough to send to a worker."""

    def __init__(
        self,
        manifest: Manifest,
        rules: Rules | None = None,
        *,
        concepts: Sequence[str] = (),
        vector: str | None = None,
        detector: str | None = None,
        model: str | None = None,
        dtype: str | None = None,
    ) -> None:
        name = manifest.name
        details = manifest.details
        self._saved = manifest.parts[0].typed(Saved)
        self.rules = rules or Rules()
        self.alpha = self.rules.alpha or self._saved.summary.alpha or 0.05
        self.reference = manifest.reference
        self.reads_images = bool(details["images"])
        self._lengths = details["lengths"]
        self._is_recalibrated = False
        self.choices = _select(name, self._saved.summary.choices, concepts, vector or details["vectors"][0], detector)
        self._deepest = max(choice.layer for choice in self.choices)
        options = self.reads_images, details["window"], details["whole_image"]
        self.encoder = resolve_encoder(model or details["model"], dtype or details["dtype"], *options)
        if self.encoder.width != details["width"]:
            raise InputError(f"{name!r} was not fitted on a model like {model!r}.\nPass a copy of {details['model']}.")
        if self.encoder.model.version != details["model_version"]:
            log.warning("%s is not the very copy of the model that %s was fitted on.", self.encoder.model.name, name)

    @property
    def key(self) -> object:
        """All that decides what it detects, `rules` aside."""
        return self._saved, self.encoder, self.choices, self._lengths

    def recalibrated(self, scored: pa.Table, alpha: float) -> Self:
        """Return a scanner with conformal thresholds, from the `detection_scores` of documents without the concepts."""
        if not 0 < alpha < 1:
            raise InputError(f"alpha cannot be {alpha}.\nPass a share between 0 and 1, such as 0.05.")
        scores = scored["score"].to_numpy().reshape(-1, len(self.choices))
        if conformal_rank(len(scores), alpha) > len(scores):
            raise InputError(
                f"{len(scores)} negatives cannot bound the false positives at {alpha:g}.\n"
                f"Pass at least {int(np.ceil(1 / alpha - 1 - 1e-9))}, or raise --alpha."
            )
        renewed = copy.copy(self)
        renewed._is_recalibrated = True
        lengths = scored["tokens"].to_numpy()
        renewed.choices = [
            replace(choice, detector="conformal", sparsity=None, threshold=float(threshold))
            for choice, threshold in zip(self.choices, conformal_threshold(scores, alpha), strict=True)
        ]
        renewed._lengths = self._lengths | {"median": float(np.median(lengths))}
        return renewed

    def distance(self, states: ArrayLike, windows: int) -> float | None:
        """Return how far some windows are from the calibration samples, given the sum of their mean `states`."""
        return Calibration(self._saved).distance(np.asarray(states), windows, self._deepest)

    def hold_rate(self, lengths: Ints) -> Flags:
        """Return whether each document of `lengths` gets thresholds that hold `alpha`, for every concept."""
        return (lengths > self._held_beyond) & all(self._negatives())

    def doubts(self, lengths: Ints, distance: float | None) -> list[str]:
        """Return the reasons, if any, not to trust the verdicts on documents of `lengths` at this `distance`."""
        if not len(lengths):
            return []
        if self._is_recalibrated:
            return list(filter(None, [self._length_shift(lengths)]))
        calibration = Calibration(self._saved)
        unadjusted = lengths[~self.hold_rate(lengths)]
        doubts = [calibration.unlikeness(distance), self._length_shift(unadjusted)]
        rates = {choice.concept: calibration.false_positive_rate(choice) or 0 for choice in self.choices}
        if len(unadjusted) and rates[worst := max(rates, key=rates.__getitem__)] > 0.5:
            doubts.append(
                f"the threshold of {worst!r} fired on {rates[worst]:.0%} of its calibration negatives, so to be "
                "detected says little. Pass --hold-rate all for thresholds that hold --alpha."
            )
        return list(filter(None, doubts))

    def _length_shift(self, lengths: Ints) -> str | None:
        """Say how documents of `lengths` differ from those that the thresholds were chosen on, if they do."""
        if self.reads_images or not len(lengths):
            return None
        usual = self._lengths["median"]
        median = float(np.median(lengths))
        far = int((lengths > 2 * max(usual, self._lengths["longest"])).sum())
        if usual / 2 <= median <= usual * 2 and not far:
            return None
        effect = "miss more" if median < usual and not far else "give more false positives"
        return (
            f"the lengths have shifted: the median document has {median:,.0f} tokens "
            f"and the longest {lengths.max():,}, but the thresholds were chosen on about {usual:,.0f}. "
            f"For a whole document they may {effect}. "
            "Recalibrate on negatives of this length, with --negatives or `recalibrate`."
        )

    def find(self, items: Iterable[tuple[str, Any]]) -> Iterator[tuple[Scanned, list[Marking]]]:
        """Yield each (id, text or image) pair's scores, with what was found in it of each concept."""
        negatives = self._negatives()
        for document in self._scan(items, [*self.choices, *filter(None, self._markers)]):
            joined = np.zeros(len(document.places), bool)
            if self._marks_words:
                joined = continues_word(document.text, document.places)
            yield document, [self._marking(document, number, each, joined) for number, each in enumerate(negatives)]

    def scan(self, items: Iterable[tuple[str, Any]]) -> Iterator[Scanned]:
        """Yield the token scores of each pair of an id and a text or an image."""
        return self._scan(items, self.choices)

    @cached_property
    def _markers(self) -> list[Choice | None]:
        """What marks each concept's spans, where that is not the choice that detects it."""
        spans = () if self.rules.token_spans else self._saved.summary.spans
        by_name = {(choice.concept, choice.vector): choice for choice in spans}
        return [by_name.get((choice.concept, choice.vector)) for choice in self.choices]

    @property
    def _marks_words(self) -> bool:
        """A detector that an earlier release saved, which recorded no `alpha`, marks tokens as it did then."""
        return not (self.reads_images or self.rules.token_spans or self._saved.summary.alpha is None)

    @property
    def _held_beyond(self) -> float:
        """The length beyond which a document gets a threshold that holds `alpha`."""
        long = math.inf if self.reads_images else min(self._lengths["longest"], _LONG * self._lengths["mean"])
        return {"all": 0, "long": long, "none": math.inf}[self.rules.hold_rate]

    def _negatives(self) -> list[Negatives | None]:
        """Thresholds that were set on the user's own negatives stay as they are."""
        calibration = Calibration(self._saved)
        return [None if self._is_recalibrated else calibration.negatives(choice) for choice in self.choices]

    def _marking(self, document: Scanned, number: int, negatives: Negatives | None, joined: Flags) -> Marking:
        choice = self.choices[number]
        scores = document.scores[:, number]
        if negatives and len(scores) > self._held_beyond:
            threshold = negatives.threshold(self.alpha, len(scores))
            if choice.threshold is None or threshold >= choice.threshold:
                choice = replace(choice, detector="conformal", threshold=threshold)
        fired = scores >= np.float64(choice.cutoff)
        windows = np.logical_or.reduceat(fired, document.starts)
        score = float(scores.max())
        verdict = {"document": document.id, "concept": choice.concept, "score": score, "threshold": choice.threshold}
        verdict |= {"detected": bool(windows.any()), "p_value": negatives and negatives.p_value(score, len(scores))}
        verdict |= {"tokens": len(scores), "windows": len(windows), "windows_detected": int(windows.sum())}
        marker = self._markers[number]
        heat = document.scores[:, len(self.choices) + sum(map(bool, self._markers[:number]))] if marker else scores
        marker = marker or choice
        if windows.any():
            fired = marking_scores(heat, joined, document.lengths, windows) >= np.float64(marker.cutoff)
        return Marking(verdict, scores, heat, marker.threshold, fired)

    def _scan(self, items: Iterable[tuple[str, Any]], choices: Sequence[Choice]) -> Iterator[Scanned]:
        fitted = Fitted(self._saved, choices)
        documents = ((name, content, self._windows(name, content)) for name, content in items)
        for batch in batches(documents, _TOKENS_AT_ONCE, lambda each: sum(len(window.places) for window in each[2])):
            yield from self._score(fitted, batch)

    def _windows(self, name: str, content: Any) -> list[Tokenised]:
        """A text longer than every calibration sample is cut into windows of their mean length."""
        encoder = self.encoder
        if not isinstance(encoder, TextEncoder):
            is_path = isinstance(content, str | os.PathLike)
            if is_path and not Location.parse(content).is_file():
                raise InputError(f"{str(content)[:200]} does not exist.\nThis detector reads images: pass their paths.")
            return [encoder.tokenise_image(open_image(Location.parse(content)) if is_path else content)]
        if not isinstance(content, str):
            raise InputError(f"the input {name} is {type(content).__name__}, not text.\nThis detector reads texts.")
        tokens = encoder.encode(content)
        runs = cut(content, tokens, self._lengths["mean"], self._lengths["longest"])
        return [encoder.in_windows(content, tokens[start:stop]) for start, stop in runs]

    def _score(self, fitted: Fitted, batch: Sequence[tuple[str, Any, list[Tokenised]]]) -> Iterator[Scanned]:
        windows = [window for _, _, of_document in batch for window in of_document]
        probes = list(fitted.by_probe())
        lengths = np.array([len(window.places) for window in windows])
        owners = torch.from_numpy(np.repeat(np.arange(len(windows)), lengths))
        scores = np.empty((len(owners), len(fitted.choices)), np.float32)
        sums = torch.zeros(len(windows), self.encoder.width)
        for embedded in self.encoder.embed(windows, sorted({choice.layer for choice in fitted.choices})):
            sums.index_add_(0, owners[embedded.tokens], embedded.states[self._deepest].cpu())
            for numbers, probe in probes:
                states = embedded.states[fitted.choices[numbers[0]].layer]
                scores[embedded.tokens[:, None], numbers] = probe(states).cpu().numpy()
        means = sums.numpy() / lengths[:, None]
        for name, content, of_document in batch:
            starts = np.cumsum([0, *(len(window.places) for window in of_document)])
            text = "" if self.reads_images else content
            places = np.concatenate([window.places for window in of_document])
            grid = of_document[0].grid
            yield Scanned(name, text, places, scores[: starts[-1]], starts[:-1], grid, means[: len(of_document)])
            scores = scores[starts[-1] :]
            means = means[len(of_document) :]


def _select(
    name: str, stored: Sequence[Choice], concepts: Sequence[str], vector: str, detector: str | None
) -> list[Choice]:
    usable = [choice for choice in stored if choice.detector in TAIL_DETECTORS]
    if not usable:
        tails = ", ".join(TAIL_DETECTORS)
        raise InputError(f"{name!r} has no detector that points to tokens.\nFit it with one of {tails}.")
    for field, wanted in (("vector", [vector]), ("detector", [detector] if detector else []), ("concept", concepts)):
        available = {getattr(choice, field) for choice in usable}
        if absent := [each for each in wanted if each not in available]:
            raise InputError(f"{name!r} has no {field} {absent[0]!r} to apply.\n{suggest(absent[0], available)}")
        usable = [choice for choice in usable if not wanted or getattr(choice, field) in wanted]
    return leading(usable)
