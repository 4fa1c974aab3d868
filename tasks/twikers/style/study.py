"""From the parts to the study's tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spanwise.storage.filesystem.arrays import Floats, Vectors
from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.causal import Model, load_model
from spanwise.tasks.rows import Row, Rows
from spanwise.tasks.twikers.finetune.preparing import TrainingSet
from spanwise.tasks.twikers.finetune.recipe import KERNELS
from spanwise.tasks.twikers.style import features
from spanwise.tasks.twikers.style.clustering import cluster
from spanwise.tasks.twikers.style.gradient import GRADIENTS
from spanwise.tasks.twikers.style.parts import TYPES, WINDOWS, WORDS

CLUSTERING = Algorithm("clustering parts", 2)

_PASSAGES = 8
_PASSAGE_TOKENS = 70


@dataclass(frozen=True)
class Part:
    text: str
    number: int
    label: str | None
    sample: Output[TrainingSet]
    trained: Output | None = None
    gradients: Output | None = None

    @property
    def about(self) -> Row:
        """The columns that name it in the tables."""
        return {"text": self.text, "part": self.number, "label": self.label}

    @property
    def key(self) -> list[object]:
        """Identifies all that the study reads of it."""
        return [self.about, *(output.key for output in (self.sample, self.trained, self.gradients) if output)]

    def types(self) -> list[Row]:
        """Return the sample's token types, each with its kernel if the training read it."""
        kernels = {row["token"]: row for row in self.trained.read_table(KERNELS).to_pylist()} if self.trained else {}
        return [self.about | row | kernels.get(row["token"], {}) for row in self.sample.read_table(TYPES).to_pylist()]

    def with_gradients(self, tokens: Sequence[int]) -> list[Row]:
        """Return the sample's token types that are among `tokens`, each with its gradient."""
        assert self.gradients is not None
        table = self.gradients.read_table(GRADIENTS)
        found = {row["token"]: row for row in table.filter(pc.field("token").isin(tokens)).to_pylist()}
        types = self.sample.read_table(TYPES).to_pylist()
        return [self.about | row | found[row["token"]] for row in types if row["token"] in found]


@dataclass(frozen=True)
class StudyRows:
    """Rows of `style_scores`, `style_clusters` and `style_profiles`; and a passage of each text, to shade."""

    scores: list[Row]
    clusters: list[Row]
    profiles: list[Row]
    passages: dict[str, list[tuple[str, float]]]


def study(
    parts: Sequence[Part], kinds: Sequence[str], model: Model, clusters: int, seed: int, attempt: Attempt
) -> StudyRows:
    """Write the parts' kernels and gradients, and return their clusters under each of the `kinds` of feature."""
    types = [part.types() for part in parts]
    common = features.common_tokens(types)
    described = list(zip(parts, types, strict=True))
    gradients = [part.with_gradients(common) for part in parts if part.gradients]
    _write_rows(attempt, KERNELS, [[row for row in rows if "kernel" in row] for rows in types])
    _write_rows(attempt, GRADIENTS, gradients)

    describe: dict[str, Callable[[], Floats]] = {
        "twiker": lambda: features.by_pos(types, "deviation"),
        "gradient": lambda: features.of_tokens(gradients, common, "left_tap", "right_tap"),
        "counts": lambda: features.of_tokens(types, common, "count"),
        "pos": lambda: features.by_pos(types, "share"),
        "embedding": lambda: features.mean_embeddings(types, _embeddings(model)),
        "delta": lambda: features.word_frequencies([(part.sample.folder / WORDS).read_json() for part in parts]),
    }
    labels = [part.label for part in parts]
    scores = []
    members = []
    for kind in kinds:
        # Nouns and verbs hardly deviate, so standardising would give their noise the weight of the function words.
        clustering = cluster(describe[kind](), labels, clusters, seed, standardise=kind != "twiker")
        scores.append({"features": kind, **clustering.scores, "parts": len(parts), "clusters": clusters})
        placed = zip(parts, clustering.clusters, clustering.nearest, clustering.places, strict=True)
        for part, group, nearest, (x, y) in placed:
            members.append({"features": kind, **part.about, "cluster": group, "nearest_label": nearest, "x": x, "y": y})
    profiles = [part.about | row for part, rows in described for row in features.profile(rows)]
    firsts = [(part, rows) for part, rows in described if part.number == 1 and part.trained][:_PASSAGES]
    return StudyRows(scores, members, profiles, {part.text: _passage(part, rows) for part, rows in firsts})


def _write_rows(attempt: Attempt, name: str, parts: Sequence[Rows]) -> None:
    if any(parts):
        attempt.write_table(name, pa.Table.from_pylist([row for rows in parts for row in rows]))


def _embeddings(model: Model) -> Vectors:
    return np.asarray(load_model(model).get_input_embeddings().weight.detach().float().cpu())


def _passage(part: Part, types: Rows) -> list[tuple[str, float]]:
    """Return the start of the part's middle window, as tokens with their deviations. An untrained one has none."""
    known = {row["token"]: (row["token_text"], row.get("deviation", 0.0)) for row in types}
    windows = part.sample.read_array(WINDOWS)
    return [known[token] for token in windows[len(windows) // 2, :_PASSAGE_TOKENS].tolist()]
