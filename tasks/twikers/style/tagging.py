"""English parts of speech, from HanTa's trigram tagger, as Universal Dependencies' classes.

Adpositions and particles are one class, ADP, as in the paper.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

WORD = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|m|re|ve|ll)\b|\w+(?:'(?!(?:s|m|re|ve|ll)\b)\w+)*|--|\S")

# The classes of the paper's profile. Numbers, punctuation and foreign words are not among them.
CLASSES = ("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "PRON", "PROPN", "SCONJ", "VERB")

# HanTa gives the British National Corpus's C5 tags.
_C5 = {
    "ADJ": "AJ0 AJC AJS ORD",
    "ADP": "AVP POS PRF PRP TO0 XX0",
    "ADV": "AV0 AVQ",
    "AUX": "VBB VBD VBG VBI VBN VBZ VDB VDD VDZ VM0",
    "CCONJ": "CJC",
    "DET": "AT0 DT0",
    "INTJ": "ITJ",
    "NOUN": "NN0 NN1 NN2",
    "NUM": "CRD",
    "PRON": "DPS DTQ EX0 PNI PNP PNQ PNX",
    "PROPN": "NP0",
    "SCONJ": "CJS CJT",
    "VERB": "VDG VDI VDN VHB VHD VHG VHI VHN VHZ VVB VVD VVG VVI VVN VVZ",
}
_OF_TAG = {tag: name for name, tags in _C5.items() for tag in tags.split()}
_PARTICIPLES = {"VBN", "VDN", "VHN", "VVN"}
_IN_NOUN_PHRASE = ("AJ", "AT", "CRD", "DPS", "NN", "NP", "ORD")
# The tagger has not learned the old forms, so it reads these in their place.
_MODERN = {
    "thou": "you",
    "thee": "you",
    "ye": "you",
    "thy": "your",
    "thine": "your",
    "hath": "has",
    "hast": "have",
    "doth": "does",
    "dost": "do",
    "didst": "did",
    "shalt": "shall",
    "wilt": "will",
    "unto": "to",
}
# The time to analyse a word grows faster than its length.
_LONGEST_WORD = 30


def tag(words: Sequence[str]) -> list[str]:
    """Return the class of each word of a running text, in the context of its sentence."""
    classes = []
    for sentence in _sentences(words):
        read = [_MODERN.get(word.lower(), word[:_LONGEST_WORD]) for word in sentence]
        tags = _tagger().tag_sent(read, taglevel=0)
        classes += [_class_of(word, tags[index], tags[index + 1 : index + 4]) for index, word in enumerate(sentence)]
    return classes


def _sentences(words: Sequence[str]) -> Iterator[Sequence[str]]:
    start = 0
    for stop, word in enumerate(words, 1):
        if word in (".", "!", "?") or stop == len(words):
            yield words[start:stop]
            start = stop


def _class_of(word: str, tag: str, following: Sequence[str]) -> str:
    """C5 has one tag for `have` as a verb and as an auxiliary, and one for `this` with a noun and without."""
    if not any(map(str.isalnum, word)):
        return "PUNCT"
    if tag.startswith("VH") and _PARTICIPLES.intersection(following):
        return "AUX"
    if tag == "DT0" and not (following and following[0].startswith(_IN_NOUN_PHRASE)):
        return "PRON"
    return _OF_TAG.get(tag, "X")


@cache
def _tagger() -> Any:
    from HanTa.HanoverTagger import HanoverTagger

    # By its whole path: HanTa would first unpickle a file of that name in the working directory.
    return HanoverTagger(str(files("HanTa") / "morphmodel_en.pgz"))
