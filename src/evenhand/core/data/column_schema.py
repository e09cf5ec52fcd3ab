"""The schema entry of one feature, and its inference from a training column."""

from dataclasses import replace

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from evenhand.core.columns import units
from evenhand.core.columns.booleans import BooleanSpellings, find_boolean_spellings
from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.quantities import infer_column_unit, parse_quantities
from evenhand.core.columns.values import DistinctValues, read_categories
from evenhand.core.data.inference import ColumnProfile, profile_column
from evenhand.core.data.ranges import Scale
from evenhand.core.parameters.data import ColumnType
from evenhand.core.utils.text import clean_text

# With at most this many distinct values, a column such as 1, 2, 3, `5-24` works as categories.
_MAX_DISTINCT_LEVELS = 30
# A yes/no column has a few spellings and typing errors. This bounds the work on other columns.
_MAX_DISTINCT_BOOLEANS = 1000


class Column(BaseModel):
    """A feature. `is_integer` is set if training had only integers, or only whole days.

    `unit` is defined in `units.py`, and is None in format 1. `scale` is set for a number column
    with enough nonzero values. `boolean_spellings` is set for a yes/no column of categories.
    The aliases are the stored keys.
    """

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    name: str
    kind: ColumnType
    is_integer: bool = Field(default=False, alias="whole")
    column_format: ColumnFormat = Field(default=ColumnFormat(), alias="notation")
    unit: str | None = None
    scale: Scale | None = None
    boolean_spellings: BooleanSpellings | None = None


def infer_column(values: pd.Series, stated_type: ColumnType | None) -> tuple[Column, ColumnProfile]:
    """Return the schema entry and the profile of `values`. `stated_type` overrides inference."""
    name, spellings, distinct_count = clean_text(values.name), None, None
    distinct = DistinctValues(values)
    if values.dtype.kind in "Ob" or stated_type == "category":
        distinct_count = len(distinct.factorized[1])
        if distinct_count <= min(
            _MAX_DISTINCT_BOOLEANS, max(len(values) / 2, _MAX_DISTINCT_LEVELS)
        ):
            spellings = find_boolean_spellings(
                read_categories(values, distinct, merge_booleans=False)
            )
    if spellings and stated_type == "number":
        profile = ColumnProfile("number", is_integer=True)
        return Column(name=name, kind="number", is_integer=True, unit=units.BOOLEAN), profile

    profile = profile_column(values, stated_type, distinct)
    unit, scale = units.PLAIN, None
    if profile.kind == "number":
        convention = ColumnFormat.from_attrs(values).resolve_convention(
            "number", profile.column_format
        )
        unit = infer_column_unit(values, convention, distinct)
        parsed = parse_quantities(values, "number", convention, unit, distinct)
        scale = Scale.from_values(parsed.values)
        is_ordinal = "malformed" in parsed.flags and (distinct_count or 0) <= _MAX_DISTINCT_LEVELS
        if is_ordinal and stated_type is None:
            warning = "mixes numbers and words, so it is read as categories"
            profile = replace(profile_column(values, "category", distinct), warning=warning)
            unit, scale = units.PLAIN, None
        elif profile.warning and spellings and not parsed.flags.keys() & {"word", "malformed"}:
            profile = replace(profile, warning=None)  # The words were yes and no.
        elif unit == units.FRACTION:
            profile = replace(profile, is_integer=False)
    column = Column(
        name=name,
        kind=profile.kind,
        is_integer=profile.is_integer,
        column_format=profile.column_format,
        unit=unit,
        scale=scale,
        boolean_spellings=spellings if profile.kind == "category" else None,
    )
    return column, profile
