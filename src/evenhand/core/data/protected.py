"""Detect a column that contains a protected attribute, by its name or by its values."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from evenhand.core.columns.values import factorize_column, to_list
from evenhand.core.utils.names import split_name
from evenhand.core.utils.text import clean_text

SAMPLE_ROWS = 5000
# A column with more distinct values is a measurement, such as `race_time`, unless they are words.
MAX_NUMERIC_CODES = 30

# Words that name the attribute anywhere in a column's name.
_ATTRIBUTE_NAMES = {
    "race": r"races?|race(code|cd|eth\w*|group)|racial|raza|raça|rasse",
    "ethnicity": r"ethnic\w*|ethnie|etnia|ethnizität",
    "sex": r"(sex|gender)(code|cd)?|sexe|sexo|sesso|geschlecht|geslacht|płeć|plec|kön|pohlaví",
    "religion": r"religion|religious|^faith|religión|creed|konfession",
    "disability": r"disability|disabilities|handicap|(schwer)?behinderung|discapacidad",
    "sexual orientation": r"sexual ?orientation|sexuality",
}
# With one of these words the name is about something else, as `sex_offender` is.
_OTHER_SUBJECT = re.compile(
    r"\b(offen[cs]es?|offenders?|crimes?|partners|insurance|cover(age)?|premium|rider|wins|won"
    r"|time|distance|car|track|training|gap|pct|percent|percentage|ratio|share|rate)\b"
)
# Groups, as the values of a column or as the name of an indicator column such as `is_female`.
_GROUP_NAMES = {
    "race": r"black|african[ -]american|asian|caucasian|(american indian|native american)"
    r"|(native hawaiian|pacific islander)|(non ?)?white|amind|aian|hipac|nhpi",
    "ethnicity": r"hispanic|latin[oax]",
    "sex": r"(fe)?male|(wo)?m[ae]n|non-? ?binary|männlich|weiblich|homme|femme|hombre|mujer",
    "religion": r"christian(ity)?|catholic|protestant|muslim|islam|jewish|judaism|hindu(ism)?"
    r"|buddhis[tm]|sikh(ism)?|atheist",
    "disability": r"disabled|handicapped",
    "sexual orientation": r"straight|heterosexual|bi|homosexual|bisexual|gay|lesbian|lgbt\w*",
}
_QUALIFIER = re.compile(
    r"\b(is|has|or|flag|ind|indicator|status|yn|dummy|co|applicant|borrower|candidate|employee"
    r"|origin|non|not|\d+)\b"
)
# These are groups only if the other values are fillers: a car is black, and a shop has men's wear.
_AMBIGUOUS_GROUP = re.compile(r"black|white|asian|christian|(wo)?m[ae]n|disabled|straight|bi")
_FILLER_VALUE = re.compile(r"(other|mixed|multi\w*|unknown|none|n/?a|\?|two or more.*|)")


def find_protected_attribute(column: pd.Series) -> str | None:
    """Return the protected attribute that `column` holds, such as "race", or None."""
    if column.dtype.kind in "mM":
        return None
    codes, distinct = factorize_column(column.iloc[:: 1 + len(column) // SAMPLE_ROWS])
    order = np.argsort(-np.bincount(codes + 1, minlength=len(distinct) + 1)[1:])
    distinct = to_list(distinct)
    values = [clean_text(distinct[code]).casefold() for code in order[:MAX_NUMERIC_CODES]]
    has_words = any(re.search(r"[^\W\d_]{2}", value) for value in values[:5])
    if len(distinct) > MAX_NUMERIC_CODES and not has_words:
        return None
    # A ColumnTransformer puts its step's name and two underscores before a column's.
    name = " ".join(split_name(clean_text(column.name).rpartition("__")[2]))
    return _match_name(name, len(distinct)) or _match_values(values[:12], len(distinct))


def find_protected_indicators(names: Iterable[str]) -> dict[str, str]:
    """Return the attribute of each one-hot column, as `q1_Black` is beside `q1_Asian`."""
    suffixes_by_prefix: dict[str, dict[str, str]] = {}
    for name in names:
        prefix, _, suffix = name.rpartition("_")
        if prefix:
            suffixes_by_prefix.setdefault(prefix, {})[name] = suffix.casefold()
    return {
        name: attribute
        for suffixes in suffixes_by_prefix.values()
        if (attribute := _match_values(list(suffixes.values()), len(suffixes)))
        for name in suffixes
    }


def _match_name(name: str, distinct_count: int) -> str | None:
    if _OTHER_SUBJECT.search(name):
        return None
    for attribute, pattern in _ATTRIBUTE_NAMES.items():
        if re.search(rf"\b({pattern})\d*\b", name):
            return attribute
    words = " ".join(_QUALIFIER.sub("", name).split())
    for attribute, pattern in _GROUP_NAMES.items():
        if distinct_count <= 4 and re.fullmatch(rf"({pattern})( ({pattern}))*", words):
            return attribute
    return None


def _match_values(values: list[str], distinct_count: int) -> str | None:
    if distinct_count > 10 * MAX_NUMERIC_CODES:
        return None
    values = [value for value in values if not _FILLER_VALUE.fullmatch(value)]
    matches = {
        attribute: {v: match[0] for v in values if (match := re.search(rf"\b({pattern})\b", v))}
        for attribute, pattern in _GROUP_NAMES.items()
    }
    value_to_group = {value: word for words in matches.values() for value, word in words.items()}
    if len(value_to_group) < max(2, len(values) / 3):
        return None
    is_ambiguous = all(map(_AMBIGUOUS_GROUP.fullmatch, value_to_group.values()))
    is_race_list = {"black", "white", "asian"} <= set(values)
    if is_ambiguous and not is_race_list and not all(map(_AMBIGUOUS_GROUP.fullmatch, values)):
        return None
    return max(matches, key=lambda attribute: len(matches[attribute]))
