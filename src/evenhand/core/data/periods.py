"""Read a column of dates or labels as ordered periods."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import ParseCandidates, factorize_column, read_categories
from evenhand.core.data.labels import MIN_DISCLOSURE_COUNT
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.audit import PeriodUnit
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, clean_text

MAX_PERIOD_COUNT = 400
MAX_AUTOMATIC_PERIOD_COUNT = 36
MIN_MONTH_COUNT = 3  # Dates in fewer months are grouped by week or day.
FREQUENCIES: dict[PeriodUnit, str] = {
    "day": "D",
    "week": "W",
    "month": "M",
    "quarter": "Q",
    "year": "Y",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_BY_PREFIX = {name: index for index, name in enumerate(_MONTHS, 1)}
_MONTH_BY_PREFIX |= {"win": 1, "spr": 4, "sum": 7, "aut": 10, "fal": 10}
_MONTH_OR_SEASON = re.compile(
    r"(?<![a-z])(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?|winter|spring|summer|autumn|fall)"
    r"(?![a-z])"
)
_QUARTER_OR_HALF = re.compile(r"(?<![a-z])[qh]([1-4])(?!\d)|(?<!\d)([1-4])[qh](?![a-z])")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


@dataclass(frozen=True)
class Periods:
    """Each row's index into `names`, which are in order, or -1 where its period is unknown."""

    column: str | None
    codes: np.ndarray
    names: list[str]
    times: np.ndarray  # (periods,) in periods; a gap between dates counts
    unit: PeriodUnit | None = None  # into which dates were grouped

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, codes=self.codes[rows])


def read_periods(column: pd.Series, unit: PeriodUnit | None = None) -> Periods:
    """Return the periods of `column`. Dates are grouped by `unit`, which None chooses.

    Labels follow an ordered categorical's order, or else their years, quarters, months and other
    numbers. Labels without any are in order of first appearance.
    """
    name = None if column.name is None else clean_text(column.name)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time if unit else column.astype("str")
    if has_dates(column):
        periods = _group_dates(name, read_quantities(column, "date"), unit)
    elif unit:
        raise InputError(f"data.period_unit is {unit!r}, but data.period does not hold dates.")
    else:
        periods = _order_labels(name, column)
    if not 2 <= len(periods.names) <= MAX_PERIOD_COUNT:
        raise InputError(
            f"data.period gives {len(periods.names):,} period(s), and needs from 2 to "
            f"{MAX_PERIOD_COUNT}. A label needs {MIN_DISCLOSURE_COUNT} rows to be a period. For "
            "dates, choose another data.period_unit."
        )
    return periods


def has_dates(column: pd.Series) -> bool:
    if column.dtype.kind == "M":
        return True
    candidates = ParseCandidates.from_values(list(factorize_column(column)[1][:1000]), "date")
    is_date = ~np.isnan(candidates.unambiguous_values)
    return bool(is_date.sum() > candidates.is_unparsable.sum())


def _group_dates(name: str | None, days: np.ndarray, unit: PeriodUnit | None) -> Periods:
    day_codes, distinct_days = pd.factorize(np.floor(days))
    dates = pd.to_datetime(distinct_days.astype(np.int64), unit="D")
    unit = unit or _choose_unit(dates)
    codes, periods = pd.factorize(dates.to_period(FREQUENCIES[unit]), sort=True)
    names = periods.start_time.strftime("%G-W%V") if unit == "week" else periods.astype("str")
    return Periods(name, np.append(codes, -1)[day_codes], list(names), periods.asi8, unit)


def _choose_unit(dates: pd.DatetimeIndex) -> PeriodUnit:
    """Return the longest unit that keeps all `dates` apart, or else one that gives a few dozen."""
    counts = {unit: dates.to_period(code).nunique() for unit, code in FREQUENCIES.items()}
    distinct_units = [unit for unit, count in counts.items() if count == len(dates)]
    is_short = counts["month"] < MIN_MONTH_COUNT
    if "month" in distinct_units or (is_short and len(dates) <= MAX_AUTOMATIC_PERIOD_COUNT):
        return distinct_units[-1]
    units = list(FREQUENCIES)[1 if is_short else 2 :]
    return next((unit for unit in units if counts[unit] <= MAX_AUTOMATIC_PERIOD_COUNT), "year")


def _order_labels(name: str | None, column: pd.Series) -> Periods:
    labels = read_categories(column, merge_booleans=False)
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    positions = column.cat.codes.to_numpy() if is_ordered else np.arange(len(column))
    first_positions = pd.Series(positions).groupby(labels.codes).min()
    # A rarer label may be a remark about one person.
    codes = [
        code
        for code in np.flatnonzero(labels.count_rows() >= MIN_DISCLOSURE_COUNT).tolist()
        if labels.values[code].casefold() not in MISSING_VALUE_MARKERS
    ]
    codes.sort(key=first_positions.__getitem__)
    if not is_ordered:
        codes.sort(key=lambda code: _make_sort_key(labels.values[code]))
    indices = np.full(len(labels.values) + 1, -1)
    indices[codes] = np.arange(len(codes))
    names = [labels.values[code] for code in codes]
    return Periods(name, indices[labels.codes], names, np.arange(len(codes)))


def _make_sort_key(label: str) -> tuple[list[int], list[int]]:
    """Return a key under which `Q4 23` precedes `Q1 24`, and `wave 2` precedes `wave 10`."""
    text = label.casefold()
    parts = [int(before or after) for before, after in _QUARTER_OR_HALF.findall(text)]
    parts += [_MONTH_BY_PREFIX[word[:3]] for word in _MONTH_OR_SEASON.findall(text)]
    text = _QUARTER_OR_HALF.sub(" ", text)
    numbers = [*_YEAR.findall(text), *re.findall(r"^-\d+|\d+", _YEAR.sub(" _", text))]
    return list(map(int, numbers)), parts
