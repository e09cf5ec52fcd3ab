"""Parse a table to score as in training, and report values that training did not cover."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from evenhand.core.columns import units
from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.booleans import find_boolean_spellings
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.flags import FlagCounts
from evenhand.core.data.column_schema import Column
from evenhand.core.data.missingness import MISSING_MARKERS, compute_independent_count
from evenhand.core.data.parsing import INCOMPLETE_ROWS, ParsedTable, TableParser
from evenhand.core.data.ranges import CENTRAL_QUANTILES, OUTLIER_FACTOR, Scale
from evenhand.core.data.schema import Schema
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from evenhand.core.preprocessing.encoder import Encoder

MAX_LISTED_COLUMNS = 10
DEFAULT_SCORE_NAME = "score"


def get_score_columns(saved_model: SavedModel) -> list[str]:
    """Return the columns that hold the output of the model that `saved_model` corrects, if any."""
    model = saved_model.get_component("classifier").explainer.model
    if not model.needs_scores:
        return []
    if names := saved_model.estimator.get("score_columns"):
        return names
    # In Python, the scores may have come from an estimator instead of a table.
    if model.task.output_shape:
        return [f"{DEFAULT_SCORE_NAME}_{value}" for value in saved_model.estimator["classes"]]
    return [DEFAULT_SCORE_NAME]


def complete_schema(schema: Schema, encoder: Encoder) -> Schema:
    """Derive from `encoder` what a format 1 schema lacks: units, scales and yes/no spellings."""
    column_encoders = {column_encoder.name: column_encoder for column_encoder in encoder.columns}
    columns = [
        column if column.unit else _complete_column(column, column_encoders[column.name])
        for column in schema.columns
    ]
    return schema.model_copy(update={"columns": columns})


def _complete_column(column: Column, column_encoder: CategoricalEncoder | NumericEncoder) -> Column:
    if isinstance(column_encoder, CategoricalEncoder):
        # Only proportions are stored. Scaled to 100 rows, rare values count as one stray value.
        categories = Categories(np.empty(0, int), column_encoder.bin_names[:-1])
        spellings = find_boolean_spellings(
            categories, 100 * np.array(column_encoder.frequencies[:-1])
        )
        return column.model_copy(update={"boolean_spellings": spellings})
    unit, magnitude = None, max(-column_encoder.low, column_encoder.high)
    if column.kind == "number" and magnitude <= 1:
        was_text = column.column_format != ColumnFormat()
        unit = units.FRACTION_OR_PERCENT if was_text else units.FRACTION
        if column.is_integer and column_encoder.low >= 0:
            unit = units.BOOLEAN
    scale = _estimate_scale(column_encoder, column.is_integer) if column.kind == "number" else None
    return column.model_copy(update={"unit": unit, "scale": scale})


def _estimate_scale(column_encoder: NumericEncoder, is_integer: bool) -> Scale:
    """Interpolate the quantiles between the bin means, if all values are positive."""
    quantiles, low, high = None, float(is_integer), max(-column_encoder.low, column_encoder.high)
    if column_encoder.low > 0:
        frequencies, low = np.array(column_encoder.frequencies[:-1]), column_encoder.low
        levels = (frequencies.cumsum() - frequencies / 2) / frequencies.sum()
        quantiles = tuple(
            np.interp(CENTRAL_QUANTILES, [0, *levels, 1], [low, *column_encoder.bin_means, high])
        )
    limits = low / OUTLIER_FACTOR, high * OUTLIER_FACTOR
    return Scale(
        quantiles=quantiles,
        tails=(low, high),
        limits=limits,
        is_counter=is_integer and low <= OUTLIER_FACTOR,
    )


def build_parser(schema: Schema, encoder: Encoder) -> TableParser:
    """Return the parser of tables to score, for a schema from `complete_schema`."""
    missing_rates, required_columns, bounds = [], set(), {}
    for column_encoder in encoder.columns:
        missing_rate = column_encoder.frequencies[-1]
        if isinstance(column_encoder, CategoricalEncoder):
            pairs = zip(column_encoder.categories, column_encoder.frequencies, strict=False)
            missing_rate += sum(
                frequency for name, frequency in pairs if name.casefold() in MISSING_MARKERS
            )
        else:
            bounds[column_encoder.name] = column_encoder.low, column_encoder.high
            if not missing_rate:
                required_columns.add(column_encoder.name)
        missing_rates.append(missing_rate)
    expected_count = max(schema.ordinary_missing_count, compute_independent_count(missing_rates))
    return TableParser(schema.columns, expected_count, required_columns, bounds)


def format_incomplete_rows(flag_counts: FlagCounts, consequence: str) -> str | None:
    """Return the sentence that counts the incomplete rows, or None if there are none."""
    if not (row_count := flag_counts.counts[INCOMPLETE_ROWS]):
        return None
    return (
        f"{row_count:,} row(s) have most of their features missing, unreadable or far outside "
        f"the training range ({flag_counts.format_first_row(INCOMPLETE_ROWS)}), and {consequence}."
    )


def count_out_of_distribution(encoder: Encoder, parsed: ParsedTable) -> Counter[str]:
    """Count by column the unseen, out-of-range and newly missing values of complete rows."""
    features = parsed.features
    if np.count_nonzero(parsed.is_incomplete):
        features = features.take(~parsed.is_incomplete)
    counts = Counter(encoder.count_out_of_distribution(features))
    for column_encoder in encoder.columns:
        column = features.columns[column_encoder.name]
        if not column_encoder.frequencies[-1]:
            is_missing = column.codes < 0 if isinstance(column, Categories) else np.isnan(column)
            if count := int(np.count_nonzero(is_missing)):
                counts[column_encoder.name] += count
    return counts


def format_out_of_distribution(counts: Mapping[str, int], row_count: int) -> str:
    """Return one warning for the `counts` from `count_out_of_distribution`."""
    names = sorted(counts, key=lambda name: -counts[name])
    listed = ", ".join(f"{counts[name]:,} in {name!r}" for name in names[:MAX_LISTED_COLUMNS])
    if len(names) > MAX_LISTED_COLUMNS:
        listed += f" and more in {len(names) - MAX_LISTED_COLUMNS:,} other columns"
    return (
        f"{sum(counts.values()):,} cell(s) of {row_count:,} row(s) are unlike the training rows: "
        f"{listed}. An unseen or rare category counts as other, a number far outside the training "
        "range as the nearest end of it, and a missing value where training had none as an "
        "average value."
    )
