"""The unit that embeds positions, for `embed` and `evaluate` alike."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.keys import unit_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.matcher import EMBEDDING, Matcher
from spanwise.tasks.gim.matcher.vectors import VectorsSummary, write_vectors
from spanwise.tasks.gim.ngram.units import TextUnit
from spanwise.workflows.engine.units import Unit


def vector_unit(matcher: Matcher, texts: Output | TextUnit, runs: Sequence[tuple[int, int]]) -> Unit[VectorsSummary]:
    """Return the unit that embeds these runs of stored tokens, each given as a start and a stop."""
    key = unit_key(EMBEDDING, matcher, matcher.window, texts, runs)
    if isinstance(texts, TextUnit):
        return Unit(key, partial(write_vectors, matcher, texts.holder, runs, offset=texts.start))
    return Unit(key, partial(write_vectors, matcher, texts, runs))
