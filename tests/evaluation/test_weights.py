"""Sample weights enter every figure, and no count."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn_metrics
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from evenhand.core.evaluation.decisions import RATES, measure_decisions
from evenhand.core.evaluation.explanations import measure_explanations
from evenhand.core.metrics.cluster_robust import count_clustered_rate
from evenhand.core.metrics.intervals import estimate_rate
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.parameters.evaluation import EvaluationParameters

POLICY = DecisionPolicy(costs=(1, 4))


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"team": rng.choice(["a", "b", "c"], 900), "logit": rng.normal(size=900)})
    rows["label"] = (rng.random(900) < expit(2 * rows["logit"])).astype(int)
    return rows.assign(weight=rng.integers(1, 4, 900) + 3 * (rows["logit"] > 1))


def evaluate_rows(rows, weights=None):
    logits = rows["logit"].to_numpy()
    weights = None if weights is None else np.asarray(weights, float)
    return measure_decisions(
        logits > 0, rows["label"], rows[["team"]], logits=logits, weights=weights, policy=POLICY
    )


def get_median_point(evaluation):
    return min(evaluation["selection_curve"], key=lambda point: abs(point["selection_rate"] - 0.5))


def test_weighted_rates_match_fairlearn(rows):
    evaluation = evaluate_rows(rows, rows["weight"])
    frame = fairlearn_metrics.MetricFrame(
        metrics={name: getattr(fairlearn_metrics, name) for name in RATES},
        y_true=rows["label"],
        y_pred=(rows["logit"] > 0).astype(int),
        sensitive_features=rows["team"],
        sample_params={name: {"sample_weight": rows["weight"]} for name in RATES},
    )
    for group in evaluation["groups"]:
        expected = frame.by_group.loc[group["group"]["team"]].to_dict()
        assert {name: group[name]["value"] for name in RATES} == pytest.approx(expected)
    assert evaluation["parity_gap"]["value"] == pytest.approx(frame.difference()["selection_rate"])
    assert evaluation["impact_ratio"]["value"] == pytest.approx(frame.ratio()["selection_rate"])


def test_weighted_performance_matches_sklearn(rows):
    evaluation, decisions = evaluate_rows(rows, rows["weight"]), rows["logit"] > 0
    for name, function, values in [
        ("accuracy", accuracy_score, decisions),
        ("log_loss", log_loss, expit(rows["logit"])),
        ("auc", roc_auc_score, rows["logit"]),
    ]:
        expected = function(rows["label"], values, sample_weight=rows["weight"])
        assert evaluation[name]["value"] == pytest.approx(expected)
    costs = (decisions > rows["label"]) + 4 * (decisions < rows["label"])
    expected = np.average(costs, weights=rows["weight"])
    assert evaluation["expected_cost"]["value"] == pytest.approx(expected)


def test_integer_weights_equal_repeated_rows_with_wider_intervals(rows):
    actual = evaluate_rows(rows, rows["weight"])
    expected = evaluate_rows(rows.loc[rows.index.repeat(rows["weight"])])
    pairs = [
        (actual[name], expected[name])
        for name in ("score_gap", "odds_gap", "selection_rate", "majority_accuracy", "auc")
    ]
    pairs += [
        (actual["calibration"][name], expected["calibration"][name])
        for name in ("mean_probability", "observed_rate")
    ]
    pairs += [
        (actual["groups"][0]["auc"], expected["groups"][0]["auc"]),
        (get_median_point(actual)["parity_gap"], get_median_point(expected)["parity_gap"]),
    ]
    for weighted, repeated in pairs:
        assert weighted["value"] == pytest.approx(repeated["value"])
        assert weighted["high"] > repeated["high"]
    assert actual["weighted"] and actual["rows"] == len(rows)


@pytest.mark.parametrize("weight", [1e-6, 1e6])
def test_constant_weights_change_no_estimate(rows, weight):
    actual, expected = evaluate_rows(rows, np.full(len(rows), weight)), evaluate_rows(rows)
    for name in ("accuracy", "log_loss", "auc", "calibration_error", "odds_gap", "score_gap"):
        assert actual[name] == pytest.approx(expected[name])


def test_minimum_group_size_counts_people(rows):
    teams = np.r_[["heavy"] * 4, ["light"] * 5, rows["team"][9:]]
    evaluation = evaluate_rows(rows.assign(team=teams), np.r_[[1e3] * 4, [1e-3] * 5, [1] * 891])
    rates = {group["group"]["team"]: group["selection_rate"] for group in evaluation["groups"]}
    assert rates["heavy"] is None and rates["light"] is not None


@pytest.mark.parametrize("is_informative", [False, True])
def test_weighted_rate_interval_has_nominal_coverage(is_informative):
    rng, is_covered = np.random.default_rng(0), []
    expected = 0.5 if is_informative else 0.1
    for _ in range(1000):
        outcomes = rng.random(500) < 0.1
        weights = np.where(outcomes, 9.0, 1.0) if is_informative else rng.lognormal(size=500)
        rate = count_clustered_rate(outcomes, np.zeros(500, int), 1, None, weights)
        estimate = estimate_rate(rate, 0)
        is_covered.append(estimate["low"] <= expected <= estimate["high"])
    assert 0.93 <= np.mean(is_covered) <= 0.99


def test_weighted_importances_equal_repeated_rows():
    rng = np.random.default_rng(0)
    attributions, codes = rng.normal(size=(300, 2)), np.arange(300) % 2
    weights = 1 + 3 * (attributions[:, 0] * codes > 1)
    arguments = ([{"team": "a"}, {"team": "b"}], ["x", "y"], EvaluationParameters(), 0)
    actual = measure_explanations(attributions, codes, *arguments, weights=weights.astype(float))
    repeated = np.arange(300).repeat(weights)
    expected = measure_explanations(attributions[repeated], codes[repeated], *arguments)
    assert actual["explanation_gap"]["value"] == pytest.approx(expected["explanation_gap"]["value"])
    assert actual["explanation_gap"]["high"] > expected["explanation_gap"]["high"]
