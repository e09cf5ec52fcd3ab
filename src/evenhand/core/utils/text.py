"""Normalise, compare and quote names and values."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, time
from difflib import get_close_matches
from functools import lru_cache

import numpy as np

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))
# Curly quotes, dashes and full-width characters, mapped to ASCII.
ASCII_TRANSLATION = str.maketrans("\u2018\u2019\u201c\u201d−–", "''\"\"--") | {
    code + 0xFEE0: code for code in range(0x21, 0x7F)
}
_INTEGER = re.compile(r"(-?)0*(\d+)(?:\.0+|,00?)?")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d\d?")
_KEY_BY_BOOLEAN = {"true": "1", "false": "0"}

# A spreadsheet evaluates text with one of these prefixes. A preceding apostrophe is an escape.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

# Common spellings of a missing value. In a text column these stay categories.
MISSING_VALUE_MARKERS = frozenset(
    {"", "?", "??", "-", "--", "---", "–", "\u2014", ".", "..", "...", "\\n"}
    | {"na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil"}
    | {"missing", "unknown", "(blank)", "(null)", "not available", "not applicable"}
    | {"#value!", "#div/0!", "#ref!", "#num!", "#name?", "#null!"}
)


def clean_text(value: object) -> str:
    """Return the display form of `value`: whitespace normalised, and 1.0 as 1."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    if text.startswith(' "') and text.endswith('"'):
        text = text[2:-1]  # After ", " a CSV reader leaves the quotes on.
    text = " ".join(text.split())
    is_escaped = text.startswith("'") and text[1:].lstrip().startswith(FORMULA_PREFIXES)
    return text[1:].lstrip() if is_escaped else text


def _fold_case(value: object) -> str:
    text = clean_text(value).casefold()
    return text if text.isascii() else text.translate(ASCII_TRANSLATION)


def make_category_key(text: object) -> str:
    """Return the comparison key of a value: `Male.` is `male`; `1.0`, `01` and `True` are `1`."""
    return _get_cached_key(text) if type(text) is str else _compute_key(text)


def _compute_key(text: object) -> str:
    key = _fold_case(text)
    if key.endswith(".") and key[-2:-1].isalnum():
        key = key[:-1]
    if match := _INTEGER.fullmatch(key):
        return match[1] + match[2]
    if _DECIMAL_COMMA.fullmatch(key):
        return key.replace(",", ".")
    return _KEY_BY_BOOLEAN.get(key, key)


_get_cached_key = lru_cache(maxsize=8192)(_compute_key)


@lru_cache(maxsize=8192, typed=True)
def make_name_key(name: object) -> str:
    """Return the comparison key of a column name, which ignores case and extra whitespace."""
    return _fold_case(name)


def format_value_list(values: Iterable[object], limit: int = 8) -> str:
    """Return the first `limit` of `values`, quoted and truncated for a message."""
    texts = [clean_text(value) for value in values]
    quoted = ", ".join(
        repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:limit]
    )
    return quoted + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def format_suggestion(query: object, candidates: Iterable[object]) -> str:
    """Return ` Did you mean 'x'?` if one of `candidates` is close to `query`, else nothing."""
    by_key = {_fold_case(value): value for value in candidates}
    matches = get_close_matches(_fold_case(query), by_key, n=1)
    return f" Did you mean {format_value_list([by_key[matches[0]]])}?" if matches else ""
