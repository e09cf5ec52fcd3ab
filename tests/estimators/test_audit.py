"""The results and argument checks of `evenhand.audit`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import evenhand

RNG = np.random.default_rng(0)
INDEX = RNG.permutation(600) + 1000
SEX = pd.Series(RNG.choice(["F", "M"], 600), INDEX, name="sex")
X = pd.DataFrame(
    {
        "job": RNG.choice(["cook", "clerk", "nurse"], 600),
        "hours": RNG.normal(size=600) * np.where(SEX == "M", 2, 0.5),
        "unused": RNG.normal(size=600),
    },
    INDEX,
)
IS_POSITIVE = X["hours"] + (X["job"] == "nurse") + RNG.normal(size=600) > 0.8
Y = IS_POSITIVE.map({True: "approve", False: "decline"})
NUMBERS = X[["hours", "unused"]].to_numpy()


@pytest.fixture(scope="module")
def model():
    columns = make_column_transformer((OneHotEncoder(), ["job"]), ("passthrough", ["hours"]))
    return make_pipeline(columns, LogisticRegression()).fit(X, Y)


def test_audit_explains_pipeline_over_original_columns(model, tmp_path):
    result = evenhand.audit(model, X, Y, sensitive_features=SEX, pos_label="approve")
    approved = pd.Series(model.predict(X) == "approve", INDEX).groupby(SEX).mean()
    pd.testing.assert_series_equal(result.groups["selection_rate"], approved, check_names=False)
    assert result.gaps.loc["accuracy", "value"] == model.score(X, Y)
    assert list(result.importances.columns) == list(X.columns)
    assert (result.importances["unused"] == 0).all()
    assert result.gaps.loc["explanation_gap", "low"] > 0.3
    assert result.proxies.index[0] == "hours"
    assert repr(result).startswith(f"Verdict: {result.verdict}")
    assert "Explanations and proxies" in result._repr_html_()

    result.save(tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == result.metrics


def test_linear_model_importances_equal_weighted_distances():
    model = LogisticRegression().fit(NUMBERS, IS_POSITIVE)
    result = evenhand.audit(model, NUMBERS, sensitive_features=list(SEX), background=[[0.0, 0.0]])
    expected = pd.DataFrame(np.abs(NUMBERS * model.coef_)).groupby(SEX.to_numpy()).mean()
    np.testing.assert_allclose(result.importances, expected, atol=1e-5)
    assert np.isnan(result.gaps.loc["accuracy", "value"])


def test_audit_uses_decision_threshold_of_model():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(NUMBERS, IS_POSITIVE)
    sensitive = pd.DataFrame({"sex": SEX, "job": X["job"]})
    result = evenhand.audit(
        model, NUMBERS, IS_POSITIVE, sensitive_features=sensitive, explain=False, max_parity_gap=1
    )
    groups = result.groups
    assert groups.index.names == ["sex", "job"]
    assert groups["count"] @ groups["selection_rate"] == pytest.approx(model.predict(NUMBERS).sum())
    assert (result.verdict, result.passed, result.importances.empty) == ("met", True, True)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pos_label": None}, "Name the favourable one with pos_label"),
        ({"pos_label": "yes"}, "pos_label is 'yes'"),
        ({"pos_label": np.array(["approve", "decline"])}, "one of the classes"),
        ({"y": IS_POSITIVE}, "y holds"),
        ({"y": Y[:10]}, "as many rows"),
        ({"y": Y.sort_index()}, "different orders"),
        ({"sensitive_features": None}, "needs each row's group"),
        ({"sensitive_features": ["F"] * 600}, "only one group"),
        ({"background": X[["job"]]}, "same columns"),
        ({"model": LinearSVC()}, "no predict_proba"),
    ],
)
def test_audit_names_invalid_argument(model, overrides, message):
    arguments = {"model": model, "y": Y, "sensitive_features": SEX, "pos_label": "approve"}
    with pytest.raises(evenhand.InputError, match=message):
        evenhand.audit(X=X, **arguments | overrides)


def test_audit_accepts_column_of_lists(model):
    tagged = X.assign(tags=[["night", "shift"] if sex == "F" else [] for sex in SEX])
    result = evenhand.audit(model, tagged, sensitive_features=SEX, pos_label="approve")
    assert (result.importances["tags"] == 0).all()
    assert result.proxies.index[0] == "tags"


def test_audit_rejects_unfitted_model():
    with pytest.raises(NotFittedError):
        evenhand.audit(LogisticRegression(), NUMBERS, IS_POSITIVE, sensitive_features=SEX)


def test_numeric_sensitive_column_error_recommends_pd_cut():
    model = LogisticRegression().fit(NUMBERS, IS_POSITIVE)
    with pytest.raises(evenhand.InputError, match=r"is numeric.*pd\.cut"):
        evenhand.audit(model, NUMBERS, IS_POSITIVE, sensitive_features=X["hours"])


def test_proxy_search_subsamples_rows(monkeypatch):
    def get_strongest_proxy():
        model = LogisticRegression().fit(NUMBERS, IS_POSITIVE)
        result = evenhand.audit(model, NUMBERS, sensitive_features=SEX, explain=False)
        return result.proxies.iloc[0]

    unsampled = get_strongest_proxy()
    monkeypatch.setattr("evenhand.core.evaluation.audit.MAX_PROXY_ROWS", 200)
    sampled = get_strongest_proxy()
    assert unsampled.name == sampled.name == "x0"
    assert sampled["high"] - sampled["low"] > 1.3 * (unsampled["high"] - unsampled["low"])
