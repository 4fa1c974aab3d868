"""The tables of `evaluate`."""

from dataclasses import dataclass

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table, describe
from spanwise.tasks.rows import Row

_SCORED = {"dataset": TEXT, "method": TEXT, "context_length": INT, "threshold": INT}

_ACCURACY = {"tokens": INT, "accuracy": FLOAT, "ci_low": FLOAT, "ci_high": FLOAT}

LM_SCORES = Table(
    "lm_scores",
    **_SCORED,
    **_ACCURACY,
    perplexity=FLOAT,
    verbatim_share=FLOAT,
    tokenizer=TEXT,
    index_name=TEXT,
    index_version=TEXT,
    matcher=TEXT,
    fuzzy_index=TEXT,
    llm=TEXT,
    gate=TEXT,
    typos=FLOAT,
    gap_closed=FLOAT,
)

LM_MATCH_LENGTHS = Table("lm_match_lengths", **_SCORED, match_length=INT, **_ACCURACY)

LM_SOURCES = Table("lm_sources", **_SCORED, source=TEXT, **_ACCURACY)

LM_ABLATIONS = Table("lm_ablations", **_SCORED, dropped=TEXT, difference=FLOAT, **_ACCURACY)

PREDICTIONS = Table(
    "predictions",
    **_SCORED,
    document=TEXT,
    position=INT,
    target=INT,
    target_text=TEXT,
    predicted=INT,
    predicted_text=TEXT,
    correct=BOOL,
    probability=FLOAT,
    target_probability=FLOAT,
    source=TEXT,
    match_length=INT,
    occurrences=INT,
    evidence_document=TEXT,
    evidence_position=INT,
)

describe(
    {
        LM_SCORES: "A method on a data set.",
        LM_MATCH_LENGTHS: "A method on a data set, at one match length.",
        LM_SOURCES: "A method on a data set, where one source gave the prediction most.",
        LM_ABLATIONS: "A method on a data set, without one kind of source.",
        PREDICTIONS: "A method at one position.",
    },
    {
        "method": "Such as `infinigram`, `gim` or `mixture`.",
        "context_length": "How many tokens before a position the method sees.",
        "threshold": "Set for `gim` with a matcher: the match length below which it may take a fuzzy match.",
        "tokens": "The positions that were scored.",
        "accuracy": "The share of them that is predicted rightly, from 0 to 1.",
        "perplexity": "Of the methods that give every token some probability.",
        "verbatim_share": "The share of the positions that follow a long match in the corpus.",
        "tokenizer": "Which made the tokens.",
        "index_version": "The exact version of the index.",
        "matcher": "The matcher that was used.",
        "fuzzy_index": "The fuzzy index that was used.",
        "llm": "The language model that was scored beside them.",
        "gate": "The gate that weighed the mixture.",
        "typos": "The share of the words that were given a typing error.",
        "gap_closed": "The share of the way from the accuracy of `infinigram` to that of `llm`.",
        "lm_match_lengths.match_length": "In tokens; 16 stands for 16 or more.",
        "source": "What gave the prediction most.",
        "dropped": "The kind of source that is left out.",
        "difference": "This accuracy less that of the whole method. The interval is of this.",
        "position": "In tokens from the start of the document.",
        "target": "The id of the token that is there.",
        "target_text": "Its text.",
        "predicted": "The id of the token that is predicted.",
        "predicted_text": "Its text.",
        "correct": "Whether the two are the same.",
        "probability": "Of the prediction.",
        "target_probability": "Of the token that is there.",
        "match_length": "In tokens. NULL for a source that is not an exact match.",
        "occurrences": "Of that match.",
        "evidence_document": "One of the index if the source starts with `corpus`, or else the scored document.",
        "evidence_position": "Where the predicted token follows the match there. NULL for `unigram` and `llm`.",
    },
)


@dataclass(frozen=True)
class EvaluateSummary:
    scores: list[Row]
    ablations: list[Row]
    gate: str | None = None
