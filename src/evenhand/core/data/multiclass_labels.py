"""Read an outcome column as class indices, with -1 where the label is missing."""

import warnings
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.columns.values import read_categories
from evenhand.core.data.bins import bin_numeric_column, is_numeric
from evenhand.core.data.classes import convert_class_values
from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import count_table_rows
from evenhand.core.data.labels import (
    MIN_DISCLOSURE_COUNT,
    MISSING_LABEL_MARKERS,
    describe_label,
)
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, format_value_list, make_category_key

MAX_CLASS_COUNT = 50
# A number below this is a class code, which identifies nobody however rare it is.
MAX_CLASS_CODE = 1000
# With more of the rows in withheld classes, the column is free text or a measurement.
MAX_WITHHELD_FRACTION = 0.1


def read_classes(column: pd.Series, edges: Sequence[float] | None) -> tuple[np.ndarray, list[Any]]:
    """Return each row's class index and the classes: the bins of `edges`, or the sorted values."""
    outcomes = bin_numeric_column(column, edges) if edges else read_categories(column)
    markers = MISSING_VALUE_MARKERS if is_numeric(outcomes) else MISSING_LABEL_MARKERS
    is_class = np.array([value.casefold() not in markers for value in outcomes.values], bool)
    codes, names = keep_classes(
        outcomes.codes, outcomes.values, is_class & (outcomes.count_rows() > 0)
    )
    if edges:
        return codes, names
    classes, new_codes = np.unique(
        np.array(convert_class_values(names), object), return_inverse=True
    )
    return np.append(new_codes, -1)[codes], classes.tolist()


def keep_classes(
    codes: np.ndarray, classes: Sequence[Any], is_kept: np.ndarray
) -> tuple[np.ndarray, list[Any]]:
    """Return `codes` as indices into the kept classes, with -1 for the others, and the classes."""
    new_codes = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    return np.append(new_codes, -1)[codes], list(compress(classes, is_kept))


def select_classes(
    codes: np.ndarray,
    classes: Sequence[Any],
    entities: np.ndarray | None,
    subject: str,
    *,
    is_public: bool = False,
) -> tuple[np.ndarray, list[Any]]:
    """Return the int8 labels and the classes that a model may store, after validating them.

    A value that fewer than five people have may be a remark about one of them, so its rows get
    the label -1. `is_public` exempts names that come from bin edges or from an existing model.
    `subject` names the column in messages.
    """
    is_rare = count_entities(codes, entities, len(classes)) < MIN_DISCLOSURE_COUNT
    is_withheld = is_rare & [not (is_public or _is_class_code(value)) for value in classes]
    withheld_row_count = count_table_rows(is_withheld[codes], entities)
    row_count = count_table_rows(np.ones(len(codes), bool), entities)
    kept_count = int(np.count_nonzero(~is_withheld))
    if kept_count > MAX_CLASS_COUNT or withheld_row_count > MAX_WITHHELD_FRACTION * row_count:
        raise _make_class_count_error(subject, classes, int(is_rare.sum()))
    if kept_count < 2:
        raise InputError(
            f"{subject} has only one class, or none, in at least {MIN_DISCLOSURE_COUNT} people. "
            "At least two are needed."
        )
    if withheld_row_count:
        warnings.warn(
            f"{subject} has {is_withheld.sum():,} value(s) in fewer than {MIN_DISCLOSURE_COUNT} "
            f"people each. They are not classes, and their {withheld_row_count:,} row(s) are left "
            "out. To use those rows, merge their values into a class.",
            EvenhandWarning,
            stacklevel=2,
        )
    if rare_classes := list(compress(classes, is_rare & ~is_withheld)):
        warnings.warn(
            f"{subject} has fewer than {MIN_DISCLOSURE_COUNT} people in class "
            f"{format_value_list(rare_classes)}, which is too few to learn or to evaluate.",
            EvenhandWarning,
            stacklevel=2,
        )
    labels, kept_classes = keep_classes(codes, classes, ~is_withheld)
    return labels.astype(np.int8), kept_classes


def read_known_classes(
    column: pd.Series, edges: Sequence[float] | None, classes: Sequence[Any]
) -> np.ndarray:
    """Return each row's index among the training table's `classes`, or -1 for a rare other one."""
    codes, values = read_classes(column, edges)
    index_by_key = {make_category_key(value): index for index, value in enumerate(classes)}
    indices = np.array([index_by_key.get(make_category_key(value), -1) for value in values], int)
    is_unseen = (indices < 0) & (count_entities(codes, None, len(values)) >= MIN_DISCLOSURE_COUNT)
    if is_unseen.any():
        unseen = format_value_list(compress(values, is_unseen))
        raise InputError(
            f"{describe_label(column.name)} has class {unseen}, but the classes of the training "
            f"table are {format_value_list(classes)}."
        )
    return np.append(indices, -1).astype(np.int8)[codes]


def _is_class_code(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < MAX_CLASS_CODE and value == int(value)


def _make_class_count_error(subject: str, classes: Sequence[Any], rare_count: int) -> InputError:
    counts = (
        f"it has {len(classes):,} distinct values, {rare_count:,} of them in fewer than "
        f"{MIN_DISCLOSURE_COUNT} people, and at most {MAX_CLASS_COUNT} classes are supported"
    )
    texts = pd.Series(classes[:1000], dtype=object)
    if is_numeric(read_categories(texts)):
        return InputError(
            f"{subject} is continuous, not a set of classes: {counts}. Predict the number with "
            "`data.task=regression`, or bin it with `data.cut`."
        )
    return InputError(f"{subject} has too many classes: {counts}. Merge its values into fewer.")
