"""The first pass over a table: the values of its columns, and whether people repeat.

A reader of `core.data` needs a whole column, to tell a sentinel from a value for example. It is
given a proportional excerpt that has every value, and its result becomes a `Codebook`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import factorize_column, read_typed_column
from evenhand.core.data.labels import MIN_DISCLOSURE_COUNT
from evenhand.core.data.weights import read_weights
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.streaming.cells import sum_tables
from evenhand.core.streaming.people import draw_uniforms, hash_people
from evenhand.core.utils.names import select_column

SAMPLE_ROWS = 200_000
CHECKED_PEOPLE = 2_000_000
MAX_UNROUNDED_VALUES = 1000


@dataclass(frozen=True)
class BatchReader:
    """How to take a column from any batch. `attrs` has the whole table's number and date formats.

    `rounders` reduce the distinct values of a column without changing what is read from it.
    `unit_by_column` gives every batch of a number column the same unit.
    """

    attrs: Mapping[Any, Any]
    weight: str | None = None
    rounders: Mapping[str, Callable[[pd.Series], pd.Series]] = field(default_factory=dict)
    unit_by_column: Mapping[str, str] = field(default_factory=dict)

    def select_column(self, batch: pd.DataFrame, name: str) -> pd.Series:
        column = select_column(batch, name)
        column.attrs = dict(self.attrs)
        return self.rounders[name](column) if name in self.rounders else column

    def encode_columns(
        self, batch: pd.DataFrame, codebooks: Mapping[str, "Codebook"]
    ) -> list[np.ndarray]:
        return [book.encode(self.select_column(batch, name)) for name, book in codebooks.items()]

    def read_numbers(self, batch: pd.DataFrame, name: str) -> np.ndarray:
        column, unit = self.select_column(batch, name), self.unit_by_column.get(name)
        # Typed, finite numbers need no check of their unit, which costs more than the reading.
        values = read_typed_column(column, "number")
        if values is None or unit == units.PERCENT or np.isinf(values).any():
            return read_quantities(column, "number", unit)
        return values

    def read_weights(self, batch: pd.DataFrame) -> np.ndarray | None:
        return read_weights(self.select_column(batch, self.weight)) if self.weight else None


class Codebook(NamedTuple):
    """The index into `categories`, or -1, of each raw value of a column."""

    raw_values: pd.Index
    codes: np.ndarray
    categories: list[str]

    def encode(self, column: pd.Series) -> np.ndarray:
        indices, distinct = _factorize(column)
        return np.append(self.codes[self.raw_values.get_indexer(distinct)], -1)[indices]

    def decode(self, codes: np.ndarray) -> pd.Categorical:
        return Categories(codes, self.categories).to_pandas()


class Excerpt(NamedTuple):
    """A `column` with each raw value, about in proportion. A rare one keeps its exact count."""

    column: pd.Series
    weights: np.ndarray  # a value's total weight in its first row, and 0 in its others
    raw_values: pd.Index
    first_rows: np.ndarray

    def make_codebook(self, parsed: Categories) -> Codebook:
        """Return the codebook that gives `parsed` for `column`."""
        return Codebook(self.raw_values, parsed.codes[self.first_rows], parsed.values)


class Survey(NamedTuple):
    excerpts: dict[str, Excerpt]
    samples: pd.DataFrame  # random rows of the numeric columns, and rows with their extremes
    has_repeated_people: bool


def survey_table(
    table: ChunkedTable,
    reader: BatchReader,
    categorical_columns: Sequence[str],
    numeric_columns: Sequence[str] = (),
    key_columns: Sequence[str] = (),
) -> Survey:
    """Read the table once. Repeats are sought among all rows of about `CHECKED_PEOPLE` people."""
    surveyor = _Surveyor(reader, categorical_columns, numeric_columns, key_columns, table.row_count)
    columns = [*categorical_columns, *numeric_columns, *key_columns, *filter(None, [reader.weight])]
    total = _merge_tallies(table.map_chunks(surveyor.tally_chunk, columns, categorical_columns))
    return Survey(
        {name: _make_excerpt(name, counts, reader) for name, counts in total.counts.items()},
        total.samples,
        len(pd.unique(total.people)) < len(total.people),
    )


def make_rounders(
    preview: pd.DataFrame, cuts: Mapping[str, Sequence[float]]
) -> dict[str, Callable[[pd.Series], pd.Series]]:
    """Return `BatchReader.rounders` for the columns in `cuts` that hold continuous floats."""
    columns = {name: select_column(preview, name) for name in cuts}
    return {
        name: _CutRounder(cuts[name])
        for name, column in columns.items()
        if column.dtype.kind == "f" and column.nunique() > MAX_UNROUNDED_VALUES
    }


def round_to_days(column: pd.Series) -> pd.Series:
    days = pd.to_timedelta(np.floor(read_quantities(column, "date")), "D")
    return pd.Series(days + pd.Timestamp(0).as_unit("s"), column.index, name=column.name)


@dataclass(frozen=True)
class _CutRounder:
    """Move a number to the middle between the nearest integers and `edges`.

    An integer stays, since it may be a sentinel such as 999.
    """

    edges: Sequence[float]

    def __call__(self, column: pd.Series) -> pd.Series:
        values, edges = column.to_numpy(float), np.array([-np.inf, *sorted(self.edges), np.inf])
        bins = edges[1:-1].searchsorted(values, "right")
        lower = np.maximum(np.floor(values), edges[bins])
        upper = np.minimum(np.ceil(values), edges[bins + 1])
        return pd.Series((lower + upper) / 2, column.index, name=column.name)


class _Tally(NamedTuple):
    counts: dict[str, pd.DataFrame]
    samples: pd.DataFrame
    people: np.ndarray


@dataclass(frozen=True)
class _Surveyor:
    reader: BatchReader
    categorical_columns: Sequence[str]
    numeric_columns: Sequence[str]
    key_columns: Sequence[str]
    row_count: int

    def tally_chunk(self, batches: Iterator[pd.DataFrame]) -> _Tally:
        return _merge_tallies(map(self._tally_batch, batches))

    def _tally_batch(self, batch: pd.DataFrame) -> _Tally:
        weights, counts = self.reader.read_weights(batch), {}
        for name in self.categorical_columns:
            indices, values = _factorize(self.reader.select_column(batch, name))
            sums = {
                key: np.bincount(indices + 1, each, len(values) + 1)[1:]
                for key, each in (("count", None), ("weight", weights))
            }
            counts[name] = pd.DataFrame(sums, index=values)
        numbers = pd.DataFrame(
            {n: self.reader.read_numbers(batch, n) for n in self.numeric_columns}
        )
        draws = np.random.default_rng(batch.index[0]).random(len(numbers))
        is_sampled = draws < SAMPLE_ROWS / self.row_count
        for _, column in numbers.items():
            if column.notna().any():
                is_sampled[[column.argmin(), column.argmax()]] = True
        people = np.empty(0, np.uint64)
        if self.key_columns:
            people = hash_people(batch, self.key_columns)
            people = people[draw_uniforms(people, 0) < CHECKED_PEOPLE / self.row_count]
        return _Tally(counts, numbers[is_sampled], people)


def _merge_tallies(tallies: Iterator[_Tally]) -> _Tally:
    counts: dict[str, pd.DataFrame] = {}
    samples, people = [], []
    for tally in tallies:
        for name, table in tally.counts.items():
            tables = [counts[name], table] if name in counts else [table]
            counts[name] = sum_tables(tables, f"column {name!r} has")
        samples.append(tally.samples)
        people.append(tally.people)
    return _Tally(counts, pd.concat(samples, ignore_index=True), np.concatenate(people))


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Return the distinct values as objects, since files may store a column with other dtypes."""
    indices, values = factorize_column(column)
    return indices, pd.Index(list(values), dtype=object)


def _make_excerpt(name: str, sums: pd.DataFrame, reader: BatchReader) -> Excerpt:
    counts = sums["count"].to_numpy()
    scaled = np.ceil(counts * min(SAMPLE_ROWS / max(counts.sum(), 1), 1)).astype(int)
    repeats = np.maximum(scaled, counts.clip(max=MIN_DISCLOSURE_COUNT))
    values = pd.Series(sums.index, name=name, dtype=object).infer_objects()
    column = values.repeat(repeats).reset_index(drop=True)
    column.attrs = dict(reader.attrs)
    first_rows, weights = repeats.cumsum() - repeats, np.zeros(len(column))
    weights[first_rows] = sums["weight"]
    return Excerpt(column, weights, sums.index, first_rows)
