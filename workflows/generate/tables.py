"""The tables of `generate`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table, describe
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

describe(
    {
        GENERATIONS: "A prompt, continued with one draft.",
        GENERATION_SCORES: "A draft on a data set.",
        DRAFT_SPANS: "Tokens that `gim` or `gim-tree` drafted from one source, and that the model accepted.",
    },
    {
        "prompt_id": "The prompt's own id, or its number.",
        "draft": "Such as `none`, `gim` or `gim-tree`.",
        "draft_spans.draft": "`gim` or `gim-tree`. NULL for a `gim` of an earlier release.",
        "lookup_tokens": "How many tokens prompt lookup drafts.",
        "text": "What was written.",
        "tokens": "How many were written.",
        "forward_passes": "Of the model.",
        "seconds": "With the reading of the prompt.",
        "repeated_share": "The share of tokens that end a run of 8 which the output had before.",
        "same_as_none": "Whether the output is that of plain decoding.",
        "generation_scores.same_as_none": "The prompts whose output is that of plain decoding.",
        "prompt": "Its text.",
        "prompt_tokens": "Its length.",
        "token_ids": "Those that were written.",
        "earlier_prompts": "Those that `gim-tree` had learned from.",
        "adapter": "`NAME@VERSION`, if there was one.",
        "prompts": "How many there are.",
        "tokens_per_pass": "Those written for each forward pass.",
        "tokens_per_second": "Those written in a second.",
        "speedup": "Over `none`.",
        "looping": "The prompts whose output is more than a quarter repeated.",
        "position": "Among the new tokens.",
        "draft_spans.tokens": "How many were accepted.",
        "drafted": "How many were drafted in the whole pass.",
        "char_start": "Where it starts in the output.",
        "source": "`context`, `corpus`, `fuzzy`, `output` or `model`.",
        "match_length": "In tokens; in the context, up to 32.",
        "match": "The text that matched.",
        "document": "One of the corpus, or the earlier output.",
        "source_position": "In that document, or else in the prompt and its continuation.",
    },
)


@dataclass(frozen=True)
class GenerateSummary:
    scores: list[Row]
