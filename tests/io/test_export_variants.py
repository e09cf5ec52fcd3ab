"""Every way of exporting a table gives the same dataset as the original frame."""

import gzip

import numpy as np
import pandas as pd
import pytest
import xlwt

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io.readers import read_table

REQUIRED_COLUMNS = ["hired", "sex"]
SWAP_MARKS = str.maketrans(",.", ".,")


def to_csv(table, **options):
    return table.to_csv(index=False, **options)


def format_salaries(table, format_value, **options):
    return to_csv(table.assign(salary=table.salary.map(format_value)), **options)


def map_lines(table, transform):
    return "".join(transform(line) + "\n" for line in to_csv(table).splitlines())


def vary_letter_case(table):
    is_changed = table.index % 3 == 0
    upper_case = {
        name: table[name].mask(is_changed, table[name].str.upper() + " ")
        for name in REQUIRED_COLUMNS
    }
    return to_csv(table.assign(**upper_case).rename(columns=lambda name: f" {name.upper()} "))


TEXT_VARIANTS = {
    "plain": to_csv,
    "tabs": lambda t: to_csv(t, sep="\t"),
    "pipes": lambda t: to_csv(t, sep="|"),
    "spaces": lambda t: to_csv(t, sep=" "),
    "title with the column names": lambda t: "Hired by sex\n" + to_csv(t),
    "all quoted": lambda t: to_csv(t, quoting=1),
    "semicolons and decimal commas": lambda t: to_csv(t, sep=";", decimal=","),
    "quoted decimal commas": lambda t: to_csv(t, decimal=","),
    "thousands commas": lambda t: format_salaries(t, "{:,.2f}".format),
    "thousands points": lambda t: format_salaries(
        t, lambda x: f"{x:,.2f}".translate(SWAP_MARKS), sep=";"
    ),
    "thousands spaces": lambda t: format_salaries(t, lambda x: f"{x:,.2f}".replace(",", "\u202f")),
    "dollars": lambda t: format_salaries(t, "${:,.2f}".format),
    "euros": lambda t: format_salaries(t, lambda x: f"{x:.2f} €".translate(SWAP_MARKS), sep=";"),
    "percent": lambda t: format_salaries(t, "{}%".format),
    "1.0 for 1": lambda t: to_csv(t.astype({"age": float})),
    "day first": lambda t: to_csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: to_csv(t, date_format="%m/%d/%y"),
    "named months": lambda t: to_csv(t, date_format="%b %d, %Y"),
    "CRLF": lambda t: to_csv(t, lineterminator="\r\n"),
    "CR": lambda t: to_csv(t, lineterminator="\r"),
    "CR CR LF": lambda t: "Title\r\r\n" + to_csv(t, lineterminator="\r\r\n"),
    "no last line end": lambda t: to_csv(t).rstrip(),
    "title": lambda t: 'Hiring; spring, 2024\n\n"Two\nlines"\n' + to_csv(t),
    "separator hint": lambda t: "sep=;\n" + to_csv(t, sep=";"),
    "second header": lambda t: "Person,,,,,Outcome\n" + to_csv(t),
    "repeated header": lambda t: to_csv(t[:50]) + to_csv(t[50:]),
    "blank rows": lambda t: map_lines(t, lambda line: line + "\n\n,,,,,\n  \n,,"),
    "blank columns": lambda t: map_lines(t, lambda line: "," + line.replace(",", ",,", 1) + ","),
    "delimiter after each row": lambda t: map_lines(t, lambda x: x + "," * ("hired" not in x)),
    "delimiter after the header": lambda t: to_csv(t).replace("\n", ",\n", 1),
    "extra spaces": lambda t: map_lines(t, lambda line: line.replace(",", " ,  ")),
    "letter case": vary_letter_case,
}


@pytest.fixture
def assert_matches_original(applicants, make_dataset, assert_same_features):
    def check(path):
        actual, expected = (
            make_dataset(read_table(path, REQUIRED_COLUMNS)),
            make_dataset(applicants),
        )
        assert_same_features(actual.features, expected.features)
        assert actual.metadata.groups == expected.metadata.groups
        for name in ("labels", "groups", "splits"):
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))

    return check


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variant_matches_original(variant, applicants, tmp_path, assert_matches_original):
    (tmp_path / "t.csv").write_bytes(TEXT_VARIANTS[variant](applicants).encode())
    assert_matches_original(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_unicode_encoding_matches_original(encoding, applicants, tmp_path, assert_matches_original):
    (tmp_path / "t.txt").write_bytes(to_csv(applicants, sep="\t").encode(encoding))
    assert_matches_original(tmp_path / "t.txt")


def test_code_page_without_encoding_option_is_rejected(applicants, tmp_path):
    (tmp_path / "t.csv").write_bytes(to_csv(applicants).encode("cp1252"))
    with pytest.raises(InputError, match=r"data\.encoding=cp1252 .* cp1250"):
        read_table(tmp_path / "t.csv", REQUIRED_COLUMNS)


def test_gzip_file_matches_original(applicants, tmp_path, assert_matches_original):
    (tmp_path / "T.CSV.GZ").write_bytes(gzip.compress(to_csv(applicants).encode()))
    assert_matches_original(tmp_path / "T.CSV.GZ")


def test_parquet_with_stored_index_matches_original(applicants, tmp_path, assert_matches_original):
    applicants.astype({"city": "category"}).set_axis(applicants.age.to_numpy()).to_parquet(
        tmp_path / "t.parquet"
    )
    assert_matches_original(tmp_path / "t.parquet")


def test_xlsx_with_title_on_later_sheet_matches_original(
    applicants, tmp_path, assert_matches_original
):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"column": applicants.columns}).to_excel(book, sheet_name="Notes")
        pd.DataFrame([["Hiring"]]).to_excel(book, sheet_name="Data", header=False, index=False)
        applicants.to_excel(book, sheet_name="Data", startrow=3, startcol=2, index=False)
    assert_matches_original(tmp_path / "t.xlsx")


def test_xls_matches_original(applicants, tmp_path, assert_matches_original):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    date_style = xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for row, cells in enumerate([applicants.columns, *applicants.astype(object).to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell, *[date_style] * isinstance(cell, pd.Timestamp))
    book.save(tmp_path / "t.xls")
    assert_matches_original(tmp_path / "t.xls")


def test_second_matching_sheet_warns(applicants, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        applicants[:5].to_excel(book, sheet_name="2023", index=False)
        applicants[:7].to_excel(book, sheet_name="2024", index=False)
    with pytest.warns(
        EvenhandWarning, match=r"Only '2023' is read; choose another with data\.sheet"
    ):
        assert len(read_table(tmp_path / "t.xlsx", REQUIRED_COLUMNS)) == 5
