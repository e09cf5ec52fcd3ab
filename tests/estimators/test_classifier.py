"""The classes, verdict and explanations of `FairClassifier`."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import logit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier

import evenhand
from evenhand import EvenhandWarning
from evenhand.core.data.dataset import Split
from evenhand.core.data.splitting import assign_row_splits
from evenhand.core.parameters.data import SplitParameters

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


def test_parity_target_reduces_gap_on_unseen_rows(
    model_builder, loans, fitted_estimators, make_classifier
):
    table = model_builder.make_loans(20_000, seed=2)
    unconstrained = make_classifier(disentanglement=model_builder.SETTINGS["disentanglement"])
    unconstrained.fit(loans.X, loans.y, sensitive_features=loans.sex)

    def compute_gap(model):
        return np.ptp(pd.Series(model.predict(table) == "repaid").groupby(table["sex"]).mean())

    assert compute_gap(unconstrained) > 0.2

    def compute_refitted_gap(table_seed, random_state):
        rows = model_builder.make_loans(len(loans.X), table_seed)
        model = clone(fitted_estimators["classifier"]).set_params(random_state=random_state)
        model.fit(rows[loans.X.columns], rows["outcome"], sensitive_features=rows["sex"])
        return compute_gap(model)

    # One table's gap has a standard error of 0.02, so the limit of 0.1 holds only on average.
    assert np.mean([compute_refitted_gap(0, state) for state in range(4)]) < 0.12
    assert np.mean([compute_refitted_gap(seed, 0) for seed in (0, 3, 4, 5, 6)]) < 0.1
    assert fitted_estimators["classifier"].score(table, table["outcome"]) > 0.68
    assert fitted_estimators["classifier"].frontier_["chosen"].sum() == 1


@pytest.mark.parametrize(
    ("negative", "positive", "pos_label"),
    [(0, 1, None), (False, True, None), (-1, 1, None), (2, 1, None), (1, 0, 0), ("z", "a", "a")],
)
def test_outputs_are_independent_of_class_names(
    loans, new_rows, make_classifier, negative, positive, pos_label
):
    expected = make_classifier().fit(loans.X, loans.y, sensitive_features=loans.sex)
    y = [positive if outcome == "repaid" else negative for outcome in loans.y]
    model = make_classifier(pos_label=pos_label).fit(loans.X, y, sensitive_features=loans.sex)

    assert model.classes_.tolist() == sorted([negative, positive])
    probabilities = model.predict_proba(new_rows)
    favourable = probabilities[:, model.classes_.tolist().index(positive)]
    assert np.array_equal(favourable, expected.predict_proba(new_rows)[:, 1])
    assert np.array_equal(model.predict(new_rows), model.classes_[probabilities.argmax(1)])
    assert model.decision_function(new_rows) == pytest.approx(logit(probabilities[:, 1]))
    assert model.explain(new_rows).equals(expected.explain(new_rows))


def test_verdict_uses_rows_excluded_from_training_and_selection(loans, new_rows, make_classifier):
    labels, groups = (loans.y == "repaid").to_numpy(int), (loans.sex == "male").to_numpy(int)
    is_test = assign_row_splits(labels, groups, SplitParameters(test=0.1), seed=0) == Split.TEST
    model = make_classifier(max_parity_gap=0.1).fit(loans.X, loans.y, sensitive_features=loans.sex)
    rates = pd.Series(model.predict(loans.X[is_test]) == "repaid").groupby(groups[is_test]).mean()
    assert model.metrics_["model"]["rows"] == is_test.sum() == 300
    assert model.targets_[0]["estimate"]["value"] == pytest.approx(np.ptp(rates))

    altered = loans.X.assign(income=loans.X["income"].mask(is_test, 1.0))
    other = make_classifier(max_parity_gap=0.1).fit(altered, loans.y, sensitive_features=loans.sex)
    assert np.array_equal(other.predict_proba(new_rows), model.predict_proba(new_rows))
    assert other.frontier_.equals(model.frontier_)
    assert other.metrics_["model"]["log_loss"] != model.metrics_["model"]["log_loss"]


def test_verdict_is_none_without_test_rows(fitted_estimators):
    assert fitted_estimators["classifier"].verdict_ is None


def test_explanation_gap_is_measured_only_with_explanation_target(loans, make_classifier):
    parity_model = make_classifier().fit(loans.X, loans.y, sensitive_features=loans.sex)
    assert (parity_model.verdict_, parity_model.metrics_["model"]["explanation_gap"]) == (
        "met",
        None,
    )
    explanation_model = make_classifier(max_parity_gap=None, max_explanation_gap=0.5)
    (target,) = explanation_model.fit(loans.X, loans.y, sensitive_features=loans.sex).targets_
    assert target["measure"] == "explanation_gap" and 0 < target["estimate"]["value"] < 1


def test_missed_verdict_is_saved_and_warns_when_scoring(loans, new_rows, make_classifier, tmp_path):
    # No candidate has a gap of exactly 0, and candidate 0 is the unconstrained model.
    parameters = {"max_parity_gap": 0.0, "candidate": 0, "test_size": 0.3}
    model = make_classifier(**parameters, disentanglement={"max_steps": 60})
    with pytest.warns(EvenhandWarning, match="missed its target: the parity gap was 0"):
        model.fit(loans.X, loans.y, sensitive_features=loans.sex)
    model.save(tmp_path / "model")
    loaded = evenhand.load(tmp_path / "model")
    assert loaded.verdict_ == "missed"
    for method in (loaded.predict, loaded.predict_proba, loaded.decision_function):
        with pytest.warns(EvenhandWarning, match="missed its target.*No candidate met") as caught:
            method(new_rows)
        assert [warning.filename for warning in caught] == [__file__]


def test_fit_warns_about_default_targets(loans, make_classifier):
    model = make_classifier(max_parity_gap=None)
    with pytest.warns(EvenhandWarning, match=r"defaults apply: parity gap.*0\.05 and impact.*0\.8"):
        model.fit(loans.X, loans.y, sensitive_features=loans.sex)
    assert [(t["measure"], t["limit"]) for t in model.targets_] == [
        ("parity_gap", 0.05),
        ("impact_ratio", 0.8),
    ]


def test_explain_sums_to_logit_under_original_columns(fitted_estimators, new_rows):
    model, rows = fitted_estimators["classifier"], new_rows.set_index(new_rows.index[::-1] + 7)
    attributions = model.explain(rows[rows.columns[::-1]])
    assert attributions.columns.equals(rows.columns) and attributions.index.equals(rows.index)
    assert (attributions["id"] == 0).all()
    assert np.ptp(model.decision_function(rows) - attributions.sum(axis=1)) < 1e-4
    assert model.explain(rows.iloc[[5]]).iloc[0].tolist() == pytest.approx(
        attributions.iloc[5].tolist(), abs=1e-5
    )


def test_explain_agrees_with_captum_reference(
    fitted_estimators, loans, new_rows, sample_frame_shapley
):
    """The reference uses Captum and real background rows; `explain` uses neither."""
    model = fitted_estimators["classifier"]
    expected = sample_frame_shapley(model.decision_function, new_rows, loans.X, seed=0)
    actual = model.explain(new_rows).to_numpy()
    importances = abs(expected).mean(0)
    assert abs(abs(actual).mean(0) - importances).sum() < 0.06 * importances.sum()
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.97


def test_audit_accepts_fair_and_frozen_classifiers(fitted_estimators, loans):
    for model in (fitted_estimators["classifier"], fitted_estimators["reconstructor"].classifier_):
        result = evenhand.audit(
            model, loans.X, loans.y, sensitive_features=loans.sex, explain=False
        )
        assert result.gaps.loc["accuracy", "value"] == pytest.approx(model.score(loans.X, loans.y))


def test_audit_does_not_warn_about_coalition_rows(loans, make_classifier):
    X = loans.X[["job", "hours"]]
    model = make_classifier().fit(X, loans.y, sensitive_features=loans.sex)
    rows = X.head(200).assign(job=["astronaut", "nurse"] * 100)
    with pytest.warns(EvenhandWarning) as caught:
        evenhand.audit(model, rows, sensitive_features=loans.sex.head(200))
    messages = [str(w.message) for w in caught if "unlike the training rows" in str(w.message)]
    assert len(set(messages)) == 1 and "100 in 'job'" in messages[0]


def test_score_accepts_spellings_and_fit_transform_encodes_incomplete_rows():
    rng = np.random.default_rng(0)
    X, groups = pd.DataFrame(rng.normal(size=(300, 3))), rng.integers(0, 2, 300)
    y = np.where(X[0] > 0, rng.choice(["yes", "Y"], 300), rng.choice(["no", "N"], 300))
    X.iloc[0] = np.nan
    model = evenhand.FairClassifier(max_parity_gap=1.0, pos_label="yes")
    assert np.isfinite(model.fit_transform(X, y, sensitive_features=groups)).all()
    with pytest.warns(EvenhandWarning, match="no decision"):
        assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    "wrap",
    [lambda model: CalibratedClassifierCV(model, cv=2), FixedThresholdClassifier],
    ids=["calibrated", "threshold"],
)
def test_row_check_stops_wrapper_from_classifying_incomplete_row(loans, make_classifier, wrap):
    X = loans.X[["age", "job", "hours", "debts"]]
    rows = X.head(20).mask(pd.Series(np.arange(20) == 3), axis=0)

    def fit_wrapper(model):
        with sklearn.config_context(enable_metadata_routing=True):
            return wrap(model).fit(X, loans.y, sensitive_features=loans.sex)

    with pytest.warns(EvenhandWarning, match=r"gives them a class, unless set_row_check\(True"):
        fit_wrapper(make_classifier()).predict(rows)
    checked = fit_wrapper(make_classifier().set_row_check(True))
    assert len(checked.predict(rows.dropna())) == 19
    with pytest.raises(evenhand.InputError, match=r"1 row.*data row 4"):
        checked.predict(rows)
