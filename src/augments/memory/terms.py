"""Split text in any language into index terms.

Stores save these terms, so changing `note_terms` needs a new format version, whose upgrade indexes each note
again. A term has no space and no ASCII punctuation, so no query language reads it as syntax.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

_MAX_TERM_CHARS = 64
_ASCII_WORD = re.compile("[a-z0-9]+")
# Accents, Hebrew points, Arabic vowel signs and tatweel, soft hyphens and variation selectors: people type
# the same word with and without them. The marks of other scripts tell words apart, and stay.
_OPTIONAL = re.compile("[\xad\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\ufe00-\ufe0f]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "\u0131": "i", "æ": "ae", "œ": "oe"})
# Words that make a sentence a question, and say nothing of its subject.
_FILLER = frozenset(
    re.findall(
        r"\S+",
        """a about am an and any are as at be been but by can could d did do does for from had has have he her him
        his how i if in into is it its ll m me my of on or our re s she should so t than that the their them then
        there these they this those to us ve was we were what when where which who whom whose why will with would
        you your 的 了 是 在 吗 嗎 呢 我 你 什 么 麼 什么 什麼 哪 怎 怎么 怎麼 何""",
    )
)


class _Patterns(NamedTuple):
    piece: regex.Pattern[str]
    letter: regex.Pattern[str]
    word_alone: regex.Pattern[str]


@cache
def _patterns() -> _Patterns:
    # Korean has spaces, but writes its particles onto the word.
    scripts = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
    unspaced = "[" + "".join(rf"\p{{{script}}}" for script in scripts) + "\u30fc]"
    run = rf"[{unspaced}&&[\p{{L}}\p{{Nl}}]]\p{{M}}*"
    word = rf"[[\p{{L}}\p{{N}}]--{unspaced}]\p{{M}}*"
    return _Patterns(
        piece=regex.compile(rf"(?V1)((?:{run})+)|(?:{word})+|[\p{{Nd}}&&{unspaced}]+|\p{{Emoji_Presentation}}"),
        letter=regex.compile(r"\P{M}\p{M}*"),
        word_alone=regex.compile(r"[\p{Han}\p{Hangul}]"),
    )


def note_terms(text: str) -> list[str]:
    """Every term, with repeats. English stems are left to the database."""
    words = _ASCII_WORD.findall(text.lower()) if text.isascii() else _split(_fold(text))
    return [word[:_MAX_TERM_CHARS] for word in words]


def question_terms(question: str) -> list[str]:
    """Return the unique terms, without filler words unless there are no others."""
    terms = list(dict.fromkeys(note_terms(question)))
    return [term for term in terms if term not in _FILLER] or terms


def _fold(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", _OPTIONAL.sub("", decomposed)).translate(_STROKED)


def _split(text: str) -> Iterator[str]:
    patterns = _patterns()
    for piece in patterns.piece.finditer(text):
        if not piece[1]:
            yield piece[0]
            continue
        # These scripts have no spaces, so each pair of letters is a term, as is a letter that can be a word.
        letters = patterns.letter.findall(piece[1])
        yield from (first + second for first, second in pairwise(letters))
        yield from (letter for letter in letters if len(letters) == 1 or patterns.word_alone.match(letter))
