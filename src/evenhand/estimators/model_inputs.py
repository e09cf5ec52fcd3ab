"""Wrappers of the `X` of `evenhand.audit` that give the model tables of the same container type."""

import hashlib
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_hashable
from scipy import sparse

from evenhand.core.evaluation.value_functions import build_coalition_frame
from evenhand.core.exceptions import InputError
from evenhand.estimators.arguments import has_column_names, read_frame

# The maximum number of columns of a sparse matrix that are explained or searched for proxies.
MAX_SPARSE_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class ModelInput(ABC):
    """`table` is never modified. Each `make_` method returns a new object for one model call."""

    table: Any

    def __len__(self) -> int:
        return self.table.shape[0]

    @property
    def column_names(self) -> list[str]:
        return [f"x{j}" for j in range(self.table.shape[1])]

    def make_copy(self) -> Any:
        return deepcopy(self.table)

    @abstractmethod
    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        """Repeat each row once per mask, with `background`'s columns where the mask is False.

        A row's copies are consecutive, because trees score similar rows in 60% of the time.
        """

    @abstractmethod
    def read_background(self, background: Any) -> Self:
        """Return `background` in this table's container, column order and, if lossless, dtypes."""

    def take(self, row_indices: np.ndarray) -> Self:
        return replace(self, table=self.table[row_indices])

    def to_frame(self) -> pd.DataFrame:
        """Return the values for Evenhand's own use, with each list or dict as text."""
        frame = read_frame(self.table).reset_index(drop=True)
        for j in np.flatnonzero(frame.dtypes == "object"):
            frame.isetitem(j, frame.iloc[:, j].map(lambda v: v if is_hashable(v) else str(v)))
        return frame

    def compute_digest(self) -> str:
        row_hashes = pd.util.hash_pandas_object(self.to_frame(), index=False)
        return hashlib.sha256(row_hashes.to_numpy().tobytes()).hexdigest()


class PandasInput(ModelInput):
    @property
    def column_names(self) -> list[str]:
        return [str(name) for name in self.table.columns]

    def make_copy(self) -> Any:
        return self._copy_mutable_values(self.table.copy())

    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        return self._copy_mutable_values(build_coalition_frame(self.table, background.table, masks))

    def read_background(self, background: Any) -> Self:
        frame = _select_columns(background, self.table.columns)
        for j, dtype in enumerate(self.table.dtypes):
            frame.isetitem(j, _cast_if_lossless(frame.iloc[:, j], dtype))
        return replace(self, table=frame)

    def take(self, row_indices: np.ndarray) -> Self:
        return replace(self, table=self.table.iloc[row_indices])

    @staticmethod
    def _copy_mutable_values(frame: pd.DataFrame) -> pd.DataFrame:
        """Copy the lists and dicts among the values of `frame`, which `DataFrame.copy` shares."""
        for j in np.flatnonzero(frame.dtypes == "object"):
            values = frame.iloc[:, j].to_numpy()
            if pd.api.types.infer_dtype(values).startswith("mixed"):
                frame.isetitem(j, pd.Series(list(map(deepcopy, values)), frame.index, dtype=object))
        return frame


@dataclass(frozen=True, eq=False)
class DictInput(PandasInput):
    """A dict of columns. `table` holds it as a DataFrame."""

    original: dict[Any, Any]

    def make_copy(self) -> Any:
        return deepcopy(self.original)

    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        columns = dict(super().make_coalition_table(background, masks).items())
        for name, original in self.original.items():
            if isinstance(original, np.ndarray):
                columns[name] = np.array(columns[name], str if original.dtype.kind == "U" else None)
            elif not isinstance(original, pd.Series):
                columns[name] = columns[name].tolist()
        return columns


class NarwhalsInput(ModelInput):
    """A polars DataFrame, a pyarrow Table, or another eager table that narwhals wraps."""

    @property
    def column_names(self) -> list[str]:
        return self.table.columns

    def make_copy(self) -> Any:
        return self.table.clone().to_native()

    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        names = np.array(self.column_names)
        tables = [
            self.table.with_columns(background.table[name] for name in names[~mask].tolist())
            for mask in masks
        ]
        return nw.concat(tables)[_interleave_rows(len(masks), len(self))].to_native()

    def read_background(self, background: Any) -> Self:
        table = nw.from_native(background, eager_only=True, pass_through=True)
        if type(background) is type(self.table.to_native()):
            _check_columns(table.columns, self.column_names, len(table))
        else:
            frame = _select_columns(background, pd.Index(self.column_names))
            arrow_table = nw.from_native(frame.reset_index(drop=True)).to_arrow()
            table = nw.from_arrow(arrow_table, backend=self.table.implementation)
        columns = [self._cast_if_lossless(table[name]) for name in self.column_names]
        return replace(self, table=table.select(columns))

    def to_frame(self) -> pd.DataFrame:
        return PandasInput(self.table.to_pandas()).to_frame()

    def _cast_if_lossless(self, column: nw.Series[Any]) -> nw.Series[Any]:
        dtype = self.table.schema[column.name]
        if column.dtype == dtype:
            return column
        try:
            cast = column.cast(dtype)
            return cast if dtype.is_float() or (cast.cast(column.dtype) == column).all() else column
        except (nw.exceptions.NarwhalsError, NotImplementedError, ValueError):
            return column


class ArrayInput(ModelInput):
    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        rows = np.where(
            masks, np.asarray(self.table)[:, None], np.asarray(background.table)[:, None]
        )
        return rows.reshape(-1, masks.shape[1])

    def read_background(self, background: Any) -> Self:
        frame = read_frame(background)
        _check_columns(range(frame.shape[1]), range(self.table.shape[1]), len(frame))
        values = frame.to_numpy(object if self.table.dtype == object else None)
        if self.table.dtype.kind == "U":
            values = values.astype(str)
        elif self.table.dtype.kind == "f" or np.array_equal(
            values.astype(self.table.dtype), values
        ):
            values = values.astype(self.table.dtype)
        return replace(self, table=values)


@dataclass(frozen=True, eq=False)
class ListInput(ArrayInput):
    """A list of rows. `table` holds it as an array of objects."""

    original: Any

    def make_copy(self) -> Any:
        return deepcopy(self.original)

    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        rows, first_row = super().make_coalition_table(background, masks).tolist(), self.original[0]
        if isinstance(first_row, np.ndarray):
            return list(np.array(rows, first_row.dtype))
        return list(map(tuple, rows)) if isinstance(first_row, tuple) else rows


@dataclass(frozen=True, eq=False)
class SparseInput(ModelInput):
    """`table` is in CSR format. Stored zeros stay stored: a model can read the rest as missing."""

    original: Any

    def make_copy(self) -> Any:
        return self.original.copy()

    def make_coalition_table(self, background: Self, masks: np.ndarray) -> Any:
        joined, column_count = sparse.hstack([self.table, background.table], "csc"), masks.shape[1]
        columns = np.arange(column_count) + column_count * ~masks
        stacked = sparse.vstack([joined[:, j].tocsr() for j in columns], "csr")
        return type(self.original)(stacked[_interleave_rows(len(masks), len(self))])

    def read_background(self, background: Any) -> Self:
        table = sparse.csr_array(
            background if sparse.issparse(background) else read_frame(background).to_numpy(float)
        )
        _check_columns(range(table.shape[-1]), range(self.table.shape[1]), table.shape[0])
        values = table.data.astype(self.table.dtype)
        is_lossless = values.dtype.kind == "f" or np.array_equal(values, table.data)
        return replace(self, table=table.astype(values.dtype) if is_lossless else table)

    def to_frame(self) -> pd.DataFrame:
        """Return only the `MAX_SPARSE_COLUMNS` columns with the most stored values."""
        stored_counts = np.bincount(self.table.indices, minlength=self.table.shape[1])
        columns = np.sort(np.argsort(-stored_counts, stable=True)[:MAX_SPARSE_COLUMNS])
        return pd.DataFrame(self.table[:, columns].toarray(), columns=[f"x{j}" for j in columns])

    def compute_digest(self) -> str:
        arrays = (self.table.indptr, self.table.indices, self.table.data)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()


def read_model_input(X: Any) -> ModelInput:
    """Wrap `X` in the class for its container. Raise InputError if it is not a table."""
    if sparse.issparse(X) and X.ndim == 2:
        return SparseInput(sparse.csr_array(X, copy=True), X)
    if isinstance(X, pd.DataFrame):
        return PandasInput(X)
    table = nw.from_native(X, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise InputError(f"X is a lazy {type(X).__name__}. Collect it into a table first.")
    if isinstance(table, nw.DataFrame):
        return NarwhalsInput(table)
    frame = read_frame(X)
    if isinstance(X, dict):
        return DictInput(frame, X)
    if isinstance(X, list | tuple):
        return ListInput(np.array(X, dtype=object), X)
    if isinstance(X, np.ndarray):
        return ArrayInput(X)
    return PandasInput(frame) if has_column_names(X) else ArrayInput(np.asarray(X))


def _interleave_rows(table_count: int, row_count: int) -> np.ndarray:
    """Return the indices that order stacked tables by row, and then by table."""
    return np.arange(table_count * row_count).reshape(table_count, row_count).T.ravel()


def _select_columns(background: Any, names: pd.Index) -> pd.DataFrame:
    frame = read_frame(background)
    _check_columns(frame.columns, names, len(frame))
    return frame.copy(deep=False) if frame.columns.equals(names) else frame[names]


def _check_columns(actual: Any, expected: Any, row_count: int) -> None:
    if set(actual) != set(expected) or not row_count:
        raise InputError("background must hold at least one row, with the same columns as X.")


def _cast_if_lossless(column: pd.Series, dtype: Any) -> pd.Series:
    if column.dtype == dtype:
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        is_lossless = column.dropna().isin(dtype.categories).all()
        return column.astype(object).astype(dtype) if is_lossless else column
    try:
        cast = column.astype(dtype)
    except (TypeError, ValueError):
        return column
    return (
        cast if dtype.kind == "f" or cast.astype(object).equals(column.astype(object)) else column
    )
