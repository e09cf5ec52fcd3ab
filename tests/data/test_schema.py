import json
import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.data.schema import Column, Schema, infer_schema
from evenhand.core.exceptions import EvenhandWarning, InputError

ROW_COUNT = 200
RNG = np.random.default_rng(0)
SPARSE_INTEGERS = RNG.choice(1_000_000, ROW_COUNT, replace=False)


def cycle_values(*values):
    return [values[row % len(values)] for row in range(ROW_COUNT)]


def infer_note(name, values, **options):
    frame = pd.DataFrame({name: values, "other": np.arange(len(values)) % 3})
    note = infer_schema(frame, **options).notes[0]
    return f"{note.action}: {note.reason}"


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("x", RNG.normal(size=ROW_COUNT), "used: number"),
        ("income", SPARSE_INTEGERS, "used: number"),
        ("amount_paid", SPARSE_INTEGERS, "used: number"),
        ("lipid", SPARSE_INTEGERS, "used: number"),
        ("number_of_shares", SPARSE_INTEGERS, "used: number"),
        ("branch_id", np.arange(ROW_COUNT) % 7, "used: number"),
        ("x", cycle_values("1", "2.5", "?", "n/a", "NA", ""), "used: number"),
        ("x", cycle_values("NA", "None", "?"), "used: category"),
        ("x", pd.to_timedelta(SPARSE_INTEGERS, "s"), "used: number"),
        ("x", cycle_values("x", ""), "used: category"),
        ("x", cycle_values(True, False), "used: category"),
        ("x", cycle_values("TRUE", "FALSE"), "used: category"),
        ("zip", cycle_values("02134", "10001"), "used: category"),
        ("x", cycle_values("I agree very much indeed", "I do not agree at all"), "used: category"),
        ("x", [f"town {i}" for i in RNG.integers(0, 1000, 5000)], "used: category"),
        ("x", [f"head of the unit {i}" for i in RNG.integers(0, 1000, 5000)], "used: category"),
        ("x", [f"2020-01-01 10:{i // 60:02}:{i % 60:02}" for i in range(ROW_COUNT)], "used: date"),
        ("x", ["forty", *cycle_values("1", "2", "3")], "flagged: 1 cell(s) are not numbers"),
        ("x", cycle_values("0", "1", "2", "3+"), "flagged: mixes numbers and words"),
        ("x", SPARSE_INTEGERS + 10**9, "flagged: long numbers"),
        ("applicant", RNG.permutation(ROW_COUNT) + 1000, "left out: identifier"),
        ("CustomerID", SPARSE_INTEGERS, "left out: identifier"),
        ("case no.", SPARSE_INTEGERS, "left out: identifier"),
        ("person_id", np.repeat(SPARSE_INTEGERS, 2), "left out: identifier"),
        ("x", [f"{i:07}" for i in SPARSE_INTEGERS], "left out: identifier"),
        ("x", [f"p{i}@example.org" for i in range(ROW_COUNT)], "left out: identifier"),
        (
            "x",
            [f"was seen on day {i}" if i % 2 else "" for i in range(ROW_COUNT)],
            "left out: free text",
        ),
        ("x", [f"{i / 4} kg" for i in range(ROW_COUNT)], "left out: numbers with units"),
        ("x", cycle_values(3.5), "left out: constant"),
        ("x", cycle_values("UK", "uk "), "left out: constant"),
        ("x", cycle_values("", None), "left out: empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_infer_schema_note_by_column_content(name, values, note):
    assert infer_note(name, values).startswith(note)


def test_stated_type_overrides_inference_and_keeps_column():
    assert infer_note("id", np.arange(ROW_COUNT), types={"ID": "number"}) == "used: number"
    assert infer_note("x", cycle_values(1, 2), types={"x": "category"}) == "used: category"
    assert infer_note("x", cycle_values(7), keep_all=True) == "used: number"
    dates = pd.DataFrame({"x": [19700102, 19700201]})
    assert infer_schema(dates, {"x": "date"}).apply(dates).columns["x"].tolist() == [1, 31]


@pytest.mark.parametrize(
    ("frame", "types", "message"),
    [
        ({"x": ["a", "b"]}, {"x": "number"}, "'x' must hold numbers, but holds none"),
        ({"x": ["a", "b"]}, {"x": "text"}, "Use number, date or category"),
        ({"age": [1, 2]}, {"agee": "number"}, "Did you mean 'age'"),
        ({"x": [1, 1]}, {}, "No column is left.*x: left out .constant"),
        ({"x": [1, 2], "X": [1, 2]}, {}, "Duplicate header"),
        ({"x": [[1], [2]]}, {}, "'x' holds lists"),
        ({"x": []}, {}, "no rows"),
    ],
)
def test_infer_schema_rejects_invalid_frame(frame, types, message):
    with pytest.raises(InputError, match=message):
        infer_schema(pd.DataFrame(frame), types)


@pytest.mark.parametrize("value", [np.inf, "-inf", "Infinity", "1e999"])
def test_infinite_value_is_rejected(value):
    frame = pd.DataFrame({"x": [1, 2, 3, value]})
    with pytest.raises(InputError, match="'x' holds an infinite value, first in data row 4"):
        infer_schema(frame).apply(frame)


def test_unparsable_word_is_missing_with_warning():
    frame = pd.DataFrame({"x": ["1", "forty", "3", "?", "5"]})
    with pytest.warns(
        EvenhandWarning, match=r"'x' is read as numbers.*1 row.*data row 2"
    ) as caught:
        values = infer_schema(frame).apply(frame).columns["x"]
    assert "forty" not in str(caught[0].message)
    np.testing.assert_array_equal(values, [1, np.nan, 3, np.nan, 5])


def test_is_integer_marks_integer_columns(applicants):
    is_integer = {column.name: column.is_integer for column in infer_schema(applicants).columns}
    assert (is_integer["age"], is_integer["salary"], is_integer["joined"]) == (True, False, True)


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "category"])
@pytest.mark.parametrize("row_count", [3, 120])
def test_apply_ignores_dtype(applicants, assert_same_features, dtype, row_count):
    schema, applicants = infer_schema(applicants), applicants[:row_count]
    assert_same_features(schema.apply(applicants.astype(dtype)), schema.apply(applicants))


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize(
    "values",
    [
        pd.array([1, None, 0], dtype="Int8"),
        pd.array([1, None, 0], dtype="Float32"),
        pd.array([1, None, 0], dtype="int64[pyarrow]"),
        pd.array([True, None, False], dtype="boolean"),
        np.array([np.True_, None, np.False_], dtype=object),
        np.array([Decimal(1), pd.NA, "0"], dtype=object),
        np.array([1, np.nan, 0]),
    ],
)
def test_missing_values_of_each_dtype(values, repeat_count):
    frame = pd.concat([pd.DataFrame({0: values, 1: values})] * repeat_count)
    schema = Schema(columns=[Column(name="0", kind="number"), Column(name="1", kind="category")])
    number, category = schema.apply(frame).take(slice(3)).columns.values()
    np.testing.assert_array_equal(number, [1, np.nan, 0])
    assert (category.keys, category.codes.tolist()) == (["0", "1"], [1, -1, 0])


def test_apply_ignores_case_order_index_and_extra_columns(applicants, assert_same_features):
    schema = infer_schema(applicants)
    other = applicants.iloc[:, ::-1].rename(columns=lambda name: f" {name.title()}").assign(more=1)
    assert_same_features(schema.apply(other.set_axis(["a"] * 120)), schema.apply(applicants))
    with pytest.raises(InputError, match=r"no column 'salary'\. Did you mean 'salery'"):
        schema.apply(applicants.rename(columns={"salary": "salery"}))


RAW_VALUES = ["1", "1.234", "2.5", "$3,000.10", "1,234", "?", "", None, "7 USD", " 8 "]


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.lists(st.sampled_from(RAW_VALUES), min_size=1, max_size=8))
def test_row_features_are_independent_of_batch(values):
    schema = Schema(columns=[Column(name="n", kind="number"), Column(name="c", kind="category")])
    frame = pd.DataFrame({"n": values, "c": values}, dtype="str")
    single_rows = Features.concat(
        [schema.apply(frame[row : row + 1]) for row in range(len(values))]
    )
    batch = schema.apply(pd.concat([frame] * 70)).take(slice(len(values)))
    pd.testing.assert_frame_equal(single_rows.to_frame(), batch.to_frame(), check_categorical=False)


def test_batch_contradicting_training_format_is_rejected():
    schema = infer_schema(pd.DataFrame({"x": ["1.5", "2.5"]}))
    assert schema.apply(pd.DataFrame({"x": ["2,5"]})).columns["x"].tolist() == [2.5]
    with pytest.raises(InputError, match="ambiguous"):
        schema.apply(pd.DataFrame({"x": ["2,5", "1.234"]}))


def test_schema_round_trips_and_stores_no_table_value(applicants):
    schema = infer_schema(applicants.astype(str))
    stored = schema.model_dump_json()
    assert Schema.model_validate_json(stored) == pickle.loads(pickle.dumps(schema)) == schema
    assert {"kind", "whole", "notation"} <= json.loads(stored)["columns"][0].keys()
    assert not any(value in stored for value in ("Zürich", str(applicants.salary[0]), "2020"))


@pytest.mark.parametrize("value", [25602, 25602.0, "25602", 19700203, 19700203.0])
def test_numeric_date_is_unaffected_by_missing_value(value):
    schema = Schema(columns=[Column(name="x", kind="date")])
    for values in ([value], [value, None]):
        assert schema.apply(pd.DataFrame({"x": values})).columns["x"][0] == 33


@pytest.mark.parametrize("kind", ["number", "date"])
def test_unparsable_column_is_rejected(kind):
    schema = Schema(columns=[Column(name="x", kind=kind)])
    with pytest.raises(InputError, match=f"'x' must hold {kind}s, but holds other text in 8 row"):
        schema.apply(pd.DataFrame({"x": [f"{age} yrs" for age in range(1, 9)]}))


def rewrite_values(values, after, kind):
    raw = pd.DataFrame({"x": values, "id": ["007", "008"]}).set_axis([5, 5])
    schema = Schema(columns=[Column(name="X", kind=kind)])
    result = schema.rewrite(raw, schema.apply(raw), Features({"X": after}))
    assert (result.id.tolist(), result.index.tolist()) == (["007", "008"], [5, 5])
    return result.x.reset_index(drop=True).rename(None)


@pytest.mark.parametrize(
    ("values", "after", "expected"),
    [
        (np.int16([1, 2]), [1, 5], np.int16([1, 5])),
        ([1, 2], [1, 2.5], [1, 2.5]),
        ([1, 2], [1, np.nan], [1, np.nan]),
        (pd.to_timedelta([24, 48], "h"), [1, 0.5], pd.to_timedelta([24, 12], "h")),
        (pd.array([1, 2]), [1, np.nan], pd.array([1, None])),
        (np.float32([0.1, 2]), [np.float32(0.1), 3], np.float32([0.1, 3])),
        ([" 1.50", "$2,000"], [1.5, 2500], [" 1.50", "$2500"]),
        (["?", "2,5 %"], [np.nan, 3.25], ["?", "3,25 %"]),
    ],
)
def test_rewrite_preserves_number_format(values, after, expected):
    actual = rewrite_values(values, np.array(after, dtype=float), "number")
    pd.testing.assert_series_equal(actual, pd.Series(expected))


@pytest.mark.parametrize(
    ("values", "categories", "expected"),
    [
        (["A ", "b"], ["a", "c"], ["A ", "c"]),
        ([1, 2], ["1", "3"], [1, 3]),
        ([True, True], ["True", "False"], [True, False]),
        (["true", "true"], ["true", "false"], ["true", "false"]),
        (pd.Categorical(["a", "b"]), ["a", "c"], pd.Categorical(["a", "c"], ["a", "b", "c"])),
    ],
)
def test_rewrite_preserves_category_spelling(values, categories, expected):
    actual = rewrite_values(values, Categories(np.array([0, 1]), categories), "category")
    pd.testing.assert_series_equal(actual, pd.Series(expected))


@pytest.mark.parametrize(
    "expected",
    [
        ["14 Jan 1970", "1 Feb 1970"],
        ["14/01/1970", "01/02/1970"],
        ["1/14/70", "2/1/70"],
        [19700114, 19700201],
        [25582, 25600],
        [25582.0, 25600.0],
        [date(1970, 1, 14), date(1970, 2, 1)],
        pd.to_datetime(["1970-01-14", "1970-02-01"], utc=True).tz_convert("Asia/Tokyo"),
    ],
)
def test_rewrite_preserves_date_format(expected):
    expected = pd.Series(expected)
    actual = rewrite_values(expected.array[[0, 0]], np.array([13.0, 31.0]), "date")
    pd.testing.assert_series_equal(actual, expected)
