"""The tables of `agreement`."""

from dataclasses import dataclass

import pyarrow as pa

from spanwise.storage.results.tables import BOOL, FLOAT, INT, TEXT, Table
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


@dataclass(frozen=True)
class AgreementSummary:
    positions: int
    alike: int
    scores: list[Row]
