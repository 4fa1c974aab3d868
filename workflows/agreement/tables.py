"""The tables of `agreement`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table, describe
from spanwise.tasks.rows import Row

_POSITION = {"dataset": TEXT, "document": TEXT, "position": INT}

_AGREEMENT = {"measure": TEXT, "scope": TEXT, "gim": FLOAT, "random": FLOAT, "recent": FLOAT}

AGREEMENT_SCORES = Table(
    "agreement_scores",
    matches=TEXT,
    predictions=TEXT,
    positions=INT,
    **_AGREEMENT,
    random_low=FLOAT,
    random_high=FLOAT,
    recent_low=FLOAT,
    recent_high=FLOAT,
    model=TEXT,
)

AGREEMENT_POSITIONS = Table("agreement_positions", **_POSITION, matches=TEXT, alike=BOOL, **_AGREEMENT)

ATTRIBUTIONS = Table(
    "attributions",
    **_POSITION,
    method=TEXT,
    match_length=INT,
    predicted_text=TEXT,
    probability=FLOAT,
    gim_text=TEXT,
    token_texts=pa.list_(TEXT),
    attributions=pa.list_(FLOAT),
    in_spans=pa.list_(BOOL),
)

describe(
    {
        AGREEMENT_SCORES: "A measure of agreement with the model's attributions, over positions.",
        AGREEMENT_POSITIONS: "A measure at one position.",
        ATTRIBUTIONS: "An attribution method at one position.",
    },
    {
        "position": "In tokens from the start of the document.",
        "matches": "The length of GIM's match, or `all`.",
        "predictions": "`all`, or `alike` for the positions where GIM and the model predict the same.",
        "alike": "Whether GIM and the model predict the same.",
        "positions": "How many were measured.",
        "measure": "Which measure of agreement.",
        "scope": "The tokens that it is over: `content` leaves out such as the start token and punctuation.",
        "gim": "Its value for GIM's spans.",
        "random": "Its value for random spans of the same sizes.",
        "recent": "Its value for as many of the last tokens.",
        "random_low": "The lower end of the 95% interval of `gim` less `random`.",
        "random_high": "Its upper end.",
        "recent_low": "The lower end of the 95% interval of `gim` less `recent`.",
        "recent_high": "Its upper end.",
        "method": "The attribution method.",
        "match_length": "Of GIM's match, in tokens.",
        "predicted_text": "The token that the model predicts.",
        "probability": "The model's, for that token.",
        "gim_text": "The token that GIM predicts.",
        "token_texts": "The context, from the start token on.",
        "attributions": "One for each of those tokens.",
        "in_spans": "For each of them, whether it is in GIM's spans.",
    },
)


@dataclass(frozen=True)
class AgreementSummary:
    positions: int
    alike: int
    scores: list[Row]
