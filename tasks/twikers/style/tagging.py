"""English parts of speech, from the lexicon that TextBlob ships, as Universal Dependencies' classes.

Adpositions and particles are one class, ADP, as in the paper.
"""

import re
from collections.abc import Sequence

WORD = re.compile(r"\w+?(?=n't\b)|n't\b|'(?:s|m|re|ve|ll)\b|\w+(?:'(?!(?:s|m|re|ve|ll)\b)\w+)*|--|\S")

_PENN = {
    "ADJ": "JJ JJR JJS",
    "ADP": "IN TO RP POS",
    "ADV": "RB RBR RBS WRB",
    "AUX": "MD",
    "CCONJ": "CC",
    "DET": "DT PDT",
    "INTJ": "UH",
    "NOUN": "NN NNS",
    "NUM": "CD",
    "PRON": "PRP PRP$ WP WP$ WDT EX",
    "PROPN": "NNP NNPS",
    "VERB": "VB VBD VBG VBN VBP VBZ",
}
# Closed classes that the Penn tags do not tell apart, and the old forms that a newspaper lexicon lacks.
_WORDS = {
    "ADP": "not n't",
    "AUX": "be am is are was were been being 'm 're 've have has had do does did hath hast doth dost shalt wilt",
    "PRON": "thou thee thy thine ye something anything nothing everything someone anyone everyone",
    "SCONJ": "that if because while although though whether unless lest whilst",
}
_OF_TAG = {tag: name for name, tags in _PENN.items() for tag in tags.split()}
_OF_WORD = {word: name for name, words in _WORDS.items() for word in words.split()}


def tag(words: Sequence[str]) -> list[str]:
    """Return each word's class."""
    from textblob.en import lexicon, parser

    # Every line of verse starts with a capital, which makes no name of a common word.
    known = [word if word in lexicon or word.lower() not in lexicon else word.lower() for word in words]
    return [_class_of(word, penn) for word, penn in parser.find_tags(known)]


def _class_of(word: str, penn: str) -> str:
    if not any(map(str.isalnum, word)):
        return "PUNCT"
    return _OF_WORD.get(word.lower()) or _OF_TAG.get(penn.partition("|")[0], "X")
