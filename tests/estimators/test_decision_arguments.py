"""The policy, constraints, weights and candidates of `FairClassifier`, and nested parameters."""

import pickle
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline

import evenhand
from evenhand import EvenhandWarning, FairClassifier, InputError
from evenhand.core.models.classifier import Classifier
from evenhand.core.models.decision import DecisionRule
from evenhand.core.parameters.upgrades import REMOVED_DISENTANGLEMENT_PARAMETERS
from evenhand.estimators import fair_estimator

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")

NUMBER_COLUMNS = ["age", "hours", "debts"]
WEIGHTS = np.random.default_rng(0).integers(0, 4, 3000)


@pytest.fixture
def fit_classifier(loans, make_classifier):
    def fit(X=loans.X, sample_weight=None, **parameters):
        model = make_classifier(**{"test_size": 0, "disentanglement": None} | parameters)
        return model.fit(X, loans.y, sensitive_features=loans.sex, sample_weight=sample_weight)

    return fit


@pytest.mark.parametrize("pos_label", ["repaid", "defaulted"])
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, 0.5),
        ({"threshold": 0.3}, 0.3),
        ({"costs": (4, 1)}, 0.8),
        ({"selection_rate": 0.3}, None),
    ],
)
def test_predict_follows_threshold_before_and_after_loading(
    loans, fit_classifier, tmp_path, policy, expected, pos_label
):
    model = fit_classifier(pos_label=pos_label, **policy)
    model.save(tmp_path)
    loaded = evenhand.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert loaded.threshold_ == model.threshold_ == (expected or model.threshold_)
    is_favourable = loaded.predict(loans.X) == pos_label
    probabilities = loaded.predict_proba(loans.X)[:, loaded.classes_.tolist().index(pos_label)]
    np.testing.assert_array_equal(is_favourable, probabilities > loaded.threshold_)
    assert expected or is_favourable.mean() == pytest.approx(0.3, abs=0.005)


def test_predict_follows_threshold_for_row_at_logit_threshold(fit_classifier, new_rows):
    model = fit_classifier()
    component = model._component
    for logit in model.decision_function(new_rows.head(20)):
        rule = DecisionRule(float(np.nextafter(logit, -np.inf)))
        ensemble = replace(component.explainer.model, decision_rule=rule)
        changed = replace(component, explainer=replace(component.explainer, model=ensemble))
        model._set_fitted_state(replace(model._saved_model, components={"classifier": changed}))
        rows = new_rows.head(20)
        is_above = model.predict_proba(rows)[:, 1] > model.threshold_
        np.testing.assert_array_equal(model.predict(rows) == "repaid", is_above)


def test_monotonic_cst_by_name_position_and_sequence_agree(loans, fit_classifier, tmp_path):
    X = loans.X[NUMBER_COLUMNS]
    by_name = fit_classifier(X, monotonic_cst={"AGE": 1, "hours": 0, "debts": -1})
    for constraints in ({0: 1, 2: np.int64(-1)}, [1, 0, -1]):
        model = fit_classifier(X.to_numpy(), monotonic_cst=constraints)
        np.testing.assert_array_equal(model.predict_proba(X.to_numpy()), by_name.predict_proba(X))
        model.save(tmp_path)
        assert evenhand.load(tmp_path).monotonic_cst == constraints
    scores = [by_name.decision_function(X.head(50).assign(age=age)) for age in range(20, 70)]
    assert np.diff(scores, axis=0).min() >= -1e-9


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"debt": -1}}, "monotonic_cst names 'debt'.* Did you mean 'debts'"),
        ({"monotonic_cst": {"id": 1}}, r"monotonic_cst names 'id'.*left out \(identifier"),
        ({"monotonic_cst": {"job": 1}}, "monotonic_cst names 'job'.*categories"),
        ({"monotonic_cst": {"age": 2}}, "monotonic_cst must give each column 1"),
        ({"monotonic_cst": {8: 1}}, "monotonic_cst names position 8"),
        ({"monotonic_cst": [1, 0]}, "each of the 8 columns"),
        ({"reference_groups": {"race": "White"}}, "^reference_groups names 'race'"),
        ({"reference_groups": {"sex": "man"}}, "^reference_groups names 'man'"),
        ({"reference_groups": "male"}, "reference_groups must be a dict"),
        ({"threshold": 0.3, "costs": (1, 2)}, "threshold and costs are alternatives"),
        ({"selection_rate": 30}, "selection_rate"),
        ({"disentanglement": {"lambda_3": [1, 0.3]}}, "lambda_3: a single number.*Replace"),
        ({"disentanglement": {"lambda_equal": (0.3,)}}, "lambda_equal: a single number"),
        *(
            ({"disentanglement": {name: 1}}, f"{name}: removed in 0.3.0. Delete it")
            for name in REMOVED_DISENTANGLEMENT_PARAMETERS
        ),
        ({"sample_weight": -WEIGHTS}, "sample_weight. is negative"),
        ({"sample_weight": WEIGHTS[1:]}, "sample_weight has 2,999"),
        ({"sample_weight": "weight"}, "sample_weight must hold one number per row"),
        ({"sample_weight": pd.Series(WEIGHTS)[::-1]}, "sample_weight have the same index"),
    ],
)
def test_invalid_argument_raises_before_training(fit_classifier, monkeypatch, parameters, message):
    monkeypatch.delattr(fair_estimator, "train_step_one")
    with pytest.raises(InputError, match=message):
        fit_classifier(**parameters)


def test_zero_sample_weights_equal_dropped_rows(loans, make_classifier):
    def fit(rows):
        return make_classifier(max_parity_gap=0.1, test_size=0.2).fit(
            loans.X[rows],
            loans.y[rows],
            sensitive_features=loans.sex[rows],
            sample_weight=WEIGHTS[rows],
        )

    actual, expected = fit(WEIGHTS >= 0), fit(WEIGHTS > 0)
    np.testing.assert_array_equal(actual.predict_proba(loans.X), expected.predict_proba(loans.X))
    assert actual.metrics_ == expected.metrics_


def test_sample_weight_moves_probabilities_at_any_scale(loans, fit_classifier):
    weights = np.where(loans.y == "repaid", 4.0, 1.0)
    plain, weighted, scaled = (
        fit_classifier(sample_weight=w).predict_proba(loans.X)[:, 1]
        for w in (None, weights, weights * 1024)
    )
    assert weighted.mean() > plain.mean() + 0.1
    np.testing.assert_allclose(scaled, weighted, atol=1e-3)


def test_weight_column_in_x_is_left_out_unless_kept(loans, fit_classifier):
    X = loans.X.assign(weight=WEIGHTS)
    with pytest.warns(EvenhandWarning, match="Column weight: weight"):
        assert "weight" not in fit_classifier(X, X["weight"]).schema_.names
    assert "weight" in fit_classifier(X, X["weight"], keep=["weight"]).schema_.names


def test_metadata_routing_passes_weights_to_fit_and_score(loans, make_classifier):
    train, test = np.arange(2000), np.arange(2000, 3000)
    params = {"sensitive_features": loans.sex, "sample_weight": WEIGHTS}
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(
            make_classifier(), loans.X, loans.y, cv=[(train, test)], params=params
        )
    model = make_classifier().fit(
        loans.X[:2000], loans.y[:2000], **{name: value[:2000] for name, value in params.items()}
    )
    expected = np.average(model.predict(loans.X[2000:]) == loans.y[2000:], weights=WEIGHTS[test])
    assert result["test_score"][0] == pytest.approx(expected)


def test_select_candidate_equals_refit_and_can_be_saved(fit_classifier, new_rows, tmp_path):
    model = fit_classifier(max_parity_gap=0.1, test_size=0.2)
    chosen = model.frontier_["chosen"].idxmax()
    assert deepcopy(model).select_candidate(chosen).verdict_ == model.verdict_ is not None
    assert chosen != 1 and model.select_candidate(np.int64(1)).verdict_ is None
    model.save(tmp_path)
    loaded = evenhand.load(tmp_path)
    refitted = fit_classifier(**loaded.get_params())
    assert refitted.frontier_["chosen"].idxmax() == loaded.frontier_["chosen"].idxmax() == 1
    np.testing.assert_array_equal(loaded.predict_proba(new_rows), refitted.predict_proba(new_rows))
    with pytest.raises(InputError, match="Fit again with candidate=0"):
        loaded.select_candidate(0)
    with pytest.raises(InputError, match="index must be from 0"):
        model.select_candidate(-1)
    with pytest.raises(InputError, match=r"^candidate must be below"):
        fit_classifier(candidate=99)


def test_infeasible_selected_candidate_warns(fit_classifier, new_rows, tmp_path):
    model = fit_classifier(max_parity_gap=0.1)
    chosen = model.frontier_["chosen"].idxmax()
    assert model.frontier_["parity_gap"][0] > 0.1
    model.select_candidate(0).save(tmp_path)
    for each in (model, evenhand.load(tmp_path), fit_classifier(max_parity_gap=0.1, candidate=0)):
        with pytest.warns(EvenhandWarning, match="selected candidate did not meet every target"):
            each.predict(new_rows)
    assert model.select_candidate(chosen)._component.caveat is None


def test_unattainable_selection_rate_is_reported(loans, fit_classifier):
    X = pd.DataFrame({"senior": loans.X["age"] > loans.X["age"].median()})
    with pytest.warns(EvenhandWarning, match=r"was 0\.\d+, not 0\.350, because.*tied scores"):
        model = fit_classifier(X, selection_rate=0.35, test_size=0.2)
    attained = model.frontier_["selection_rate"][0]
    assert attained == pytest.approx(np.mean(model.predict(X) == "repaid"), abs=0.02)
    assert f"was {attained:.3f}, not 0.350" in model.metrics_["reasons"][-1]
    assert fit_classifier(selection_rate=0.35)._component.caveat is None


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**1000])
def test_weight_scale_changes_neither_fit_nor_audit(loans, fit_classifier, scale):
    expected, actual = (
        fit_classifier(sample_weight=WEIGHTS * factor, max_parity_gap=0.1) for factor in (1, scale)
    )
    np.testing.assert_array_equal(actual.predict_proba(loans.X), expected.predict_proba(loans.X))
    model = expected
    arguments = {"sensitive_features": loans.sex, "pos_label": "repaid"}
    expected, actual = (
        evenhand.audit(model, loans.X, loans.y, sample_weight=WEIGHTS * factor, **arguments)
        for factor in (1, scale)
    )
    assert actual.metrics["model"] == expected.metrics["model"]


@pytest.mark.parametrize("values", [(False, True), ("no", "yes")])
def test_monotone_boolean_error_gives_working_setting(loans, fit_classifier, values):
    X = loans.X[NUMBER_COLUMNS].assign(owner=np.where(loans.X["age"] > 40, values[1], values[0]))
    with pytest.raises(InputError, match=r"add \{'owner': 'number'\} to types\.$"):
        fit_classifier(X, monotonic_cst={"owner": -1})
    model = fit_classifier(X, monotonic_cst={"owner": -1}, types={"owner": "number"})
    scores = [model.decision_function(X.assign(owner=value)) for value in values]
    assert np.diff(scores, axis=0).max() <= 1e-9


def test_fitted_classifier_size_is_independent_of_row_count(model_builder, make_classifier):
    def measure_size(row_count):
        table = model_builder.make_loans(row_count, seed=0)
        model = make_classifier(max_parity_gap=0.1, test_size=0)
        model.fit(table[NUMBER_COLUMNS], table["outcome"], sensitive_features=table["sex"])
        return len(pickle.dumps(model))

    assert measure_size(40_000) - measure_size(4000) < 36_000  # Under one byte per added row.


@pytest.mark.parametrize(
    ("limit", "is_collapsed", "is_certified", "expected"),
    [
        (0.1, False, None, None),
        (0.1, False, True, None),
        (0.1, False, False, "This model is not certified"),
        (0.1, True, None, "No candidate met every target"),
        (0.05, False, None, "No candidate met every target"),
    ],
)
def test_caveat_depends_on_point_estimates_and_certificate(
    fitted_estimators, limit, is_collapsed, is_certified, expected
):
    frontier = pd.DataFrame(
        {"parity_gap": [0.3, 0.09], "collapsed": [False, is_collapsed], "chosen": [False, True]}
    ).assign(qualifies=False)
    model = fitted_estimators["classifier"]._fair_model
    model = replace(model, frontier=frontier, is_certified=is_certified)
    classifier = Classifier.from_fair_model(model, {"parity_gap": limit}, None)
    caveat = Classifier.from_bundle(classifier.to_bundle()).caveat
    assert caveat is None if expected is None else caveat.startswith(expected)


def test_separate_grouping_warns_with_missed_column(loans, make_classifier):
    sensitive = pd.DataFrame({"sex": loans.sex, "region": np.arange(3000) % 2})
    model = make_classifier(
        max_parity_gap=0.1, grouping="separate", candidate=0, test_size=0.3, disentanglement=None
    )
    with pytest.warns(EvenhandWarning, match="missed its target: the parity gap by 'sex' was"):
        model.fit(loans.X, loans.y, sensitive_features=sensitive)
    assert [target["columns"] for target in model.targets_] == [["sex"], ["region"]]


def test_grid_search_sets_key_of_dict_parameter(loans, make_classifier):
    pipeline = Pipeline([("model", make_classifier(test_size=0))])
    search = GridSearchCV(pipeline, {"model__disentanglement__lambda_1": [0.0, 0.5]}, cv=2)
    search.fit(loans.X, loans.y, model__sensitive_features=loans.sex)
    original = make_classifier().disentanglement
    expected = original | {"lambda_1": search.best_params_["model__disentanglement__lambda_1"]}
    assert search.best_estimator_["model"].disentanglement == expected
    assert pipeline["model"].disentanglement == original


def test_set_params_copies_every_dict_parameter(estimator):
    names = {"encoding", "disentanglement", "representation", "reconstruction", "rules", "types"}
    for name in names & estimator.get_params().keys():
        shared = {"a": 1}
        changed = clone(estimator).set_params(**{f"{name}__b": 2, name: shared, f"{name}__c__d": 3})
        assert clone(changed).get_params()[name] == {"a": 1, "b": 2, "c__d": 3}
        assert shared == {"a": 1}
        assert type(estimator)(**changed.get_params()).get_params() == changed.get_params()
    with pytest.raises(ValueError, match="disentangle"):
        FairClassifier().set_params(disentangle__lambda_1=1)
