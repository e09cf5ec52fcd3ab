"""Parse number text under both decimal marks, and format it back."""

import re
from math import inf, nan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.core.columns.units import normalise_unit
from evenhand.core.utils.text import ASCII_TRANSLATION

DECIMAL_MARKS = (".", ",")


def _make_digits_pattern(decimal: str, thousands: str) -> str:
    """Return a regex that both Python and Arrow accept. It allows Indian two-digit grouping."""
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    if thousands == ",":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    fraction = rf"[{decimal}][0-9]+"
    return rf"^[+-]?(?:(?:[0-9]+|{grouped})(?:{fraction})?|{fraction})(?:[eE][+-]?[0-9]+)?$"


_CONVENTIONS = [
    (re.compile(_make_digits_pattern(decimal, thousands)), decimal, thousands)
    for decimal, thousands in (DECIMAL_MARKS, DECIMAL_MARKS[::-1])
]
_UNIT = (
    r"(?:US|[ACR]|AU|CA|NZ|HK)?\$|[%¢-¥\u20a0-\u20c0\uffe5]|zł|Kč|kr\.?|Fr\.|Rs\.?"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
)
_NUMBER_WITH_AFFIXES = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<prefix>(?:{_UNIT}) ?)?(?P<inner_sign>[-+(]?) ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?(?:e[+-]?[0-9]+)?)(?:\.|[.,]-)?"
    rf"(?P<inner_end>\)?)(?P<suffix> ?(?:{_UNIT}))?(?P<end>[-)]?)",
    re.IGNORECASE,
)
_VALUE_BY_WORD = {"true": 1.0, "false": 0.0, "inf": inf, "infinity": inf, "∞": inf}


def parse_number_candidates(text: str) -> tuple[float, float]:
    """Return the number under each of `DECIMAL_MARKS`, or NaN: `1,234` gives (1234, 1.234)."""
    return parse_number(text)[:2]


def parse_number(text: str) -> tuple[float, float, str | None]:
    """Return the two `parse_number_candidates`, and the currency or percent sign, if any."""
    if text.isascii() and text.isdigit():
        return float(text), float(text), None
    match = _NUMBER_WITH_AFFIXES.fullmatch(text.translate(ASCII_TRANSLATION))
    if match is None:
        word = _VALUE_BY_WORD.get(text.lstrip("+-").casefold(), nan)
        return word, word, None
    signs = "".join(match.group("sign", "inner_sign", "inner_end", "end"))
    if signs not in ("", "+", "-", "()"):
        return nan, nan, None
    digits = ("-" if signs in ("-", "()") else "") + match["digits"]
    point, comma = (
        float(digits.translate({ord(thousands): None, 32: None, 39: None, ord(decimal): "."}))
        if pattern.match(digits)
        else nan
        for pattern, decimal, thousands in _CONVENTIONS
    )
    sign = match["suffix"] or match["prefix"]
    return point, comma, sign and normalise_unit(sign)


def parse_unitless_numbers(texts: pa.Array) -> np.ndarray:
    """Return `parse_number_candidates` of all `texts`, shape (texts, 2). A unit gives NaN."""
    texts = pc.ascii_trim_whitespace(texts)
    candidates = np.full((len(texts), 2), nan)
    all_bytes = bytes(texts.buffers()[2] or b"")
    for index, (pattern, decimal, thousands) in enumerate(_CONVENTIONS):
        is_match = pc.match_substring_regex(texts, pattern.pattern)
        digits = texts.filter(is_match)
        for old, new in ((thousands, ""), (" ", ""), ("'", ""), (decimal, ".")):
            if old != new and old.encode() in all_bytes:
                digits = pc.replace_substring(digits, old, new)
        candidates[is_match.to_numpy(zero_copy_only=False), index] = digits.cast(pa.float64())
        if b"." not in all_bytes and b"," not in all_bytes:  # The conventions agree.
            return candidates[:, [0, 0]]
    return candidates


def format_number(number: float, decimal: str, template: str) -> str:
    """Return `number` with the mark `decimal` and the currency or percent sign of `template`."""
    digits = np.format_float_positional(abs(number), trim="-")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):
        digits += "0"  # 1.234 could be parsed as 1234; 1.2340 cannot.
    match = _NUMBER_WITH_AFFIXES.fullmatch(template.translate(ASCII_TRANSLATION))
    prefix, suffix = (match["prefix"] or "", match["suffix"] or "") if match else ("", "")
    return f"{'-' if number < 0 else ''}{prefix}{digits.replace('.', decimal)}{suffix}"
