"""Read a raw column of any dtype. Each distinct value is read once, however often it occurs."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.booleans import merge_boolean_spellings
from evenhand.core.columns.dates import SECONDS_PER_DAY, parse_date
from evenhand.core.columns.numbers import parse_number, parse_unitless_numbers
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, clean_text, make_category_key

QuantityType = Literal["number", "date"]

# Up to this many rows, a Python loop is faster than the fixed cost of a vectorised call.
_MAX_PYTHON_LOOP_ROWS = 64
_NON_INTEGER_TYPES = (float, np.floating, Decimal)
_ZERO_DATE = re.compile(r"0[-0/.: ]*")  # Databases write 0000-00-00 for a missing date.
_ZERO_FRACTION = re.compile(r"(-?\d+)[.,]00?")


def factorize_column(column: pd.Series) -> tuple[np.ndarray, Any]:
    """Return the codes, with -1 for a missing value, and the distinct values that they index."""
    try:
        if len(column) > _MAX_PYTHON_LOOP_ROWS:
            return pd.factorize(column)
        code_by_value: dict[Any, int] = {}
        codes = [
            code_by_value.setdefault(value, len(code_by_value))
            if type(value) is str or pd.isna(value) is not True
            else -1
            for value in to_list(column)
        ]
    except (TypeError, pa.ArrowNotImplementedError):
        raise InputError(
            f"Column {clean_text(column.name)!r} holds lists or other nested values. "
            "Each value must be a string, a number or a date."
        ) from None
    return np.array(codes, dtype=np.intp), list(code_by_value)


def to_list(column: pd.Series | pd.Index | list[Any]) -> list[Any]:
    """Return the values of `column`, or of a result of `factorize_column`."""
    if isinstance(column, list):
        return column
    array = column.array
    if isinstance(array, pd.arrays.ArrowStringArray):
        return array.__arrow_array__().to_pylist()  # Several times faster than `tolist`.
    return column.tolist()


@dataclass(eq=False)
class DistinctValues:
    """The distinct values of `column`, factorised and parsed once for all their readers."""

    column: pd.Series
    _candidates: "dict[QuantityType, ParseCandidates]" = field(default_factory=dict)

    @cached_property
    def factorized(self) -> tuple[np.ndarray, Any]:
        return factorize_column(self.column)

    def parse(self, quantity_type: QuantityType) -> "ParseCandidates":
        if quantity_type not in self._candidates:
            candidates = ParseCandidates.from_values(self.factorized[1], quantity_type)
            self._candidates[quantity_type] = candidates
        return self._candidates[quantity_type]


def read_categories(
    column: pd.Series, distinct: DistinctValues | None = None, *, merge_booleans: bool = True
) -> Categories:
    """Return `column` as categories sorted by key, each in its most frequent spelling.

    With `merge_booleans`, `Y`, `yes` and `1` are one value if the whole column is yes/no.
    """
    codes, raw_values = distinct.factorized if distinct else factorize_column(column)
    texts = [_normalise_spelling(value) for value in to_list(raw_values)]
    keys = [make_category_key(text) for text in texts]
    key_text_pairs = list(zip(keys, texts, strict=True))
    if len(set(keys)) < len(keys):
        row_counts: dict[tuple[str, str], int] = dict.fromkeys(sorted(key_text_pairs), 0)
        for pair, count in zip(key_text_pairs, Categories(codes, texts).count_rows(), strict=True):
            row_counts[pair] += count
        key_text_pairs = sorted(row_counts, key=row_counts.__getitem__)
    most_frequent = sorted(pair for pair in dict(key_text_pairs).items() if pair[0])
    code_by_key = {key: code for code, (key, _) in enumerate(most_frequent)}
    values = [text for _, text in most_frequent]
    categories = Categories(codes, texts).recode([code_by_key.get(key, -1) for key in keys], values)
    return merge_boolean_spellings(categories) if merge_booleans else categories


def _normalise_spelling(value: object) -> str:
    text = clean_text(value)
    match = _ZERO_FRACTION.fullmatch(text)
    return match[1] if match else text


def read_typed_column(column: pd.Series, quantity_type: QuantityType) -> np.ndarray | None:
    """Return `column` as floats if its dtype is of `quantity_type`. Durations are in days."""
    dtype = column.dtype
    if quantity_type == "number" and dtype.kind in "fiub":
        if isinstance(dtype, np.dtype):
            return np.array(column.values, dtype=np.float64)
        return column.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
    if (quantity_type, dtype.kind) == ("number", "m"):
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan) / SECONDS_PER_DAY
    if (quantity_type, dtype.kind) == ("date", "M"):
        timestamps = (
            pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        )
        return (timestamps - np.datetime64(0, "us")) / np.timedelta64(1, "s") / SECONDS_PER_DAY
    return None


@dataclass(frozen=True, eq=False)
class ParseCandidates:
    """Distinct `raw_values` parsed under two conventions.

    `values` has shape (raw values, 2), with NaN where a convention cannot parse the value.
    """

    quantity_type: QuantityType
    raw_values: Any
    values: np.ndarray
    is_missing: np.ndarray
    indices_by_unit: dict[str, list[int]] = field(default_factory=dict)  # indices of `raw_values`

    @classmethod
    def from_values(cls, raw_values: Any, quantity_type: QuantityType) -> "ParseCandidates":
        values = np.full((len(raw_values), 2), np.nan)
        is_missing = np.zeros(len(raw_values), dtype=bool)
        pending_indices: Any = range(len(raw_values))
        pending_values = raw_values
        if quantity_type == "number" and isinstance(
            getattr(raw_values, "dtype", None), pd.StringDtype
        ):
            texts = pa.table({"text": pa.array(raw_values)})["text"].combine_chunks()
            values = parse_unitless_numbers(texts)
            pending_indices = np.flatnonzero(np.isnan(values[:, 0]) & np.isnan(values[:, 1]))
            pending_values = texts.take(pending_indices).to_pylist()
        indices_by_unit: dict[str, list[int]] = {}
        for index, value in zip(pending_indices, pending_values, strict=True):
            if quantity_type == "number" and isinstance(value, _NON_INTEGER_TYPES):
                values[index] = float(value)
            elif (text := clean_text(value)).casefold() in MISSING_VALUE_MARKERS:
                is_missing[index] = True
            elif quantity_type == "number":
                point, comma, unit = parse_number(text)
                values[index] = point, comma
                if unit:
                    indices_by_unit.setdefault(unit, []).append(index)
            elif _ZERO_DATE.fullmatch(text):
                is_missing[index] = True
            else:
                values[index] = parse_date(text)
        return cls(quantity_type, raw_values, values, is_missing, indices_by_unit)

    @property
    def is_unparsable(self) -> np.ndarray:
        return np.isnan(self.unambiguous_values) & ~self.is_missing

    @property
    def is_ambiguous(self) -> np.ndarray:
        first, second = self.values[:, 0], self.values[:, 1]
        return (first < second) | (first > second)

    @cached_property
    def unambiguous_values(self) -> np.ndarray:
        """The parsed values, valid only where `is_ambiguous` is false."""
        return np.fmax(self.values[:, 0], self.values[:, 1])

    @property
    def evidence_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """For each convention, the mask of the values that only it can parse."""
        first, second = np.isnan(self.values).T
        return second > first, first > second

    @property
    def required_conventions(self) -> set[int]:
        """The conventions that some value requires, as `2,5` requires the decimal comma."""
        return {index for index, mask in enumerate(self.evidence_masks) if mask.any()}

    def resolve_values(self, convention: int) -> np.ndarray:
        """Return the values, with the ambiguous ones parsed under the index `convention`."""
        selected = self.values[:, convention]
        return np.where(np.isnan(selected), self.unambiguous_values, selected)

    def make_parse_error(self, name: object) -> InputError:
        """Return the error for column `name`, in which no value can be parsed."""
        return InputError(
            f"Column {clean_text(name)!r} must hold {self.quantity_type}s, but holds none, and "
            f"{np.count_nonzero(self.is_unparsable):,} other distinct value(s). Write them as "
            f"{'plain numbers' if self.quantity_type == 'number' else '2024-01-31'}."
        )
