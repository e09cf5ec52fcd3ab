"""Decide which raw columns become features: no identifier, and no protected attribute."""

from collections.abc import Collection, Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from evenhand.core.data.column_schema import Column
from evenhand.core.data.inference import is_predictive_counter, profile_column
from evenhand.core.data.protected import (
    SAMPLE_ROWS,
    find_protected_attribute,
    find_protected_indicators,
)
from evenhand.core.data.schema import Note, Schema, infer_feature, resolve_stated_types
from evenhand.core.parameters.data import ColumnType
from evenhand.core.utils.text import clean_text
from evenhand.core.utils.threads import map_threads

MIN_THREADED_ROWS = 50_000  # With fewer, a column's time is spent in the interpreter.


def select_features(
    table: pd.DataFrame,
    row_indices: np.ndarray,
    labels: np.ndarray | None,
    identifier_columns: Collection[Hashable],
    types: Mapping[str, ColumnType],
    kept_columns: Collection[Hashable],
) -> Schema:
    """Infer the schema from the rows of `table` at `row_indices`, whose labels are `labels`.

    `identifier_columns` are left out, unless they are in `kept_columns`, which are always used.
    """
    stated_types = resolve_stated_types(table, types)

    def select_feature(item: tuple[Hashable, pd.Series]) -> tuple[Column, Note]:
        name, values = item[0], item[1].iloc[row_indices]
        column, note = infer_feature(values, stated_types[name])
        if name in kept_columns:
            if note.action == "left out":
                column, note = infer_feature(values, profile_column(values).kind)
        elif name in identifier_columns:
            note = Note(column=column.name, action="left out", reason="identifier")
        elif (
            note.reason == "identifier"
            and labels is not None
            and any(is_predictive_counter(values, target) for target in _list_targets(labels))
        ):
            column, note = infer_feature(values, "number")
        return column, note

    thread_count = None if len(row_indices) >= MIN_THREADED_ROWS else 1
    return Schema.from_inferred(map_threads(select_feature, list(table.items()), thread_count))


def _list_targets(labels: np.ndarray) -> Iterable[np.ndarray]:
    """Return the ranks of a numeric label, or an indicator of each class."""
    if labels.dtype.kind == "f":
        return [pd.Series(labels).rank().to_numpy()]
    return ((labels == index).astype(np.int8) for index in np.unique(labels))


def exclude_protected_columns(
    schema: Schema, table: pd.DataFrame, row_indices: np.ndarray, kept_columns: Collection[Hashable]
) -> Schema:
    """Return `schema` without the features that hold a protected attribute and are not kept."""
    feature_names, notes = set(schema.names), []
    indicators = find_protected_indicators(schema.names)
    sample_indices = row_indices[:: 1 + len(row_indices) // SAMPLE_ROWS]
    for name, column in table.items():
        if clean_text(name) not in feature_names or name in kept_columns:
            continue
        if clean_text(name) in indicators and column.iloc[row_indices].nunique() <= 2:
            attribute: str | None = indicators[clean_text(name)]
        else:
            attribute = find_protected_attribute(column.iloc[sample_indices])
        if attribute:
            reason = f"holds {attribute}, a protected attribute; `keep` makes it an input"
            notes.append(Note(column=clean_text(name), action="left out", reason=reason))
    return schema.annotate(notes)
