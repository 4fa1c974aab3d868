"""From the trained parts to the study's tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.commits import Attempt, Output
from spanwise.tasks.models.causal import Model, load_model
from spanwise.tasks.rows import Row
from spanwise.tasks.twikers.finetune.preparing import TRAINING
from spanwise.tasks.twikers.finetune.recipe import KERNELS
from spanwise.tasks.twikers.style.clustering import cluster
from spanwise.tasks.twikers.style.features import features, profile
from spanwise.tasks.twikers.style.parts import TYPES, WORDS

CLUSTERING = Algorithm("clustering parts", 1)

_PASSAGES = 8
_PASSAGE_TOKENS = 70


@dataclass(frozen=True)
class Part:
    text: str
    number: int
    label: str | None
    sample: Output
    trained: Output

    @property
    def about(self) -> Row:
        """The columns that name it in the tables."""
        return {"text": self.text, "part": self.number, "label": self.label}

    def types(self) -> pa.Table:
        """Return the sample's token types with their kernels."""
        kernels = {row["token"]: row for row in self.trained.read_table(KERNELS).to_pylist()}
        trained = [row for row in self.sample.read_table(TYPES).to_pylist() if row["token"] in kernels]
        return pa.Table.from_pylist([self.about | row | kernels[row["token"]] for row in trained])


@dataclass(frozen=True)
class StyleFindings:
    """Rows of `style_scores`, `style_clusters` and `style_profiles`; and a passage of each text, to shade."""

    scores: list[Row]
    clusters: list[Row]
    profiles: list[Row]
    passages: dict[str, list[tuple[str, float]]]


def study(parts: Sequence[Part], model: Model, clusters: int, seed: int, attempt: Attempt) -> StyleFindings:
    """Write the parts' kernels, and return their clusters under each kind of feature."""
    tables = [part.types() for part in parts]
    words = [(part.sample.folder / WORDS).read_json() for part in parts]
    attempt.write_table(KERNELS, pa.concat_tables(tables, promote_options="default"))
    embeddings = load_model(model).get_input_embeddings().weight.detach().float().cpu().numpy()
    scores = []
    members = []
    for name, values in features(tables, words, embeddings).items():
        clustering = cluster(values, [part.label for part in parts], clusters, seed)
        scores.append({"features": name, **clustering.scores, "parts": len(parts), "clusters": clusters})
        placed = zip(parts, clustering.clusters, clustering.nearest, clustering.places, strict=True)
        for part, group, nearest, (x, y) in placed:
            members.append({"features": name, **part.about, "cluster": group, "nearest_label": nearest, "x": x, "y": y})
    profiles = [part.about | row for part, types in zip(parts, tables, strict=True) for row in profile(types)]
    firsts = [(part, types) for part, types in zip(parts, tables, strict=True) if part.number == 1][:_PASSAGES]
    passages = {part.text: _passage(part, types) for part, types in firsts}
    return StyleFindings(scores, members, profiles, passages)


def _passage(part: Part, types: pa.Table) -> list[tuple[str, float]]:
    """Return the start of the part's middle window, as tokens with their deviations."""
    known = {row["token"]: (row["token_text"], row["deviation"]) for row in types.to_pylist()}
    windows = [window for (window,) in part.sample.read_table(TRAINING)["sequences"].to_pylist()]
    read = [window[1:] for window in windows if known.keys() >= set(window[1:])]
    return [known[token] for token in read[len(read) // 2][:_PASSAGE_TOKENS]]
