"""`ngrams`: the most frequent n-grams of an index."""

from functools import partial
from itertools import islice, pairwise

from spanwise.storage.keys import unit_key
from spanwise.tasks.gim.ngram.frequent import COUNTING, NgramQuery, SearchPlan, ngram_rows, plan_search, write_range
from spanwise.tasks.gim.ngram.index import Index
from spanwise.workflows.engine.job import Job
from spanwise.workflows.engine.units import Unit
from spanwise.workflows.index import INDEX
from spanwise.workflows.ngrams.config import NgramsConfig
from spanwise.workflows.ngrams.tables import SUMMARY_RANKS, TOP_NGRAMS, NgramsSummary

_RANGE_TOKENS = 5_000_000
# On one CPU: for each shard, and for each token of the corpus and each of an n-gram's first `_COSTLY_LEVELS`.
_PLAN_SECONDS = 0.2
_LEVEL_SECONDS = 4e-8
_COSTLY_LEVELS = 8


def ngrams(job: Job, config: NgramsConfig) -> NgramsSummary:
    """Find the most frequent n-grams of each length, and return the first of them."""
    index = Index(job.workspace.artifacts(INDEX), config.index)
    job.start(index.name)
    job.inputs["index"] = index.reference
    job.host(index)

    queries = [NgramQuery(length, config.top, config.skip_punctuation) for length in config.length]
    planning = [
        Unit(
            unit_key(COUNTING, index.text_version, query, _RANGE_TOKENS),
            partial(plan_search, index.pinned, query, _RANGE_TOKENS),
            _PLAN_SECONDS * len(index.shards),
        )
        for query in queries
    ]
    plans = job.compute("bound", planning)
    searches = [_searches(index, query, plan.summary) for query, plan in zip(queries, plans, strict=True)]
    found = iter(job.compute("ngrams", [unit for units in searches for unit in units]))

    rows = []
    for query, units in zip(queries, searches, strict=True):
        of_length = ngram_rows(index, query, islice(found, len(units)))
        if not of_length:
            job.warn(f"no document of {index.name!r} has such an n-gram of {query.length:,} tokens.")
        job.metric("highest_count", str(query.length), value=of_length[0]["count"] if of_length else None)
        rows += of_length
    job.publish(TOP_NGRAMS, rows, index_name=index.name)
    shown = [
        {name: row[name] for name in ("length", "rank", "text", "count")}
        for row in rows
        if row["rank"] <= SUMMARY_RANKS
    ]
    return NgramsSummary(len(rows), shown)


def _searches(index: Index, query: NgramQuery, plan: SearchPlan) -> list[Unit[None]]:
    seconds = index.token_count * min(query.length, _COSTLY_LEVELS) * _LEVEL_SECONDS
    return [
        Unit(
            unit_key(COUNTING, index.text_version, query, plan.least, first, stop),
            partial(write_range, index.pinned, query, plan.least, range(first, stop)),
            seconds / (len(plan.bounds) - 1),
        )
        for first, stop in pairwise(plan.bounds)
    ]
