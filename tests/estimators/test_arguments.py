"""The accepted types of the estimators' arguments, and the errors for invalid ones."""

import numpy as np
import pandas as pd
import pytest

from evenhand import EvenhandWarning, FairRepresentation, InputError, Reconstructor
from evenhand.estimators.messages import ADVICE_BY_PARAMETER, translate_message

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: values.to_numpy(),
        lambda values: values.to_numpy().tolist(),
        lambda values: values.set_axis(["same"] * len(values)),
        lambda values: values.set_axis(
            pd.MultiIndex.from_arrays([values.index % 7, -values.index])
        ),
        lambda values: values.convert_dtypes(),
        lambda values: values.astype(object),
        lambda values: values.to_dict("list") if values.ndim == 2 else values.astype("category"),
    ],
    ids=["array", "list", "repeated index", "two-level index", "nullable", "object", "dict"],
)
def test_fit_gives_same_model_for_every_container(loans, make_classifier, convert):
    X = loans.X.drop(columns="id")
    expected = make_classifier().fit(X, loans.y, sensitive_features=loans.sex).predict_proba(X)
    model = make_classifier().fit(
        convert(X), convert(loans.y), sensitive_features=convert(loans.sex)
    )
    assert np.array_equal(model.predict_proba(convert(X)), expected)
    assert np.array_equal(model.predict_proba(X), expected)


def test_fit_builds_intersectional_groups_from_several_columns(loans, make_classifier):
    groups = pd.DataFrame({"sex": loans.sex, "old": loans.X["age"] >= 45})
    model = make_classifier().fit(loans.X, loans.y, sensitive_features=groups)
    keys = [tuple(group["group"].values()) for group in model.metrics_["model"]["groups"]]
    assert keys == [(sex, old) for sex in ("female", "male") for old in ("False", "True")]
    unnamed = make_classifier().fit(loans.X, loans.y, sensitive_features=groups.to_numpy())
    assert unnamed.frontier_.equals(model.frontier_)


def test_sensitive_column_in_X_requires_include_sensitive(loans, make_classifier):
    X = loans.X.assign(Sex=loans.sex)
    with pytest.raises(InputError, match=r"'Sex'.*include_sensitive=True"):
        make_classifier().fit(X, loans.y, sensitive_features=loans.sex)
    model = make_classifier(include_sensitive=True).fit(X, loans.y, sensitive_features=loans.sex)
    assert "Sex" in model.schema_.names
    unnamed = make_classifier().fit(X, loans.y, sensitive_features=loans.sex.to_numpy())
    assert "Sex" not in unnamed.schema_.names


def test_fit_warns_about_dropped_columns_rows_and_small_groups(loans, make_classifier):
    y, sex = loans.y.mask(loans.y.index < 7), loans.sex.mask(loans.y.index >= 2995)
    sex[10:13] = "other"
    expected_message = (
        r"id: left out \(identifier\).*7 row\(s\) have no label.*5 row\(s\) are of unk.*other: 3"
    )
    with pytest.warns(EvenhandWarning, match=expected_message) as caught:
        make_classifier().fit(loans.X, y, sensitive_features=sex)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("get_overrides", "message"),
    [
        (lambda data: {"sensitive_features": None}, "fit needs each row's group"),
        (lambda data: {"sensitive_features": "sex"}, "not a column's name"),
        (lambda data: {"sensitive_features": data.sex[1:]}, "sensitive_features has 2,999"),
        (lambda data: {"y": data.y[:-2].tolist()}, "y has 2,998"),
        (lambda data: {"X": data.X.sort_values("age")}, "X and y have the same index in different"),
        (
            lambda data: {"sensitive_features": data.sex[::-1]},
            "X and sensitive_features have the same",
        ),
        (lambda data: {"sensitive_features": data.X["age"].to_numpy()}, "numeric.*pd.cut"),
        (lambda data: {"y": None}, "requires y"),
        (lambda data: {"y": data.X["job"]}, "pos_label does not apply.*'clerk', 'driver'"),
        (lambda data: {"y": ["repaid"] * 3000}, "only one class, 'repaid'"),
        (lambda data: {"y": data.table[["outcome", "sex"]]}, "y must be one column"),
        (lambda data: {"X": data.X["age"]}, "Reshape your data"),
        (
            lambda data: {"X": data.X.assign(income=data.X["income"].fillna(np.inf))},
            "'income' holds an infinite value",
        ),
    ],
)
def test_fit_rejects_invalid_data(loans, make_classifier, get_overrides, message):
    arguments = {"X": loans.X, "y": loans.y, "sensitive_features": loans.sex} | get_overrides(loans)
    with pytest.raises(InputError, match=message):
        make_classifier().fit(**arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"pos_label": None}, "'defaulted' and 'repaid'. Name the favourable one with pos_label"),
        ({"pos_label": "paid"}, "not 'paid'"),
        ({"max_parity_gap": 5}, "max_parity_gap"),
        ({"test_size": 1}, "test_size"),
        ({"disentanglement": {"lamda_1": 1}}, "lamda_1"),
        ({"types": {"aeg": "number"}}, "Did you mean 'age'"),
        ({"min_group_rows": 0}, "min_group_rows"),
        ({"random_state": -1}, "random_state"),
        ({"device": "gpu"}, "device"),
    ],
)
def test_fit_names_invalid_parameter(loans, make_classifier, parameters, message):
    with pytest.raises(InputError, match=message):
        make_classifier(**parameters).fit(loans.X, loans.y, sensitive_features=loans.sex)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Reconstructor(rules={"aeg": "fixed"}), "Did you mean 'age'"),
        (Reconstructor(rules={"age": "upwards"}), "rules.age"),
        (Reconstructor(reconstruction={"rules": {}}), r"Reconstructor\(rules="),
        (FairRepresentation(representation={"cells": 8}), r"FairRepresentation\(cells="),
    ],
)
def test_fit_rejects_invalid_rules_and_cells(loans, estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(loans.X, loans.y == "repaid", sensitive_features=loans.sex)


def test_transform_rejects_missing_column(estimator, new_rows):
    with pytest.raises(InputError, match=r"no column 'income'\. Did you mean 'incomes'"):
        estimator.transform(new_rows.rename(columns={"income": "incomes"}))


def test_out_of_distribution_values_give_one_warning(fitted_estimators, new_rows):
    rows = new_rows.copy()
    rows.loc[:2, "job"], rows.loc[5, "income"] = "astronaut", 1e300
    with pytest.warns(EvenhandWarning, match="4 cell.* 3 in 'job', 1 in 'income'") as caught:
        probabilities = fitted_estimators["classifier"].predict_proba(rows)
    assert [warning.filename for warning in caught] == [__file__]
    rows.loc[5, "income"] = 1e6
    assert np.array_equal(fitted_estimators["classifier"].predict_proba(rows), probabilities)


def test_missing_value_is_out_of_distribution_only_if_training_had_none(
    fitted_estimators, new_rows
):
    with pytest.warns(EvenhandWarning, match=r"200 cell.*: 200 in 'hours'\. "):
        fitted_estimators["classifier"].predict(new_rows.assign(hours=None, income=None, home=None))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set data.id or `data.keep`.", "Set entity_ids or `keep`."),
        ("split.test: too large", "test_size: too large"),
        ("Column 'data.id' is constant.", "Column 'data.id' is constant."),
        ("Set disentanglement.teachers.", "Set disentanglement.teachers."),
        ("Set data.cut.", f"Set data.cut. {ADVICE_BY_PARAMETER['data.cut']}"),
    ],
)
def test_translate_message_names_arguments_once(message, expected):
    assert translate_message(message) == translate_message(expected) == expected
