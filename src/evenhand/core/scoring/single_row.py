"""A fast path for one row that needs no conversion, warning or error, as in online scoring."""

from math import isnan
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.flags import FlagCounts
from evenhand.core.data.missingness import MISSING_MARKERS
from evenhand.core.data.parsing import ParsedTable, TableParser
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import clean_text

_NUMBER_TYPES = frozenset(
    {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.bool_}
)

# A parsed value, and whether it may count towards an incomplete row. None if it needs the parser.
_ParsedValue = tuple[np.ndarray | Categories, bool] | None


class RowParser:
    """Accepts training categories in their stored spelling, and numbers in the expected range."""

    def __init__(self, parser: TableParser, encoder: Encoder) -> None:
        self._parser, self._encoder, self._names = parser, encoder, encoder.names
        self._plain_number_names = {
            column.name
            for column in parser.columns
            if column.kind == "number" and column.unit != units.PERCENT
        }
        self._categories = {
            column.name: frozenset(column.categories)
            for column in encoder.columns
            if isinstance(column, CategoricalEncoder)
        }

    def parse(self, frame: pd.DataFrame) -> ParsedTable | None:
        """Return what `TableParser.read` would, or None if `frame` is not one such row."""
        if len(frame) != 1:
            return None
        labels = frame.columns.tolist()
        row = dict(zip(labels, frame.iloc[0].tolist(), strict=True))
        columns, unusual_count = {}, 0
        for column, label in zip(
            self._encoder.columns, match_names(self._names, labels), strict=True
        ):
            if isinstance(column, CategoricalEncoder):
                parsed = self._parse_category(column, row[label])
            else:
                parsed = self._parse_number(column, row[label])
            if parsed is None:
                return None
            columns[column.name] = parsed[0]
            unusual_count += parsed[1]
        if 2 * unusual_count > len(columns):
            return None
        return ParsedTable(Features(columns), np.zeros(1, bool), FlagCounts())

    def _parse_category(self, column: CategoricalEncoder, value: Any) -> _ParsedValue:
        if isinstance(value, float) and isnan(value):
            return (
                (Categories(np.full(1, -1, np.int32), []), True) if column.frequencies[-1] else None
            )
        if not isinstance(value, str) and type(value) not in _NUMBER_TYPES:
            return None
        if (text := clean_text(value)) not in self._categories[column.name]:
            return None
        return Categories(np.zeros(1, np.int32), [text]), text.casefold() in MISSING_MARKERS

    def _parse_number(self, column: NumericEncoder, value: Any) -> _ParsedValue:
        if type(value) not in _NUMBER_TYPES or column.name not in self._plain_number_names:
            return None
        number, (lower, upper) = float(value), column.expected_range
        if lower <= number <= upper:
            training_range = self._parser.ranges.get(column.name)
            low, high = training_range.outlier_limits if training_range else (0, np.inf)
            return np.array([number]), number != 0 and not low <= abs(number) <= high
        return (np.array([number]), True) if isnan(number) and column.frequencies[-1] else None
