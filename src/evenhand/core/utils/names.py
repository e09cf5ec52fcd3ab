"""Match column names, ignoring case, extra whitespace and order."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import pandas as pd

from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text, format_suggestion, format_value_list, make_name_key


def match_names(required_names: Collection[Hashable], actual_names: Sequence[Any]) -> list[Any]:
    """Return the one name in `actual_names` that matches each of `required_names`."""
    by_key: dict[str, list[Any]] = {}
    for name in actual_names:
        by_key.setdefault(make_name_key(name), []).append(name)
    matches = [by_key.get(make_name_key(name), []) for name in required_names]
    if not all(matches):
        raise make_missing_columns_error(required_names, actual_names)
    for matching_names in matches:
        if len(matching_names) > 1:
            check_distinct_names(matching_names)
    return [matching_names[0] for matching_names in matches]


def make_missing_columns_error(
    required_names: Collection[Hashable], actual_names: Sequence[Any]
) -> InputError:
    required_keys, actual_keys = (
        set(map(make_name_key, required_names)),
        set(map(make_name_key, actual_names)),
    )
    missing = [name for name in required_names if make_name_key(name) not in actual_keys]
    suggestion = format_suggestion(
        missing[0], [name for name in actual_names if make_name_key(name) not in required_keys]
    )
    return InputError(
        f"The table has no column {format_value_list(missing)}.{suggestion} "
        f"Its columns are {format_value_list(actual_names, 30)}."
    )


def check_distinct_names(names: Iterable[Hashable]) -> None:
    """Raise InputError if two of `names` have the same key."""
    seen_keys: set[str] = set()
    for name in names:
        if make_name_key(name) in seen_keys:
            raise InputError(
                f"Duplicate header: more than one column is named {clean_text(name)!r} "
                "(ignoring case and extra whitespace). Rename or remove one."
            )
        seen_keys.add(make_name_key(name))


def select_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    return frame[match_names([name], frame.columns.tolist())[0]]


def split_name(name: Hashable) -> list[str]:
    """Return the lower-case words of a column name: `customerID` gives `customer` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", clean_text(name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def index_by_name_key(settings: dict[Any, Any] | None) -> dict[str, Any]:
    """Return the per-column `settings` with `make_name_key` of each name as the key."""
    return {make_name_key(name): value for name, value in (settings or {}).items()}
