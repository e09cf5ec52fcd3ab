import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.groups import encode_groups, read_sensitive, withhold_unique_values
from evenhand.core.data.labels import read_labels
from evenhand.core.exceptions import InputError


@pytest.mark.parametrize(
    ("values", "favourable", "labels"),
    [
        (["Yes ", "no", "YES", "", "?", "NA", None], ["yes"], [1, 0, 1, -1, -1, -1, -1]),
        ([0, 1], ["0"], [1, 0]),
        (["1.0", "2.0", "none"], 1, [1, 0, -1]),
        ([-1.0, 1.0, np.nan], ["1"], [0, 1, -1]),
        ([True, False], ["1"], [1, 0]),
        (["yes", "no"], ["True"], [1, 0]),
        (["offer", "hire", "reject"], ["offer", "hire"], [1, 1, 0]),
        (["None", "Fine"], ["fine"], [0, 1]),
        (["NA", "Fine"], ["NA"], [1, 0]),
    ],
)
def test_read_labels_by_favourable_value(values, favourable, labels):
    assert read_labels(pd.Series(values), favourable).tolist() == labels


def test_read_labels_with_cut():
    scores = pd.Series(["39.5", "40", "?"])
    assert read_labels(scores, [">= 40.0"], cut=[40]).tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("values", "favourable", "cut", "message"),
    [
        (
            ["hired", "no"] * 5,
            ["hird"],
            None,
            "'hird' never occurs in column 'y'. Did you mean 'hired'",
        ),
        (["a", "b", "b"] * 5, ["a", "z"], None, "'z' never occurs.*found are 'b', 'a'"),
        (np.arange(30) / 7, ["high"], None, "use `data.cut`"),
        ([1, 2] * 5, [">=40"], [40], "'>=40' never occurs.*found are '<40'"),
        (["a", "b"], [">=40"], [40], "`data.cut` needs numbers, but column 'y' holds text"),
        ([None, None], ["a"], None, "It is empty"),
    ],
)
def test_read_labels_rejects_invalid_input(values, favourable, cut, message):
    with pytest.raises(InputError, match=message):
        read_labels(pd.Series(values, name="y"), favourable, cut)


def read_groups(values, **options):
    codes, keys = encode_groups(read_sensitive(pd.DataFrame({"s": values}), ["S"], **options))
    return codes.tolist(), [name for (name,) in keys]


def test_missing_markers_have_unknown_group():
    values = ["m", "F", "M ", "M", "", "?", "Unknown", "n/a", "Prefer not to say", None]
    assert read_groups(values) == ([1, 0, 1, 1] + [-1] * 6, ["F", "M"])


def test_none_and_na_are_groups_only_in_text_column():
    assert read_groups(["EU", "NA", "None"])[1] == ["EU", "NA", "None"]
    assert read_groups(["0", "1.0", "NA"]) == ([0, 1, -1], ["0", "1"])


def test_small_integer_codes_need_no_cut():
    assert read_groups(range(18))[1] == [str(code) for code in range(18)]
    assert read_groups([-0.7, 1.3])[0] == [0, 1]
    assert len(read_groups(range(100, 140), categorical_columns=["s"])[1]) == 40


def test_bins_are_ordered_and_include_lower_edge():
    actual = read_groups([60, 24, 25, None], cut={"s": [60, 25]})
    assert actual == ([2, 0, 1, -1], ["<25", "25 to <60", ">=60"])


def test_merge_accepts_values_and_bins():
    merged = read_groups([60, 24, 25], cut={"s": [25, 60]}, merge={"s": {"other": ["<25", ">=60"]}})
    assert merged == ([0, 0, 1], ["other", "25 to <60"])
    merged = read_groups(["a", "b", "NA"], merge={"s": {"A": ["B"], "unknown": ["na"]}})
    assert merged == ([0, 0, -1], ["a"])


def test_multiple_columns_give_tuple_keys():
    frame = pd.DataFrame({"sex": ["M", "F", "F", "M", "?"], "age": [50, 50, 20, None, 20]})
    codes, keys = encode_groups(read_sensitive(frame, ["sex", "age"], {"age": [40]}))
    assert codes.tolist() == [2, 1, 0, -1, -1]
    assert keys == [("F", "<40"), ("F", ">=40"), ("M", ">=40")]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (range(20, 61), {}, "'s' is numeric.*from 20 to 60.*data.cut=s=40"),
        ([0.1, 0.2, 0.3], {}, "data.cut=s=0.2"),
        (range(20, 61), {"merge": {"s": {"young": [20]}}}, "'s' is numeric"),
        ([f"p{i}" for i in range(501)], {}, "501 groups, and the limit is 500"),
        (["White"] * 2, {"merge": {"s": {"x": ["Whte"]}}}, "never occurs.*Did you mean 'White'"),
        (["a"], {"merge": {"s": {"x": ["a"], "y": ["A"]}}}, "in two groups"),
        ([-1, 0, 1], {}, "'s' is ambiguous: its code -1"),
        ([20, 30, 8888], {"cut": {"s": [40]}}, "only one group, '<40'.*another scale"),
        (["0%", "55%"], {"cut": {"s": [0.5]}}, "55% is read as 55. Use `data.cut=s=50`,"),
    ],
)
def test_read_sensitive_rejects_invalid_input(values, options, message):
    with pytest.raises(InputError, match=message):
        read_groups(values, **options)


def test_group_limit_counts_combinations():
    rows = np.arange(625)
    with pytest.raises(InputError, match="'a', 'b' gives at least 625 groups"):
        encode_groups(read_sensitive(pd.DataFrame({"a": rows % 25, "b": rows // 25}), ["a", "b"]))


@pytest.mark.parametrize(
    ("entities", "expected"),
    [(None, ["F", "M", "Other: ask Zed"]), (np.array([0, 1, 2, 3, 4, 4, 5, 6]), ["F", "M"])],
)
def test_withhold_unique_values_keeps_only_values_of_two_or_more_people(entities, expected):
    values = ["F", "F", "M", "M", "Other: ask Zed", "Other: ask Zed", "Other: see Ann", None]
    sensitive = read_sensitive(pd.DataFrame({"s": values}), ["s"])
    withheld = withhold_unique_values(sensitive, entities)["s"]
    assert withheld.cat.categories.tolist() == expected
    assert withheld.notna().tolist() == [value in expected for value in values]
    assert sensitive["s"].notna().sum() == 7
