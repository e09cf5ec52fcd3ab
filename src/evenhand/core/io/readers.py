"""Read a table, whole or in batches, with the reader that `file_formats.registry` selects.

Values of a text file stay text, so that `NA` and `007` are preserved; a schema assigns the types.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath
from evenhand.core.io.errors import translate_read_errors
from evenhand.core.io.file_formats.base import ReadRequest, Selection
from evenhand.core.io.file_formats.registry import detect_format
from evenhand.core.io.limits import check_size
from evenhand.core.io.non_data_rows import drop_non_data_rows
from evenhand.core.io.partitions import Partition, list_partitions
from evenhand.core.io.writers import ENCODING_KEY
from evenhand.core.parameters.data import ReadingParameters
from evenhand.core.utils.text import format_suggestion, format_value_list, make_name_key

_BATCH_CELLS = 2_000_000
_FORMAT_SAMPLE_CELLS, _FORMAT_SAMPLE_COLUMNS = 100_000, 400


def read_table(
    path: StrPath, required_columns: Sequence[str] = (), options: ReadingParameters | None = None
) -> pd.DataFrame:
    """Return the table for training or an audit, without empty rows, a total and a footer.

    `path` is a file or a directory of Parquet files. The size limits apply to the total.
    """
    batches: list[pd.DataFrame] = []
    row_count, partitions = 0, list_partitions(path := Path(path))
    for partition in partitions:
        for batch in read_partition(partition, required_columns, options, is_whole_table=True):
            batches.append(batch)
            check_size(row_count := row_count + len(batch), batch.shape[1])
            if names := sorted(set(batch.columns) ^ set(batches[0].columns)):
                raise InputError(
                    f"Only one of {partitions[0].path} and {partition.path} has the column "
                    f"{format_value_list(names)}. All files of a table need the same columns."
                )
    table = concat_batches(batches)
    if detect_format(partitions[0].path).may_have_non_data_rows:
        table = drop_non_data_rows(table, path.name)
    if not len(table):
        raise InputError(f"{path}: The table has a header but no rows.")
    return table


def concat_batches(batches: Sequence[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(batches, ignore_index=True)
    table.attrs = batches[0].attrs  # `concat` drops them if they differ between files.
    return table


def read_batches(
    path: StrPath,
    required_columns: Sequence[str] = (),
    options: ReadingParameters | None = None,
    is_whole_table: bool = False,
    selection: Selection | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield one row for each record of the file at `path`, in order and indexed by position."""
    path, options = Path(path), options or ReadingParameters()
    if not path.is_file():
        suggestion = format_suggestion(path.name, [other.name for other in path.parent.glob("*")])
        raise InputError(f"There is no file {path}.{suggestion}")
    with translate_read_errors(path):
        request = ReadRequest(
            path, required_columns, options, is_whole_table, _BATCH_CELLS, selection
        )
        data, format_json, delimiter, encoding = detect_format(path).read(request)
        column_format, row_count = ColumnFormat.from_json(format_json) if format_json else None, 0
        max_rows = selection.batch_rows if selection else _BATCH_CELLS
        for frame in (
            slice_batches(data) if isinstance(data, pd.DataFrame) else _join_blocks(data, max_rows)
        ):
            if column_format is None:
                sample = frame.head(1 + _FORMAT_SAMPLE_CELLS // frame.shape[1])
                sample = sample.iloc[:, :: 1 + frame.shape[1] // _FORMAT_SAMPLE_COLUMNS]
                column_format = ColumnFormat.from_sample(sample, delimiter)
            frame.index = pd.RangeIndex(row_count, row_count := row_count + len(frame))
            frame.attrs = {ENCODING_KEY: encoding} if encoding else {}
            yield column_format.with_options(options).attach_to_frame(frame)
        if not row_count:
            raise InputError("The table has a header but no rows.")


def read_partition(
    partition: Partition,
    required_columns: Sequence[str],
    options: ReadingParameters | None,
    is_whole_table: bool = False,
    selection: Selection | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield the batches of `partition`, with a column for each of its keys."""
    key_names = set(map(make_name_key, partition.keys))
    file_columns = [name for name in required_columns if make_name_key(name) not in key_names]
    for batch in read_batches(partition.path, file_columns, options, is_whole_table, selection):
        for name, value in partition.keys.items():
            if name in batch:
                continue
            values = pd.Series([value], dtype="str")
            if selection and selection.columns is not None:
                values = values.astype("category")
            batch[name] = values.array.take(np.zeros(len(batch), np.intp))
        yield batch


def slice_batches(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    row_count = _BATCH_CELLS // max(frame.shape[1], 20)
    return (frame.iloc[start : start + row_count] for start in range(0, len(frame), row_count))


def _join_blocks(blocks: Iterator[pa.Table], max_rows: int) -> Iterator[pd.DataFrame]:
    """Concatenate `blocks` into frames large enough to amortise the cost of each one."""
    pending: list[pa.Table] = []
    for block in filter(len, blocks):
        pending.append(block)
        if sum(map(len, pending)) >= min(0.9 * _BATCH_CELLS / max(block.num_columns, 20), max_rows):
            yield pa.concat_tables(pending).to_pandas(types_mapper=_get_dtype, use_threads=False)
            pending = []
    if pending:
        yield pa.concat_tables(pending).to_pandas(types_mapper=_get_dtype, use_threads=False)


def _get_dtype(arrow_type: pa.DataType) -> Any:
    """Return a dtype that is exact, and the same in batches with and without nulls."""
    if pa.types.is_integer(arrow_type):
        return pd.api.types.pandas_dtype(str(arrow_type).replace("u", "U").replace("i", "I"))
    if pa.types.is_decimal(arrow_type):
        return pd.ArrowDtype(arrow_type)
    return pd.BooleanDtype() if pa.types.is_boolean(arrow_type) else None
