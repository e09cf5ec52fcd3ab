"""Resolve ambiguous values such as `1.234` and `01/02/2024`, or report that nothing does.

Most values have one valid parse. An ambiguous one follows the user's option, else the training
table. Other values of a scored table can only cause an error, so a row parses to the same value
alone and in a batch.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, TypeAdapter, with_config

from evenhand.core.columns.dates import DAY_FIRST
from evenhand.core.columns.flags import COLUMN_FORMAT_ATTRIBUTE, FlagCounts
from evenhand.core.columns.numbers import DECIMAL_MARKS
from evenhand.core.columns.quantities import (
    Convention,
    check_ambiguous_values,
    check_quantities,
    infer_column_unit,
    parse_quantities,
)
from evenhand.core.columns.values import ParseCandidates, QuantityType, factorize_column
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import ReadingParameters
from evenhand.core.utils.text import clean_text

_OPTIONS: dict[QuantityType, tuple[str, tuple[Any, Any]]] = {
    "number": ("decimal", DECIMAL_MARKS),
    "date": ("day_first", DAY_FIRST),
}
# Only text that matches can prove a convention.
_EVIDENCE_PATTERNS = {
    "number": r"[.,][0-9]",
    "date": r"^[^0-9]*[0-9]{1,2}[-/][0-9]{1,2}[-/]",
}
_PROBE_VALUE_COUNT = 10


@with_config(serialize_by_alias=True)
@dataclass(frozen=True)
class ColumnFormat:
    """How a table writes numbers and dates, where known. A frame carries it in its `attrs`.

    `explicit_options` names the fields that the user set. The aliases are the stored keys in saved
    models and in the metadata of output files.
    """

    delimiter: Annotated[str | None, Field(alias="delimiter")] = None
    decimal: Annotated[str | None, Field(alias="decimal")] = None
    day_first: Annotated[bool | None, Field(alias="day_first")] = None
    explicit_options: Annotated[tuple[str, ...], Field(alias="stated")] = ()

    @classmethod
    def from_attrs(cls, table: pd.DataFrame | pd.Series) -> "ColumnFormat":
        return cls(**table.attrs.get(COLUMN_FORMAT_ATTRIBUTE, {}))

    @classmethod
    def from_sample(cls, sample: pd.DataFrame, delimiter: str | None) -> "ColumnFormat":
        """Return the conventions on which the number and date columns of `sample` agree."""
        evidence = {key for _, column in sample.items() for key in find_evidence(column, _OPTIONS)}
        conventions: dict[str, Any] = {}
        for quantity_type, (option, choices) in _OPTIONS.items():
            proven = [
                choice for index, choice in enumerate(choices) if (quantity_type, index) in evidence
            ]
            conventions[option] = proven[0] if len(proven) == 1 else None
        return cls(delimiter, **conventions)

    @classmethod
    def from_json(cls, text: str | bytes) -> "ColumnFormat":
        return TypeAdapter(cls).validate_json(text)

    def to_json(self) -> str:
        return json.dumps(TypeAdapter(ColumnFormat).dump_python(self))

    def with_options(self, options: ReadingParameters) -> "ColumnFormat":
        """Return a copy in which the conventions that `options` sets are explicit."""
        values = {name: getattr(options, name) for name, _ in _OPTIONS.values()}
        explicit = {name: value for name, value in values.items() if value is not None}
        return replace(self, **explicit, explicit_options=(*self.explicit_options, *explicit))

    def attach_to_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a shallow copy of `frame` with this format in its `attrs`."""
        result = frame.copy(deep=False)
        result.attrs[COLUMN_FORMAT_ATTRIBUTE] = asdict(self)
        return result

    def with_evidence(self, candidates: ParseCandidates) -> "ColumnFormat":
        """Return this format with the convention that one column's `candidates` require."""
        option, choices = _OPTIONS[candidates.quantity_type]
        if option in self.explicit_options or len(required := candidates.required_conventions) != 1:
            return self
        return replace(self, **{option: choices[required.pop()]})

    def get_convention_index(self, quantity_type: QuantityType) -> int | None:
        """Return the index of this format's convention in `ParseCandidates.values`, if known."""
        option, choices = _OPTIONS[quantity_type]
        return None if (choice := getattr(self, option)) is None else choices.index(choice)

    def resolve_convention(
        self, quantity_type: QuantityType, training_format: "ColumnFormat"
    ) -> Convention:
        """Return the convention for this table's ambiguous values, independently of its values."""
        if _OPTIONS[quantity_type][0] in self.explicit_options:
            return Convention(self.get_convention_index(quantity_type), is_explicit=True)
        index = training_format.get_convention_index(quantity_type)
        if quantity_type == "date":
            return Convention(index)
        is_other_format = self.delimiter not in (None, training_format.delimiter)
        # Where commas separate the fields, they are not decimal marks.
        if self.delimiter == "," and is_other_format and training_format.delimiter is not None:
            return Convention(0)
        if index is None and {self.delimiter, training_format.delimiter} & {None, ","}:
            index = 0
        return Convention(index, needs_evidence=is_other_format and self.delimiter != ",")


def find_evidence(
    column: pd.Series, quantity_types: Collection[QuantityType]
) -> dict[tuple[QuantityType, int], np.ndarray]:
    """Return the row masks of the values that prove a convention, by type and convention index.

    A column that mostly holds other text gives none.
    """
    if column.dtype.kind != "O":
        return {}
    try:
        codes, raw_values = factorize_column(column)
    except InputError:
        return {}  # A column of lists raises an error only if it is used.
    row_masks = {}
    for quantity_type in quantity_types:
        probe = ParseCandidates.from_values(list(raw_values[:_PROBE_VALUE_COUNT]), quantity_type)
        if 2 * probe.is_unparsable.sum() >= len(probe.raw_values):
            continue
        texts = pd.Series(raw_values, dtype="str")
        is_candidate = texts.str.contains(_EVIDENCE_PATTERNS[quantity_type]).to_numpy(bool)
        if isinstance(raw_values, list) or raw_values.dtype == object:
            is_candidate = is_candidate & [isinstance(value, str) for value in raw_values]
        indices = np.flatnonzero(is_candidate)
        candidates = ParseCandidates.from_values(texts.array[indices], quantity_type)
        for index, mask in enumerate(candidates.evidence_masks):
            if mask.any():
                row_masks[quantity_type, index] = np.isin(codes, indices[mask])
    return row_masks


def _infer_convention(column: pd.Series, quantity_type: QuantityType) -> Convention:
    table_format = inferred_format = ColumnFormat.from_attrs(column)
    if column.dtype.kind == "O":
        candidates = ParseCandidates.from_values(factorize_column(column)[1], quantity_type)
        inferred_format = table_format.with_evidence(candidates)
    return table_format.resolve_convention(quantity_type, inferred_format)


def read_unit(column: pd.Series) -> str:
    """Return the unit that `read_quantities` infers for a number column."""
    return infer_column_unit(column, _infer_convention(column, "number"))


def read_quantities(
    column: pd.Series, quantity_type: QuantityType, unit: str | None = None
) -> np.ndarray:
    """Return a number or date column as floats. Its format is inferred, as is `unit` if None."""
    name, convention = clean_text(column.name), _infer_convention(column, quantity_type)
    if quantity_type == "number":
        unit = unit or infer_column_unit(column, convention)
    parsed, flag_counts = parse_quantities(column, quantity_type, convention, unit), FlagCounts()
    for flag, row_mask in parsed.flags.items():
        flag_counts.add((name, flag), row_mask, column)
    check_ambiguous_values(name, quantity_type, convention, flag_counts, {})
    check_quantities(name, quantity_type, unit, flag_counts)
    return parsed.values
