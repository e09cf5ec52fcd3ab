"""Protected attributes, and recodings of the sensitive column, are not inputs by default."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.protected import find_protected_attribute
from evenhand.core.exceptions import InputError


def make_column(name, values, row_count=200):
    return pd.Series(np.random.default_rng(0).choice(values, row_count), name=name)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("race", ["a", "b"], "race"),
        ("applicant_race-1", [1, 2, 3, 5], "race"),
        ("Race1", ["Mexican", "Other"], "race"),
        ("race_White", [0, 1], "race"),
        ("black", [0.0, 1.0, np.nan], "race"),
        ("derivedEthnicity", [1, 2], "ethnicity"),
        ("hispanic_or_latino", ["yes", "no"], "ethnicity"),
        ("Gender", [0, 1], "sex"),
        ("is_female", [True, False], "sex"),
        ("Geschlecht", ["w", "m"], "sex"),
        ("religion", ["none", "other"], "religion"),
        ("has_disability", ["Y", "N"], "disability"),
        ("disabled", ["Y", "N"], "disability"),
        ("sexual_orientation", [1, 2, 3], "sexual orientation"),
        ("q1", ["White", "Black", "Asian", "Other"], "race"),
        ("q2", ["Male", "Female", "Joint"], "sex"),
        ("charge_degree", ["M", "F"], None),
        ("q4", ["Catholic", "Muslim", "None", "Other"], "religion"),
        ("q5", ["Heterosexual", "Gay or lesbian", "Bisexual"], "sexual orientation"),
        ("q6", ["Hispanic or Latino", "Not Hispanic or Latino"], "ethnicity"),
        ("q7", ["White", "Black", "Other"], "race"),
        ("RACECD", ["A", "B"], "race"),
        ("ethnicgroup", [1, 2], "ethnicity"),
        ("non_hispanic", [0, 1], "ethnicity"),
        ("remainder__is_black", [0, 1], "race"),
        ("faith", ["CofE", "RC"], "religion"),
        ("orientation", ["Straight", "Gay", "Bi"], "sexual orientation"),
        ("department", ["Men's wear", "Women's wear", "Kids"], None),
        ("good_faith", [0, 1], None),
        ("race_time", np.linspace(9, 12, 90), None),
        ("disability_income", np.arange(0, 9000, 50), None),
        ("sex_offender", [0, 1], None),
        ("autopay_disabled", [0, 1], None),
        ("white_collar", [0, 1], None),
        ("grace_period", [10, 30], None),
        ("county", ["Essex", "Sussex", "Kent"], None),
        ("colour", ["black", "white", "red", "blue"], None),
        ("size", ["S", "M", "L"], None),
        ("orientation", ["north", "south"], None),
    ],
)
def test_find_protected_attribute(name, values, expected):
    assert find_protected_attribute(make_column(name, values)) == expected


@pytest.mark.parametrize(
    ("parameters", "is_used"),
    [
        ({}, False),
        ({"include_sensitive": True}, False),
        ({"keep": "Race"}, True),
        ({"types": {"race": "category"}}, True),
    ],
)
def test_protected_column_is_used_only_when_named(parameters, is_used, applicants, make_dataset):
    table = applicants.assign(race=make_column("race", ["White", "Black"], len(applicants)))
    names = make_dataset(table, **parameters).metadata.schema_.names
    assert ("race" in names) == is_used
    assert ("sex" in names) == parameters.get("include_sensitive", False)


def test_one_hot_protected_columns_are_left_out(applicants, make_dataset):
    race = make_column("q1", ["White", "Black", "Asian"], len(applicants))
    colour = make_column("colour", ["white", "black", "red"], len(applicants))
    table = applicants.join(pd.get_dummies(pd.concat([race, colour], axis=1)))
    names = make_dataset(table).metadata.schema_.names
    assert [name for name in names if "_" in name] == ["colour_black", "colour_red", "colour_white"]


def test_keep_is_validated(applicants, make_dataset):
    with pytest.raises(InputError, match="no column 'rase'"):
        make_dataset(applicants, keep="rase")
    with pytest.raises(InputError, match=r"`data\.keep` names 'age'"):
        make_dataset(applicants, keep="age", drop="age")


@pytest.mark.parametrize(
    ("corruption", "expected"),
    [("sensitive", "left out"), ("feature", "left out"), ("typos", "left out"), ("noise", "used")],
)
def test_recoding_of_sensitive_column_is_left_out(corruption, expected, make_dataset):
    rng = np.random.default_rng(0)
    code = rng.choice([1, 2], 1500)
    sex, is_joint = np.where(code == 1, "Male", "Female"), rng.random(1500) < 0.35
    if corruption == "sensitive":
        sex = np.where(is_joint, "Joint", sex)
    elif corruption == "feature":
        code = np.where(is_joint, 3, code)
    else:
        code = np.where(
            rng.random(1500) < (0.003 if corruption == "typos" else 0.25), 3 - code, code
        )
    table = pd.DataFrame({"x": rng.normal(size=1500), "code": code, "sex": sex})
    notes = make_dataset(table.assign(hired=rng.choice(["yes", "no"], 1500))).metadata.schema_.notes
    assert next(note.action for note in notes if note.column == "code") == expected


def test_rescaled_sensitive_column_is_left_out_despite_sentinels(applicants, make_dataset):
    table = applicants.assign(birth_year=2026 - applicants["age"]).drop(columns="sex")
    table.loc[:9, "age"] = 8888
    dataset = make_dataset(table, sensitive="age", cut={"age": 40})
    assert "birth_year" not in dataset.metadata.schema_.names
