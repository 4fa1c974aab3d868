"""SemEval's XML for aspects and their sentiment, of 2014 and of 2015 to 2016."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers.expat import ExpatError, ParserCreate, errors

from spanwise.storage.errors import InputError
from spanwise.storage.readers.concepts.sample import Reading, Sample, checked_span
from spanwise.storage.readers.formats.files import InputFile
from spanwise.storage.readers.formats.records import Record
from spanwise.storage.readers.formats.tables import convert


def read_semeval(file: InputFile, text: str, reading: Reading) -> list[Sample]:
    """Return a sample for each sentence.

    A term is a span of `aspect` and of `aspect:POLARITY`. A category labels its term, or else the sentence.
    """
    records = [Record(line, {"sentence": element}) for line, element in _sentences(file, text)]
    if not records:
        raise InputError(f"{file.location} has no <sentence> element.\nOnly SemEval's XML is read: use JSON Lines.")
    return list(convert(file, records, lambda record: _sample(file, record), reading.bad))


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


def _sample(file: InputFile, record: Record) -> Sample:
    sentence = record.fields["sentence"]
    text = sentence.findtext("text")
    spans = []
    labels = set()
    if text is None:
        raise ValueError("the sentence has no <text>")
    for each in sentence.iter():
        term = each.get("term", each.get("target"))
        category = each.get("category")
        polarity = each.get("polarity")
        if term is not None and term != "NULL":
            concepts = filter(None, ("aspect", polarity and f"aspect:{polarity}", category))
            spans += [checked_span(name, each.get("from"), each.get("to"), text, term) for name in concepts]
        elif category:
            labels.add(category)
    name = sentence.get("id", f"{file.name}:{record.number}")
    return Sample(name, text, labels=frozenset(labels), spans=tuple(spans))
