"""Parse a number or date column in its training unit, and reject what cannot be parsed safely.

Parsing raises nothing: it flags rows. The flags of all batches are checked together, so the outcome
does not depend on a row's position, and rows that get no result can be left out of the check.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.booleans import parse_boolean
from evenhand.core.columns.flags import Flag, FlagCounts
from evenhand.core.columns.values import (
    DistinctValues,
    ParseCandidates,
    QuantityType,
    read_typed_column,
)
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.utils.text import clean_text

# Up to this many distinct words count as missing values. More, and no number, are an error.
MAX_MISSING_VALUE_WORDS = 3

_AMBIGUITY = {
    "number": "in '1.234' and numbers like it, the mark may be a decimal mark or a thousands "
    "separator",
    "date": "in '01/02/2024' and dates like it, the day or the month may come first",
}
_OPTION_ADVICE = {
    "number": "Name the decimal mark with `data.decimal=.` or `data.decimal=,` (in Python, pass "
    "numbers)",
    "date": "Name the order with `data.day_first=true` or `data.day_first=false` (in Python, pass "
    "datetimes)",
}


@dataclass(frozen=True)
class Convention:
    """The parse candidate that an ambiguous value gets. `index` is None if it is unresolved."""

    index: int | None
    is_explicit: bool = False  # It comes from an option, which no value can contradict.
    needs_evidence: bool = False  # Some value of the table must prove it.


@dataclass(frozen=True, eq=False)
class ParsedQuantities:
    """A parsed column: `values` is NaN where nothing was parsed, and `flags` has row masks."""

    values: np.ndarray
    flags: dict[Flag, np.ndarray] = field(default_factory=dict)

    @property
    def is_invalid(self) -> np.ndarray | None:
        """The mask of malformed or infinite values, which are neither present nor missing."""
        masks = [self.flags[flag] for flag in ("infinite", "malformed") if flag in self.flags]
        return np.logical_or.reduce(masks) if masks else None


def parse_quantities(
    column: pd.Series,
    quantity_type: QuantityType,
    convention: Convention,
    unit: str | None,
    distinct: DistinctValues | None = None,
) -> ParsedQuantities:
    """Parse `column` into `unit`. With `unit=None`, signs are removed and nothing is converted."""
    values, codes = read_typed_column(column, quantity_type), None
    flags: dict[Flag, np.ndarray] = {}
    if values is None:
        distinct = distinct or DistinctValues(column)
        codes = distinct.factorized[0]
        values, flags = _parse_distinct(distinct.parse(quantity_type), convention, unit)
    elif unit == units.PERCENT:
        flags = _flag_unitless_numbers(values)
    if np.count_nonzero(is_infinite := np.isinf(values)):
        flags["infinite"], values = is_infinite, np.where(is_infinite, np.nan, values)
    flags = {flag: mask for flag, mask in flags.items() if np.count_nonzero(mask)}
    if codes is not None:
        values = np.concatenate([values, [np.nan]])[codes]
        flags = {flag: np.concatenate([mask, [False]])[codes] for flag, mask in flags.items()}
    return ParsedQuantities(values, flags)


def infer_column_unit(
    column: pd.Series, convention: Convention, distinct: DistinctValues | None = None
) -> str:
    """Return the unit of a training column of numbers."""
    parsed = parse_quantities(column, "number", convention, None, distinct)
    masks = {flag[1]: mask for flag, mask in parsed.flags.items() if _is_unit_flag(flag)}
    is_unitless = ~np.logical_or.reduce([np.isnan(parsed.values), *masks.values()])
    row_counts = {unit: int(mask.sum()) for unit, mask in masks.items()}
    return units.infer_unit(parsed.values[is_unitless], row_counts)


def _is_unit_flag(flag: Flag) -> bool:
    return isinstance(flag, tuple) and flag[0] == "unit"


def _parse_distinct(
    candidates: ParseCandidates, convention: Convention, unit: str | None
) -> tuple[np.ndarray, dict[Flag, np.ndarray]]:
    """Return the parsed value of each of `candidates`, and masks over them by flag."""
    values = candidates.resolve_values(convention.index or 0)
    flags: dict[Flag, np.ndarray] = {}
    is_parsed = ~np.isnan(values)
    if not convention.is_explicit and np.count_nonzero(
        candidates.values[:, 0] != candidates.values[:, 1]
    ):
        flags["ambiguous"] = candidates.is_ambiguous
        flags["proves", 0], flags["proves", 1] = candidates.evidence_masks
    if len(unparsable_indices := (~(is_parsed | candidates.is_missing)).nonzero()[0]):
        is_word, is_malformed = np.zeros((2, len(values)), bool)
        for index in unparsable_indices:
            text = clean_text(candidates.raw_values[index])
            if unit == units.BOOLEAN and (boolean := parse_boolean(text)) is not None:
                values[index], is_parsed[index] = boolean, True
            else:
                (is_malformed if any(map(str.isdigit, text)) else is_word)[index] = True
        flags |= {"word": is_word, "malformed": is_malformed}
        if is_word.sum() > MAX_MISSING_VALUE_WORDS:
            flags["varied words"] = is_word
    flags["parsed"] = is_parsed
    for sign, indices in candidates.indices_by_unit.items():
        flags["unit", sign] = mask = np.zeros(len(values), bool)
        mask[indices] = True
    is_percent = flags.get(("unit", units.PERCENT))
    if unit == units.PERCENT:
        if is_percent is None or np.count_nonzero(is_percent) < len(values):
            unitless_values = values if is_percent is None else np.where(is_percent, np.nan, values)
            flags |= _flag_unitless_numbers(unitless_values)
    elif is_percent is not None:
        is_divided = is_percent & units.is_divided_by_100(values, unit)
        flags["large percent"] = is_divided
        flags["small percent"] = is_percent & ~is_divided & (values != 0)
        values[is_divided] /= 100
    return values, flags


def _flag_unitless_numbers(values: np.ndarray) -> dict[Flag, np.ndarray]:
    magnitudes = np.abs(values)
    return {
        "unitless fraction": (magnitudes > 0) & (magnitudes <= units.MAX_FRACTION),
        "unitless percent": magnitudes > units.MAX_FRACTION,
    }


def check_quantities(
    name: str,
    quantity_type: QuantityType,
    unit: str | None,
    flag_counts: FlagCounts,
    *,
    is_required: bool = False,
) -> None:
    """Raise InputError for invalid values or units in column `name`, and warn about words.

    With `is_required`, a column of words alone is rejected even if it has few distinct words.
    """
    counts = flag_counts.counts
    if counts[name, "infinite"]:
        raise InputError(
            f"Column {name!r} holds an infinite value, "
            f"{flag_counts.format_first_row((name, 'infinite'))}. "
            "Replace it with a finite number or a blank."
        )
    has_only_words = (
        counts[name, "word" if is_required else "varied words"] and not counts[name, "parsed"]
    )
    if counts[name, "malformed"] or has_only_words:
        rows = flag_counts.format_rows((name, "word" if has_only_words else "malformed"))
        expected_format = (
            "plain numbers, without suffixes or ranges"
            if quantity_type == "number"
            else "2024-01-31"
        )
        raise InputError(
            f"Column {name!r} must hold {quantity_type}s, but holds other text in {rows}. "
            f"Write those values as {expected_format}, or leave them blank."
        )
    _check_units(name, unit, flag_counts)
    if counts[name, "word"]:
        warnings.warn(
            f"Column {name!r} is read as {quantity_type}s, so the text in "
            f"{flag_counts.format_rows((name, 'word'))}, counts as blank.",
            EvenhandWarning,
            stacklevel=2,
        )


def _check_units(name: str, unit: str | None, flag_counts: FlagCounts) -> None:
    counts = flag_counts.counts
    signs = [flag[1] for column, flag in counts if column == name and _is_unit_flag(flag)]
    # Where training had no sign, any one sign is accepted.
    expected = unit if unit == units.PERCENT or units.is_currency(unit) else None
    for sign in sorted(signs, key=lambda sign: -counts[name, ("unit", sign)]):
        rows = flag_counts.format_rows((name, ("unit", sign)))
        if sign != (expected := expected or sign):
            raise InputError(
                f"Column {name!r} is in {expected}, but has {sign} in {rows}. "
                f"Convert those values to {expected}."
            )
        is_mixed = counts[name, "small percent"] and counts[name, "large percent"]
        if sign == units.PERCENT and (unit == units.FRACTION_OR_PLAIN or is_mixed):
            raise InputError(
                f"Column {name!r} has percent signs in {rows}, and the training values do not "
                "show whether 12% is 12 or 0.12. Write the values as in the training table."
            )
    if counts[name, "unitless fraction"] > counts[name, "unitless percent"]:
        raise InputError(
            f"Column {name!r} is in percent, but has a number of at most {units.MAX_FRACTION} "
            f"without a percent sign in {flag_counts.format_rows((name, 'unitless fraction'))}. "
            "Such a number may be a fraction: write 0.12 as 12% or as 0.12%."
        )


def check_ambiguous_values(
    name: str,
    quantity_type: QuantityType,
    convention: Convention,
    flag_counts: FlagCounts,
    other_evidence: Mapping[int, str],
) -> None:
    """Raise InputError if column `name` has ambiguous values that `convention` does not resolve.

    `other_evidence` maps a convention's index to the location of a value in another column that
    proves it. The column's own values take precedence.
    """
    if not flag_counts.counts[name, "ambiguous"]:
        return
    evidence = {
        index: f"a value of this column ({flag_counts.format_first_row(key)})"
        for index in (0, 1)
        if flag_counts.counts[key := (name, ("proves", index))]
    } or other_evidence
    if convention.index is None or (convention.needs_evidence and not evidence):
        cause = "Neither an option nor the training table resolves it for this file"
    elif location := evidence.get(1 - convention.index):
        cause = f"The training table's format is contradicted by {location}"
    else:
        return
    raise InputError(
        f"Column {name!r} is ambiguous: {_AMBIGUITY[quantity_type]} "
        f"({flag_counts.format_rows((name, 'ambiguous'))}). {cause}. "
        f"{_OPTION_ADVICE[quantity_type]}."
    )
