"""The evidence in a report of `trace`: each text with its spans lit, beside their sources."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from spanwise.tasks.rows import Row, grouped
from spanwise.workflows.display import counted
from spanwise.workflows.evidence import Evidence, Exhibit, StoredRun, marked

Stretch = tuple[str, str]

_WHOLE_TEXT = 1500  # Characters. A longer text is shown around its best spans.
_BEST_SPANS = 5
_MARGIN = 100
_DOCUMENTS_A_SPAN = 2
_QUOTED = 80
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"

_OF_ITEM = "where run_id = ? and dataset = chosen.dataset and item = chosen.item"
_ITEMS = f"""
select dataset, item, coverage, tokens, spans,
    (select list(each) from trace_texts each {_OF_ITEM}) as texts,
    (select list(each order by log_probability, tokens desc, char_start) from traces each {_OF_ITEM}) as traces,
    (select list(each order by rank) from trace_documents each {_OF_ITEM}) as documents
from (from trace_scores where run_id = ? and spans > 0 order by coverage desc, dataset, item limit 12) chosen
order by coverage desc, dataset, item
"""


def evidence(run: StoredRun) -> Evidence:
    """Return the items that the corpus covers most. Of a run that kept no texts, return the longest spans."""
    items = [item for item in run.examples(_ITEMS) if item["texts"]]
    if not items:
        rows = run.examples("select * from traces where run_id = ? order by tokens desc, item, char_start")
        captions = [f"{row['item']}: {row['tokens']:,} tokens, also in {row['document']}" for row in rows]
        return Evidence(
            "The longest verbatim spans.", list(map(Exhibit, captions, (marked(row["text"]) for row in rows)))
        )
    spans, sources = ("rarest", "ranked by BM25") if items[0]["documents"] else ("longest", "one for each span")
    rule = (
        f"The items that are covered most, with their spans lit, beside the documents that hold those, {sources}. "
        f"A long text is shown around its {spans} spans."
    )
    return Evidence(rule, list(map(_exhibit, items)))


def _exhibit(item: Row) -> Exhibit:
    by_field = grouped(item["traces"], "field")
    ranked = grouped(item["documents"] or (), "field", "char_start", "char_end")
    excerpts = []
    for field in item["texts"]:
        text = field["text"]
        # Two items with one id share their rows, so a span must be seen to be this text's.
        own = [span for span in by_field[field["field"]] if text[span["char_start"] : span["char_end"]] == span["text"]]
        excerpts.append((field, list(_windows(text, own))))

    def sources(span: Row) -> list[Row]:
        return ranked.get((span["field"], span["char_start"], span["char_end"]), [span])[:_DOCUMENTS_A_SPAN]

    cited = [source for _, windows in excerpts for _, spans in windows for span in spans for source in sources(span)]
    documents = grouped(sorted(cited, key=lambda source: source.get("rank", 0)), "document")
    numbers = {name: own[0].get("rank", number) for number, (name, own) in enumerate(documents.items(), 1)}

    stretches: list[Stretch] = []
    for field, windows in excerpts:
        stretches.append(("\n" * bool(stretches) + f"{field['field']}: ", "label"))
        for window, spans in windows:
            notes = [sorted(numbers[source["document"]] for source in sources(span)) for span in spans]
            stretches += [(_ELLIPSIS, "label")] * (window.start > 0)
            stretches += _lit(field["text"], window, spans, notes)
            stretches += [(f" {_ELLIPSIS}\n", "label")] * (window.stop < len(field["text"]))
    beside = [stretch for name, own in documents.items() for stretch in _source(numbers[name], own)]
    share = f"{item['coverage']:.0%} of {counted(item['tokens'], 'token')}"
    return Exhibit(
        f"{item['item']} ({item['dataset']}): {share} in {counted(item['spans'], 'span')}", stretches, beside
    )


def _windows(text: str, spans: Sequence[Row]) -> Iterator[tuple[range, list[Row]]]:
    """Yield the characters to show, in order, each with the spans that start there. `spans` has the best first."""
    windows = [range(len(text))]
    if len(text) > _WHOLE_TEXT:
        windows = []
        for span in sorted(spans[:_BEST_SPANS], key=lambda span: span["char_start"]):
            start = max(0, span["char_start"] - _MARGIN)
            stop = min(len(text), span["char_end"] + _MARGIN, start + _WHOLE_TEXT)
            start = start and max(start, text.find(" ", start, span["char_start"]))  # At a word, where there is one.
            stop = space if stop < len(text) and (space := text.rfind(" ", span["char_end"], stop)) > 0 else stop
            if windows and start <= windows[-1].stop:
                start = windows.pop().start
            windows.append(range(start, stop))
    for window in windows:
        yield (
            window,
            sorted((span for span in spans if span["char_start"] in window), key=lambda span: span["char_start"]),
        )


def _lit(text: str, window: range, spans: Sequence[Row], notes: Sequence[list[int]]) -> Iterator[Stretch]:
    """Yield a window's stretches, with the numbers of each span's documents after it."""
    ends = [min(span["char_end"], window.stop) for span in spans]
    cuts = sorted({window.start, window.stop, *ends, *(span["char_start"] for span in spans)})
    for start, stop in pairwise(cuts):
        is_lit = any(span["char_start"] <= start < span["char_end"] for span in spans)
        yield text[start:stop], "match" if is_lit else "plain"
        yield from ((str(note), "label") for end, note in zip(ends, notes, strict=True) if end == stop)


def _source(number: int, rows: Sequence[Row]) -> Iterator[Stretch]:
    """Yield a document's name and its passages: rows of `trace_documents`, or else of `traces`."""
    score = f", BM25 {rows[0]['score']:.1f}" if "score" in rows[0] else ""
    yield f"[{number}] {rows[0]['document']}{score}\n", "label"
    for row in rows:
        quoted = row["text"] if len(row["text"]) <= _QUOTED else row["text"][:_QUOTED] + _ELLIPSIS
        passage = (row.get("before", ""), "plain"), (quoted, "match"), (row.get("after", ""), "plain")
        yield from ((text.replace("\r", "").replace("\n", " "), look) for text, look in passage)
        times = f"; {counted(row['count'], 'time')} in the corpus" if "count" in row else ""
        yield f" (token {row['document_position']:,}{times})\n", "label"
