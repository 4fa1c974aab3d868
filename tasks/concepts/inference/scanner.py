"""Applying a saved detector to new texts or images."""

import copy
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from spanwise.storage.errors import InputError, suggest
from spanwise.storage.filesystem.arrays import Ints
from spanwise.storage.filesystem.location import Location
from spanwise.storage.readers.concepts.images import open_image
from spanwise.storage.workspace.artifacts import Manifest
from spanwise.tasks.concepts.encoders.encoder import Tokenised
from spanwise.tasks.concepts.encoders.resolve import resolve_encoder
from spanwise.tasks.concepts.encoders.text import TextEncoder, cut
from spanwise.tasks.concepts.fitting.fitted import Fitted
from spanwise.tasks.concepts.fitting.recipe import TAIL_DETECTORS, Choice, Choices, leading
from spanwise.tasks.concepts.fitting.thresholds import Scores, conformal_rank, conformal_threshold
from spanwise.tasks.concepts.inference.columns import DETECTION_COLUMNS, SCORE_COLUMNS, place_columns
from spanwise.tasks.rows import batches

_TOKENS_AT_ONCE = 16384

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scanned:
    """One document's token scores."""

    id: str
    text: str
    places: Ints
    scores: Scores  # (tokens, concepts)
    starts: Ints  # Each window's first token.
    grid: tuple[int, int] | None


class Scanner:
    """One choice for each of a saved detector's concepts. It is small enough to send to a worker."""

    def __init__(
        self,
        manifest: Manifest,
        *,
        concepts: Sequence[str] = (),
        vector: str | None = None,
        detector: str | None = None,
        model: str | None = None,
        dtype: str | None = None,
    ) -> None:
        name = manifest.name
        details = manifest.details
        self._saved = manifest.parts[0].typed(Choices)
        self.reference = manifest.reference
        self.reads_images = bool(details["images"])
        self._lengths = details["lengths"]
        self.choices = _select(name, self._saved.summary.choices, concepts, vector or details["vectors"][0], detector)
        options = self.reads_images, details["window"], details["whole_image"]
        self.encoder = resolve_encoder(model or details["model"], dtype or details["dtype"], *options)
        if self.encoder.width != details["width"]:
            raise InputError(f"{name!r} was not fitted on a model like {model!r}.\nPass a copy of {details['model']}.")
        if self.encoder.model.version != details["model_version"]:
            log.warning("%s is not the very copy of the model that %s was fitted on.", self.encoder.model.name, name)

    @property
    def key(self) -> object:
        """All that decides what it detects."""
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
        lengths = scored["tokens"].to_numpy()
        renewed.choices = [
            replace(choice, detector="conformal", sparsity=None, threshold=float(threshold))
            for choice, threshold in zip(self.choices, conformal_threshold(scores, alpha), strict=True)
        ]
        renewed._lengths = self._lengths | {"median": float(np.median(lengths))}
        return renewed

    def length_shift(self, lengths: Ints) -> str | None:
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

    def tables(self, items: Iterable[tuple[str, Any]]) -> tuple[pa.Table, pa.Table]:
        """Return the `detections` and the `detection_scores` of (id, text or image) pairs."""
        cutoffs = Fitted(self._saved, self.choices).cutoffs
        spans = []
        rows = []
        for document in self.scan(items):
            fired = document.scores >= cutoffs
            windows = np.logical_or.reduceat(fired, document.starts).sum(axis=0).tolist()
            sizes = {"document": document.id, "tokens": len(fired), "windows": len(document.starts)}
            for column, (choice, score) in enumerate(zip(self.choices, document.scores.max(0).tolist(), strict=True)):
                about = {"concept": choice.concept, "threshold": choice.threshold}
                verdict = {"score": score, "detected": windows[column] > 0, "windows_detected": windows[column]}
                rows.append(sizes | about | verdict)
                if windows[column]:
                    spans += [about | row for row in _runs(document, document.scores[:, column], fired[:, column])]
        detections = pa.Table.from_pylist(spans, pa.schema(DETECTION_COLUMNS))
        return detections, pa.Table.from_pylist(rows, pa.schema(SCORE_COLUMNS))

    def scan(self, items: Iterable[tuple[str, Any]]) -> Iterator[Scanned]:
        """Yield the token scores of each pair of an id and a text or an image."""
        fitted = Fitted(self._saved, self.choices)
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
        scores = np.empty((sum(len(window.places) for window in windows), len(self.choices)), np.float32)
        for embedded in self.encoder.embed(windows, sorted({choice.layer for choice in self.choices})):
            for numbers, probe in probes:
                states = embedded.states[self.choices[numbers[0]].layer]
                scores[embedded.tokens[:, None], numbers] = probe(states).cpu().numpy()
        for name, content, of_document in batch:
            starts = np.cumsum([0, *(len(window.places) for window in of_document)])
            text = "" if self.reads_images else content
            places = np.concatenate([window.places for window in of_document])
            yield Scanned(name, text, places, scores[: starts[-1]], starts[:-1], of_document[0].grid)
            scores = scores[starts[-1] :]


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


def _runs(document: Scanned, scores: Scores, fired: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield the span of each run of fired tokens, or the box of each connected group of patches."""
    from scipy import ndimage

    groups = ndimage.label(fired.reshape(document.grid or -1))[0].ravel()
    tokens = np.flatnonzero(fired)[np.argsort(groups[fired], kind="stable")]
    firsts = np.flatnonzero(np.diff(groups[tokens], prepend=0))
    half = document.places.shape[1] // 2
    low, high = (extreme.reduceat(document.places[tokens], firsts) for extreme in (np.minimum, np.maximum))
    columns = place_columns(np.hstack([low[:, :half], high[:, half:]]), [document.text] * len(firsts))
    columns |= {"score": np.maximum.reduceat(scores[tokens], firsts), "tokens": np.diff([*firsts, len(tokens)])}
    return ({"document": document.id} | row for row in pa.table(columns).to_pylist())
