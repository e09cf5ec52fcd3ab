"""Parse a table by a schema's columns, batch by batch, and validate all batches together."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.booleans import merge_boolean_spellings
from evenhand.core.columns.column_format import ColumnFormat, find_evidence
from evenhand.core.columns.flags import FlagCounts
from evenhand.core.columns.quantities import (
    ParsedQuantities,
    check_ambiguous_values,
    check_quantities,
    parse_quantities,
)
from evenhand.core.columns.values import QuantityType, read_categories
from evenhand.core.data.column_schema import Column
from evenhand.core.data.missingness import compute_expected_missing_count, find_missing_values
from evenhand.core.data.ranges import TrainingRange, compute_trimmed_range
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import clean_text
from evenhand.core.utils.threads import map_threads

INCOMPLETE_ROWS = (None, "incomplete")
_ALL_ROWS = (None, "all")
_RANGE_CHECKED_ROWS = (None, "range checked")
_MIN_THREADED_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A parsed batch. `is_incomplete` marks rows with most features missing or far out of range."""

    features: Features
    is_incomplete: np.ndarray
    flag_counts: FlagCounts


@dataclass(frozen=True, eq=False)
class TableParser:
    """A parser of `columns`, with the training statistics against which a table is checked.

    `expected_missing_count=None` takes that count from each table itself, as for training.
    `required_columns` are the number and date columns that had no missing value in training.
    `bounds` has the trimmed training range of each number and date column.
    """

    columns: Sequence[Column]
    expected_missing_count: int | None = None
    required_columns: Collection[str] = ()
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def from_features(cls, columns: Sequence[Column], training_features: Features) -> Self:
        """Return the parser for a table that follows `training_features`, such as a test table."""
        required_columns, bounds, missing_masks = set(), {}, []
        for name, values in training_features.columns.items():
            missing_masks.append(is_missing := find_missing_values(values))
            if isinstance(values, Categories) or is_missing.all():
                continue
            row_count = EncodingParameters().min_cell_rows
            bounds[name] = compute_trimmed_range(np.sort(values[~is_missing]), row_count)
            if not is_missing.any():
                required_columns.add(name)
        return cls(columns, compute_expected_missing_count(missing_masks), required_columns, bounds)

    def read(self, table: pd.DataFrame, *, check_ranges: bool = True) -> ParsedTable:
        """Parse and check an entire table."""
        parsed = self.parse(table, check_ranges=check_ranges, is_entire_table=True)
        self.check(parsed.flag_counts, ColumnFormat.from_attrs(table))
        return parsed

    def parse(
        self, table: pd.DataFrame, *, check_ranges: bool = True, is_entire_table: bool = False
    ) -> ParsedTable:
        """Parse one batch, raising only for absent columns and nested values."""
        column_labels = match_names(
            [column.name for column in self.columns], table.columns.tolist()
        )
        column_format = ColumnFormat.from_attrs(table)
        features: dict[str, np.ndarray | Categories] = {}
        quantities: dict[str, ParsedQuantities] = {}
        jobs = [(c, table[label]) for c, label in zip(self.columns, column_labels, strict=True)]
        map_jobs: Any = map_threads if len(table) >= _MIN_THREADED_ROWS else map
        for column, parsed in zip(
            self.columns,
            map_jobs(lambda job: _parse_column(job[0], job[1], column_format), jobs),
            strict=True,
        ):
            if isinstance(parsed, Categories):
                features[column.name] = parsed
            else:
                features[column.name], quantities[column.name] = parsed.values, parsed

        is_sparse, is_incomplete = self._find_incomplete_rows(features, quantities, check_ranges)
        is_complete, flag_counts = ~is_incomplete, FlagCounts()
        flag_counts.add(INCOMPLETE_ROWS, is_incomplete, table)
        incomplete_count = flag_counts.counts[INCOMPLETE_ROWS]
        flag_counts.counts[_ALL_ROWS] = len(table)
        # One row is never rejected for its range, so it skips that work.
        if check_ranges and (len(table) > 1 or not is_entire_table):
            self._count_range_flags(quantities, is_sparse, flag_counts, table)
        kinds_to_scan: set[QuantityType] = set()
        for column in self.columns:
            if column.kind == "category":
                continue
            parsed = quantities[column.name]
            for flag, row_mask in parsed.flags.items():
                counted_mask = (
                    row_mask & is_complete if incomplete_count and flag != "word" else row_mask
                )
                flag_counts.add((column.name, flag), counted_mask, table)
            # A later batch may hold the ambiguous value that this one contradicts.
            if ("ambiguous" if is_entire_table else "parsed") in parsed.flags:
                kinds_to_scan.add(column.kind)
        if kinds_to_scan and table.shape[1] > len(column_labels):
            _count_other_evidence(
                table, set(column_labels), kinds_to_scan, is_complete, flag_counts
            )
        return ParsedTable(Features(features), is_incomplete, flag_counts)

    def check(self, flag_counts: FlagCounts, column_format: ColumnFormat) -> None:
        """Raise InputError if the table with these counts and this format is unsafe to use."""
        flagged_names = {name for name, _ in flag_counts.counts}
        locate_evidence = cache(partial(self._locate_evidence, flag_counts=flag_counts))
        for column in self.columns:
            if column.kind == "category" or column.name not in flagged_names:
                continue
            name, kind = column.name, column.kind
            if flag_counts.counts[name, "ambiguous"]:
                convention = column_format.resolve_convention(kind, column.column_format)
                evidence = locate_evidence(kind, convention.index)
                check_ambiguous_values(name, kind, convention, flag_counts, evidence)
            is_required = name in self.required_columns and flag_counts.counts[_ALL_ROWS] > 1
            check_quantities(name, kind, column.unit, flag_counts, is_required=is_required)
        if row_count := flag_counts.counts[_RANGE_CHECKED_ROWS]:
            for name, training_range in self.ranges.items():
                training_range.check(name, flag_counts, row_count)

    @cached_property
    def ranges(self) -> dict[str, TrainingRange]:
        return {
            c.name: training_range for c in self.columns if (training_range := self._get_range(c))
        }

    def _get_range(self, column: Column) -> TrainingRange | None:
        """Return the training range of `column`, or None if its training values have no scale."""
        if column.name not in self.bounds:
            return None
        if column.unit == units.BOOLEAN:
            return TrainingRange(0.0, 1.0)
        low, high = self.bounds[column.name]
        if column.kind == "date":
            return TrainingRange(low, high, is_date=True)
        if column.scale is None or low == high:
            return None
        return TrainingRange(low, high, column.scale)

    def _count_range_flags(
        self,
        quantities: Mapping[str, ParsedQuantities],
        is_sparse: np.ndarray,
        flag_counts: FlagCounts,
        table: pd.DataFrame,
    ) -> None:
        """Count the out-of-range values of the rows that are not sparse.

        Rows that are far out of range are included, so that a table of such rows is rejected.
        """
        sparse_count = int(np.count_nonzero(is_sparse))
        flag_counts.counts[_RANGE_CHECKED_ROWS] = len(table) - sparse_count
        for name, training_range in self.ranges.items():
            values = quantities[name].values
            if sparse_count:
                values = np.where(is_sparse, np.nan, values)
            training_range.count_flags(name, values, flag_counts, table)

    def _find_incomplete_rows(
        self,
        features: Mapping[str, np.ndarray | Categories],
        quantities: Mapping[str, ParsedQuantities],
        check_ranges: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of rows with most features missing, and missing or far out of range."""
        missing_masks = [find_missing_values(values) for values in features.values()]
        outlier_masks = [
            training_range.find_outliers(quantities[name].values)
            for name, training_range in self.ranges.items()
            if check_ranges and not training_range.is_date
        ]
        feature_count, row_count = len(features), len(missing_masks[0])
        if not any(map(np.count_nonzero, missing_masks + outlier_masks)):
            return np.zeros(row_count, bool), np.zeros(row_count, bool)
        invalid_masks = [mask for q in quantities.values() if (mask := q.is_invalid) is not None]
        missing_counts, outlier_counts, invalid_counts = (
            sum(filter(np.count_nonzero, masks), np.zeros(row_count, np.int32))
            for masks in (missing_masks, outlier_masks, invalid_masks)
        )
        if (expected_count := self.expected_missing_count) is None:
            expected_count = compute_expected_missing_count(missing_masks)
        expected_count = min(expected_count, feature_count - 1)
        # An invalid value is among the missing ones, but counts for neither side of the majority.
        majority = (feature_count + invalid_counts) // 2 + 1
        min_counts = np.maximum(majority, expected_count + 1)
        is_sparse = missing_counts >= min_counts
        # One outlier alone never counts, nor with a number of missing values well within normal.
        is_far = missing_counts + outlier_counts >= np.maximum(
            np.where(outlier_counts > 1, majority, min_counts), 2
        )
        return is_sparse, is_sparse | is_far

    def _locate_evidence(
        self, kind: QuantityType, expected_index: int | None, flag_counts: FlagCounts
    ) -> dict[int, str]:
        """Return, by convention index, a value that proves it in any column of the table."""
        locations = {}
        training_index_by_name = {
            c.name: c.column_format.get_convention_index(kind) for c in self.columns
        }
        kind_by_name = {column.name: column.kind for column in self.columns}
        for index in (0, 1):
            for key in flag_counts.first_rows:
                name, flag = key
                is_feature = flag == ("proves", index) and kind_by_name[str(name)] == kind
                # A feature that had the other convention in training too contradicts nothing.
                if is_feature and expected_index != index == training_index_by_name[str(name)]:
                    continue
                if is_feature or flag == ("proves", kind, index):
                    locations[index] = f"column {name!r} ({flag_counts.format_first_row(key)})"
                    break
        return locations


def _parse_column(
    column: Column, values: pd.Series, column_format: ColumnFormat
) -> Categories | ParsedQuantities:
    if column.kind != "category":
        convention = column_format.resolve_convention(column.kind, column.column_format)
        return parse_quantities(values, column.kind, convention, column.unit)
    categories, spellings = read_categories(values, merge_booleans=False), column.boolean_spellings
    return merge_boolean_spellings(categories, spellings) if spellings else categories


def _count_other_evidence(
    table: pd.DataFrame,
    feature_labels: Collection[object],
    kinds: Collection[QuantityType],
    is_complete: np.ndarray,
    flag_counts: FlagCounts,
) -> None:
    """Flag the values that prove a convention in the columns that are not features."""
    for label, column in table.items():
        if label not in feature_labels:
            for (kind, index), row_mask in find_evidence(column, kinds).items():
                key = (clean_text(label), ("proves", kind, index))
                flag_counts.add(key, row_mask & is_complete, table)
