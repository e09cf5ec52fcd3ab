"""Read Stata and SPSS files, with value labels as text and user-missing values as missing."""

import re

import pandas as pd

from evenhand.core.io.file_formats.base import ReadRequest, ReadResult
from evenhand.core.utils.names import match_names

_STATA_PERIODS_PER_YEAR = {"%tw": 52, "%tm": 12, "%tq": 4, "%th": 2}


def read_stata(request: ReadRequest) -> ReadResult:
    with request.path.open("rb") as file:  # Formats before 118 have an undeclared code page.
        is_unicode = re.search(rb"<release>1(18|19|2)", file.read(64))
    encoding = None if is_unicode else request.options.encoding or "ascii"
    return _read_labelled("read_dta", request, encoding)


def read_spss(request: ReadRequest) -> ReadResult:
    return _read_labelled("read_sav", request, request.options.encoding)


def _read_labelled(function_name: str, request: ReadRequest, encoding: str | None) -> ReadResult:
    import pyreadstat

    read = getattr(pyreadstat, function_name)
    try:
        table, metadata = read(request.path, encoding=encoding, apply_value_formats=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise (UnicodeError if "encoding" in str(error) else OSError) from None
    for name, display_format in metadata.original_variable_types.items():
        if period_count := _STATA_PERIODS_PER_YEAR.get(str(display_format).replace("-", "")[:3]):
            # Stata counts these periods from 1960. Each is converted to its first day.
            year, period = divmod(table[name].astype(float) // 1, period_count)
            months, weeks = (0, period) if period_count == 52 else (period * 12 // period_count, 0)
            fields = {"year": 1960 + year, "month": 1 + months, "day": 1}
            table[name] = pd.to_datetime(fields, errors="coerce") + pd.to_timedelta(weeks * 7, "D")
    match_names(request.required_columns, table.columns.tolist())
    return ReadResult(table)
