"""The tables of `generate`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table
from spanwise.tasks.rows import Row

_DRAFT = {"dataset": TEXT, "draft": TEXT, "lookup_tokens": INT}

GENERATIONS = Table(
    "generations",
    prompt_id=TEXT,
    **_DRAFT,
    text=TEXT,
    tokens=INT,
    forward_passes=INT,
    seconds=FLOAT,
    repeated_share=FLOAT,
    same_as_none=BOOL,
    prompt=TEXT,
    prompt_tokens=INT,
    token_ids=pa.list_(INT),
    model=TEXT,
    earlier_prompts=INT,
    adapter=TEXT,
)

GENERATION_SCORES = Table(
    "generation_scores",
    **_DRAFT,
    prompts=INT,
    tokens=INT,
    tokens_per_pass=FLOAT,
    tokens_per_second=FLOAT,
    speedup=FLOAT,
    ci_low=FLOAT,
    ci_high=FLOAT,
    same_as_none=INT,
    looping=INT,
    model=TEXT,
    adapter=TEXT,
)

DRAFT_SPANS = Table(
    "draft_spans",
    prompt_id=TEXT,
    dataset=TEXT,
    position=INT,
    tokens=INT,
    drafted=INT,
    text=TEXT,
    char_start=INT,
    source=TEXT,
    match_length=INT,
    match=TEXT,
    document=TEXT,
    source_position=INT,
    draft=TEXT,
)


@dataclass(frozen=True)
class GenerateSummary:
    scores: list[Row]
