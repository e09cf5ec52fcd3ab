"""A value has one meaning, whatever its unit sign or its spelling of yes and no."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import read_categories
from evenhand.core.data.groups import encode_groups, read_sensitive
from evenhand.core.data.labels import count_unfavourable, read_labels
from evenhand.core.data.schema import infer_schema
from evenhand.core.exceptions import InputError

POINTS = list(range(100))
TRAINING_COLUMNS = {
    "percent": [f"{value}%" for value in POINTS],
    "fraction": [value / 100 for value in POINTS],
    "fraction text": [str(value / 100) for value in POINTS],
    "plain": POINTS,
    "skewed": [value / 100 for value in POINTS[:70]] + POINTS[70:],
    "dollars": [f"${value}" for value in POINTS],
    "yes/no": ["yes", "no"] * 50,
    "0/1": [0, 1] * 50,
    "booleans": [True, False] * 50,
    "compass": ["N", "S", "E", "W"] * 25,
}
TRUE_SPELLINGS = ["yes", "Y", "TRUE", "1", "T", "1.0", True, 1]
FALSE_SPELLINGS = ["No", "n", "false", "0", "F", False, 0.0]


def fit_schema(values):
    return infer_schema(
        pd.DataFrame({"x": TRAINING_COLUMNS.get(str(values), values)}), keep_all=True
    )


def parse_column(training, values):
    return fit_schema(training).apply(pd.DataFrame({"x": values})).columns["x"]


@pytest.mark.parametrize(
    ("training", "values", "expected"),
    [
        ("percent", ["12%", "0.5 %"], [12, 0.5]),
        ("percent", [12, 40, 1, 0], [12, 40, 1, 0]),
        ("fraction", ["12%", "0.3", "150%"], [0.12, 0.3, 1.5]),
        ("fraction text", ["12%"], [0.12]),
        ("plain", ["12%", "30"], [12, 30]),
        ("plain", ["€12", "30 EUR"], [12, 30]),
        ("dollars", ["12 usd", "US$3", "4"], [12, 3, 4]),
        ("0/1", ["yes", "N", "TRUE", "0"], [1, 0, 1, 0]),
    ],
)
def test_values_are_converted_to_training_unit(training, values, expected):
    assert parse_column(training, values).tolist() == expected


@pytest.mark.parametrize(
    ("training", "values", "message"),
    [
        ("percent", [0.12], "may be a fraction"),
        ("percent", ["30%", "40%", "0.12"], "1 row.*data row 3.*may be a fraction"),
        ("percent", ["$12"], "is in %, but has USD"),
        ("dollars", ["$1", "$2", "3 €"], "is in USD, but has EUR in 1 row.*data row 3"),
        ("dollars", ["C$1"], "is in USD, but has CAD"),
        ("plain", ["£1", "£2", "$3"], "is in GBP, but has USD"),
        ("skewed", ["12%"], "whether 12% is 12 or 0.12"),
        ("plain", ["5", "90k"], "other text in 1 row.*data row 2"),
    ],
)
def test_unconvertible_value_is_rejected_without_quoting_it(training, values, message):
    with pytest.raises(InputError, match=message) as error:
        parse_column(training, values)
    assert "90k" not in str(error.value)


def test_training_column_with_two_currencies_is_rejected():
    table = pd.DataFrame({"x": [*TRAINING_COLUMNS["dollars"] * 2, "€5"]})
    with pytest.raises(InputError, match="is in USD, but has EUR"):
        infer_schema(table).apply(table)


def test_rare_ranges_among_few_numbers_are_categories():
    assert fit_schema(["1", "2", "3", "4"] * 100 + ["5-24"] * 6).columns[0].kind == "category"


def test_cut_column_converts_percent_among_fractions():
    assert read_quantities(pd.Series(["0.2", "0.7", "55%"]), "number").tolist() == [0.2, 0.7, 0.55]


@pytest.mark.parametrize(
    ("training", "old", "new", "expected"),
    [
        ("fraction", ["12%", "0.5"], [0.07, 0.25], ["7%", "0.25"]),
        ("percent", ["12%", "?"], [7, 1], ["7%", "1%"]),
        ("0/1", ["Y", "no", "FALSE", "1"], [0, 1, 1, 0], ["N", "yes", "TRUE", "0"]),
        ("yes/no", ["Y", "No", "FALSE", "1"], [0, 1, 1, 0], ["N", "Yes", "TRUE", "0"]),
        ("yes/no", ["Y", None], [1, 0], ["Y", "N"]),
        ("yes/no", [True, True], [1, 0], [True, False]),
        ("booleans", [1, 1], [1, 0], [1, 0]),
    ],
)
def test_rewrite_keeps_unit_and_spelling(training, old, new, expected):
    schema, table = fit_schema(training), pd.DataFrame({"x": old})
    spellings = schema.columns[0].boolean_spellings
    after = Categories(np.array(new), list(spellings)) if spellings else np.array(new, float)
    rewritten = schema.rewrite(table, schema.apply(table), Features({"x": after}))
    pd.testing.assert_series_equal(rewritten["x"], pd.Series(expected, name="x"))


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(TRUE_SPELLINGS), min_size=1, max_size=4),
    st.lists(st.sampled_from(FALSE_SPELLINGS), min_size=1, max_size=4),
    st.sampled_from(TRUE_SPELLINGS),
)
def test_spellings_are_one_value_in_every_role(true_values, false_values, favourable):
    column = pd.Series([*true_values, *false_values, "yes", "no"] * 5, dtype=object, name="x")
    expected = ([1] * len(true_values) + [0] * len(false_values) + [1, 0]) * 5
    assert read_labels(column, favourable).tolist() == expected
    groups = encode_groups(read_sensitive(column.to_frame(), ["x"]))[0]
    assert (groups == groups[0]).tolist() == expected and groups.max() == 1
    for training in ("yes/no", "0/1", "booleans", column.tolist()):
        parsed = parse_column(training, column)
        codes = parsed.codes if isinstance(parsed, Categories) else parsed
        assert (codes == codes[0]).tolist() == expected and len(set(codes)) == 2


@pytest.mark.parametrize(
    "values",
    [["N", "S", "E", "W", "0"], ["Y", "N", "maybe", "1"], ["F", "N", "T"], ["F", "M", "0"]],
)
def test_spellings_are_not_merged_among_other_codes(values):
    assert sorted(read_categories(pd.Series(values * 20)).values) == sorted(values)


def test_spellings_are_merged_beside_non_responses():
    values = pd.DataFrame({"x": ["yes", "yes", "Y", "no", "Prefer not to say", "?"] * 10})
    assert encode_groups(read_sensitive(values, ["x"]))[1] == [("no",), ("yes",)]


def test_training_column_decides_whether_spellings_are_merged():
    assert parse_column("compass", ["N", "no", "yes"]).values == ["N", "no", "yes"]


def test_label_with_third_value_and_two_spellings_is_rejected():
    column = pd.Series(["yes", "Y", "no", "pending"] * 10, name="y")
    with pytest.raises(InputError, match=r"name each with `data\.favourable`"):
        read_labels(column, "yes")
    assert read_labels(column, ["yes", "Y"]).tolist() == [1, 1, 0, 0] * 10


def test_label_error_quotes_only_frequent_values():
    column = pd.Series(["repaid"] * 5 + ["repaid by Ann"], name="y")
    with pytest.raises(InputError, match=r"found are 'repaid'. 1 value") as error:
        read_labels(column, "repaid by An")
    assert "Ann" not in str(error.value)


def test_count_unfavourable_pools_value_of_few_people():
    column = pd.Series(["late"] * 6 + ["ask Ann"] * 6)
    entities = np.r_[np.arange(6), np.full(6, 6)]
    counts = count_unfavourable(column, np.zeros(12), entities=entities)
    assert counts == {"late": 6, "(rare values)": 6}
