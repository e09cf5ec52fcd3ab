from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.core.columns.dates import format_date, parse_date
from evenhand.core.columns.numbers import (
    format_number,
    parse_number_candidates,
    parse_unitless_numbers,
)
from evenhand.core.columns.values import read_categories
from evenhand.core.utils.text import clean_text, make_category_key

NAN = float("nan")
deterministic = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "with_point", "with_comma"),
    [
        ("12", 12, 12),
        ("-0.5", -0.5, NAN),
        (",5", NAN, 0.5),
        ("1,234", 1234, 1.234),
        ("0,234", NAN, 0.234),
        ("1.234.567", NAN, 1234567),
        ("1,234.5", 1234.5, NAN),
        ("1 234,5", NAN, 1234.5),
        ("1'234.5", 1234.5, NAN),
        ("12,34,567", 1234567, NAN),
        ("1.5E-3", 0.0015, NAN),
        ("-$5", -5, -5),
        ("$-5", -5, -5),
        ("($1,200.50)", -1200.5, NAN),
        ("−7 %", -7, -7),
        ("7-", -7, -7),
        ("EUR 12,-", 12, 12),
        ("3+", NAN, NAN),
        ("--3", NAN, NAN),
        ("10-20", NAN, NAN),
        ("1,2,3", NAN, NAN),
        ("1_000", NAN, NAN),
    ],
)
def test_parse_number_candidates_under_each_decimal_mark(text, with_point, with_comma):
    np.testing.assert_array_equal(parse_number_candidates(text), (with_point, with_comma))


@deterministic
@given(
    st.lists(
        st.from_regex(r"[+-]?[0-9]{1,4}([., '][0-9]{1,4}){0,2}(e-?[0-9])?", fullmatch=True),
        min_size=1,
        max_size=5,
    )
)
def test_parse_unitless_numbers_matches_scalar_parser(texts):
    np.testing.assert_array_equal(
        parse_unitless_numbers(pa.array(texts)), [parse_number_candidates(t) for t in texts]
    )


@deterministic
@given(st.floats(-1e12, 1e12), st.sampled_from(".,"), st.sampled_from(["1", "$1", "1 €", "1%"]))
def test_format_number_round_trips_unambiguously(number, decimal, template):
    candidates = parse_number_candidates(format_number(number, decimal, template))
    assert {value for value in candidates if not np.isnan(value)} == {number}


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("1970-02-03", 33),
        ("1970/2/3", 33),
        ("3.2.1970", 33),
        ("03-Feb-70", 33),
        ("Tuesday, February 3rd, 1970", 33),
        ("Feb 1970", 31),
        ("25602.5", 33.5),
        ("1970-02-03T14:00:00+02:00", 33.5),
        ("1970-02-03 6:00 PM", 33.75),
        ("1970-02-30", NAN),
        ("1.2.10", NAN),
        ("May", NAN),
    ],
)
def test_parse_date_with_unambiguous_text(text, days):
    np.testing.assert_array_equal(parse_date(text), (days, days))


@deterministic
@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)))
def test_parse_date_in_both_field_orders(day):
    days = (day - date(1970, 1, 1)).days
    assert parse_date(f"{day:%m/%d/%Y}")[0] == parse_date(f"{day:%d/%m/%Y}")[1] == days


@pytest.mark.parametrize(
    ("template", "days", "text"),
    [
        ("2024-12-25", 33, "1970-02-03"),
        ("25.12.2024", 33, "03.02.1970"),
        ("25-DEC-24", 33, "03-FEB-70"),
        ("Wednesday, December 25th, 2024", 33, "Tuesday, February 3, 1970"),
        ("Dec 2024", 31, "Feb 1970"),
        ("45651,25", 33.5, "25602,5"),
        ("25/12/2024 6:00 PM", 33.75, "03/02/1970 6:00 PM"),
        ("25/12/2024 6:00 PM", 33.5, "03/02/1970 12:00:00"),
        ("2024-12-25T01:00:00+02:00", 33.5, "1970-02-03T14:00:00+02:00"),
        ("Dec 2024", 33, "1970-02-03"),
        ("25/12/24", -18_262, "1920-01-02"),
        ("?", 33, "1970-02-03"),
    ],
)
def test_format_date_follows_template_or_falls_back_to_iso(template, days, text):
    assert format_date(days, True, template) == text


def test_format_date_with_unknown_order_uses_iso():
    assert format_date(33, None, "05/05/2024") == "1970-02-03"


@pytest.mark.parametrize(
    "spellings",
    [
        ["Male", "Male.", ' "Male"', "\uff2dale", " male", "MALE\u00a0"],
        [1, 1.0, "1", "1.0", "1,0", "01", True, "TRUE"],
        [2.5, "2.5", "2,5"],
        ["é", "e\u0301"],
        ["=A1", "'=A1"],
        ["2024-01-02", date(2024, 1, 2), datetime(2024, 1, 2)],
    ],
)
def test_category_key_is_equal_for_equivalent_spellings(spellings):
    assert len({make_category_key(value) for value in spellings}) == 1


def test_category_key_differs_for_distinct_values():
    values = ["1.1", "1.10", "10", "100", "-1", "1", "A B", "AB", "NA", "None", "?"]
    assert len(set(map(make_category_key, values))) == len(values)


def test_read_categories_uses_most_frequent_spelling():
    categories = read_categories(pd.Series(["MALE", "Male", " Male ", "", None, "NA"]))
    assert (categories.values, categories.codes.tolist()) == (["Male", "NA"], [0, 0, 0, -1, -1, 1])


@deterministic
@given(st.text() | st.text("'=- 01.,aA"))
def test_clean_text_preserves_category_key(text):
    categories = read_categories(pd.Series([text], dtype=object))
    assert (
        "".join(categories.keys) == make_category_key(text) == make_category_key(clean_text(text))
    )
