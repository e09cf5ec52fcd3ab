"""Write a table with the writer that `file_formats.registry` has for its extension."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import pandas as pd

from evenhand.core.columns.column_format import ColumnFormat
from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath, write_file_atomically
from evenhand.core.io.errors import translate_write_errors
from evenhand.core.io.file_formats.base import WriteRequest
from evenhand.core.io.file_formats.registry import FILE_FORMATS

# The key in a frame's `attrs` for the codec of its text file. `utf-8-sig` and `utf-16` have a BOM.
ENCODING_KEY = "evenhand_encoding"

_WRITER_BY_EXTENSION = {
    extension: file_format.write
    for file_format in FILE_FORMATS
    for extension in file_format.extensions
    if file_format.write
}
OUTPUT_EXTENSIONS = tuple(_WRITER_BY_EXTENSION)


def get_output_extension(path: StrPath) -> str:
    """Return the extension of `path`, or raise InputError if no writer has it.

    Call it before a long computation, to reject an invalid path early.
    """
    for extension in OUTPUT_EXTENSIONS:
        if Path(path).name.lower().endswith(extension):
            return extension
    extensions = ", ".join(OUTPUT_EXTENSIONS)
    raise InputError(f"Cannot write {path}: its name must end in one of {extensions}.")


def write_table(
    table: pd.DataFrame | Iterable[pd.DataFrame], path: StrPath, keep_format: bool = False
) -> None:
    """Write a frame, or batches with the same columns, atomically and without the index.

    With `keep_format`, the first frame's `attrs` describe the file that it was read from. A text
    output has that file's encoding and, unless it is a .tsv, its delimiter. Parquet files and
    workbooks store the `ColumnFormat` as metadata, so that text such as `91.500` keeps its value.
    """
    extension = get_output_extension(path)
    frames = iter([table] if isinstance(table, pd.DataFrame) else table)
    with translate_write_errors(Path(path)), write_file_atomically(path) as temporary_path:
        if (first_frame := next(frames, None)) is None:
            raise InputError(f"There is no table to write to {path}.")
        request = WriteRequest(
            path=temporary_path,
            extension=extension,
            column_names=[str(name) for name in first_frame.columns],
            frames=chain([first_frame], frames),
            column_format=ColumnFormat.from_attrs(first_frame) if keep_format else None,
            encoding=first_frame.attrs.get(ENCODING_KEY, "utf-8") if keep_format else "utf-8",
        )
        _WRITER_BY_EXTENSION[extension](request)
