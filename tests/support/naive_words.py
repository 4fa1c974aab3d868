"""Words, and the rules on them, written the slow and obvious way."""

import re
import string
import unicodedata


def audit_words(text, mask_numbers=False):
    """Return (word, start, end) for a text without escapes."""
    words = []
    is_open = False
    for position, character in enumerate(text):
        if unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf"):
            if is_open:
                words[-1][2] = position + 1
            continue
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKD", character).upper().lower()))
        is_alone = "\u3040" <= character <= "\u9fff"
        if letters and is_open is True and not is_alone:
            words[-1][0] += letters
            words[-1][2] = position + 1
        elif letters:
            words.append([letters, position, position + 1])
        is_open = bool(letters) and ("alone" if is_alone else True)
    return [(re.sub(r"\d+", "0", word) if mask_numbers else word, start, end) for word, start, end in words]


def harness_words(text):
    return text.translate(str.maketrans(string.ascii_uppercase, string.ascii_lowercase, string.punctuation)).split()


def grams(words, length):
    return [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]
