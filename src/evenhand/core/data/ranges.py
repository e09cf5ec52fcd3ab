"""Detect a column on another scale than in training, such as monthly instead of annual income."""

import warnings
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from math import inf, nextafter, sqrt
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from evenhand.core.columns.flags import EXTREME_VALUE_COUNT, FlagCounts
from evenhand.core.exceptions import EvenhandWarning, InputError

# The trimmed range omits the most extreme training rows, so it is widened by TOLERANCE_FACTOR.
TOLERANCE_FACTOR, OUTLIER_FACTOR = 1.25, 2.0
# A magnitude outside the central range counts only if it is also this factor from the median.
MEDIAN_FACTOR = 5.0
CENTRAL_QUANTILES = (0.1, 0.5, 0.9)
# A rejection needs this total weight. A distinct value weighs 1, or more the further out it is.
MIN_EVIDENCE = EXTREME_VALUE_COUNT
TAIL_WEIGHT, OUTLIER_WEIGHT = MIN_EVIDENCE // 4, MIN_EVIDENCE // 2
# At most CENTRAL_QUANTILES[0] of the training rows are outside the range in any one direction.
# A warning needs at least this fraction, and an excess of this many standard errors.
_MIN_WARNING_FRACTION, _MIN_WARNING_Z_SCORE = 0.15, 4.0
# With fewer nonzero training values, a column has no reliable scale.
MIN_NONZERO_ROWS = 20
# A counter continues its sequence only if no value precedes this last part of its training range.
LAST_PERIOD_FRACTION = 0.1
_TAIL_ROW_COUNT = 5
_DAYS_PER_YEAR = 365.2425
_MIN_DAYS_BEFORE_RANGE = 10 * _DAYS_PER_YEAR
# `below` and `above` compare with the trimmed range, `small` and `large` with the central range.
_DIRECTIONS = ("below", "above", "small", "large")


def compute_trimmed_range(sorted_values: np.ndarray, row_count: int) -> tuple[float, float]:
    """Return the means of `row_count` values near each end, so that neither is one person's."""
    skipped = min(row_count - 1, len(sorted_values) // 20)
    ends = slice(skipped, skipped + row_count)
    return sorted_values[ends].mean(), sorted_values[::-1][ends].mean()


class Scale(BaseModel, frozen=True):
    """Rounded statistics of a training column's nonzero magnitudes, none from a single row."""

    quantiles: tuple[float, float, float] | None  # at CENTRAL_QUANTILES
    tails: tuple[float, float]  # means of the _TAIL_ROW_COUNT most extreme at each end
    limits: tuple[float, float]  # multiples of `tails` that enclose every training magnitude
    is_counter: bool = False  # consecutive integers of similar frequency, such as month numbers

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self | None:
        """Return None if fewer than MIN_NONZERO_ROWS of `values` are nonzero."""
        values = values[np.isfinite(values)]
        magnitudes = np.sort(np.abs(values[values != 0])).clip(1e-150, 1e150)
        if len(magnitudes) < MIN_NONZERO_ROWS:
            return None
        starts = np.multiply(CENTRAL_QUANTILES, len(magnitudes) - _TAIL_ROW_COUNT).astype(int)
        first, median, last = (
            _round_digits(magnitudes[start : start + _TAIL_ROW_COUNT].mean(), 2, ROUND_HALF_EVEN)
            for start in starts
        )
        # The harmonic mean is at most _TAIL_ROW_COUNT times the minimum, as the arithmetic mean is
        # at least that fraction of the maximum.
        low = _round_digits(1 / np.mean(1 / magnitudes[:_TAIL_ROW_COUNT]), 1, ROUND_FLOOR)
        high = _round_digits(magnitudes[-_TAIL_ROW_COUNT:].mean(), 1, ROUND_CEILING)
        low_factor, high_factor = (
            OUTLIER_FACTOR if ratio <= OUTLIER_FACTOR else _TAIL_ROW_COUNT
            for ratio in (low / magnitudes[0], magnitudes[-1] / high)
        )
        return cls(
            # Where one value fills the central range, the others are usually codes.
            quantiles=(first, median, last) if first < last else None,
            tails=(low, high),
            limits=(low / low_factor, high * high_factor),
            is_counter=_is_sequence(values),
        )


def _is_sequence(values: np.ndarray) -> bool:
    if np.any(values % 1):
        return False
    distinct, counts = np.unique(values, return_counts=True)
    # Over two thirds of the rows on one side of the midpoint is a skew that no period has.
    skew = np.average(np.sign(distinct - distinct[[0, -1]].mean()), weights=counts)
    return bool(len(distinct) > np.ptp(distinct) / 2 and abs(skew) <= 1 / 3)


@dataclass(frozen=True)
class TrainingRange:
    """The trimmed range of a training column. Dates are days since 1970.

    `scale` is None for dates and booleans, whose evidence is counted in rows.
    """

    low: float
    high: float
    scale: Scale | None = None
    is_date: bool = False

    @property
    def outlier_limits(self) -> tuple[float, float]:
        """The magnitudes between which no number is an outlier."""
        return self.scale.limits if self.scale else (0.0, self.high)

    def find_outliers(self, values: np.ndarray) -> np.ndarray:
        """Return the mask of numbers whose magnitude is far from that of every training row."""
        low, high = self.outlier_limits
        magnitudes = np.abs(values)
        is_outlier = magnitudes > high
        if self.low > 0 and np.count_nonzero(is_small := magnitudes < low):
            is_outlier |= is_small & (values != 0)
        return is_outlier

    def count_flags(
        self, name: str, values: np.ndarray, flag_counts: FlagCounts, table: pd.DataFrame
    ) -> None:
        """Add the counts that `check` needs. `values` is NaN in the rows that do not count."""
        magnitudes = np.abs(values)
        # A zero is the same on every scale, so it is no evidence of the right one.
        is_nonzero = magnitudes > 0
        flag_counts.counts[name, "nonzero"] = int(np.count_nonzero(is_nonzero))
        lower, upper = self.compute_tolerance_bounds()
        flag_counts.add((name, "below"), (values < lower) & is_nonzero, table, values)
        flag_counts.add((name, "above"), (values > upper) & is_nonzero, table, values)
        if self.scale:
            lower, upper = self.compute_central_bounds()
            flag_counts.add((name, "small"), (magnitudes < lower) & is_nonzero, table, magnitudes)
            flag_counts.add((name, "large"), magnitudes > upper, table, magnitudes)
            if self.scale.is_counter:
                is_earlier = values < self.high - LAST_PERIOD_FRACTION * (self.high - self.low)
                flag_counts.counts[name, "earlier"] = int(np.count_nonzero(is_earlier))

    def check(self, name: str, flag_counts: FlagCounts, row_count: int) -> None:
        """Raise InputError if column `name`, of `row_count` rows, is mostly outside the range.

        Warn if only a minority is outside it, but significantly more than in training.
        """
        for direction in _DIRECTIONS:
            count = flag_counts.counts[name, direction]
            if 2 * count <= flag_counts.counts[name, "nonzero"]:
                continue
            values = flag_counts.extremes[name, direction]
            if 2 * count > row_count:
                evidence = self._compute_evidence_weight(values, count)
            else:
                evidence = len(values) if self.scale else count
            if evidence < MIN_EVIDENCE or self._continues_sequence(name, flag_counts):
                continue
            raise InputError(
                f"Column {name!r} lies mostly outside its training range: in {count:,} of "
                f"{row_count:,} rows {self._format_ranges(direction, values[0], values[-1])}. "
                "Check its unit and number format. To skip this check, set "
                "`data.allow_out_of_range=true` (in Python, call set_range_check(False) on the "
                "estimator)."
            )
        self._warn_of_partial_shift(name, flag_counts, row_count)

    def _warn_of_partial_shift(self, name: str, flag_counts: FlagCounts, row_count: int) -> None:
        """Warn and do not raise: a subpopulation can look the same as rows in another unit."""
        if self.scale is None or self._continues_sequence(name, flag_counts):
            return
        nonzero_count, tail_fraction = flag_counts.counts[name, "nonzero"], CENTRAL_QUANTILES[0]
        standard_error = sqrt(nonzero_count * tail_fraction * (1 - tail_fraction))
        min_count = max(
            _MIN_WARNING_FRACTION * nonzero_count,
            tail_fraction * nonzero_count + _MIN_WARNING_Z_SCORE * standard_error,
        )
        direction = max(_DIRECTIONS, key=lambda direction: flag_counts.counts[name, direction])
        count = flag_counts.counts[name, direction]
        values = flag_counts.extremes.get((name, direction), np.empty(0))
        if count > min_count and len(values) >= MIN_EVIDENCE:
            warnings.warn(
                f"Column {name!r} may mix two units: in {count:,} of {row_count:,} rows "
                f"{self._format_ranges(direction, values[0], values[-1])}. These rows are used "
                "unchanged; check their unit and number format.",
                EvenhandWarning,
                stacklevel=3,
            )

    def compute_tolerance_bounds(self) -> tuple[float, float]:
        low, high, width = self.low, self.high, self.high - self.low
        if self.is_date:
            return low - max(width, _MIN_DAYS_BEFORE_RANGE), inf
        return (
            low / TOLERANCE_FACTOR if low > 0 else low - (TOLERANCE_FACTOR - 1) * max(-low, width),
            high / TOLERANCE_FACTOR
            if high < 0
            else high + (TOLERANCE_FACTOR - 1) * max(high, width),
        )

    def compute_central_bounds(self) -> tuple[float, float]:
        assert self.scale
        if self.scale.quantiles is None:
            return self.scale.limits
        first, median, last = self.scale.quantiles
        return min(first, median / MEDIAN_FACTOR), max(last, median * MEDIAN_FACTOR)

    def _compute_evidence_weight(self, distinct_values: np.ndarray, row_count: int) -> int:
        if self.scale is None:
            is_outlier = self.is_date or np.abs(distinct_values).max() > OUTLIER_FACTOR
            return row_count * (OUTLIER_WEIGHT if is_outlier else 1)
        magnitudes = np.abs(distinct_values)
        is_outlier, is_beyond_tail, is_off_centre = (
            (magnitudes < low) | (magnitudes > high)
            for low, high in (self.scale.limits, self.scale.tails, self.compute_central_bounds())
        )
        weights = np.select(
            [is_outlier, is_beyond_tail & is_off_centre], [OUTLIER_WEIGHT, TAIL_WEIGHT], 1
        )
        return int(weights.sum())

    def _continues_sequence(self, name: str, flag_counts: FlagCounts) -> bool:
        """Return whether the values are later periods: adjacent to training's, or no wider."""
        values = flag_counts.extremes.get((name, "above"))
        if values is None or not (self.scale and self.scale.is_counter):
            return False
        if flag_counts.counts[name, "earlier"] or np.any(values % 1):
            return False
        width = self.high - self.low + 1
        return bool(values[0] <= TOLERANCE_FACTOR * self.high + width or np.ptp(values) <= width)

    def _format_ranges(self, direction: str, low: float, high: float) -> str:
        if self.is_date:
            return (
                f"it is within the years {_get_year(low)} to {_get_year(high)}, and the training "
                f"range is about the years {_get_year(self.low)} to {_get_year(self.high)}"
            )
        subject, reference, expected = "it", "the training range is", (self.low, self.high)
        if self.scale and direction in ("small", "large"):
            subject, reference = "its magnitude", "most nonzero training magnitudes are"
            expected = self.scale.quantiles[::2] if self.scale.quantiles else self.scale.tails
        # Rounded outwards, and strictly, so that no bound is a person's value.
        for digit_count in (1, 2):
            actual = (
                _round_digits(nextafter(low, -inf), digit_count, ROUND_FLOOR),
                _round_digits(nextafter(high, inf), digit_count, ROUND_CEILING),
            )
            if actual[1] < expected[0] or actual[0] > expected[1]:
                break
        return (
            f"{subject} is within {_format_interval(actual)}, and {reference} about "
            f"{_format_interval(expected)}"
        )


def _round_digits(value: float, digit_count: int, rounding: str) -> float:
    number = Decimal(str(value))
    return float(number.quantize(Decimal(1).scaleb(number.adjusted() + 1 - digit_count), rounding))


def _format_interval(bounds: tuple[float, float]) -> str:
    return " to ".join(f"{float(f'{bound:.3g}'):,.12g}" for bound in bounds)


def _get_year(days: float) -> int:
    return int(1970 + days // _DAYS_PER_YEAR)
