"""Read and write Parquet files."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from evenhand.core.exceptions import InputError
from evenhand.core.io.conversion import to_arrow_array
from evenhand.core.io.file_formats.base import (
    COLUMN_FORMAT_KEY,
    ReadRequest,
    ReadResult,
    Selection,
    WriteRequest,
)
from evenhand.core.io.limits import check_size
from evenhand.core.utils.names import check_distinct_names, match_names
from evenhand.core.utils.text import clean_text, make_name_key


def read_parquet(request: ReadRequest) -> ReadResult:
    schema = pq.read_schema(request.path)
    format_json = (schema.metadata or {}).get(COLUMN_FORMAT_KEY.encode())
    return ReadResult(_read_blocks(request, schema), format_json)


def _read_blocks(request: ReadRequest, schema: pa.Schema) -> Iterator[pa.Table]:
    names = [name for name in schema.names if not re.fullmatch(r"__index_level_\d+__", name)]
    selection = request.selection or Selection(request.batch_cell_count // max(len(names), 20))
    # In nanoseconds, an INT96 date such as 9999-12-31 overflows.
    with pq.ParquetFile(
        request.path,
        pre_buffer=False,
        buffer_size=1 << 20,
        read_dictionary=_select_names(names, selection.categorical_columns),
        coerce_int96_timestamp_unit="us",
    ) as file:
        is_loaded = request.is_whole_table and not request.selection
        check_size(file.metadata.num_rows if is_loaded else 0, len(names))
        check_distinct_names(names)
        match_names(request.required_columns, names)
        columns = None
        if selection.columns is not None:
            columns = names = _select_names(names, selection.columns) or names[:1]
        for batch in file.iter_batches(
            selection.batch_rows, selection.row_groups, columns, use_threads=False
        ):
            yield pa.table({clean_text(name): batch[name] for name in names})


def _select_names(names: Sequence[str], selected: Sequence[str]) -> list[str]:
    keys = set(map(make_name_key, selected))
    return [name for name in names if make_name_key(name) in keys]


def write_parquet(request: WriteRequest) -> None:
    """Write the frames with the column types of the first."""
    tables = (
        pa.table([to_arrow_array(column) for _, column in frame.items()], request.column_names)
        for frame in request.frames
    )
    first_table = next(tables)
    schema, column_format = first_table.schema, request.column_format
    metadata = {COLUMN_FORMAT_KEY: column_format.to_json()} if column_format else {}
    with pq.ParquetWriter(request.path, schema.with_metadata(metadata)) as writer:
        for table in chain([first_table], tables):
            try:
                writer.write_table(table.cast(schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                field_pairs = zip(schema, table.schema, strict=True)
                name = next(expected.name for expected, actual in field_pairs if expected != actual)
                raise InputError(
                    f"Column {name!r} changes type between batches, which Parquet cannot store. "
                    "Write a .csv file instead."
                ) from None
