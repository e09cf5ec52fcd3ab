"""A table that is read a chunk at a time, in local processes or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from evenhand.core.exceptions import InputError
from evenhand.core.io import limits
from evenhand.core.io.errors import translate_read_errors
from evenhand.core.io.file_formats.base import Selection
from evenhand.core.io.file_formats.registry import PARQUET, detect_format
from evenhand.core.io.non_data_rows import drop_non_data_rows
from evenhand.core.io.partitions import Partition, list_partitions
from evenhand.core.io.readers import concat_batches, read_partition
from evenhand.core.parameters.data import ReadingParameters
from evenhand.core.utils.cluster import map_jobs

CHUNK_ROWS = 2_000_000
BATCH_CELLS, MAX_BATCH_ROWS = 4_000_000, 500_000
PREVIEW_ROWS, PREVIEW_CELLS, PREVIEW_SEGMENTS = 50_000, 5_000_000, 20


class _Segment(NamedTuple):
    """Consecutive `row_groups` of a Parquet file, or a whole file of another format."""

    partition: Partition
    row_groups: list[int] | None
    first_row: int
    row_count: int


@dataclass(frozen=True)
class ChunkedTable:
    """A file or a directory of Parquet files. It holds no row, and can be pickled."""

    path: Path
    required_columns: Sequence[str]
    options: ReadingParameters
    segments: Sequence[_Segment]

    @classmethod
    def open(cls, path: Path, required_columns: Sequence[str], options: ReadingParameters) -> Self:
        """List the files of `path`, and count their rows without parsing them."""
        segments, first_row = [], 0
        for partition in list_partitions(path):
            for row_groups, row_count in _split_file(partition.path) if path.exists() else ():
                segments.append(_Segment(partition, row_groups, first_row, row_count))
                first_row += row_count
        return cls(path, required_columns, options, segments)

    def __len__(self) -> int:
        return self.row_count

    @property
    def row_count(self) -> int:
        """The rows of Parquet files, the lines of a text file, and 0 for any other format."""
        return sum(segment.row_count for segment in self.segments)

    def is_over_limit(self) -> bool:
        """Return whether `read_table` would refuse this many rows or cells."""
        if self.row_count * limits.MAX_COLUMNS <= limits.MAX_CELLS:
            return self.row_count > limits.MAX_ROWS
        cell_count = self.row_count * len(self.columns)
        return self.row_count > limits.MAX_ROWS or cell_count > limits.MAX_CELLS

    @cached_property
    def columns(self) -> list[str]:
        partition = self.segments[0].partition
        batches = read_partition(partition, self.required_columns, self.options, True, Selection(1))
        return next(batches).columns.tolist()

    def read_preview(self) -> pd.DataFrame:
        """Return the first rows of evenly spaced segments, with all columns.

        Unlike a random sample, they show a person whose rows are adjacent, or once in each file.
        """
        indices = np.unique(np.linspace(0, len(self.segments) - 1, PREVIEW_SEGMENTS).astype(int))
        row_count = min(PREVIEW_ROWS, PREVIEW_CELLS // len(self.columns)) // len(indices)
        heads = [
            next(self._read_segment(self.segments[index], Selection(row_count))).head(row_count)
            for index in indices
        ]
        return concat_batches([head.copy() for head in heads])

    def map_chunks[Result](
        self,
        function: Callable[[Iterator[pd.DataFrame]], Result],
        columns: Sequence[str] | None = None,
        categorical_columns: Sequence[str] = (),
    ) -> Iterator[Result]:
        """Yield `function` of each chunk's batches, in order. They are indexed by table row.

        The batches have at least `columns`, or all. `categorical_columns` have few values.
        """
        column_count = len(self.columns) if columns is None else len(columns)
        batch_rows = min(BATCH_CELLS // column_count, MAX_BATCH_ROWS)
        selection = Selection(batch_rows, columns, categorical_columns)
        chunks: dict[int, list[_Segment]] = {}
        for segment in self.segments:
            partition = replace(segment.partition, path=segment.partition.path.absolute())
            chunk = chunks.setdefault(segment.first_row // CHUNK_ROWS, [])
            chunk.append(segment._replace(partition=partition))
        tables = [
            replace(self, path=self.path.absolute(), segments=each) for each in chunks.values()
        ]
        return map_jobs(partial(type(self)._apply, function=function, selection=selection), tables)

    def _apply[Result](
        self, function: Callable[[Iterator[pd.DataFrame]], Result], selection: Selection
    ) -> Result:
        if not self.path.exists():
            raise InputError(f"There is no {self.path} on a worker. Each needs it at this path.")
        return function(
            batch for segment in self.segments for batch in self._read_segment(segment, selection)
        )

    def _read_segment(self, segment: _Segment, selection: Selection) -> Iterator[pd.DataFrame]:
        selection = selection._replace(row_groups=segment.row_groups)
        required_columns = [*dict.fromkeys([*self.required_columns, *(selection.columns or ())])]
        first_row, partition = segment.first_row, segment.partition
        for batch in read_partition(partition, required_columns, self.options, True, selection):
            if segment.row_groups is None:
                batch = drop_non_data_rows(batch, partition.path.name)
            batch.index = pd.RangeIndex(first_row, first_row := first_row + len(batch))
            if len(batch):
                yield batch


def _split_file(path: Path) -> list[tuple[list[int] | None, int]]:
    """Return the row groups and the row count of each segment of the file at `path`."""
    with translate_read_errors(path):
        if (file_format := detect_format(path)) is not PARQUET:
            return [(None, file_format.count_rows(path) if file_format.count_rows else 0)]
        metadata = pq.read_metadata(path)
    counts = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)], int)
    chunk_indices = np.where(counts > 0, (counts.cumsum() - counts) // CHUNK_ROWS, -1)
    masks = (chunk_indices == index for index in np.unique(chunk_indices[counts > 0]))
    return [(np.flatnonzero(mask).tolist(), int(counts[mask].sum())) for mask in masks] or [([], 0)]
