"""Find the header: the first of a file's leading rows that holds the required columns."""

from collections.abc import Sequence
from typing import Any

from evenhand.core.exceptions import InputError
from evenhand.core.io.limits import check_size
from evenhand.core.utils.names import check_distinct_names, make_missing_columns_error
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key

MAX_HEADER_SEARCH_ROWS = 200


class UnknownFormatError(InputError):
    """The content suggests an unsupported format. The caller lists the supported ones."""


def count_values(row: Sequence[Any]) -> int:
    return sum(map(bool, map(clean_text, row)))


def find_headers(
    samples: dict[str, list[list[Any]]], required_columns: Sequence[str]
) -> dict[str, int]:
    """Return the header's index in each of `samples` that has one; raise InputError if none has."""
    keys, indices = set(map(make_name_key, required_columns)), {}
    for name, sample in samples.items():
        # With no required column, the header is the first row with mostly non-empty values.
        min_count = 0 if keys else 0.6 * max(map(count_values, sample), default=0)
        for index, row in enumerate(sample):
            if keys <= set(map(make_name_key, row)) and count_values(row) > min_count:
                indices[name] = index
                break
    if indices:
        return indices
    if not (rows := [row for sample in samples.values() for row in sample if count_values(row)]):
        raise InputError("The file is empty.")
    nearest = max(rows, key=lambda row: len(keys & set(map(make_name_key, row))))
    if keys.isdisjoint(map(make_name_key, nearest)):
        # `nearest` may be a data row with personal data, so the message omits its values.
        names = format_value_list(required_columns)
        raise UnknownFormatError(f"The table has no column {names}. Add a header.")
    raise make_missing_columns_error(
        required_columns, [name for name in map(clean_text, nearest) if name]
    )


def name_columns(header: Sequence[Any], body: Sequence[Sequence[Any]]) -> dict[int, str]:
    """Return names by index, omitting a column with neither a name nor a value in `body`."""
    names = {}
    for index, name in enumerate(map(clean_text, header)):
        if name or count_values([row[index] for row in body if index < len(row)]):
            names[index] = name or f"Unnamed: {index}"
    check_size(0, len(names))
    check_distinct_names(names.values())
    return names
