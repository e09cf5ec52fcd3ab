"""Scoring keeps every record. Training drops only non-data rows."""

import csv
import warnings

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.io.file_formats import delimited
from evenhand.core.io.readers import read_batches, read_table

NAMES = ["name", "age", "income", "job"]
PEOPLE = [["Ann", 30, 1000.5, "clerk"], ["Bo", 40, 2000, "nurse"], ["Cy", 50, 3000, "clerk"]]
TEXT = "name,age,income\nAnn,30,1000\nBo,40,2000\n"
TOTALS = [[*PEOPLE, ["Total", 120, 6000.5, ""]], [*PEOPLE, ["Grand total:", 40, "6.000,50", ""]]]
POSSIBLE_PEOPLE = [
    [["Di", "-", "-", ""], *PEOPLE],
    [["", "?", "n/a", ""], *PEOPLE],
    [["", "years", "EUR", ""], *PEOPLE],
    [["Di", "forty", "lots", "clerk"], *PEOPLE],
    [["", "forty", 500, ""], *PEOPLE],
    [*PEOPLE, ["Sum", 35, 1500, ""]],
    [*PEOPLE, ["Total", 120, 6000.5, "clerk"]],
    [["Total", 20, 10, ""], *PEOPLE, ["Total", 70, 9000, ""]],
    [*PEOPLE, ["", 70, 9000, ""]],
    [*PEOPLE, ["", "", 6000.5, ""]],
]


@pytest.fixture(params=["t.csv", "t.xlsx"])
def save_rows(request, tmp_path):
    def save(rows):
        table, path = pd.DataFrame(rows, columns=NAMES, dtype=object), tmp_path / request.param
        (table.to_csv if path.suffix == ".csv" else table.to_excel)(path, index=False)
        return path

    return save


@pytest.mark.parametrize("rows", TOTALS)
def test_read_table_drops_labelled_total(save_rows, rows):
    with pytest.warns(EvenhandWarning, match="holds totals and no person"):
        table = read_table(save_rows(rows), NAMES)
    assert table.to_numpy().tolist() == read_table(save_rows(PEOPLE), NAMES).to_numpy().tolist()


@pytest.mark.parametrize("rows", POSSIBLE_PEOPLE)
def test_read_table_keeps_possible_person(save_rows, rows):
    with warnings.catch_warnings(action="error", category=EvenhandWarning):
        assert len(read_table(save_rows(rows), NAMES)) == len(rows)


@pytest.mark.parametrize("rows", [*TOTALS, *POSSIBLE_PEOPLE, [PEOPLE[0], [""] * 4, PEOPLE[1]]])
def test_read_batches_keeps_every_record(save_rows, rows):
    table = pd.concat(read_batches(save_rows(rows), NAMES))
    assert table["name"].fillna("").tolist() == [row[0] for row in rows]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["", " ", "Total", "kg", "-", "7", 'a"\n\nb']), min_size=3),
    st.integers(1, 3),
    st.sampled_from(",;\t|"),
    st.integers(1, 30),
)
def test_read_batches_inverts_csv_writer(tmp_path_factory, values, width, delimiter, block_size):
    rows = [values[start : start + width] for start in range(len(values) - width + 1)]
    path = tmp_path_factory.getbasetemp() / "records.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([NAMES[:width], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", block_size)
        assert pd.concat(read_batches(path, NAMES[:width])).to_numpy().tolist() == rows


def test_empty_line_is_record_only_in_one_column_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("age\n30\n\n40\n")
    assert next(read_batches(path, ["age"]))["age"].tolist() == ["30", "", "40"]
    path.write_text("age,job\n30,a\n\n  \nage,job\n40,b\n")
    assert next(read_batches(path, ["age"]))["age"].tolist() == ["30", "40"]


@pytest.mark.parametrize(
    "footer", ["\n\nTotal lent under plan 1: 4500\n", "\nSource: HR, 2024\nDraft\n", "\nEnd of it"]
)
def test_footer_is_skipped_in_training_and_rejected_in_scoring(tmp_path, footer):
    (path := tmp_path / "t.csv").write_text(TEXT + footer)
    assert read_table(path, ["name"])["name"].tolist() == ["Ann", "Bo"]
    with pytest.raises(InputError, match="ragged"):
        list(read_batches(path, ["name"]))


@pytest.mark.parametrize(
    "ending", ["Cy", "Cy Lee\n", "\nCy Lee", "\nCy,5", "\nCy,50\n", "\n17\n", "\nA note\nCy,50,1\n"]
)
def test_truncated_row_is_not_detected_as_footer(tmp_path, ending):
    (path := tmp_path / "t.csv").write_text(TEXT + ending)
    with pytest.raises(InputError, match="ragged"):
        read_table(path, ["name"])
