"""The definitions, computed by brute force."""

import re
from collections import Counter

from tests.support.models import END


def occurrences(documents, query, end=END):
    """Return (document, position) for each occurrence. A document's end counts as the token `end`."""
    query = list(query)
    return [
        (number, start)
        for number, document in enumerate([*document, end] for document in documents)
        for start in range(len(document))
        if document[start : start + len(query)] == query
    ]


def in_one_word(left, right):
    return bool(re.fullmatch(r"[\w\u0300-\u036f]{2}", left + right)) and not re.search("[\u3040-\u9fff]", left + right)


def text_occurrences(texts, query, substring=True, ignore_case=False, ignore_spacing=False, whole_words=False):
    """Return (document, start, end) for each slice of a text that is the query."""

    def normal(text):
        text = text.casefold() if ignore_case else text
        return re.sub(r"\s+", " ", text) if ignore_spacing else text

    wanted = normal(query.strip() if ignore_spacing else query)
    found = []
    for number, text in enumerate(texts):
        for start in range(len(text)):
            end = start + 1
            while end < len(text) and normal(text[start:end]) != wanted and wanted.startswith(normal(text[start:end])):
                end += 1
            cuts_word = any(in_one_word(text[cut - 1 : cut], text[cut : cut + 1]) for cut in (start, end))
            if normal(text[start:end]) == wanted and not (whole_words and cuts_word):
                found.append((number, start, end))
    return found


def infinigram(documents, context, end=END):
    """Return the longest match's length, and the counts of what follows it."""
    best = None
    for length in range(len(context) + 1):
        suffix = list(context[len(context) - length :])
        found = [] if end in suffix else occurrences(documents, suffix, end)
        if not found:
            break
        best = length, Counter([*documents[number], end][start + length] for number, start in found)
    return best


def exact(context):
    """The same, over the earlier part of the context."""
    context = list(context)
    for length in reversed(range(len(context))):
        suffix = context[len(context) - length :]
        following = [context[at] for at in range(length, len(context)) if context[at - length : at] == suffix]
        if following:
            return length, Counter(following)
    return 0, Counter()


def gim(documents, context):
    corpus = infinigram(documents, context)
    own = exact(context)
    return ("corpus", *corpus) if corpus[0] > own[0] else ("context", *own)


def ranked(counts):
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def maximal_spans(documents, text, min_length):
    def occurs(start, stop):
        return start >= 0 and stop <= len(text) and bool(occurrences(documents, text[start:stop]))

    return [
        (start, stop)
        for start in range(len(text))
        for stop in range(start + min_length, len(text) + 1)
        if occurs(start, stop) and not occurs(start - 1, stop) and not occurs(start, stop + 1)
    ]
