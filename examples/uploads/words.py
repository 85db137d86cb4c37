"""Counting the words of a text."""

import itertools
import unicodedata
from collections import Counter

SEPARATORS = str.maketrans(dict.fromkeys("\N{EM DASH}\N{HORIZONTAL ELLIPSIS}", " "))


def count(text: str) -> Counter[str]:
    """A word is what stands between spaces, without the punctuation around it."""
    plain = unicodedata.normalize("NFC", text).translate(SEPARATORS).lower()
    marks = "".join(c for c in set(plain) if unicodedata.category(c)[0] not in "LMN")
    stripped = (word.strip(marks) for word in plain.split())
    return Counter(word for word in stripped if any(map(str.isalnum, word)))


def parts(text: str, size: int = 2000) -> list[str]:
    """Pieces of at most `size` words."""
    words = iter(text.split())
    return list(iter(lambda: " ".join(itertools.islice(words, size)), ""))
