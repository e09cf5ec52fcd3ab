"""Convert pandas columns to Arrow arrays for writing."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa

from evenhand.core.utils.text import clean_text


def to_arrow_array(column: pd.Series) -> pa.ChunkedArray:
    """Return `column` with an Arrow type that other batches of the same column can share."""
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        # Rewritten floats among decimals stay numeric. Any other mix of types becomes text.
        types = set(map(type, column.dropna()))
        is_decimal = Decimal in types and types <= {Decimal, float, int}
        convert = (lambda value: Decimal(str(value))) if is_decimal else to_text
        array = pa.array(column.astype(object).map(convert, na_action="ignore"), from_pandas=True)
    if pa.types.is_decimal128(array.type) and column.dtype == object:
        # The inferred precision fits this batch only.
        array = array.cast(pa.decimal128(38, array.type.scale))
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    return array.cast(pa.large_string()) if array.type in (pa.null(), pa.string()) else array


def to_text(value: object) -> str:
    """Return a string unchanged, and any other `value` in its display form."""
    return value if isinstance(value, str) else clean_text(value)
