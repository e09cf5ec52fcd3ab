"""Validate and read the columns of a raw table to which `DataParameters` gives a role."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.booleans import find_boolean_spellings, merge_boolean_spellings
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.values import read_categories
from evenhand.core.data.groups import read_measurements, read_sensitive
from evenhand.core.data.labels import check_missing_labels, find_labelled_rows, read_labels
from evenhand.core.data.multiclass_labels import read_classes, read_known_classes
from evenhand.core.data.regression_labels import read_numeric_labels
from evenhand.core.data.schema import Note, NoteAction
from evenhand.core.data.weights import find_nonzero_weights, read_weights
from evenhand.core.exceptions import InputError
from evenhand.core.io.limits import check_size
from evenhand.core.parameters.data import DataParameters
from evenhand.core.utils.names import (
    check_distinct_names,
    index_by_name_key,
    match_names,
    select_column,
)
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key

WEIGHT_REASON = "weights the rows, not an input"
SCORE_REASON = "the existing model's output, which is corrected; not an input"


class LabelledRows(NamedTuple):
    """The rows of a raw table that have a label. For multiclass, `labels` index `classes`."""

    table: pd.DataFrame
    labels: np.ndarray
    sensitive: pd.DataFrame
    classes: list[Any] | None


@contextmanager
def prefix_test_table_errors() -> Iterator[None]:
    """Attribute an InputError raised in the block to the test table."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the test table: {error}") from None


def check_role_columns(table: pd.DataFrame, data: DataParameters) -> None:
    """Raise InputError if `data` names an absent column, or gives one conflicting roles."""
    check_size(*table.shape)
    check_distinct_names(table.columns)
    names = [*data.required_columns, *data.drop, *data.cut, *data.merge, *data.types, *data.keep]
    match_names(
        dict.fromkeys([*names, *data.score, *filter(None, (data.id, data.weight))]),
        table.columns.tolist(),
    )
    label_key, sensitive_keys = make_name_key(data.label), set(map(make_name_key, data.sensitive))
    required_keys = {label_key, *sensitive_keys}
    if label_key in sensitive_keys or label_key in map(make_name_key, data.drop):
        raise InputError(
            f"Column {data.label!r} is the label, so it cannot be sensitive or dropped."
        )
    if data.id and make_name_key(data.id) in required_keys:
        raise InputError(f"`data.id` names {data.id!r}, which is the label or a sensitive column.")
    other_roles = [*data.required_columns, *data.keep, *filter(None, [data.id])]
    if data.weight and make_name_key(data.weight) in map(make_name_key, other_roles):
        raise InputError(
            f"`data.weight` names {data.weight!r}, which is also the label, a sensitive column, "
            "`data.id` or in `data.keep`. Copy the column to give it both roles."
        )
    _check_score_roles(data, [*other_roles, *data.types, *filter(None, [data.weight])])
    if data.task == "regression" and get_label_edges(data):
        raise InputError(
            f"`data.cut` bins the label {data.label!r}, but regression predicts the number. Remove "
            "the cut, or predict the bins with `data.task=multiclass`."
        )
    excluded_keys = set(map(make_name_key, [*data.drop, data.id or data.label]))
    if invalid := [name for name in data.keep if make_name_key(name) in excluded_keys]:
        raise InputError(
            f"`data.keep` names {format_value_list(invalid)}, which `data.drop` or `data.id` "
            "leaves out."
        )
    if invalid := [name for name in data.cut if make_name_key(name) not in required_keys]:
        raise InputError(
            f"`data.cut` names {format_value_list(invalid)}, which is neither label nor sensitive."
        )
    if invalid := [name for name in data.merge if make_name_key(name) not in sensitive_keys]:
        raise InputError(
            f"`data.merge` names {format_value_list(invalid)}, which is not a sensitive column."
        )


def _check_score_roles(data: DataParameters, other_names: Sequence[str]) -> None:
    seen_keys = set(map(make_name_key, other_names))
    for name in data.score:
        if make_name_key(name) in seen_keys:
            raise InputError(
                f"`data.score` names {name!r} twice, or it is also the label, a sensitive column, "
                "`data.id`, `data.weight`, or in `data.keep` or `data.types`. A score is never an "
                "input, and has no other role."
            )
        seen_keys.add(make_name_key(name))


def get_label_edges(data: DataParameters) -> list[float] | None:
    """Return the bin edges of the label, or None if `data.cut` does not name it."""
    return index_by_name_key(data.cut).get(make_name_key(data.label))


def drop_zero_weight_rows(table: pd.DataFrame, data: DataParameters) -> pd.DataFrame:
    """Return `table` without the rows of weight zero, copying it only if there are any."""
    if data.weight is None:
        return table
    is_nonzero = find_nonzero_weights(select_column(_attach_format(table, data), data.weight))
    return table if is_nonzero.all() else table.iloc[is_nonzero]


def read_row_weights(table: pd.DataFrame, data: DataParameters) -> np.ndarray | None:
    """Return the weights of the rows that `read_labelled_rows` gave, if `data` names a column."""
    return None if data.weight is None else read_weights(select_column(table, data.weight))


def read_labelled_rows(
    table: pd.DataFrame,
    data: DataParameters,
    classes: list[Any] | None = None,
    *,
    require_all_values: bool = True,
) -> LabelledRows:
    """Return the rows of `table` that have a label, their labels and their sensitive columns.

    With `require_all_values`, every value that `data` names must occur in `table`. `classes` are
    those of the training table, if `table` is its multiclass test table.
    """
    if not len(table):
        raise InputError("The table has a header but no rows.")
    table = _attach_format(table, data)
    column, edges = select_column(table, data.label), get_label_edges(data)
    if data.task == "regression":
        labels = read_numeric_labels(column)
    elif data.task == "binary":
        labels = read_labels(column, data.favourable, edges, require_all_values=require_all_values)
        if require_all_values:
            check_missing_labels(column, labels)
    elif classes is None:
        labels, classes = read_classes(column, edges)
    else:
        labels = read_known_classes(column, edges, classes)
    is_labelled = find_labelled_rows(labels)
    if not is_labelled.any():
        raise InputError(f"The label column {data.label!r} has no usable value in any row.")
    table = table if is_labelled.all() else table.iloc[is_labelled]
    sensitive = read_sensitive(
        table,
        data.sensitive,
        data.cut,
        data.merge,
        categorical_columns=[name for name, kind in data.types.items() if kind == "category"],
        require_all_values=require_all_values,
    )
    return LabelledRows(table, labels[is_labelled], sensitive, classes)


def read_test_rows(
    test_table: pd.DataFrame, data: DataParameters, classes: list[Any] | None
) -> LabelledRows:
    """Return `read_labelled_rows` of a test table, which may lack values that `data` names."""
    with prefix_test_table_errors():
        labelled_rows = read_labelled_rows(test_table, data, classes, require_all_values=False)
        match_names([data.id] if data.id else [], test_table.columns.tolist())
    return labelled_rows


def read_original_values(
    table: pd.DataFrame, data: DataParameters
) -> dict[str, np.ndarray | Categories]:
    """Return the label and the cut or merged columns in full detail, for leakage detection."""
    cuts, merges = index_by_name_key(data.cut), index_by_name_key(data.merge)
    original_values: dict[str, np.ndarray | Categories] = {}
    for name in match_names([data.label, *data.cut, *data.merge], table.columns.tolist()):
        key, column = make_name_key(name), table[name]
        if data.task == "regression" and key == make_name_key(data.label):
            continue
        original_values[clean_text(name)] = (
            read_measurements(column, cuts[key], merges.get(key))
            if key in cuts
            else read_categories(column)
        )
    return original_values


def concat_sensitive(training: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Stack sensitive columns, in the category order and the spellings of `training`."""
    columns: dict[str, np.ndarray | Categories] = {}
    for index, name in enumerate(training):
        training_values = Categories.from_pandas(training.iloc[:, index])
        test_values = Categories.from_pandas(test.iloc[:, index])
        if spellings := find_boolean_spellings(training_values):
            test_values = merge_boolean_spellings(test_values, spellings)
        columns[name] = Categories.concat([training_values, test_values])
    return Features(columns).to_frame()


def make_role_notes(table: pd.DataFrame, data: DataParameters) -> dict[Hashable, Note]:
    """Return, by column label, a note for each column that `data` excludes from the features."""
    roles: list[tuple[str, NoteAction, str]] = [
        (name, "left out", "dropped on request") for name in data.drop
    ]
    if data.id:
        roles.append((data.id, "left out", "identifier"))
    if data.weight:
        roles.append((data.weight, "weight", WEIGHT_REASON))
    roles += [(name, "score", SCORE_REASON) for name in data.score]
    if not data.include_sensitive:
        roles += [
            (name, "sensitive", "defines the groups, not an input") for name in data.sensitive
        ]
    favourable = f"favourable: {format_value_list(data.favourable)}"
    roles.append((data.label, "label", favourable if data.favourable else data.task))
    column_labels = match_names([name for name, _, _ in roles], table.columns.tolist())
    return {
        label: Note(column=clean_text(label), action=action, reason=reason)
        for label, (_, action, reason) in zip(column_labels, roles, strict=True)
    }


def _attach_format(table: pd.DataFrame, data: DataParameters) -> pd.DataFrame:
    return ColumnFormat.from_attrs(table).with_options(data).attach_to_frame(table)
