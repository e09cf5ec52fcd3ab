"""The unit of a number column: a currency's code or sign, or one of the constants below."""

from collections.abc import Mapping

import numpy as np

PERCENT = "%"  # Training had `12%`, which is read as 12.
FRACTION = "fraction"  # Training had 0.12, so `12%` is 0.12.
PLAIN = "plain"  # Training had 12, so `12%` is 12. Also a date, or a category that is not yes/no.
FRACTION_OR_PLAIN = "fraction or plain"  # Training fits both, so `12%` is rejected.
BOOLEAN = "boolean"  # Training had only yes and no, or 0 and 1.
# Format 1 stored no unit, so a text column from 0 to 1 held either 0.12 or `0.12%`.
FRACTION_OR_PERCENT = "fraction or percent"

_NOT_CURRENCIES = {None, PERCENT, FRACTION, PLAIN, FRACTION_OR_PLAIN, BOOLEAN, FRACTION_OR_PERCENT}

# The largest magnitude that is taken for a fraction: ratios such as utilisation can exceed 1.
MAX_FRACTION = 1.5
# Under FRACTION_OR_PERCENT, a larger percentage cannot be from a column that ended at 1%.
_MAX_SMALL_PERCENT = 2.0

_CURRENCY_BY_SIGN = {
    sign.upper(): code
    for code, signs in {
        "USD": "$ US$",
        "EUR": "€",
        "GBP": "£ ₤",
        "JPY": "¥ \uffe5",
        "INR": "₹ ₨ Rs",
        "CAD": "C$ CA$",
        "AUD": "A$ AU$",
        "NZD": "NZ$",
        "BRL": "R$",
        "CHF": "Fr",
        "PLN": "zł",
        "CZK": "Kč",
    }.items()
    for sign in signs.split()
}


def normalise_unit(sign: str) -> str:
    """Return one name for all spellings of a unit: `€` and `eur` give `EUR`."""
    key = sign.strip(" .").upper()
    return _CURRENCY_BY_SIGN.get(key, key)


def is_currency(unit: str | None) -> bool:
    return unit not in _NOT_CURRENCIES


def is_divided_by_100(percentages: np.ndarray, unit: str | None) -> np.ndarray | bool:
    """Return whether numbers with a percent sign are divided by 100 in a column of `unit`."""
    if unit == FRACTION_OR_PERCENT:
        return np.abs(percentages) > _MAX_SMALL_PERCENT
    return unit in (FRACTION, BOOLEAN)


def infer_unit(unitless_values: np.ndarray, row_count_by_unit: Mapping[str, int]) -> str:
    """Return the unit of a training column, given its finite values that have no unit sign."""
    if currencies := [unit for unit in row_count_by_unit if unit != PERCENT]:
        return max(currencies, key=row_count_by_unit.__getitem__)
    magnitudes = np.abs(unitless_values[unitless_values != 0])
    if row_count_by_unit.get(PERCENT, 0) > len(magnitudes):
        return PERCENT
    if not len(unitless_values):
        return PLAIN
    if ((unitless_values == 0) | (unitless_values == 1)).all():
        return BOOLEAN
    median, upper_decile = np.quantile(magnitudes, [0.5, 0.9])
    if median > MAX_FRACTION or (magnitudes == magnitudes.round()).all():
        return PLAIN
    return FRACTION if upper_decile <= MAX_FRACTION else FRACTION_OR_PLAIN
