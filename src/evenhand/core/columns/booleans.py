"""Recognise the spellings of yes and no, and the columns in which they are one value each."""

from collections.abc import Collection

import numpy as np

from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.nonresponse import is_non_response
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, clean_text, make_category_key

BooleanSpellings = tuple[str, str]  # (false, true)

_SPELLING_PAIRS = (("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"), ("false", "true"))
BOOLEAN_BY_KEY = {key: bool(index) for pair in _SPELLING_PAIRS for index, key in enumerate(pair)}
# A column of single letters is yes/no only if they form whole pairs: F, N and T are codes.
_LETTER_SETS = ({"n", "y"}, {"f", "t"}, {"n", "y", "f", "t"})
# Up to these limits, other values count as typos and not as a third category.
_MAX_ROWS_PER_TYPO = 4
_MAX_TYPO_FRACTION = 0.02


def parse_boolean(value: object) -> bool | None:
    """Return what `value` means in a yes/no column, or None if it is neither yes nor no."""
    return BOOLEAN_BY_KEY.get(make_category_key(value))


def format_boolean(boolean: bool, template: object) -> object:
    """Return `boolean` in the type, spelling and letter case of the yes/no value `template`."""
    if not isinstance(template, str):
        return type(template)(boolean)  # type: ignore[call-arg]
    text = clean_text(template)
    word = text.casefold().rstrip(".")
    spelling = next((pair for pair in _SPELLING_PAIRS if word in pair), ("0", "1"))[boolean]
    return spelling.upper() if text.isupper() else spelling.title() if text.istitle() else spelling


def find_boolean_spellings(
    categories: Categories, row_counts: np.ndarray | None = None
) -> BooleanSpellings | None:
    """Return the most frequent spellings of no and yes, or None if the column is not yes/no.

    Non-responses do not count. `row_counts` has one entry per value, and defaults to the counts
    of `categories`.
    """
    if row_counts is None:
        row_counts = categories.count_rows()
    if np.count_nonzero(row_counts) > 100 + _MAX_TYPO_FRACTION * row_counts.sum():
        return None
    spellings: dict[bool, str] = {}
    keys, typo_count = set(), 0
    for code in np.argsort(-row_counts, kind="stable")[: np.count_nonzero(row_counts)]:
        value = categories.values[code]
        if (boolean := parse_boolean(value)) is not None:
            spellings.setdefault(boolean, value)
            keys.add(make_category_key(value))
        elif value.casefold() not in MISSING_VALUE_MARKERS and not is_non_response(value):
            if row_counts[code] > _MAX_ROWS_PER_TYPO:
                return None
            typo_count += row_counts[code]
    if not keys or typo_count > _MAX_TYPO_FRACTION * row_counts.sum() or _are_letter_codes(keys):
        return None
    example = next(iter(spellings.values()))
    false_text, true_text = (
        spellings.get(boolean) or str(format_boolean(boolean, example)) for boolean in (False, True)
    )
    return false_text, true_text


def _are_letter_codes(keys: Collection[str]) -> bool:
    are_letters = all(len(key) == 1 and key.isalpha() for key in keys)
    return are_letters and len(keys) > 1 and keys not in _LETTER_SETS


def merge_boolean_spellings(
    categories: Categories, spellings: BooleanSpellings | None = None
) -> Categories:
    """Replace each spelling of no and yes by the one in `spellings`, and keep other values.

    Without `spellings`, use the column's most frequent ones if it is a yes/no column.
    """
    spellings = spellings or find_boolean_spellings(categories)
    if not spellings or set(categories.values).issubset(spellings):
        return categories
    renamed = [
        value if (boolean := parse_boolean(value)) is None else spellings[boolean]
        for value in categories.values
    ]
    values = sorted(set(renamed), key=make_category_key)
    code_by_value = {value: code for code, value in enumerate(values)}
    return categories.recode([code_by_value[value] for value in renamed], values)
