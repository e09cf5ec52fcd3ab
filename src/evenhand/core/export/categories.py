"""The bin of a category in ONNX, for the spellings that `make_category_key` treats as equal.

ONNX cannot trim text, and its case folding needs a system locale, so regular expressions match the
spellings. There is one for each bit of the bin index, not one for each category.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import reduce
from operator import add

import numpy as np

from evenhand.core.columns.booleans import BOOLEAN_BY_KEY, BooleanSpellings
from evenhand.core.data.missingness import MISSING_MARKERS
from evenhand.core.export.graph import INT64, Tensor
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.utils.text import make_category_key

_PADDING = r"[\s\v\pZ\x{feff}\x{200b}\x{200e}\x{200f}\x{2060}\x{ad}]*"
_PATTERN_BY_CHARACTER = {
    " ": r"[\s\x{a0}]+",
    "'": "['\u2018\u2019]",
    '"': '["\u201c\u201d]',
    "-": "[-−–]",
}
_WORD_BY_KEY = {"0": "false", "1": "true"}


def encode_categories(
    texts: Tensor, encoder: CategoricalEncoder, boolean_spellings: BooleanSpellings | None
) -> Tensor:
    """Return the (rows, 1) bin indices of `texts`. Blank text is a missing value."""
    other_bin, bin_by_key = encoder.regular_bin_count, dict(encoder.key_to_bin)
    for key, boolean in BOOLEAN_BY_KEY.items() if boolean_spellings else ():
        assert boolean_spellings
        bin_by_key[key] = encoder.key_to_bin.get(
            make_category_key(boolean_spellings[boolean]), other_bin
        )
    # A code is a bin index plus 1, and 0 for text that matches nothing.
    codes = {_make_key_pattern(key): index + 1 for key, index in bin_by_key.items()}
    for text in encoder.categories:
        # Full case folding changes more than RE2's does, such as ß to ss.
        if not text.isascii():
            for form in (text, unicodedata.normalize("NFD", text)):
                codes[_escape(form)] = bin_by_key[make_category_key(text)] + 1
    codes[""] = other_bin + 2
    terms = [
        _match_any(texts, patterns).cast(INT64) * (1 << bit)
        for bit in range((other_bin + 2).bit_length())
        if (patterns := [pattern for pattern, code in codes.items() if code >> bit & 1])
    ]
    return reduce(add, terms).look_up(np.r_[other_bin, np.arange(other_bin + 2)])


def find_missing_categories(texts: Tensor) -> Tensor:
    """Return the (rows, 1) mask of `find_missing_values`."""
    return _match_any(texts, map(re.escape, sorted(MISSING_MARKERS)))


def _match_any(texts: Tensor, patterns: Iterable[str]) -> Tensor:
    pattern = f"(?i){_PADDING}(?:{'|'.join(patterns)}){_PADDING}"
    return texts.apply("RegexFullMatch", pattern=pattern)


def _make_key_pattern(key: str) -> str:
    pattern = _escape(key)
    if match := re.fullmatch(r"(-?)(\d+)", key):
        pattern = rf"{_escape(match[1])}0*{match[2]}(?:\.0+|,00?)?"
    elif re.fullmatch(r"-?\d+\.\d\d?", key):
        pattern = pattern.replace(r"\.", "[.,]")
    if key in _WORD_BY_KEY:
        pattern = f"(?:{pattern}|{_WORD_BY_KEY[key]})"
    return pattern + r"\.?" * key[-1:].isalnum()


def _escape(text: str) -> str:
    return "".join(_PATTERN_BY_CHARACTER.get(c) or re.escape(c) for c in text)
