"""SemEval's XML for aspects and their sentiment, of 2014 and of 2015 to 2016."""

from collections.abc import Iterator
from functools import partial
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers.expat import ExpatError, ParserCreate, errors

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.offsets import GivenSpan, require_code_points
from spanwise.storage.readers.concepts.sample import Reading, Sample
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.options import OffsetUnit
from spanwise.storage.readers.formats.records import Record, convert


def read_semeval(file: InputFile, text: str, reading: Reading) -> list[Sample]:
    """Return a sample for each sentence.

    A term is a span of `aspect` and of `aspect:POLARITY`. A category labels its term, or else the sentence.
    """
    records = [Record(line, {"sentence": element}) for line, element in _sentences(file, text)]
    if not records:
        raise InputError(f"{file.location} has no <sentence> element.\nOnly SemEval's XML is read: use JSON Lines.")
    if not reading.offset_unit:
        require_code_points(file, ((record, span) for record in records for span in _spans(record.fields["sentence"])))
    return convert(file, records, partial(_sample, file, reading.offset_unit), reading.tally)


def _sentences(file: InputFile, text: str) -> Iterator[tuple[int, Element]]:
    """Yield each sentence with its line, which ElementTree's own parser does not keep."""
    parser = ParserCreate()
    builder = TreeBuilder()
    elements: list[tuple[int, Element]] = []
    blank = text[: len(text) - len(text.lstrip())].count("\n")  # XML allows nothing before its declaration.
    parser.StartElementHandler = lambda tag, given: elements.append(
        (parser.CurrentLineNumber, builder.start(tag, given))
    )
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(text.lstrip(), True)
    except ExpatError as error:
        problem = f"invalid XML: {errors.messages[error.code]}"
        raise InputError(f"{file.location}, line {error.lineno + blank}: {problem}.\nFix it.") from None
    return ((line + blank, element) for line, element in elements if element.tag == "sentence")


def _sample(file: InputFile, unit: OffsetUnit | None, record: Record) -> Sample:
    sentence = record.fields["sentence"]
    text = sentence.findtext("text")
    if text is None:
        raise ValueError("the sentence has no <text>")
    labels = frozenset(filter(None, (each.get("category") for each in sentence.iter() if _term(each) is None)))
    name = sentence.get("id", f"{file.name}:{record.number}")
    return Sample(name, text, labels=labels, spans=tuple(span.checked(unit) for span in _spans(sentence)))


def _spans(sentence: Element) -> Iterator[GivenSpan]:
    text = sentence.findtext("text") or ""
    for each in sentence.iter():
        if (term := _term(each)) is not None:
            polarity = each.get("polarity")
            for concept in filter(None, ("aspect", polarity and f"aspect:{polarity}", each.get("category"))):
                yield GivenSpan(text, concept, each.get("from"), each.get("to"), term)


def _term(element: Element) -> str | None:
    term = element.get("term", element.get("target"))
    return None if term == "NULL" else term
