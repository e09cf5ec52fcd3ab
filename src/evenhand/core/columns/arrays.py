"""A table's features as plain arrays, which cost far less to handle than a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.text import make_category_key

RowSelector = np.ndarray | slice | Sequence[int]


@dataclass(frozen=True, eq=False)
class Categories:
    """A categorical column: `codes` index `values`, with -1 for a missing value.

    No two values have the same `make_category_key`.
    """

    codes: np.ndarray
    values: list[str]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: RowSelector) -> "Categories":
        return Categories(self.codes[rows], self.values)

    @property
    def keys(self) -> list[str]:
        return [make_category_key(value) for value in self.values]

    def count_rows(self) -> np.ndarray:
        """Return the row count of each value, which can be 0 in a subset of the rows."""
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def recode(self, new_codes: Sequence[int], values: list[str]) -> "Categories":
        """Map code `i` to `new_codes[i]`, an index of `values` or -1. Missing stays missing."""
        return Categories(np.array([*new_codes, -1], dtype=np.int32)[self.codes], values)

    @classmethod
    def from_pandas(cls, column: pd.Series) -> "Categories":
        """Invert `to_pandas`. For a raw column, use `read_categories`."""
        return cls(column.array.codes.astype(np.int32), column.array.categories.tolist())

    def to_pandas(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.values, dtype="str"))

    @classmethod
    def concat(cls, chunks: Sequence["Categories"]) -> "Categories":
        """Concatenate `chunks`. A value keeps its spelling in the first chunk that has it."""
        spellings: dict[str, str] = {}
        for chunk in chunks:
            spellings |= {
                key: value
                for key, value in zip(chunk.keys, chunk.values, strict=True)
                if key not in spellings
            }
        code_by_key = {key: code for code, key in enumerate(spellings)}
        values = list(spellings.values())
        recoded = [
            chunk.recode([code_by_key[key] for key in chunk.keys], values) for chunk in chunks
        ]
        return cls(np.concatenate([chunk.codes for chunk in recoded]), values)


@dataclass(frozen=True, eq=False)
class Features:
    """Columns in schema order. Numbers and dates (days since 1970) are float64, NaN if missing."""

    columns: dict[str, np.ndarray | Categories]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def take(self, rows: RowSelector) -> Self:
        """Return the rows that `rows` selects: indices, a slice or a mask."""
        return type(self)({name: column[rows] for name, column in self.columns.items()})

    @classmethod
    def concat(cls, chunks: Sequence[Self]) -> Self:
        columns: dict[str, np.ndarray | Categories] = {}
        for name, first_chunk in chunks[0].columns.items():
            column_chunks: list[Any] = [chunk.columns[name] for chunk in chunks]
            concatenate = (
                Categories.concat if isinstance(first_chunk, Categories) else np.concatenate
            )
            columns[name] = concatenate(column_chunks)
        return cls(columns)

    def to_frame(self) -> pd.DataFrame:
        """Return a frame of float and category columns. Dates stay days since 1970."""
        return pd.DataFrame(
            {
                name: column.to_pandas() if isinstance(column, Categories) else column
                for name, column in self.columns.items()
            }
        )

    def to_bundle(self) -> Bundle:
        column_metadata, arrays = [], {}
        for position, (name, column) in enumerate(self.columns.items()):
            if isinstance(column, Categories):
                values, array = column.values, column.codes
            else:
                values, array = None, column
            column_metadata.append({"name": name, "values": values})
            arrays[str(position)] = np.ascontiguousarray(array)
        return Bundle({"columns": column_metadata}, arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        columns: dict[str, np.ndarray | Categories] = {}
        for position, column in enumerate(bundle.meta["columns"]):
            array, values = bundle.arrays[str(position)], column["values"]
            columns[column["name"]] = array if values is None else Categories(array, values)
        return cls(columns)
