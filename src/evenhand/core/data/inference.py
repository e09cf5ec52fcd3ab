"""Infer the type of a raw column, and whether it is usable as a feature."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.columns.quantities import MAX_MISSING_VALUE_WORDS
from evenhand.core.columns.values import (
    DistinctValues,
    ParseCandidates,
    QuantityType,
    read_categories,
    read_typed_column,
    to_list,
)
from evenhand.core.parameters.data import ColumnType
from evenhand.core.utils.names import split_name
from evenhand.core.utils.text import clean_text

_QUANTITY_TYPES: tuple[QuantityType, ...] = ("number", "date")
_SAMPLE_SIZE = 200
_HIGH_CARDINALITY = 20
# With fewer rows than this, all-distinct values are no evidence of an identifier.
_MIN_ROW_COUNT = 20
_NUMBER_AND_UNIT = re.compile(r"(-?[0-9][0-9.,]* ?[^0-9]{1,10})?")
_IDENTIFIER_NAME = re.compile(r"^(id|uuid|guid) |(^| )(id|uuid|guid|identifier|ssn)$|^unnamed \d+$")
_RANK_NAME = re.compile(r"(^| )(rank|ranking|score|percentile|seniority|standing)( |$)")
_MIN_Z_SCORE = 3.5
_REFERENCE_NAME = re.compile(
    r"(^| )(no|nr|number|ref|reference|code|serial|phone)$|^(index|key|row|account)$"
    r"|(app|applicant|case|client|cust|customer|emp|employee|loan|member|person|row|user)id$"
)


@dataclass(frozen=True)
class ColumnProfile:
    """The inferred type of a column, with any reason to drop it or to warn about it."""

    kind: ColumnType
    is_integer: bool = False
    column_format: ColumnFormat = field(default_factory=ColumnFormat)
    drop_reason: str | None = None
    warning: str | None = None


def profile_column(
    column: pd.Series, kind: ColumnType | None = None, distinct_values: DistinctValues | None = None
) -> ColumnProfile:
    """Return the profile of `column`. `kind` overrides the inferred type."""
    quantity_types = [
        q for q in _QUANTITY_TYPES if kind == q or not (kind or column.dtype.kind == "b")
    ]
    for quantity_type in quantity_types:
        if (values := read_typed_column(column, quantity_type)) is not None:
            distinct = pd.unique(values)
            present_count = int((~np.isnan(values)).sum())
            return _profile_quantities(
                column, quantity_type, distinct[~np.isnan(distinct)], present_count
            )

    distinct_values = distinct_values or DistinctValues(column)
    codes, raw_values = distinct_values.factorized
    counts = np.bincount(codes + 1, minlength=len(raw_values) + 1)[1:]
    sample = to_list(raw_values[:: 1 + len(raw_values) // _SAMPLE_SIZE])
    warning = None
    for quantity_type in quantity_types:
        if kind is None and (_is_code_sample(sample) or not _may_have_type(quantity_type, sample)):
            continue
        candidates = distinct_values.parse(quantity_type)
        is_parsed = ~np.isnan(candidates.unambiguous_values)
        present_count = int(counts[is_parsed].sum())
        unparsable_count = int(counts[candidates.is_unparsable].sum())
        if kind is not None and unparsable_count and not present_count:
            raise candidates.make_parse_error(column.name)
        if kind is not None or _has_isolated_parse_errors(
            candidates, present_count, unparsable_count
        ):
            column_format = ColumnFormat.from_attrs(column).with_evidence(candidates)
            convention_index = column_format.get_convention_index(quantity_type) or 0
            distinct = pd.unique(candidates.resolve_values(convention_index)[is_parsed])
            profile = _profile_quantities(column, quantity_type, distinct, present_count)
            warning = profile.warning
            if unparsable_count:
                warning = (
                    f"{unparsable_count:,} cell(s) are not {quantity_type}s and count as blank"
                )
            return replace(profile, column_format=column_format, warning=warning)
        if present_count > unparsable_count:
            warning = f"mixes {quantity_type}s and words, so it is read as categories"
    return ColumnProfile(
        "category",
        drop_reason=_find_text_drop_reason(distinct_values, counts, sample),
        warning=warning,
    )


def _may_have_type(kind: QuantityType, sample: list[object]) -> bool:
    """Return whether enough of `sample` parses as `kind` to justify parsing every value."""
    subsample = sample[:: 1 + len(sample) // 40]
    return ParseCandidates.from_values(subsample, kind).is_unparsable.sum() <= max(
        3, 0.8 * len(subsample)
    )


def _has_isolated_parse_errors(
    candidates: ParseCandidates, present_count: int, unparsable_count: int
) -> bool:
    """Return whether the unparsable values are errors, not levels such as `3+` among 0, 1, 2."""
    if unparsable_count <= max(2, 0.02 * present_count):
        return present_count > 2 * unparsable_count
    word_count = candidates.is_unparsable.sum()
    has_high_cardinality = len(candidates.raw_values) - word_count > _HIGH_CARDINALITY
    return bool(
        has_high_cardinality
        and (word_count <= MAX_MISSING_VALUE_WORDS or unparsable_count <= 0.25 * present_count)
    )


def _is_code_sample(sample: list[object]) -> bool:
    """Return whether `sample` has booleans, or fixed-width digits with zero padding (02134)."""
    if len(sample) <= 10 and {"true", "false"} & {clean_text(value).casefold() for value in sample}:
        return True
    texts = [text for value in sample if isinstance(value, str) and (text := value.strip())]
    widths = set(map(len, texts))
    is_zero_padded = len(widths) == 1 and min(widths) >= 3 and any(text[0] == "0" for text in texts)
    return is_zero_padded and all(text.isdigit() for text in texts)


def _profile_quantities(
    column: pd.Series, kind: QuantityType, distinct: np.ndarray, present_count: int
) -> ColumnProfile:
    """Return the profile of a number or date column with these `distinct` parsed values."""
    profile = ColumnProfile(kind, is_integer=bool((distinct == np.round(distinct)).all()))
    if not present_count:
        return replace(profile, drop_reason="empty")
    if len(distinct) == 1 and present_count == len(column):
        return replace(profile, drop_reason="constant")
    if kind == "date" or not profile.is_integer or present_count < _MIN_ROW_COUNT:
        return profile
    is_unique = len(distinct) >= 0.98 * present_count
    # Measurements that lie this close together would repeat; only a counter does not.
    is_counter = (
        present_count >= 2 * _MIN_ROW_COUNT and distinct.max() < distinct.min() + 2 * present_count
    )
    is_counter = is_counter and not _RANK_NAME.search(_normalise_name(column.name))
    has_reference_name = _REFERENCE_NAME.search(_normalise_name(column.name))
    if _is_named_identifier(column, len(distinct), present_count) or (
        is_unique and (is_counter or has_reference_name)
    ):
        return replace(profile, drop_reason="identifier")
    if is_unique and distinct.min() >= 1e7 and distinct.max() < 10 * distinct.min():
        return replace(profile, warning="long numbers that never repeat: drop it if it identifies")
    return profile


def _find_text_drop_reason(
    distinct: DistinctValues, counts: np.ndarray, sample: list[object]
) -> str | None:
    """Return why a text column with these value `counts` is unusable, or None."""
    if len(counts) <= _SAMPLE_SIZE:
        categories = read_categories(distinct.column, distinct)
        counts = categories.count_rows()
        if not categories.values:
            return "empty"
        if len(counts) == 1 and counts[0] == len(distinct.column):
            return "constant"
    # The most frequent value is excluded, because in a column of remarks it is "" or "none".
    present_count = int(counts.sum() - counts.max()) + 1
    if present_count < _MIN_ROW_COUNT:
        return None
    # Good-Turing estimate of the probability that a new row has an unseen value.
    unseen_probability = (counts == 1).sum() / present_count
    mean_word_count = np.mean([len(clean_text(value).split()) for value in sample])
    if mean_word_count >= 4 and (
        unseen_probability >= 0.5 or len(counts) >= max(100, 0.25 * present_count)
    ):
        return "free text"
    if unseen_probability >= 0.8 and present_count >= 0.5 * counts.sum():
        has_units = all(_NUMBER_AND_UNIT.fullmatch(clean_text(value)) for value in sample)
        return "numbers with units; remove the units to use it" if has_units else "identifier"
    if _is_named_identifier(distinct.column, len(counts), present_count):
        return "identifier"
    return None


def _is_named_identifier(column: pd.Series, distinct_count: int, present_count: int) -> bool:
    """Return whether `column` has an identifier's name and few rows per value.

    A `customer_id` may recur in a few rows; a `branch_id` recurs in many.
    """
    has_high_cardinality = distinct_count >= max(_HIGH_CARDINALITY, 0.3 * present_count)
    return has_high_cardinality and bool(_IDENTIFIER_NAME.search(_normalise_name(column.name)))


def _normalise_name(name: object) -> str:
    return " ".join(split_name(name))


def is_predictive_counter(column: pd.Series, labels: np.ndarray) -> bool:
    """Return whether a column that looks like a row counter is a rank that predicts `labels`.

    A column in row order is never one, since it predicts the label of any file sorted by outcome.
    """
    name = _normalise_name(column.name)
    if _IDENTIFIER_NAME.search(name) or _REFERENCE_NAME.search(name):
        return False
    values = pd.to_numeric(column, errors="coerce").reset_index(drop=True).dropna()
    if len(values) < _MIN_ROW_COUNT or np.ptp(labels[values.index]) == 0:
        return False
    steps = np.sign(np.diff(values.to_numpy(float)))
    correlation = np.corrcoef(values.rank(), labels[values.index])[0, 1]
    return bool(abs(steps.mean()) < 0.8 and abs(correlation) * np.sqrt(len(values)) > _MIN_Z_SCORE)
