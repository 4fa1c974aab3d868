"""One position: how much of each attribution, and of the model's probability, rests on each set of tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spanwise.storage.filesystem.arrays import Floats
from spanwise.storage.keys import Algorithm, content_key
from spanwise.storage.workspace.commits import Attempt
from spanwise.tasks.gim.agreement.cases import Case
from spanwise.tasks.gim.agreement.spans import Mask, Spans, gim_spans, most_recent, shuffled
from spanwise.tasks.gim.matcher.matcher import Matcher
from spanwise.tasks.models.causal import Model, load_model
from spanwise.tasks.models.tokenizer import StoredTokenizer
from spanwise.tasks.rows import Row, rows_table

AGREEMENT = Algorithm("measuring agreement", 3)
FILE = "attributions.parquet"
DROP = "probability-drop"

# Random spans are averaged over so many places: fewer for the drop, since each costs a forward pass.
_PLACES = 64
_REPLACED_PLACES = 4


@dataclass(frozen=True)
class Setup:
    model: Model
    tokenizer: StoredTokenizer
    start_token: int
    methods: tuple[str, ...]
    steps: int
    matcher: Matcher | None
    threshold: int
    temperature: float
    seed: int

    @property
    def key(self) -> object:
        """All that decides a case's measures, but the case."""
        fuzzy = self.matcher and (self.matcher, self.threshold, self.temperature)
        return AGREEMENT, self.model, self.methods, self.steps, fuzzy, self.seed


@dataclass(frozen=True)
class MeasuredCase:
    alike: bool  # Whether GIM and the model predict the same token.
    rows: list[Row]  # Of `agreement_positions`.


def measure_case(setup: Setup, case: Case, attempt: Attempt) -> MeasuredCase:
    """Write a position's attributions, and return how much of each rests on GIM's spans and on others."""
    from spanwise.tasks.gim.agreement.attribution import Prediction

    context = np.array(case.context)
    tokenizer = setup.tokenizer.load()
    vectors = setup.matcher.embed(context) if setup.matcher else None
    spans = gim_spans(context, vectors, setup.threshold, setup.temperature)
    ids = np.r_[setup.start_token, context]
    prediction = Prediction(load_model(setup.model), ids, setup.steps)
    texts = tokenizer.token_texts(ids)
    mask = np.r_[False, spans.mask]
    attributions = {method: prediction.attribute(method) for method in setup.methods}

    rows = []
    random = np.random.default_rng(int(content_key(setup.seed, case.context)[:15], 16))
    about = {"dataset": case.dataset, "document": case.document, "position": case.position}
    for scope, eligible in _scopes(texts, spans):
        if 0 < (mask & eligible).sum() < eligible.sum():
            others = (shuffled(mask, eligible, random) for _ in range(_PLACES))
            masks = np.stack([mask & eligible, most_recent(mask, eligible), *others])
            by_measure = {method: shares(values, masks, eligible) for method, values in attributions.items()}
            by_measure[DROP] = prediction.probability - np.exp(prediction.without(masks[: 2 + _REPLACED_PLACES]))
            rows += [
                {"measure": name, "scope": scope, **_named(measured)}
                for name, measured in by_measure.items()
                if len(measured)
            ]

    predicted, gim = tokenizer.token_texts([prediction.token, spans.predicted])
    shown = {"predicted_text": predicted, "probability": prediction.probability, "gim_text": gim}
    shown |= {"match_length": spans.match_length, "token_texts": texts, "in_spans": mask.tolist()}
    listed = (
        about | shown | {"method": name, "attributions": measured.tolist()} for name, measured in attributions.items()
    )
    attempt.write_table(FILE, rows_table(listed))
    alike = prediction.token == spans.predicted
    return MeasuredCase(alike, [about | {"matches": case.matches, "alike": alike} | row for row in rows])


def shares(attributions: Floats, masks: Mask, eligible: Mask) -> Floats:
    """Return each mask's share of the eligible tokens' positive attribution; or nothing, if there is none."""
    positive = np.maximum(attributions, 0) * eligible
    return np.asarray(masks @ positive / positive.sum() if positive.any() else [])


def _scopes(texts: list[str], spans: Spans) -> Iterator[tuple[str, Mask]]:
    yield "all", np.ones(len(texts), bool)
    content = np.array([any(map(str.isalnum, text)) and "\\x" not in text for text in texts])
    content[0] = content[-spans.suffix :] = False
    yield "content", content


def _named(values: Floats) -> dict[str, Any]:
    return {"gim": float(values[0]), "recent": float(values[1]), "random": float(values[2:].mean())}
