import csv
import tempfile
from datetime import date
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.commands.scoring import predict
from evenhand.core.data.schema import infer_schema
from evenhand.core.exceptions import InputError
from evenhand.core.io import writers
from evenhand.core.io.atomic import (
    check_output_path,
    write_directory_atomically,
    write_file_atomically,
)
from evenhand.core.io.file_formats import workbook
from evenhand.core.io.readers import read_batches, read_table
from evenhand.core.io.writers import write_table
from evenhand.core.parameters.data import ReadingParameters

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "T.XLSX"])
def test_write_table_round_trips_batches(name, applicants, tmp_path, assert_same_features):
    table = applicants.assign(
        id="007", city=applicants.city.replace("NA", "=NA()").astype("category")
    )
    write_table([table[:50], table[50:]], tmp_path / "new" / name)
    actual, schema = read_table(tmp_path / "new" / name), infer_schema(table)
    assert_same_features(schema.apply(actual), schema.apply(table))
    assert set(actual.id) == {"007"}
    assert [path.name for path in (tmp_path / "new").iterdir()] == [name]


def test_csv_plain_values_are_not_quoted(tmp_path):
    write_table(pd.DataFrame({"a": [1, 0], "b": [-0.25, None], "c": ["x", 2]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "a,b,c\n1,-0.25,x\n0,,2\n"


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_csv_escapes_formulas_but_not_numbers(dtype, tmp_path):
    non_formulas = ["-5", "-1.5e3", "-", "a=b"]
    write_table(pd.DataFrame({"=name": FORMULAS + non_formulas}, dtype=dtype), tmp_path / "t.csv")
    escaped = ["'" + text for text in ["=name", *FORMULAS]]
    assert [cell for (cell,) in read_csv_rows(tmp_path / "t.csv")] == escaped + non_formulas


def test_workbook_stores_text_as_strings(tmp_path):
    values = [*FORMULAS, "#N/A", 2**60, "bell\a", 3]
    write_table(pd.DataFrame({"=name": values}), tmp_path / "t.xlsx")
    *texts, number = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert {cell.data_type for cell in texts} == {"s"}
    assert [c.value for c in texts] == ["=name", *FORMULAS, "#N/A", str(2**60), "bell\ufffd"]
    assert number.value == 3


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.text('=@a ,;"\n\r\té', max_size=5), min_size=1, max_size=4))
def test_csv_text_round_trips_and_is_never_formula(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "any_text.csv"
    write_table(pd.DataFrame({"text": texts, "n": 1}), path)
    values = [cell for cell, _ in read_csv_rows(path)[1:]]
    assert [cell.removeprefix("'") for cell in values] == texts
    assert not any(cell.lstrip(" ").startswith(("=", "@", "\t", "\r")) for cell in values)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_failed_write_keeps_existing_file(name, applicants, tmp_path):
    def batches():
        yield applicants
        raise InputError("A bad row.")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match="A bad row"):
        write_table(batches(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_output_path_that_resolves_to_input_is_rejected(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("input")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "x/../in.csv", "soft.csv", "hard.csv"):
        expect_error = pytest.raises(InputError, match="would overwrite the input")
        with expect_error, write_file_atomically(tmp_path / name, [source]) as temporary_path:
            temporary_path.write_text("output")
    with pytest.raises(InputError, match="would overwrite"):
        check_output_path(tmp_path, [source])
    assert source.read_text() == "input"


def test_replaced_file_keeps_permissions(applicants, tmp_path):
    (tmp_path / "t.csv").touch(0o600)
    write_table(applicants, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").stat().st_mode & 0o777 == 0o600


def test_invalid_output_is_rejected(applicants, tmp_path, monkeypatch):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "file").touch()
    monkeypatch.setattr(workbook, "_MAX_SHEET_ROWS", 100)
    for name, message in {
        "t.json": "must end in one of .csv",
        "directory.csv": "not a regular file",
        "file/t.csv": "Cannot write in",
        "t.xlsx": "A sheet holds 100 rows",
    }.items():
        with pytest.raises(InputError, match=message):
            write_table(applicants, tmp_path / name)
    with pytest.raises(InputError, match="'a' changes type"):
        write_table([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": ["x"]})], tmp_path / "t.parquet")


def test_directory_replacement_is_atomic(tmp_path):
    with write_directory_atomically(tmp_path / "model") as temporary_path:
        (temporary_path / "old").touch()
    with (
        pytest.raises(KeyboardInterrupt),
        write_directory_atomically(tmp_path / "model") as temporary_path,
    ):
        (temporary_path / "partial").touch()
        raise KeyboardInterrupt
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "old"]
    with write_directory_atomically(tmp_path / "model") as temporary_path:
        (temporary_path / "new").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "new"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1250"])
@pytest.mark.parametrize("delimiter", [";", "\t", "|"])
def test_keep_format_reproduces_input_bytes(delimiter, encoding, tmp_path):
    content = "city;income\nŁódź;91.500\nBrno;\n".replace(";", delimiter).encode(encoding)
    (tmp_path / "in.csv").write_bytes(content)
    options = ReadingParameters(encoding="cp1250" if encoding == "cp1250" else None)
    table = read_table(tmp_path / "in.csv", ["city"], options)
    write_table([table[:1], table[1:]], tmp_path / "out.csv", keep_format=True)
    assert (tmp_path / "out.csv").read_bytes() == content
    write_table(table, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == "city,income\nŁódź,91.500\nBrno,\n".encode()


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_keep_format_preserves_ambiguous_number(name, tmp_path):
    (tmp_path / "train.csv").write_text("x,y\n1.5,a\n")
    schema = infer_schema(read_table(tmp_path / "train.csv"), keep_all=True)
    (tmp_path / "in.csv").write_text("x;y\n91.500;a\n")
    options = ReadingParameters(decimal=",")
    write_table(read_table(tmp_path / "in.csv", ["x"], options), tmp_path / name, keep_format=True)
    output = read_table(tmp_path / name, ["x"], options if ".csv" in name else None)
    assert schema.apply(output).columns["x"].tolist() == [91_500]


def test_keep_format_rejects_delimiter_that_changes_meaning(tmp_path):
    (tmp_path / "in.csv").write_text("x;y\n91.500;a\n")
    with pytest.raises(InputError, match="Column 'x' has numbers of the form"):
        write_table(read_table(tmp_path / "in.csv"), tmp_path / "out.tsv", keep_format=True)
    (tmp_path / "in.csv").write_text("x;y\n91.500;2,5\n")
    write_table(read_table(tmp_path / "in.csv"), tmp_path / "out.tsv", keep_format=True)
    assert read_table(tmp_path / "out.tsv").to_numpy().tolist() == [["91.500", "2,5"]]


@pytest.mark.parametrize("text", ['x y\n"a b" ""\n1 2\n', "x\n\n1\n"])
def test_keep_format_preserves_empty_cells(text, tmp_path):
    (tmp_path / "in.csv").write_text(text)
    table = next(read_batches(tmp_path / "in.csv", ["x"]))
    write_table(table, tmp_path / "out.csv", keep_format=True)
    pd.testing.assert_frame_equal(next(read_batches(tmp_path / "out.csv", ["x"])), table)


def test_inferred_decimal_precision_may_grow_across_batches(tmp_path):
    amounts = [Decimal("9.50"), Decimal("1000.00")]
    write_table([pd.DataFrame({"x": [amount]}) for amount in amounts], tmp_path / "t.parquet")
    assert pd.read_parquet(tmp_path / "t.parquet")["x"].tolist() == amounts


def test_workbook_never_truncates(tmp_path):
    values = ["x" * 32_767, Decimal("1234567890123456.78"), date(1850, 1, 2)]
    write_table(pd.DataFrame({"a": values}), tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["a"].tolist() == list(map(str, values))
    with pytest.raises(InputError, match="'a' has more than 32,767 characters in data row 2"):
        write_table(pd.DataFrame({"a": ["x", "x" * 32_768]}), tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="16,384 columns, and the table has 16,385"):
        write_table(pd.DataFrame([range(16_385)]), tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.xlsx"])
def test_file_size_limit_raises_input_error(name, tmp_path):
    resource = pytest.importorskip("resource")
    table = pd.DataFrame({"x": np.random.default_rng(0).random(300_000)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*File too large"):
            write_table(table, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


def test_workbook_rows_are_not_spooled_in_system_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    write_table(pd.DataFrame({"x": [1]}), tmp_path / "t.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["t.xlsx"]


def test_floats_among_decimals_are_written_as_decimals(tmp_path):
    batches = [pd.DataFrame({"x": [7.1, Decimal("5.89")]}), pd.DataFrame({"x": [Decimal("10.25")]})]
    write_table(batches, tmp_path / "t.parquet")
    expected = [Decimal("7.10"), Decimal("5.89"), Decimal("10.25")]
    assert pd.read_parquet(tmp_path / "t.parquet")["x"].tolist() == expected


def test_output_option_help_lists_registered_extensions(monkeypatch):
    monkeypatch.setattr(writers, "OUTPUT_EXTENSIONS", (".csv", ".orc"))
    assert "File to write: .csv, .orc." in CliRunner().invoke(predict, ["--help"]).output
