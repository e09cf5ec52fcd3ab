"""The interface between `readers` or `writers` and a file format.

A reader must:

- Return one row per record, in file order, and leave untyped text as text (`007`, `NA`).
- Return distinct column names that include `required_columns`. `utils.names` has the checks
  (`check_distinct_names`, `match_names`); `header` finds a header that is not the first row.
- Call `limits.check_size` before it loads the data, if the file declares its dimensions.
- Stream blocks of at most about `batch_cell_count` cells, or else return one frame.
- Raise InputError without the path and without a cell's value, or an exception that
  `errors.translate_read_errors` translates.

`readers` does the rest: batches, the index, the `ColumnFormat` if the file stores none, the size
limit of the whole table, empty tables and non-data rows.

A writer writes `frames` to `path`, without the index. `writers` makes the write atomic.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.parameters.data import ReadingParameters

# The key in a Parquet file's or workbook's metadata for the JSON of its text's `ColumnFormat`.
COLUMN_FORMAT_KEY = "evenhand_notation"


class Selection(NamedTuple):
    """The part of a file that is needed, in batches of `batch_rows`. A reader may return more."""

    batch_rows: int
    columns: Sequence[str] | None = None
    categorical_columns: Sequence[str] = ()  # which are faster to read as codes
    row_groups: list[int] | None = None


class ReadRequest(NamedTuple):
    """The argument of a reader. `is_whole_table` is true for training and audits."""

    path: Path
    required_columns: Sequence[str]
    options: ReadingParameters
    is_whole_table: bool
    batch_cell_count: int
    selection: Selection | None = None


class ReadResult(NamedTuple):
    """A whole frame or a stream of blocks, and the metadata that the file has."""

    data: pd.DataFrame | Iterator[pa.Table]
    column_format_json: str | bytes | None = None
    delimiter: str | None = None
    encoding: str | None = None


class WriteRequest(NamedTuple):
    """The argument of a writer. `column_format` is None unless the input's format is kept."""

    path: Path
    extension: str
    column_names: list[str]
    frames: Iterator[pd.DataFrame]
    column_format: ColumnFormat | None
    encoding: str


class FileFormat(NamedTuple):
    """An entry of `registry.FILE_FORMATS`. A read-only format has no `write`.

    With `may_have_non_data_rows`, `read_table` drops empty rows and a last row of totals.
    A format with `count_rows`, which may overestimate, is streamed by a large audit or run.
    """

    name: str
    extensions: tuple[str, ...]
    read: Callable[[ReadRequest], ReadResult]
    write: Callable[[WriteRequest], None] | None = None
    magic_bytes: bytes = b""
    may_have_non_data_rows: bool = True
    count_rows: Callable[[Path], int] | None = None
