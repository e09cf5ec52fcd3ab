"""Read an outcome column as favourable (1), unfavourable (0) or missing (-1)."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from evenhand.core.columns.booleans import BooleanSpellings, find_boolean_spellings, parse_boolean
from evenhand.core.columns.values import read_categories
from evenhand.core.data.bins import bin_numeric_column, is_numeric, make_value_key
from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import select_frequencies
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import (
    MISSING_VALUE_MARKERS,
    clean_text,
    format_suggestion,
    format_value_list,
)

# "None" can be an outcome, as in a column of sanctions.
MISSING_LABEL_MARKERS = MISSING_VALUE_MARKERS - {"none", "nil"}
# A rarer value may be a remark about one person.
MIN_DISCLOSURE_COUNT = 5
RARE_VALUES = "(rare values)"
# An error about a label with more values than this includes TASK_ADVICE.
MAX_BINARY_VALUE_COUNT = 4
TASK_ADVICE = (
    "If the values themselves are the outcome, use `data.task=multiclass` or "
    "`data.task=regression`, without a favourable value."
)


def describe_label(name: Hashable | None, role: str = "label") -> str:
    """Return the subject of a message about the outcome column `name`."""
    return f"The {role}" if name is None else f"The {role} column {clean_text(name)!r}"


def find_labelled_rows(labels: np.ndarray) -> np.ndarray:
    """Return the mask of the rows with a label. A missing class is -1; a missing number, NaN."""
    return ~np.isnan(labels) if labels.dtype.kind == "f" else labels >= 0


def read_labels(
    column: pd.Series,
    favourable: object,
    cut: Sequence[float] | None = None,
    *,
    require_all_values: bool = True,
) -> np.ndarray:
    """Return the int8 label of each row of `column`, after binning it at `cut` if given.

    `favourable` is one value or a collection. With `require_all_values` each must occur in
    `column`; otherwise at least one must.
    """
    outcomes = bin_numeric_column(column, cut) if cut else read_categories(column)
    keys = [make_value_key(value) for value in outcomes.values]
    favourable_values = (
        list(favourable) if isinstance(favourable, list | tuple | set) else [favourable]
    )
    present_keys = {key for key, count in zip(keys, outcomes.count_rows(), strict=True) if count}
    spellings = None if cut else find_boolean_spellings(outcomes)
    favourable_by_key = {
        _resolve_favourable_key(value, present_keys, spellings): value
        for value in favourable_values
    }
    absent = [value for key, value in favourable_by_key.items() if key not in present_keys]
    has_numeric_values = is_numeric(outcomes)
    if absent and (require_all_values or len(absent) == len(favourable_by_key)):
        counts = outcomes.count_rows()
        order = np.argsort(-counts, kind="stable")
        frequent_values = [
            outcomes.values[code] for code in order if counts[code] >= MIN_DISCLOSURE_COUNT
        ]
        details = (
            [f"The values found are {format_value_list(frequent_values)}."]
            if frequent_values
            else []
        )
        if rare_count := len(present_keys) - len(frequent_values):
            details.append(f"{rare_count:,} value(s) occur in too few rows to be shown.")
        if has_numeric_values and len(present_keys) > 10:
            details.append("To bin a number, use `data.cut`.")
        if len(present_keys) > MAX_BINARY_VALUE_COUNT:
            details.append(TASK_ADVICE)
        raise InputError(
            f"The favourable value {format_value_list(absent)} never occurs in column "
            f"{clean_text(column.name)!r}.{format_suggestion(absent[0], frequent_values)} "
            + (" ".join(details) or "It is empty.")
        )
    if not spellings:
        _check_other_spellings(column, favourable_by_key.keys(), present_keys)
    missing_markers = MISSING_VALUE_MARKERS if has_numeric_values else MISSING_LABEL_MARKERS
    labels = [
        1 if key in favourable_by_key else -1 if value.casefold() in missing_markers else 0
        for key, value in zip(keys, outcomes.values, strict=True)
    ]
    return np.array([*labels, -1], dtype=np.int8)[outcomes.codes]


def check_missing_labels(column: pd.Series, labels: np.ndarray) -> None:
    """Raise InputError if every label is favourable or missing: missing may mean unfavourable."""
    if (missing_count := int(np.sum(labels < 0))) and not (labels == 0).any():
        raise InputError(
            f"Column {clean_text(column.name)!r} has only one class: it is blank in "
            f"{missing_count:,} row(s), and favourable in every other. If a blank means no, write "
            "that in those rows; otherwise check the favourable value."
        )


def count_unfavourable(
    column: pd.Series,
    labels: np.ndarray,
    cut: Sequence[float] | None = None,
    entities: np.ndarray | None = None,
) -> dict[str, int]:
    """Return the row count of each unfavourable value, most frequent first.

    Values held by fewer than five people are pooled. `entities` has one code per row of `column`.
    """
    outcomes = bin_numeric_column(column, cut) if cut else read_categories(column)
    codes = np.where(labels == 0, outcomes.codes, -1)
    counts = count_entities(codes, select_frequencies(entities), len(outcomes.values))
    is_frequent = count_entities(codes, entities, len(outcomes.values)) >= MIN_DISCLOSURE_COUNT
    count_by_value = {
        outcomes.values[i]: int(counts[i])
        for i in np.argsort(-counts, kind="stable")
        if is_frequent[i]
    }
    rare_count = int(counts[~is_frequent].sum())
    return count_by_value | ({RARE_VALUES: rare_count} if rare_count else {})


def _resolve_favourable_key(
    value: object, present_keys: set[str], spellings: BooleanSpellings | None
) -> str:
    """Return the key under which the favourable `value` occurs in the column."""
    key, truth = make_value_key(value), parse_boolean(value)
    if truth is None or key in present_keys:
        return key
    if spellings:
        return make_value_key(spellings[truth])
    # YAML reads an unquoted yes or no as a boolean.
    word = {"True": "yes", "False": "no"}.get(clean_text(value))
    return word if word is not None and word in present_keys else key


def _check_other_spellings(
    column: pd.Series, favourable_keys: Collection[str], present_keys: set[str]
) -> None:
    """Raise InputError for `Y` beside a favourable `yes` in a non-boolean column.

    There `Y` may be a code with another meaning.
    """
    booleans = {key: truth for key in favourable_keys if (truth := parse_boolean(key)) is not None}
    for key, truth in booleans.items():
        for other in sorted(present_keys.difference(favourable_keys)):
            if parse_boolean(other) == truth and max(len(key), len(other)) > 1:
                raise InputError(
                    f"Column {clean_text(column.name)!r} holds {other!r} beside the favourable "
                    f"value {key!r}, and values other than yes and no, so they may differ. If both "
                    "are favourable, name each with `data.favourable`; otherwise rename one."
                )
