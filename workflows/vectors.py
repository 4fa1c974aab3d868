"""The unit that embeds positions, for `embed` and `evaluate` alike."""

from collections.abc import Sequence
from functools import partial

from spanwise.storage.hashing import content_key
from spanwise.storage.workspace.commits import Output
from spanwise.tasks.gim.matcher.matcher import ALGORITHM_VERSION, Matcher
from spanwise.tasks.gim.matcher.vectors import write_vectors
from spanwise.workflows.engine.job import Unit


def vector_unit(matcher: Matcher, texts: Output, runs: Sequence[tuple[int, int]]) -> Unit:
    key = content_key(ALGORITHM_VERSION, matcher.key, matcher.window, texts.key, runs)
    return Unit(key, partial(write_vectors, matcher, texts, runs))
