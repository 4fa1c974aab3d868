"""Keeping a quantiser, and so the parts made with it, while the corpus is much the same."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from spanwise.storage.keys import Algorithm
from spanwise.storage.workspace.artifacts import Artifacts
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.parts import FuzzyPartSummary

# A quantiser is kept while the corpus grows to this many times what it was trained for.
_GROWTH = 4


@dataclass(frozen=True)
class Built:
    """A fuzzy index's outputs: what was trained, what for, and the parts."""

    trained: list[Output]
    purpose: dict[str, Any]
    parts: list[Output[FuzzyPartSummary]]


def purpose_of(units: Iterable[str], positions: int, matcher: str, seed: int, algorithm: Algorithm) -> dict[str, Any]:
    """Describe what a quantiser is trained for. `units` and `matcher` are keys."""
    corpus = {"positions": positions, "shards": sorted(set(units))}
    return corpus | {"matcher": matcher, "seed": seed, "algorithm": algorithm.version}


def earlier_quantiser(
    fuzzy: Artifacts, name: str, purpose: dict[str, Any], outputs: int
) -> tuple[list[Output], dict[str, Any]] | None:
    """Return the first `outputs` and the purpose of a version whose units are mostly still there, and not outgrown."""
    for manifest in fuzzy.versions(name):
        if _serves(manifest.details["quantiser"], purpose):
            stored = (fuzzy.parts(name).valid_output(part.key) for part in manifest.parts[:outputs])
            if len(valid := [output for output in stored if output]) == outputs:
                return valid, manifest.details["quantiser"]
    return None


def _serves(trained_for: dict[str, Any], purpose: dict[str, Any]) -> bool:
    alike = all(trained_for[key] == purpose[key] for key in ("matcher", "seed", "algorithm"))
    kept = 2 * len({*trained_for["shards"]} & {*purpose["shards"]}) >= len(trained_for["shards"])
    return alike and kept and bool(1 / _GROWTH <= purpose["positions"] / trained_for["positions"] <= _GROWTH)
