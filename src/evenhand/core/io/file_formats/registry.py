"""The table of file formats, through which all reading and writing is dispatched."""

from functools import partial
from pathlib import Path

from evenhand.core.io.file_formats.base import FileFormat
from evenhand.core.io.file_formats.delimited import count_lines, read_delimited, write_delimited
from evenhand.core.io.file_formats.parquet import read_parquet, write_parquet
from evenhand.core.io.file_formats.stata_spss import read_spss, read_stata
from evenhand.core.io.file_formats.workbook import read_workbook, write_workbook

CSV = FileFormat(
    "CSV", (".csv", ".csv.gz"), read_delimited, write_delimited, count_rows=count_lines
)
PARQUET = FileFormat(
    "Parquet",
    (".parquet", ".pq"),
    read_parquet,
    write_parquet,
    magic_bytes=b"PAR1\x15",
    may_have_non_data_rows=False,
)
FILE_FORMATS = (
    CSV,
    FileFormat(
        "TSV",
        (".tsv", ".tsv.gz"),
        read_delimited,
        partial(write_delimited, delimiter="\t"),
        count_rows=count_lines,
    ),
    PARQUET,
    FileFormat("Excel", (".xlsx",), read_workbook, write_workbook),
    FileFormat("other workbooks", (".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    FileFormat("Stata", (".dta",), read_stata),
    FileFormat("SPSS", (".sav", ".zsav"), read_spss),
)


def detect_format(path: Path) -> FileFormat:
    """Return the format of the file at `path`: by magic bytes, else by extension, else CSV."""
    with path.open("rb") as file:  # Hive's Parquet files have no extension.
        prefix = file.read(16)
    matches = [each for each in FILE_FORMATS if prefix.startswith(each.magic_bytes or ())]
    matches += [each for each in FILE_FORMATS if path.name.lower().endswith(each.extensions)]
    return matches[0] if matches else CSV
