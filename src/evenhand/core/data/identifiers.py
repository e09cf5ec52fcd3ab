"""Detect the columns that identify people, and the rows that belong to the same person.

The evidence is a column's name, the format of its values, and the table's structure: rows that
share a person's identifier also share that person's group. The label is never used.
"""

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from evenhand.core.columns.values import factorize_column
from evenhand.core.data import identifier_patterns as patterns
from evenhand.core.data.agreement import (
    MIN_KAPPA,
    compute_kappa,
    is_constant_in_pairs,
    sample_pairs,
)
from evenhand.core.data.entities import (
    complete_entities,
    encode_entities,
    encode_rows,
    join_codes,
)
from evenhand.core.data.inference import profile_column
from evenhand.core.exceptions import InputError
from evenhand.core.utils.names import split_name
from evenhand.core.utils.text import MISSING_VALUE_MARKERS, clean_text, make_name_key

SAMPLE_ROWS = 50_000
MIN_DISTINCT_VALUES = 20
# Up to this many distinct values, a column named `email` records whether there is one.
MAX_FLAG_VALUES = 4
MAX_ROWS_PER_PERSON, MAX_ROWS_PER_UNCONFIRMED_PERSON = 200, 40
MAX_CANDIDATE_KEYS, MAX_KEY_COLUMNS = 20, 4
# Requirements on a quasi-identifier of one column, which no other column confirms.
MIN_UNCONFIRMED_PEOPLE, MIN_REPEATED_ROW_FRACTION, MAX_NEIGHBOUR_KAPPA = 50, 0.8, 0.5


@dataclass(frozen=True, eq=False)
class Identification:
    """The columns that identify people, and the key by which rows are one person.

    `key_columns` is one identifier or, if `is_quasi_identifier`, ordinary columns whose values
    together recur only within a person. `entities` is None if no person repeats.
    """

    identifier_columns: list[Hashable]
    key_columns: list[Hashable] = field(default_factory=list)
    entities: np.ndarray | None = None
    is_explicit: bool = False
    is_quasi_identifier: bool = False

    @property
    def key_column(self) -> Hashable | None:
        """Return the identifier by which rows were grouped, or None if none were."""
        if self.entities is None or self.is_quasi_identifier or not self.key_columns:
            return None
        return self.key_columns[0]


@dataclass(frozen=True, eq=False)
class _SampledColumn:
    """A sampled column: `codes` is -1 where missing, and `examples` are some distinct values."""

    name: Hashable
    codes: np.ndarray
    distinct_count: int
    examples: list[str]

    @property
    def has_duplicates(self) -> bool:
        return bool(self.distinct_count < np.count_nonzero(self.codes >= 0))

    def has_name(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(" ".join(split_name(self.name))))

    @property
    def has_identifier_values(self) -> bool:
        matches = [patterns.IDENTIFIER_VALUE.fullmatch(text) for text in self.examples]
        return sum(map(bool, matches)) > 0.8 * len(matches)

    @property
    def is_nominal(self) -> bool:
        """Return whether the values are labels, such as names or codes, and not measurements."""
        if self.has_name(patterns.REFERENCE_NAME):
            return True
        if not all(text.isdecimal() and len(text) < 19 for text in self.examples):
            return profile_column(pd.Series(self.examples, dtype="str")).kind == "category"
        numbers = [int(text) for text in self.examples]
        is_padded = any(text[0] == "0" and len(text) > 3 for text in self.examples)
        is_counter = 100 <= self.distinct_count > (max(numbers) - min(numbers)) / 1.05
        return is_padded or is_counter or min(numbers) >= 10**7


def identify_people(
    table: pd.DataFrame,
    sensitive: pd.DataFrame,
    kept_columns: Collection[Hashable] = (),
    id_column: Hashable | None = None,
) -> Identification:
    """Find the identifier columns of `table`, and group its rows by person.

    `table` holds neither the label nor the `sensitive` columns, which may be none. `id_column`
    replaces the detected key. A column in `kept_columns` is never reported as an identifier, and
    is the key only if its name says that it is one.
    """
    sample = np.sort(np.random.default_rng(0).permutation(len(table))[:SAMPLE_ROWS])
    columns = sorted(_sample_columns(table.iloc[sample]), key=lambda c: -c.distinct_count)
    group_codes = (pd.factorize(values.iloc[sample])[0] for _, values in sensitive.items())
    groups = join_codes(np.zeros(len(sample), np.int64), group_codes)
    repeating = [column for column in columns if column.has_duplicates]
    structural_keys = [
        column
        for column in repeating[:MAX_CANDIDATE_KEYS]
        if column.name not in kept_columns
        and not column.has_name(patterns.CATEGORY_NAME)
        and _is_person_key(column.codes, groups)
        and column.is_nominal
    ]
    identifiers = [
        column.name
        for column in columns
        if column.name not in kept_columns and (column in structural_keys or _is_identifier(column))
    ]
    if id_column is not None:
        entities = complete_entities(encode_rows(table[[id_column]]))
        return Identification(
            [*dict.fromkeys([id_column, *identifiers])], [id_column], entities, True
        )

    key, is_quasi_identifier = _select_key(columns, structural_keys, groups), False
    if not key:
        key = _find_quasi_identifier(repeating, groups, table, sample)
        is_quasi_identifier = bool(key)
    # A record number that never repeats groups no rows, but can show overlap with a test table.
    key = (
        key
        or [c for c in columns if c.has_name(patterns.RECORD_KEY_NAME) and not c.has_duplicates][:1]
    )
    if not key:
        return Identification(identifiers)
    codes = encode_rows(table[[column.name for column in key]])
    return Identification(
        identifiers,
        [column.name for column in key],
        complete_entities(_mask_placeholders(codes)),
        is_quasi_identifier=is_quasi_identifier,
    )


def replace_entities(
    people: Identification, table: pd.DataFrame, entity_ids: pd.Series
) -> Identification:
    """Return `people` grouped by `entity_ids`. A column of `table` with its name is left out."""
    matching_columns = [
        name for name in table.columns if make_name_key(name) == make_name_key(entity_ids.name)
    ]
    identifiers = [*dict.fromkeys([*people.identifier_columns, *matching_columns])]
    key_columns = [] if entity_ids.name is None else [entity_ids.name]
    return Identification(identifiers, key_columns, encode_entities(entity_ids), True)


def _is_identifier(column: _SampledColumn) -> bool:
    if column.has_identifier_values:
        return True
    if column.has_name(patterns.PERSON_KEY_NAME):
        return column.distinct_count > MAX_FLAG_VALUES
    is_named = column.has_name(patterns.RECORD_KEY_NAME) or column.has_name(patterns.CONTACT_NAME)
    return is_named and column.distinct_count >= MIN_DISTINCT_VALUES


def _select_key(
    columns: list[_SampledColumn], structural_keys: list[_SampledColumn], groups: np.ndarray
) -> list[_SampledColumn]:
    """Return the one identifier that best identifies a person, or no column."""
    identifiers = [c for c in columns if _is_identifier(c) and np.mean(c.codes >= 0) > 0.5]
    kappas = {column: compute_kappa(groups, sample_pairs(column.codes)) for column in identifiers}
    has_unique_identifier = not all(column.has_duplicates for column in identifiers)

    def is_plausible(column: _SampledColumn) -> bool:
        # An identifier whose rows have mixed groups may be a third party's, as a caseworker's is.
        is_contradicted = has_unique_identifier and kappas[column] < 0.5
        return (
            _compute_rows_per_value(column) <= MAX_ROWS_PER_UNCONFIRMED_PERSON
            and not is_contradicted
        )

    # `columns` is sorted by descending cardinality, and a person can hold several accounts.
    people = [c for c in reversed(identifiers) if c.has_name(patterns.PERSON_KEY_NAME)]
    candidates = [
        *(c for c in people if kappas[c] >= MIN_KAPPA and np.mean(c.codes >= 0) > 0.95),
        *(c for c in identifiers if c.has_name(patterns.SUBJECT_KEY_NAME) and is_plausible(c)),
        *structural_keys,
        *(
            column
            for column in identifiers
            if column.has_name(patterns.RECORD_KEY_NAME)
            and column.has_duplicates
            and is_plausible(column)
        ),
    ]
    return [c for c in candidates if not c.has_name(patterns.PARTIAL_NAME)][:1]


def _mask_placeholders(codes: np.ndarray) -> np.ndarray:
    """Return `codes` with -1 for a value, such as 0, that far too many rows have for one person."""
    counts = np.bincount(codes[codes >= 0], minlength=1)
    limit = max(20 * np.median(counts[counts > 0]), 0.02 * len(codes))
    return np.where(counts[codes] > limit, -1, codes)


def _sample_columns(sample: pd.DataFrame) -> Iterator[_SampledColumn]:
    for name, values in sample.items():
        with suppress(InputError):  # A column of lists is rejected later, if it is used.
            codes, distinct = factorize_column(values)
            if len(distinct) < 2:
                continue
            counts = np.bincount(codes + 1)[1:]
            # A missing-value marker is frequent, so only the three most frequent are checked.
            markers = [c for c in np.argsort(-counts)[:3] if not _is_present(distinct[c])]
            present = np.setdiff1d(np.arange(len(distinct)), markers)
            examples = [clean_text(distinct[c]) for c in present[:: 1 + len(present) // 40]]
            if examples:
                codes = np.where(np.isin(codes, markers), -1, codes)
                yield _SampledColumn(name, codes, len(present), examples)


def _is_present(value: object) -> bool:
    return clean_text(value).casefold() not in MISSING_VALUE_MARKERS


def _compute_rows_per_value(column: _SampledColumn) -> float:
    return np.count_nonzero(column.codes >= 0) / column.distinct_count


def _is_person_key(key: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether rows with equal `key` are few and have the same group."""
    distinct_count = len(pd.unique(key))
    has_high_cardinality = distinct_count >= max(
        MIN_DISTINCT_VALUES, len(key) / MAX_ROWS_PER_PERSON
    )
    return has_high_cardinality and is_constant_in_pairs(groups, sample_pairs(key))


def _find_quasi_identifier(
    columns: list[_SampledColumn], groups: np.ndarray, table: pd.DataFrame, sample: np.ndarray
) -> list[_SampledColumn]:
    """Return columns whose values together identify a person, in a table with no identifier.

    Rows that agree on a candidate key are one person if they also agree, far beyond chance, on
    the group and on at least a third of the other columns. Failing that, one column may qualify
    alone. `columns` are the rows of `table` at `sample`, sorted by descending cardinality.
    """
    single_keys = [[column] for column in columns[:MAX_CANDIDATE_KEYS]]
    prefix_lengths = range(2, min(MAX_KEY_COLUMNS, len(columns) // 2) + 1)
    for key_columns in [*single_keys, *(columns[:length] for length in prefix_lengths)]:
        key = join_codes(key_columns[0].codes, (column.codes for column in key_columns[1:]))
        # Rows that agree only by lacking the same values are no evidence of one person.
        key[np.any([column.codes < 0 for column in key_columns], axis=0)] = -1
        if _is_person_key(key, groups):
            pairs, others = sample_pairs(key), [c for c in columns if c not in key_columns]
            constant = [column for column in others if is_constant_in_pairs(column.codes, pairs)]
            if constant and 3 * len(constant) >= len(others):
                return [*key_columns, *constant]
    for column in columns[:MAX_CANDIDATE_KEYS]:
        if _is_person_constant(column, groups, table[column.name], sample):
            return [column]
    return []


def _is_person_constant(
    column: _SampledColumn, groups: np.ndarray, values: pd.Series, sample: np.ndarray
) -> bool:
    """Return whether one measurement, such as an exact income, identifies the people of a panel.

    Nearly all of its values must recur, and equal values must have the same group while adjacent
    values do not, which excludes a mere proxy of the group. `column` and `groups` cover the rows
    at `sample`; `values` is the entire raw column.
    """
    if (
        column.distinct_count < MIN_UNCONFIRMED_PEOPLE
        or column.has_name(patterns.CATEGORY_NAME)
        or column.has_name(patterns.PARTIAL_NAME)
        or not _is_person_key(column.codes, groups)
    ):
        return False
    value_counts = values.value_counts()
    value_counts = value_counts[value_counts > 0]
    if (
        value_counts.mean() > MAX_ROWS_PER_UNCONFIRMED_PERSON
        or value_counts[value_counts > 1].sum() < MIN_REPEATED_ROW_FRACTION * value_counts.sum()
    ):
        return False
    codes, first_rows = np.unique(column.codes, return_index=True)
    first_rows = first_rows[codes >= 0]
    texts = values.iloc[sample[first_rows]].astype("str")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    sorted_rows = first_rows[np.lexsort((texts.to_numpy(str), numbers))]
    return compute_kappa(groups, (sorted_rows[:-1], sorted_rows[1:])) < MAX_NEIGHBOUR_KAPPA
