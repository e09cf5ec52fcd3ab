"""`TableParser`'s checks of a row in ONNX. What it rejects or marks as incomplete gets no decision.

Its checks of a whole table are left out: a server or a database forms the batches, so they must
not affect a row's result.
"""

from collections.abc import Mapping
from functools import reduce
from operator import add, or_

import numpy as np

from evenhand.core.columns import units
from evenhand.core.data.parsing import TableParser
from evenhand.core.data.ranges import TrainingRange
from evenhand.core.export.categories import find_missing_categories
from evenhand.core.export.graph import Tensor


def find_rejected_rows(
    inputs: Mapping[str, Tensor], parser: TableParser, check_ranges: bool
) -> Tensor:
    """Return the (rows, 1) mask of rows that are incomplete, infinite or in the wrong unit."""
    numbers = {c.name: inputs[c.name] for c in parser.columns if c.kind != "category"}
    missing_masks = [
        numbers[c.name].apply("IsNaN")
        if c.name in numbers
        else find_missing_categories(inputs[c.name])
        for c in parser.columns
    ]
    missing_counts = reduce(add, (mask.cast() for mask in missing_masks))
    feature_count = len(parser.columns)
    majority = float(feature_count // 2 + 1)
    min_count = max(majority, min(parser.expected_missing_count or 0, feature_count - 1) + 1.0)
    is_incomplete = is_sparse = missing_counts >= min_count
    masks = [values.apply("IsInf") for values in numbers.values()]

    if check_ranges and parser.ranges:
        columns = [numbers[name] for name in parser.ranges]
        values = columns[0].apply("Concat", *columns[1:], axis=1)
        training_ranges = list(parser.ranges.values())
        outlier_counts = _find_outliers(values, training_ranges).count_true(1)
        limits = (outlier_counts > 1.0).select(max(majority, 2.0), max(min_count, 2.0))
        is_incomplete = is_sparse | (missing_counts + outlier_counts >= limits)
        for column in parser.columns:
            if column.unit == units.PERCENT and column.name in parser.ranges:
                masks.append(_find_fractions(numbers[column.name], parser.ranges[column.name]))
    return reduce(or_, masks, is_incomplete)


def _find_fractions(percents: Tensor, training_range: TrainingRange) -> Tensor:
    """Return the mask of values such as 0.12 for 12%, if no training value was nearly as small."""
    magnitudes, (low, _) = abs(percents), training_range.outlier_limits
    return (magnitudes > 0.0) & (magnitudes <= units.MAX_FRACTION) & (magnitudes < low)


def _find_outliers(values: Tensor, training_ranges: list[TrainingRange]) -> Tensor:
    """Return `TrainingRange.find_outliers` of (rows, columns) `values`, and none for a date."""
    bounds = []
    for each in training_ranges:
        low, high = each.outlier_limits
        bounds.append((0.0, np.inf) if each.is_date else (low if each.low > 0 else 0.0, high))
    magnitudes, (lows, highs) = abs(values), np.array(bounds, float).T
    return ((magnitudes < lows) & (magnitudes > 0.0)) | (magnitudes > highs)
