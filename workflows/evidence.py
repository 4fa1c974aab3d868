"""The spans behind a run's figures, for a person to read. Each workflow's are chosen by a rule that the page states."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from spanwise.storage.errors import SpanwiseError
from spanwise.storage.results.history import RecordedRun
from spanwise.storage.results.views import query
from spanwise.storage.workspace.layout import Workspace
from spanwise.tasks.gim.ngram.index import Index

_MOST_EXHIBITS = 12
_LONGEST_TEXT = 1500
_LARGEST_INDEX_TO_FETCH = 1 << 30


@dataclass(frozen=True)
class Exhibit:
    caption: str
    stretches: list[tuple[str, str]]  # Each is a text with its look: `plain`, `match` or `next`.


@dataclass(frozen=True)
class Evidence:
    rule: str
    exhibits: list[Exhibit]


@dataclass(frozen=True)
class _Records:
    workspace: Workspace
    run: RecordedRun

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return list(query(self.workspace, sql, [self.run.run_id] * sql.count("?")).to_pylist())


def evidence_of(workspace: Workspace, run: RecordedRun) -> Evidence | None:
    if run.workflow not in _KINDS:
        return None
    rule, find = _KINDS[run.workflow]
    exhibits = list(islice(find(_Records(workspace, run)), _MOST_EXHIBITS))
    return Evidence(rule, exhibits) if exhibits else None


def marked(text: str, spans: Iterable[tuple[int, int]]) -> list[tuple[str, str]]:
    text, stretches, done = text[:_LONGEST_TEXT], [], 0
    for start, end in sorted(spans):
        stretches += [(text[done : max(start, done)], "plain"), (text[max(start, done) : end], "match")]
        done = max(done, end)
    return [stretch for stretch in [*stretches, (text[done:], "plain")] if stretch[0]]


def _predictions(records: _Records) -> Iterator[Exhibit]:
    try:
        index = Index(records.workspace, records.run.inputs["index"])
    except (KeyError, SpanwiseError):  # The run had none, or it has been removed.
        return
    if not records.workspace.root.is_local and index.size_in_bytes > _LARGEST_INDEX_TO_FETCH:
        return
    for row in records.rows(
        """select distinct on (document, position) * from predictions
        where run_id = ? and source = 'corpus' and match_length >= 3 and regexp_matches(predicted_text, '\\w')
        order by md5(document || position), method limit 12"""
    ):
        span = index.document(row["evidence_document"]).span(row["evidence_position"], min(row["match_length"], 40))
        verdict = "right" if row["correct"] else f"wrong, it was {row['target_text']!r}"
        stretches = [(span.before, "plain"), (span.match, "match"), (span.continuation, "next"), (span.after, "plain")]
        yield Exhibit(f"{row['document']}, token {row['position']:,}: {verdict}. From {span.document}", stretches)


def _traces(records: _Records) -> Iterator[Exhibit]:
    for row in records.rows("select * from traces where run_id = ? order by tokens desc, item, char_start limit 12"):
        caption = f"{row['item']}: {row['tokens']:,} tokens, also in {row['document']}"
        yield Exhibit(caption, marked(row["text"], [(0, len(row["text"]))]))


def _drafts(records: _Records) -> Iterator[Exhibit]:
    for row in records.rows(
        """select *, (select list([char_start, char_start + length(s.text)]) from draft_spans s
            where (s.run_id, s.dataset, s.prompt_id) = (g.run_id, g.dataset, g.prompt_id)) as spans
        from generations g where run_id = ? and draft = 'gim' order by md5(dataset || prompt_id) limit 12"""
    ):
        caption = f"{row['dataset']} {row['prompt_id']}: {row['tokens']} tokens in {row['forward_passes']} passes"
        yield Exhibit(caption, marked(row["text"], map(tuple, row["spans"] or ())))


def _superactivators(records: _Records) -> Iterator[Exhibit]:
    for row in records.rows(
        """select *, (select list([char_start, char_end]) from superactivators s
            where (s.run_id, s.document, s.concept, s.vector) = (e.run_id, e.document, e.concept, e.vector)
            and char_start is not null) as spans
        from concept_examples e where run_id = ? and exists (from superactivators where run_id = ? and text is not null)
        qualify row_number() over (partition by concept, outcome order by abs(score - threshold) desc, document) = 1
        order by concept, outcome limit 12"""
    ):
        caption = f"{row['concept']}: {row['outcome']} in {row['document']}"
        yield Exhibit(caption, marked(row["content"], map(tuple, row["spans"] or ())))


def _detections(records: _Records) -> Iterator[Exhibit]:
    for row in records.rows(
        """select * from detections where run_id = ?
        order by row_number() over (partition by concept order by score desc, document), concept limit 12"""
    ):
        text = row["text"] or f"x {row['x0']} to {row['x1']}, y {row['y0']} to {row['y1']}"
        yield Exhibit(f"{row['concept']} in {row['document']}: {row['score']:.2f}", marked(text, [(0, len(text))]))


def _moments(records: _Records) -> Iterator[Exhibit]:
    for row in records.rows(
        """select * from induction_matches where run_id = ? and text != ''
        qualify row_number() over (partition by subject, story, volume order by similarity desc) = 1
        order by md5(subject || story || volume) limit 12"""
    ):
        caption = f"{row['story']}, volume {row['volume']}: like {row['match_story']}, volume {row['match_volume']}"
        yield Exhibit(caption, [(row["text"], "match"), ("  ~  ", "plain"), (row["match_text"], "next")])


_KINDS: dict[str, tuple[str, Callable[[_Records], Iterator[Exhibit]]]] = {
    "evaluate": (
        "Random words predicted from corpus matches of three or more tokens, each in its source.",
        _predictions,
    ),
    "trace": ("The longest verbatim spans.", _traces),
    "generate": ("Random continuations, with the drafts that the model accepted.", _drafts),
    "concepts": (
        "Each concept's clearest hit, and its worst miss and false alarm, with their SuperActivators.",
        _superactivators,
    ),
    "detect": ("Each concept's strongest detections.", _detections),
    "encode": ("Random test volumes, each beside its best match.", _moments),
}
