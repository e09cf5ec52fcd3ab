"""Write changed values back into a raw column, in that column's dtype and units."""

from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.booleans import format_boolean, parse_boolean
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.dates import format_date, to_datetime
from evenhand.core.columns.numbers import (
    DECIMAL_MARKS,
    format_number,
    parse_number,
    parse_number_candidates,
)
from evenhand.core.columns.values import ParseCandidates, QuantityType, factorize_column
from evenhand.core.data.column_schema import Column
from evenhand.core.utils.text import clean_text, make_category_key

EVIDENCE_ROW_COUNT = 1000  # The first rows usually show a column's decimal mark.


def find_changed_values(
    before: np.ndarray | Categories, after: np.ndarray | Categories
) -> np.ndarray:
    """Return the mask of rows that differ. Missing equals missing; spelling is ignored."""
    if isinstance(before, Categories) and isinstance(after, Categories):
        codes = Categories.concat([before, after]).codes
        return codes[: len(before)] != codes[len(before) :]
    old, new = np.asarray(before), np.asarray(after)
    return (old != new) & ~(np.isnan(old) & np.isnan(new))


def rewrite_column(
    column: pd.Series,
    before: np.ndarray | Categories,
    after: np.ndarray | Categories,
    schema_column: Column,
) -> pd.Series:
    """Return the raw `column` with the values of `after` where they differ from `before`."""
    row_indices = np.flatnonzero(find_changed_values(before, after))
    if not len(row_indices):
        return column
    if _is_plain_number(column, schema_column) and not isinstance(after, Categories):
        with np.errstate(invalid="ignore"):
            new_numbers = after[row_indices].astype(column.dtype)
        if column.dtype.kind == "f" or np.array_equal(new_numbers, after[row_indices]):
            numbers = column.to_numpy(copy=True)
            numbers[row_indices] = new_numbers
            return pd.Series(numbers, index=column.index)
    old_values = column.iloc[row_indices].to_numpy(dtype=object)
    if isinstance(after, Categories):
        new_values = _format_categories(column, after, schema_column)[after.codes[row_indices]]
    elif schema_column.kind == "date":
        column_format = _select_column_format(column, "date", schema_column.column_format)
        new_values = [
            None if np.isnan(value) else _format_date_value(value, old, column.dtype, column_format)
            for value, old in zip(after[row_indices].tolist(), old_values, strict=True)
        ]
    else:
        column_format = _select_column_format(column, "number", schema_column.column_format)
        new_values = [
            None
            if np.isnan(value)
            else _format_value_in_unit(value, old, column.dtype, column_format, schema_column)
            for value, old in zip(after[row_indices].tolist(), old_values, strict=True)
        ]
    is_boolean = schema_column.boolean_spellings or schema_column.unit == units.BOOLEAN
    replacements = np.empty(len(row_indices), object)
    for index, (new, old) in enumerate(zip(new_values, old_values, strict=True)):
        if is_boolean and (truth := parse_boolean(new)) is not None:
            new = format_boolean(truth, old) if parse_boolean(old) is not None else new
        replacements[index] = new
    if isinstance(column.dtype, pd.StringDtype):  # Its unchanged values need no conversion.
        strings = column.array.copy()
        strings[row_indices] = pd.array(replacements, column.dtype)
        return pd.Series(strings, index=column.index)
    values = column.to_numpy(dtype=object, copy=True)
    values[row_indices] = replacements
    return _cast_to_dtype(pd.Series(values, index=column.index, dtype=object), column.dtype)


def _is_plain_number(column: pd.Series, schema_column: Column) -> bool:
    """Return whether `column` is a NumPy array of the parsed values, which needs no formatting."""
    is_numpy = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
    return is_numpy and schema_column.kind == "number" and schema_column.unit != units.BOOLEAN


def _format_categories(column: pd.Series, after: Categories, schema_column: Column) -> np.ndarray:
    """Return a raw value per category of `after`, then None, spelt as in `column` if present."""
    dtype = column.dtype
    existing_values = (
        dtype.categories if isinstance(dtype, pd.CategoricalDtype) else factorize_column(column)[1]
    )
    raw_value_by_key = {
        make_category_key(value): value for value in reversed(list(existing_values))
    }
    if schema_column.boolean_spellings and (
        examples := [value for value in existing_values if parse_boolean(value) is not None]
    ):
        for truth, spelling in zip((False, True), schema_column.boolean_spellings, strict=True):
            raw_value_by_key[make_category_key(spelling)] = format_boolean(truth, examples[0])
    is_numeric = len(existing_values) > 0 and all(
        isinstance(c, int | float | np.number) for c in existing_values
    )
    values = np.full(len(after.values) + 1, None, dtype=object)
    for code, (key, text) in enumerate(zip(after.keys, after.values, strict=True)):
        number = parse_number_candidates(key)[0] if is_numeric else np.nan
        fallback = text if np.isnan(number) else int(number) if number.is_integer() else number
        values[code] = raw_value_by_key.get(key, fallback)
    return values


def _select_column_format(
    column: pd.Series, kind: QuantityType, training_format: ColumnFormat
) -> ColumnFormat:
    """Return the format in which new values match `column` and are parsed back unchanged."""
    if column.dtype.kind != "O":
        return ColumnFormat()
    column_format = ColumnFormat.from_attrs(column)
    for rows in (column.iloc[:EVIDENCE_ROW_COUNT], column) if kind == "number" else (column,):
        candidates = ParseCandidates.from_values(factorize_column(rows)[1], kind)
        observed = column_format.with_evidence(candidates).get_convention_index(kind)
        if observed is not None:
            break
    expected = column_format.resolve_convention(kind, training_format).index
    if kind == "number":
        return ColumnFormat(
            decimal=DECIMAL_MARKS[(expected or 0) if observed is None else observed]
        )
    # `format_number` is never ambiguous, but a date in the table's own order can be misread.
    indices = {observed, expected} - {None}
    return ColumnFormat(day_first=bool(indices.pop()) if len(indices) == 1 else None)


def _format_value_in_unit(
    value: float, old: object, dtype: Any, column_format: ColumnFormat, schema_column: Column
) -> object:
    if isinstance(old, str):
        point, comma, sign = parse_number(clean_text(old))
        old_value = np.fmax(point, comma)
        if sign == units.PERCENT and units.is_divided_by_100(old_value, schema_column.unit):
            value = float(f"{100 * value:.15g}")
        elif np.isnan(old_value) and schema_column.unit == units.PERCENT:
            old = "0%"
    return _format_number_value(value, old, dtype, column_format)


def _format_number_value(
    value: float, old: object, dtype: Any, column_format: ColumnFormat
) -> object:
    if dtype.kind == "m":
        return pd.Timedelta(days=value).round("ms")
    if isinstance(old, str) or isinstance(dtype, pd.StringDtype):
        return format_number(value, column_format.decimal or ".", template=clean_text(old))
    return int(value) if value.is_integer() and not isinstance(old, float) else value


def _format_date_value(
    value: float, old: object, dtype: Any, column_format: ColumnFormat
) -> object:
    if isinstance(old, date) or dtype.kind == "M":
        timestamp = pd.Timestamp(to_datetime(value))
        if type(old) is date and value.is_integer():
            return timestamp.date()
        timezone = getattr(dtype, "tz", None) or getattr(old, "tzinfo", None)
        return timestamp if timezone is None else timestamp.tz_localize("UTC").tz_convert(timezone)
    text = format_date(value, column_format.day_first, template=clean_text(old))
    if isinstance(old, str) or np.isnan(number := parse_number_candidates(text)[0]):
        return text
    return _format_number_value(number, old, dtype, column_format)  # A serial or YYYYMMDD date.


def _cast_to_dtype(values: pd.Series, dtype: Any) -> pd.Series:
    """Return `values` in `dtype`, or in a wider one if they do not fit, as 2.5 in integers."""
    if isinstance(dtype, pd.CategoricalDtype):
        new_categories = [
            value for value in values.dropna().unique() if value not in dtype.categories
        ]
        return values.astype(
            pd.CategoricalDtype([*dtype.categories, *new_categories], dtype.ordered)
        )
    with suppress(TypeError, ValueError, OverflowError):
        cast = values.astype(dtype)
        is_present = values.notna().to_numpy()
        has_same_mask = (cast.notna().to_numpy() == is_present).all()
        if has_same_mask and (
            dtype.kind not in "iub" or (cast[is_present] == values[is_present]).all()
        ):
            return cast
    return values.infer_objects()
