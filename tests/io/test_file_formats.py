"""Values keep their meaning in each file format."""

import gzip
import re
import tracemalloc
from datetime import date, datetime
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from evenhand.core.data.schema import infer_schema
from evenhand.core.exceptions import InputError
from evenhand.core.io import readers
from evenhand.core.io.file_formats import delimited
from evenhand.core.io.readers import read_batches, read_table
from evenhand.core.io.writers import write_table
from evenhand.core.parameters.data import DataParameters, ReadingParameters


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id x y\n1 2 3\n4  6\n", ["2", ""]),
        ('  id    x y \n   1 "a  b"   3\n  4 5 6  \n', ["a  b", "5"]),
        ("id x y\n1    2 3\n4   55 6\n", ["2", "55"]),
        ("Income, EUR;x\n1,5;2\n", ["2"]),
        ("Income, EUR\tDebt, EUR\tx\n1\t2\t3\n", ["3"]),
        ("a;b,x,y\n1,2,3\n", ["2"]),
        ('"Annual\nincome";x\n1;2\n', ["2"]),
        ("x\nNew York\n", ["New York"]),
    ],
)
def test_delimiter_is_found_on_header_line(tmp_path, text, expected):
    (tmp_path / "t.data").write_text(text)
    assert read_table(tmp_path / "t.data", ["x"])["x"].tolist() == expected


def test_byte_order_mark_overrides_encoding_option(tmp_path):
    (tmp_path / "t.csv").write_text('"city"\nŁódź\n', encoding="utf-8-sig")
    table = read_table(tmp_path / "t.csv", ["city"], ReadingParameters(encoding="cp1250"))
    assert table["city"].tolist() == ["Łódź"]


@pytest.mark.parametrize("row_index", [0, 299])
@pytest.mark.parametrize("fragment", ["ab", "a\n"])
def test_long_value_is_handled_identically_in_every_row(tmp_path, monkeypatch, row_index, fragment):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 1000)
    table = pd.DataFrame({"id": "1", "note": ["x"] * 300})
    table.loc[row_index, "note"] = fragment * 200_000
    table.to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv", ["id"])["note"].equals(table["note"])
    monkeypatch.setattr(delimited, "_MAX_LINE_CHARACTERS", 200_000)
    with pytest.raises(InputError, match=r"more than 200,000 characters|never closed"):
        read_table(tmp_path / "t.csv", ["id"])


@pytest.mark.parametrize("prefix", [b"", b"a,b\n1,2\n"])
def test_oversized_line_is_rejected_in_bounded_memory(tmp_path, prefix):
    (path := tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(prefix) + gzip.compress(b"x" * 10_000_000) * 300
    )
    tracemalloc.start()
    with pytest.raises(InputError, match="line of more than 4,000,000 characters"):
        read_table(path, ["a"])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 50_000_000


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_labelled_file_gives_labels_missing_values_and_dates(tmp_path, name):
    days = [date(2024, 1, 31), date(1950, 6, 1), date(2000, 2, 29)]
    table = pd.DataFrame({"sex": [1, 2, 1], "age": [30.5, 99, 40], "day": days, "city": "Łódź"})
    table["children"] = [0, 2, 3]
    labels = {"sex": {1: "Male", 2: "Female"}, "children": {0: "None"}}
    if name == "t.sav":
        write, missing = pyreadstat.write_sav, {"missing_ranges": {"age": [99]}}
    else:
        table["age"] = [30.5, "a", 40.0]
        write, missing = pyreadstat.write_dta, {"missing_user_values": {"age": ["a"]}}
    write(table, tmp_path / name, variable_value_labels=labels, **missing)
    result = read_table(tmp_path / name, ["sex"])
    assert result["sex"].tolist() == ["Male", "Female", "Male"]
    assert result["children"].tolist() == ["None", 2, 3]
    assert result["age"].fillna(-1).tolist() == [30.5, -1, 40]
    assert result["day"].tolist() == days
    assert set(result["city"]) == {"Łódź"}


@pytest.mark.parametrize("city", ["Łódź", "Plzeň"])
def test_old_stata_file_in_code_page_needs_encoding_option(tmp_path, city):
    stored = city.encode("cp1250").decode("latin-1")
    pd.DataFrame({"city": [stored]}).to_stata(tmp_path / "t.dta", version=114)
    with pytest.raises(InputError, match=r"data\.encoding"):
        read_table(tmp_path / "t.dta", ["city"])
    options = ReadingParameters(encoding="cp1250")
    assert read_table(tmp_path / "t.dta", ["city"], options)["city"].tolist() == [city]


def test_int96_dates_and_decimals_are_exact_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_BATCH_CELLS", 20)
    amounts = [None, Decimal("9.50"), Decimal("12345678901234567890.01")]
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 31, 1, 2, 3, 4)]
    table = pa.table({"amount": pa.array(amounts, pa.decimal128(24, 2)), "time": times})
    pq.write_table(table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True)
    write_table(read_batches(tmp_path / "in.parquet"), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").equals(table)
    write_table(read_batches(tmp_path / "in.parquet"), tmp_path / "out.csv")
    assert read_table(tmp_path / "out.csv").to_dict("list") == {
        "amount": ["", "9.50", "12345678901234567890.01"],
        "time": ["9999-12-31", "0001-01-01", "2024-01-31 01:02:03.000004"],
    }


def test_decimal_column_is_read_as_numbers(tmp_path):
    pq.write_table(
        pa.table({"x": [Decimal(i).scaleb(-3) for i in range(1001, 1101)]}), tmp_path / "t.pq"
    )
    table = read_table(tmp_path / "t.pq")
    assert infer_schema(table, keep_all=True).apply(table).columns["x"][-1] == 1.1


def save_workbook(path, rows, number_formats=None, extra_cells=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for coordinate, value in (extra_cells or {}).items():
        book.active[coordinate] = value
    for coordinate, number_format in (number_formats or {}).items():
        book.active[coordinate].number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.12, "0%", "12%"),
        (0.07, "0.00%", "7%"),
        (0.1234, "0%", "12.34%"),
        (0.12345, "0.0%", "12.3450%"),
        (-0.575, "0.0%;[Red](0.0%)", "-57.5%"),
        (12, '0"%"', "12%"),
        (0.5, "0.0_%", 0.5),
        (7, "000000", "000007"),
        (1234567, "000000", "1234567"),
        (12345678, r"000\-00\-0000", "012-34-5678"),
        (7.5, "000", 7.5),
    ],
)
def test_workbook_number_format_reaches_table(tmp_path, value, number_format, expected):
    path = save_workbook(tmp_path / "t.xlsx", [["x"], [value]], {"A2": number_format})
    assert read_table(path, ["x"])["x"].tolist() == [expected]
    assert next(read_batches(path, ["x"]))["x"].tolist() == [expected]


def test_workbook_values_do_not_depend_on_formats_elsewhere(tmp_path):
    rows = [[], [None, "a", "b", "c", "d"], [None, 1, "#N/A", True, 2.5], [], [None, 3, "x", False]]
    plain = save_workbook(tmp_path / "plain.xlsx", rows)
    formatted = save_workbook(tmp_path / "formatted.xlsx", rows, {"H1": "0%"})
    pd.testing.assert_frame_equal(next(read_batches(formatted)), next(read_batches(plain)))


def test_uncached_formula_is_rejected_only_in_used_column(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", [["y", "sex", "x"], [1, "F", 2], [0, "M", "=1+1"]])
    training = {"label": "y", "favourable": "1", "sensitive": "sex"}
    for required, options in ((["x"], None), (["y"], DataParameters(**training))):
        with pytest.raises(InputError, match="Cell C3 has a formula with no stored result"):
            read_table(path, required, options)
    for options in (None, DataParameters(**training, drop=["x"])):
        assert read_table(path, ["y"], options)["y"].tolist() == [1, 0]


def test_cached_formula_gives_its_result(tmp_path):
    source = save_workbook(tmp_path / "in.xlsx", [["x", "y"], ["=1+1", '=""']])
    with ZipFile(source) as archive, ZipFile(tmp_path / "t.xlsx", "w") as copy:
        for name in archive.namelist():
            xml = re.sub(rb"1\+1</f><v ?/>", b"1+1</f><v>2</v>", archive.read(name))
            copy.writestr(name, xml.replace(b'r="B2"', b'r="B2" t="str"'))
    assert read_table(tmp_path / "t.xlsx", ["x", "y"]).to_dict("list") == {"x": [2], "y": [None]}


@pytest.mark.parametrize("is_calculated", [True, False])
def test_zero_result_is_trusted_only_in_calculated_workbook(tmp_path, is_calculated):
    source = save_workbook(tmp_path / "in.xlsx", [["x"], ["=1-1"]])
    with ZipFile(source) as archive, ZipFile(tmp_path / "t.xlsx", "w") as copy:
        for name in archive.namelist():
            xml = re.sub(rb"</f><v ?/>", b"</f><v>0</v>", archive.read(name))
            copy.writestr(name, xml.replace(b'fullCalcOnLoad="1"', b"") if is_calculated else xml)
    if is_calculated:
        assert read_table(tmp_path / "t.xlsx", ["x"])["x"].tolist() == [0]
    else:
        with pytest.raises(InputError, match="Cell A2 has a formula"):
            read_table(tmp_path / "t.xlsx", ["x"])


@pytest.mark.parametrize("coordinate", ["XFD2000", "XFD1", "ZZ200000"])
def test_distant_cell_does_not_extend_table(tmp_path, coordinate):
    path = save_workbook(tmp_path / "t.xlsx", [["a", "b"], [1, 2]], extra_cells={coordinate: " "})
    assert pd.concat(read_batches(path, ["a"])).to_dict("list") == {"a": [1], "b": [2]}
