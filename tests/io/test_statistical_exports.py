"""Stata's period dates, and the row names that R writes."""

import pandas as pd
import pytest

from evenhand.core.exceptions import InputError
from evenhand.core.io.readers import read_table


@pytest.mark.parametrize(
    ("period", "dates"),
    [
        ("tm", ["1959-11-01", "2021-02-01"]),
        ("tq", ["1959-10-01", "2021-04-01"]),
        ("th", ["1959-07-01", "2021-01-01"]),
        ("tw", ["1959-01-15", "2021-12-24"]),
    ],
)
def test_stata_period_is_read_as_its_first_day(tmp_path, period, dates):
    expected = pd.to_datetime([*dates, None])
    table = pd.DataFrame({"opened": expected, "income": [1, 2, 3], "debt": [4, 5, 6]})
    table.to_stata(tmp_path / "t.dta", convert_dates={"opened": period}, write_index=False)
    assert read_table(tmp_path / "t.dta")["opened"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "text",
    [
        '"sex" "income"\n"7" "F" 10\n"3" "M" 20\n',
        "sex income\n1 F 10\n2 M 20\n",
        '"sex"\t"income"\n"1"\t"F"\t10\n"2"\t"M"\t20\n',
    ],
)
def test_row_names_shift_no_column(tmp_path, text):
    (path := tmp_path / "t.txt").write_text(text)
    table = read_table(path, ["sex", "income"])
    assert table[["sex", "income"]].to_numpy().tolist() == [["F", "10"], ["M", "20"]]


def test_unquoted_spaces_are_not_row_names(tmp_path):
    (path := tmp_path / "t.txt").write_text("city income\nNew York 10\nSan Jose 20\n")
    with pytest.raises(InputError, match=r"ragged.*row names"):
        read_table(path, ["city", "income"])
