"""Ranking notes and skills against a message by the rare words that they share. No model is asked."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

INDEXED_CHARS_MAX = 4000  # of the message, and of each candidate
TITLE_WEIGHT = 2
WEIGHT_MIN = 2  # one word of the title, or two of the text
SHARE_OF_BEST_MIN = 0.4
_STEM_CHARS = 6
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts that are matched by pairs of characters
_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff]){{3,}}")  # the range: Indic vowel signs
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_COMMON = frozenset(
    """about after all also and any are been before but can could did does for from get had has have her here his how
    into its just let like make may more most need not now one only other our out please should some such than that
    the their them then there these they this those use used uses using want was were what when where which while who
    why will with would you your user file files""".split()  # noqa: SIM905
)


def best(message: str, candidates: Sequence[tuple[str, str]], count: int) -> list[int]:
    """The indexes of the `count` candidates, each a title and a text, that fit best, if any fit at all."""
    asked = _terms(message[:INDEXED_CHARS_MAX])
    weights = [
        dict.fromkeys(asked & _terms(text[:INDEXED_CHARS_MAX]), 1) | dict.fromkeys(asked & _terms(title), TITLE_WEIGHT)
        for title, text in candidates
    ]
    holders = Counter(term for shared in weights for term in shared)
    scores = {
        index: math.fsum(weight * math.log(1 + len(candidates) / holders[term]) for term, weight in shared.items())
        for index, shared in enumerate(weights)
        if sum(shared.values()) >= WEIGHT_MIN
    }
    ranked = sorted(scores, key=lambda index: -scores[index])[:count]
    return [index for index in ranked if scores[index] >= SHARE_OF_BEST_MIN * scores[ranked[0]]]


@lru_cache(maxsize=4096)
def _terms(text: str) -> frozenset[str]:
    text = unicodedata.normalize("NFKC", text).casefold()
    stems = (_stem(word) for word in set(_WORD.findall(text)) - _COMMON)
    return frozenset([*stems, *([] if text.isascii() else _PAIR.findall(text))])


@lru_cache(maxsize=16384)
def _stem(word: str) -> str:
    return _ENDING.sub("", word)[:_STEM_CHARS]
