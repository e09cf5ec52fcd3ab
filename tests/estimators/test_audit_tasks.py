import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier

import evenhand
from evenhand.core.exceptions import EvenhandWarning, InputError

RNG = np.random.default_rng(0)
SEX = pd.Series(RNG.choice(["F", "M"], 400), name="sex")
X = pd.DataFrame({"tenure": RNG.normal(size=400) + (SEX == "M"), "grade": RNG.normal(size=400)})
PAY = 50_000 + 5000 * (X["tenure"] + X["grade"] + RNG.normal(size=400))
TIER = pd.qcut(PAY, 3, labels=["low", "mid", "high"]).astype(str)
IS_HIGH = TIER == "high"


def test_audit_measures_regressor():
    model = LinearRegression().fit(X, PAY)
    result = evenhand.audit(model, X, PAY, sensitive_features=SEX, max_mean_gap=500)
    female, male = (model.predict(X[sex == SEX]) for sex in "FM")
    values = result.gaps["value"]
    assert values["parity_gap"] == pytest.approx(ks_2samp(female, male).statistic)
    assert values["r2"] == pytest.approx(model.score(X, PAY))
    assert result.groups["mean_prediction"].tolist() == pytest.approx([female.mean(), male.mean()])
    assert (result.verdict, result.importances.shape) == ("missed", (2, 2))


def test_audit_measures_multiclass_classifier():
    model = LogisticRegression().fit(X, TIER)
    result = evenhand.audit(model, X, TIER, sensitive_features=SEX)
    rates = pd.crosstab(SEX, model.predict(X), normalize="index")
    assert result.groups["rate_high"].tolist() == pytest.approx(rates["high"].tolist())
    assert result.gaps.loc["accuracy", "value"] == pytest.approx(model.score(X, TIER))
    assert result.gaps.notna().all(axis=None)


def test_audit_skips_explanations_of_classifier_without_probabilities():
    with pytest.warns(EvenhandWarning, match="has no predict_proba"):
        result = evenhand.audit(RidgeClassifier().fit(X, TIER), X, TIER, sensitive_features=SEX)
    assert result.verdict == "missed"


def test_audit_takes_periods_and_group_probabilities(tmp_path):
    model, female = LogisticRegression().fit(X, IS_HIGH), np.where(SEX == "F", 0.9, 0.1)
    result = evenhand.audit(
        model,
        X,
        IS_HIGH,
        group_probabilities={"F": female, "M": 1 - female},
        period=pd.date_range("2024-01-01", periods=400),
        period_unit="year",
        reference_groups={"sex": "M"},
        explain=False,
    )
    expected = np.average(model.predict(X), weights=female)
    assert result.comparisons.loc[0, "selection_rate"] == pytest.approx(expected)
    assert result.tables["Periods"]["rows"].tolist() == [366, 34]
    result.save(tmp_path)
    assert "Groups as probabilities" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [{"pos_label": 1}, {"min_impact_ratio": 0.8}, {"period": SEX}, {"task": "binary"}],
    ids=lambda arguments: next(iter(arguments)),
)
def test_audit_rejects_binary_arguments_for_regressor(arguments):
    with pytest.raises(InputError, match=f"^{next(iter(arguments))} "):
        evenhand.audit(LinearRegression().fit(X, PAY), X, sensitive_features=SEX, **arguments)
