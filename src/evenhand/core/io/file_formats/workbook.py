"""Read and write spreadsheet workbooks."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain, islice, repeat
from math import isfinite
from numbers import Integral, Real
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from evenhand.core.columns.numbers import format_number
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io.file_formats.base import (
    COLUMN_FORMAT_KEY,
    ReadRequest,
    ReadResult,
    WriteRequest,
)
from evenhand.core.io.header import MAX_HEADER_SEARCH_ROWS, count_values, find_headers, name_columns
from evenhand.core.parameters.data import DataParameters
from evenhand.core.utils.text import format_suggestion, format_value_list, make_name_key

_MAX_UNNAMED_COLUMNS = 16  # Cells further right of the header's last name are not in the table.
_MAX_SHEET_ROWS = 1_048_576
_MAX_SHEET_COLUMNS = 16_384
_MAX_COLUMN_WIDTH = 120
_MAX_CELL_CHARACTERS = 32_767
_FORMAT_XML = rb'(?s)formatCode="(?:[^"]*%|0[-0\\ ]*0[";])|cellXfs.*numFmtId="(?:9|10)"'
_UNCACHED_XML = rb"f(?:>|(?:\s[^<>]*)?/>)\s*(?:<[\w:]*v ?(?:/|></[\w:]*v)>\s*)?</[\w:]*c>"


def read_workbook(request: ReadRequest) -> ReadResult:
    """Read the first sheet that has the required columns, with typed values."""
    path, required_columns, options = request.path, request.required_columns, request.options
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        views, placeholder = _load_openpyxl_views(file) if is_zipfile(file) else ([], None)
        names = _list_sheets(book, options.sheet)
        sheets = {name: _read_rows(book, name, views, placeholder) for name in names}
        samples = {
            name: list(islice(rows, MAX_HEADER_SEARCH_ROWS)) for name, rows in sheets.items()
        }
        indices = find_headers(samples, required_columns)
        names = [name for name in indices if samples[name][indices[name] + 1 :]] or list(indices)
        header, *rows = chain(samples[names[0]][indices[names[0]] :], sheets[names[0]])
        properties = book.workbook_properties.custom_properties
    if len(names) > 1:
        message = f"Sheets {format_value_list(names)} of {path.name} all hold the columns. Only "
        message += f"{names[0]!r} is read; choose another with data.sheet."
        warnings.warn(message, EvenhandWarning, stacklevel=2)
    name_count = 1 + max(index for index, name in enumerate(header) if count_values([name]))
    width, header = name_count + _MAX_UNNAMED_COLUMNS, header[:name_count]
    body = [row[:width] for row in rows if row[:name_count] != header]
    while body and not count_values(body[-1]):
        body.pop()
    columns = {}
    for index, name in name_columns(header + [""] * _MAX_UNNAMED_COLUMNS, body).items():
        cells = [row[index] if index < len(row) and row[index] != "" else None for row in body]
        if errors := [cell for cell in cells if type(cell) is InputError]:
            is_feature = isinstance(options, DataParameters) and not _is_listed(name, options.drop)
            if is_feature or _is_listed(name, required_columns or [name]):
                raise errors[0]
            cells = [None if type(cell) is InputError else cell for cell in cells]
        column = pd.Series(cells, dtype=object).infer_objects()
        # A workbook stores every number as a float; an integer-valued column is converted.
        is_integer = column.dtype.kind == "f" and (column.dropna() % 1 == 0).all()
        columns[name] = (
            column.astype("Int64") if is_integer and abs(column).max() < 2**53 else column
        )
    return ReadResult(pd.DataFrame(columns), properties.get(COLUMN_FORMAT_KEY))


def _is_listed(name: str, names: Sequence[str]) -> bool:
    return make_name_key(name) in map(make_name_key, names)


def _list_sheets(book: CalamineWorkbook, sheet_name: str | None) -> list[str]:
    """Return the sheet named `sheet_name`, or without one all sheets, the hidden ones last."""
    sheets = sorted(book.sheets_metadata, key=lambda s: s.visible != SheetVisibleEnum.Visible)
    names = [sheet.name for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    if matches := [name for name in names if sheet_name is None or _is_listed(name, [sheet_name])]:
        return matches
    raise InputError(
        f"It has no sheet {sheet_name!r}.{format_suggestion(sheet_name, names)} "
        f"Its sheets are {format_value_list(names)}."
    )


def _load_openpyxl_views(file: IO[bytes]) -> tuple[list[Any], int | None]:
    """Return openpyxl's views of the values and formulas, or none if calamine suffices.

    Calamine is much faster, but hides formats and formulas, and allocates every empty cell.
    Also return the result that this workbook stores for a formula that was never calculated.
    """
    needs_values = needs_formulas = False
    with ZipFile(file) as archive:
        paths = archive.namelist()
        settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in paths else b""
        placeholder = 0 if b'fullCalcOnLoad="1"' in settings else None  # As XlsxWriter does.
        for name in filter(re.compile(r"xl/(styles|worksheets/.*)\.xml$").match, paths):
            xml = archive.read(name)
            end = re.search(rb'dimension ref="\w+:([A-Z]+)([0-9]+)"', xml[:4096])
            needs_values |= bool(end and 26 ** len(end[1]) * int(end[2]) > 10 * len(xml))
            needs_values |= name == "xl/styles.xml" and bool(re.search(_FORMAT_XML, xml))
            needs_formulas |= bool(re.search(_UNCACHED_XML, xml))
            needs_formulas |= placeholder == 0 and b"</f><v>0</v>" in xml
    from openpyxl import load_workbook

    modes = [True, False] if needs_formulas else [True] if needs_values else []
    return [load_workbook(file, read_only=True, data_only=mode) for mode in modes], placeholder


def _read_rows(book: Any, name: str, views: list[Any], placeholder: int | None) -> Iterator[Any]:
    if not views:
        yield from book.get_sheet_by_name(name, load_merged_cells=False).iter_rows()
    for view in views:
        view[name].reset_dimensions()
    for rows in zip(*(view[name] for view in views), strict=True):
        yield list(map(_read_cell, rows[0], rows[-1], repeat(placeholder)))


def _read_cell(cell: Any, formula_cell: Any, placeholder: int | None) -> Any:
    """Return a percentage or a padded code as its text, and an uncached formula as an error."""
    value = cell.value
    if formula_cell.data_type == "f" and value in (None, placeholder) and cell.data_type != "str":
        advice = "Open the workbook in a spreadsheet program, recalculate it and save it."
        return InputError(f"Cell {cell.coordinate} has a formula with no stored result. {advice}")
    if value is None or cell.data_type != "n":
        return "" if value is None or cell.data_type == "e" else value
    pattern = re.sub(r"[_*].|;.*", "", cell.number_format)
    if "%" in pattern:  # A quoted or escaped percent sign does not scale the value.
        scale = 100 if "%" in re.sub(r'"[^"]*"|\\.', "", pattern) else 1
        return format_number(float(f"{value * scale:.15g}"), ".", template="1%")
    if re.fullmatch(r"0[-0 \\]*0", pattern) and value >= 0 and value % 1 == 0:
        digits = f"{int(value):0{(width := pattern.count('0'))}}"
        template = pattern.replace("\\", "").replace("0", "{}")
        return digits[:-width] + template.format(*digits[-width:])
    return float(value)


def write_workbook(request: WriteRequest) -> None:
    """Write one sheet. Text is stored as text, never as a formula."""
    from openpyxl import Workbook
    from openpyxl.packaging.custom import StringProperty

    names, path = request.column_names, request.path
    if len(names) > _MAX_SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {_MAX_SHEET_COLUMNS:,} columns, and the table has {len(names):,}. "
            "Write a .csv or .parquet file."
        )
    # Writing a sheet is slow, so the row limit is checked first.
    batches, row_count = [], 1
    for frame in request.frames:
        _check_cell_lengths(frame, row_count)
        batches.append(frame)
        if (row_count := row_count + len(frame)) > _MAX_SHEET_ROWS:
            raise InputError(
                f"A sheet holds {_MAX_SHEET_ROWS:,} rows. Write a .csv or .parquet file."
            )
    book = Workbook(write_only=True)
    if column_format := request.column_format:
        book.custom_doc_props.append(StringProperty(COLUMN_FORMAT_KEY, column_format.to_json()))
    sheet = book.create_sheet()

    # The first row creates openpyxl's spool file, which SIGKILL would leave in the system's
    # temporary directory. The next run removes the directory of `path`.
    system_directory, tempfile.tempdir = tempfile.tempdir, str(path.parent)
    try:
        sheet.append([_make_cell(sheet, name) for name in names])
    finally:
        tempfile.tempdir = system_directory
    for frame in batches:
        for row in frame.astype(object).itertuples(index=False, name=None):
            sheet.append([_make_cell(sheet, value) for value in row])
    book.save(path)


def write_sheets(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Write small `tables` for reading, each in the sheet of its name. Text is never a formula."""
    from openpyxl import Workbook
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    book = Workbook()
    for name, table in tables.items():
        sheet = book.create_sheet(name, len(book.worksheets) - 1)
        rows = [list(table.columns), *table.astype(object).itertuples(index=False, name=None)]
        for row in rows:
            sheet.append([_make_cell(sheet, value) for value in row])
        for index, (heading, *cells) in enumerate(sheet.iter_cols(), 1):
            heading.font = Font(bold=True)
            for cell in cells:
                if isinstance(cell.value, float) and not cell.value.is_integer():
                    cell.number_format = "0.0000" if abs(cell.value) >= 1e-4 else "0.0E+00"
            lengths = [len(c.value) for c in (heading, *cells) if isinstance(c.value, str)]
            width = min(max([8, *lengths]) + 2, _MAX_COLUMN_WIDTH)
            sheet.column_dimensions[get_column_letter(index)].width = width
        sheet.freeze_panes = "A2"
    if tables:
        book.remove(book.worksheets[-1])
    book.save(path)


def _make_cell(sheet: Any, value: Any) -> Any:
    if pd.isna(value) is True:
        return None
    if _is_exact_in_cell(value):
        return value
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", str(value)))
    cell.data_type = "s"  # Otherwise openpyxl stores "=..." as a formula.
    return cell


def _check_cell_lengths(frame: pd.DataFrame, first_row_number: int) -> None:
    """Raise InputError for a name or a value that openpyxl would truncate."""
    for name, column in frame.items():
        values = [name, *(column.tolist() if column.dtype.kind == "O" else [])]
        for row_number, value in enumerate(values, first_row_number - 1):
            # Excel counts UTF-16 code units.
            if len(str(value).encode("utf-16-le")) > 2 * _MAX_CELL_CHARACTERS:
                raise InputError(
                    f"Column {format_value_list([name])} has more than "
                    f"{_MAX_CELL_CHARACTERS:,} characters in data row {row_number:,}, which is "
                    "the limit of a workbook's cell. Write a .csv or .parquet file."
                )


def _is_exact_in_cell(value: object) -> bool:
    """Return whether a typed cell holds `value`: 15 digits, no time zone, no year before 1900."""
    if isinstance(value, Integral):
        return abs(int(value)) < 10**15
    if isinstance(value, Decimal):
        return isfinite(value) and Decimal(f"{value:.15g}") == value
    if isinstance(value, Real):
        return isfinite(value)
    is_naive = isinstance(value, date | time) and getattr(value, "tzinfo", None) is None
    return is_naive and getattr(value, "year", 1900) >= 1900
