import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.data.schema import infer_schema
from evenhand.core.exceptions import InputError
from evenhand.core.io import limits, readers
from evenhand.core.io.file_formats import delimited
from evenhand.core.io.readers import read_batches, read_table
from evenhand.core.parameters.data import ReadingParameters

ROWS = b"a,b\n" + b"".join(b"%d,x%d\n" % (i, i * i) for i in range(400))


@pytest.fixture
def save_file(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def test_read_table_preserves_text(save_file):
    table = read_table(save_file('id,note\n007,NA\n1.10,"a, ""b""\nc"\nNone,5\'10"\n'), ["id"])
    assert table.to_numpy().tolist() == [["007", "NA"], ["1.10", 'a, "b"\nc'], ["None", "5'10\""]]


def test_read_table_with_one_column_and_one_row(save_file):
    assert read_table(save_file("age\n31"), ["age"]).to_dict("list") == {"age": ["31"]}


def test_header_without_required_columns_is_first_full_row(save_file):
    assert list(read_table(save_file("Title,,\n,a,b\n0,1,2\n")).columns) == ["Unnamed: 0", "a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"\n \n", "empty"),
        ("t.csv", b"a,b", "a header but no rows"),
        ("t.csv", b"a,b\n,\n", "a header but no rows"),
        ("t.csv", b"Title\nx,bb,a\n1,2,3\n", "no column 'b'. Did you mean 'bb'.*'x', 'bb', 'a'"),
        ("t.csv", b"Ann,31\nBo,45\n", r"no column 'a', 'b'\. Add a header(?!.*Ann)"),
        ("t.csv", b"Ann,clerk\nBo,nurse\n", r"no column 'a', 'b'\. Add a header(?!.*Ann)"),
        ("t.json", b'[{"a": "Ann", "b": 2}]', r"(?!.*Ann).*Evenhand reads .*Stata"),
        ("t.sas7bdat", bytes(12) + b"\xc2\xea\x81`" * 9, r"(?!.*data.encoding).*Evenhand reads"),
        ("t.feather", b"ARROW1\0\0\xff\xff", r"(?!.*data.encoding).*Evenhand reads"),
        ("t.dta", b"a,b\n1,2\n", "damaged"),
        ("t.sav", b"a,b\n1,2\n", "damaged"),
        ("t.csv", b'a,b\n1,"2\n3,4\n5,"x y"\n', "quote on or before line 2 is never closed"),
        ("t.csv", b"a,b,A \n1,2,3\n", "Duplicate header.*'A'"),
        ("t.csv", b"a,b\n1,2\n3,4,5\n6,7\n", "ragged: line 3 has 3 .* header has 2.*quotes"),
        ("t.csv", b"a,b\n1,2,3\n4,5,6\n", "ragged: line 2 has 3"),
        ("t.csv", b"a,b,c\n1,2,3\n4,5", "ragged: line 3 has 2.*truncated"),
        ("t.csv", b'a,b\n1,2\n3,"4\n5,6\n7,8\n', "quote on or before line 3 is never closed"),
        ("t.csv", b'a,b\n1,2\n"3,4\n5,6\n', "quote on or before line 3 is never closed"),
        ("t.csv", b'a,b\n"1","2"\n"3","fo', "never closed.*truncated"),
        ("t.csv", b'Title\n\na,b\n1,"2\n2"\n\n3\n', "ragged: line 7 has 1"),
        ("t.csv", bytes(range(1, 129)) * 4 + bytes(1), "not text"),
        ("t.csv", gzip.compress(ROWS), "extension"),
        ("t.csv.gz", gzip.compress(ROWS)[:-200], "truncated"),
        ("t.csv.gz", ROWS, "not what its extension says"),
        ("t.parquet", ROWS, "not what its extension says"),
        ("t.xlsx", b"PK\x03\x04 and no more", "damaged"),
        ("t.xls", b"", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_path_and_cause(save_file, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_table(save_file(content, name), ["a", "b"])


def test_missing_file_error_suggests_similar_name(save_file, tmp_path):
    save_file(ROWS, "people.csv")
    with pytest.raises(InputError, match=r"no file .*peple.csv. Did you mean 'people.csv'"):
        read_table(tmp_path / "peple.csv")
    with pytest.raises(InputError, match=r"must be Parquet, and people\.csv is not"):
        read_table(tmp_path)


def test_sheet_option_selects_sheet(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"a": [1]}).to_excel(book, sheet_name="Old", index=False)
        pd.DataFrame({"a": ["007", 2]}).to_excel(book, sheet_name="New", index=False)
    assert read_table(path, ["a"], ReadingParameters(sheet="new")).a.tolist() == ["007", 2]
    with pytest.raises(InputError, match=r"no sheet 'Neww'\. Did you mean 'New'"):
        read_table(path, ["a"], ReadingParameters(sheet="Neww"))


def test_encoding_option_decodes_code_page(save_file):
    path = save_file("city\nŁódź\n".encode("cp1250"))
    assert read_table(path, ["city"], ReadingParameters(encoding="cp1250")).city[0] == "Łódź"
    with pytest.raises(InputError, match="'cp12500' is not an encoding"):
        ReadingParameters.from_mapping({"encoding": "cp12500"})


def test_late_decoding_error_names_encoding_parameter(save_file, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(InputError, match=r"data\.encoding"):
        read_table(save_file(ROWS * 30 + "1,é\n".encode("cp1252")), ["a"])


def test_late_utf_8_is_decoded_after_ascii_prefix(save_file):
    assert read_table(save_file(ROWS * 30 + "3,é\n".encode()), ["a"]).b.iloc[-1] == "é"


def test_parquet_list_column_does_not_affect_other_columns(tmp_path):
    pd.DataFrame({"a": [1, 2], "tags": [["x"], []]}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet", ["a"]).a.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_concatenated_batches_equal_table(name, save_file, tmp_path, monkeypatch):
    expected = read_table(save_file(ROWS))
    if name != "t.csv":
        save = expected.to_parquet if name == "t.parquet" else expected.to_excel
        save(tmp_path / name, index=False)
    monkeypatch.setattr(readers, "_BATCH_CELLS", 2000)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 256)
    batches = list(read_batches(tmp_path / name, ["b"]))
    assert len(batches) > 2
    pd.testing.assert_frame_equal(pd.concat(batches), expected)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.lists(st.text('x ,"\né', max_size=6), min_size=1, max_size=6), st.integers(1, 12))
def test_read_table_is_independent_of_block_size(tmp_path_factory, values, block_size):
    rows = [[value, "1", value] for value in values]
    csv.writer(text := io.StringIO()).writerows([["a", "b", "c"], *rows])
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", block_size)
        assert read_table(path, ["a", "b"]).to_numpy().tolist() == rows


def test_parquet_large_integers_are_exact_with_nulls(tmp_path):
    pd.DataFrame({"id": pd.array([2**60 + 1, None])}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").id[0] == 2**60 + 1


def test_size_limits_apply_to_table_and_row_limit_not_to_batches(save_file, tmp_path, monkeypatch):
    header = ",".join(f"c{i}" for i in range(limits.MAX_COLUMNS + 1))
    with pytest.raises(InputError, match="5,001 columns, and the limit is 5,000"):
        read_table(save_file(f"{header}\n{header}\n"), ["c0"])
    read_table(save_file(ROWS)).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(limits, "MAX_ROWS", 399)
    for path in (tmp_path / "t.csv", tmp_path / "t.parquet"):
        with pytest.raises(InputError, match="over the limit of 399 rows"):
            read_table(path)
        assert sum(map(len, read_batches(path))) == 400


def parse_first_value(table, schema=None):
    return (schema or infer_schema(table, keep_all=True)).apply(table).columns["x"][0]


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("x,y\n1.234,a\n", {}, 1.234),
        ('x,y\n"1,234",a\n', {}, 1234),
        ("x;y\n1.234;a\n2,5;b\n", {}, 1234),
        ("x;y\n1.234;2,5\n", {}, 1234),
        ("x;y\n1.234;2.5\n", {}, 1.234),
        ("x;y\n1.234;a\n", {"decimal": ","}, 1234),
        ("x;y\n1,234;2.5\n", {"decimal": ","}, 1.234),
        ("x,y\n02/01/1970,a\n13/01/1970,b\n", {}, 1),
        ("x,y\n02/01/1970,01/13/1970\n", {}, 31),
        ("x,y\n02/01/1970,a\n", {"day_first": True}, 1),
        ("x,y\n02/01/1970,a\n", {"day_first": False}, 31),
    ],
)
def test_ambiguous_value_is_resolved_by_evidence_or_option(save_file, text, options, value):
    assert (
        parse_first_value(read_table(save_file(text), ["x"], ReadingParameters(**options))) == value
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1.234;a\n950;b\n", "'x' is ambiguous: in '1.234'.*data.decimal"),
        ('x,y\n1.234,a\n"2,5",b\n3.5,c\n', "'x' is ambiguous: in '1.234'.*data.decimal"),
        ("x,y\n01/02/2024,a\n", "'x' is ambiguous: in '01/02/2024'.*data.day_first"),
    ],
)
def test_unresolved_ambiguous_value_is_rejected(save_file, text, message):
    with pytest.raises(InputError, match=message):
        parse_first_value(read_table(save_file(text), ["x"]))


def test_scoring_file_with_different_number_format(save_file):
    schema = infer_schema(read_table(save_file("x;y\n1.234,5;a\n2,5;b\n"), ["x"]))

    def parse_scoring_file(text):
        return parse_first_value(read_table(save_file(text), ["x"]), schema)

    assert parse_scoring_file("x;y\n1.234;a\n") == 1234
    assert parse_scoring_file("x,y\n1.234,a\n") == 1.234
    with pytest.raises(InputError, match="training table's format is contradicted"):
        parse_scoring_file("x;y\n1.234;a\n2.5;b\n")
    with pytest.raises(InputError, match=r"data\.decimal"):
        parse_scoring_file("x\ty\n1.234\ta\n")
