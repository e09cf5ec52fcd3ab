"""Decision policies, and the calibration of the probabilities."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.training.classifier.calibration import fit_calibration


@pytest.mark.parametrize(
    ("decision", "threshold"), [({}, 0.5), ({"threshold": 0.75}, 0.75), ({"costs": (1, 4)}, 0.2)]
)
def test_limit_holds_at_threshold_of_policy(simulate, decision, threshold):
    simulation = simulate()
    model = simulation.fit_model(decision, max_parity_gap=0.05)
    optimal = simulation.fresh["probability"] > threshold
    assert model.selected.decision_rule.logit_threshold == pytest.approx(logit(threshold))
    assert np.mean(simulation.predict_decisions(model.baseline) == optimal) > 0.94
    assert simulation.measure_gaps(model.baseline)["parity_gap"] > 0.2
    assert simulation.measure_gaps(model.selected)["parity_gap"] < 0.07


def test_costs_lower_expected_cost_under_limit(simulate):
    simulation, policy = simulate(), DecisionPolicy(costs=(1, 4))
    models = [simulation.fit_model(d, max_parity_gap=0.05) for d in ({"costs": (1, 4)}, {})]
    with_costs, without = (
        policy.compute_row_costs(
            simulation.predict_decisions(model.selected), simulation.fresh["label"].to_numpy()
        ).mean()
        for model in models
    )
    assert with_costs < 0.8 * without
    assert models[0].frontier.query("chosen")["expected_cost"].item() == pytest.approx(
        with_costs, abs=0.03
    )


@pytest.mark.parametrize("rate", [0.15, 0.8])
def test_selection_rate_and_impact_ratio_hold_together(simulate, rate):
    simulation = simulate()
    model = simulation.fit_model({"selection_rate": rate}, min_impact_ratio=0.9)
    rates = model.predict_candidate_decisions(simulation.encoded).mean(1)
    np.testing.assert_allclose(rates, rate, atol=0.02)
    assert simulation.measure_gaps(model.baseline)["impact_ratio"] < 0.8
    assert simulation.measure_gaps(model.selected)["impact_ratio"] > 0.85


@pytest.mark.parametrize(("row_count", "intercept"), [(9000, 0.0), (9000, -5.0), (3000, -4.0)])
def test_probabilities_are_calibrated_under_limit(simulate, row_count, intercept):
    simulation = simulate(row_count, intercept=intercept)
    model, truth = simulation.fit_model(min_impact_ratio=0.8), simulation.fresh["probability"]
    for candidate in (model.baseline, model.selected):
        probabilities = expit(candidate.predict_logits(simulation.encoded))
        errors = (probabilities - truth).groupby(probabilities.argsort().argsort() // 8000).mean()
        assert probabilities.mean() == pytest.approx(truth.mean(), rel=0.15)
        assert errors.abs().max() < 0.035


def test_rare_outcome_moves_threshold_and_not_probabilities(simulate):
    simulation = simulate(intercept=-3.5, signal=0.5)
    model, labels = simulation.fit_model(max_parity_gap=0.02), simulation.fresh["label"]
    decisions, logits = model.selected.predict(simulation.encoded)
    assert model.policy.is_automatic
    assert expit(logits).mean() == pytest.approx(labels.mean(), abs=0.007)
    assert decisions.mean() == pytest.approx(labels.mean(), abs=0.01)
    assert labels[decisions == 1].mean() > 1.5 * labels.mean()


def test_explicit_threshold_is_not_moved_for_rare_outcome(simulate):
    model = simulate(3000, intercept=-3.5, signal=0.5).fit_model({"threshold": 0.5})
    assert not model.policy.is_automatic
    assert model.selected.decision_rule.logit_threshold == 0


@pytest.mark.parametrize("seed", range(20))
def test_threshold_gives_nearest_attainable_rate_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    logits, weights = rng.integers(rng.integers(1, 9), size=50) / 2, rng.uniform(0.1, 3, 50)
    policy = DecisionPolicy(selection_rate=rng.uniform(0.02, 0.98))
    errors = [
        abs(np.average(logits > threshold, weights=weights) - policy.selection_rate)
        for threshold in (policy.find_logit_threshold(logits, weights), -1, *logits)
    ]
    assert errors[0] == pytest.approx(min(errors))


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.3, -3), (2.5, 2)])
def test_calibration_matches_logistic_regression(slope, intercept):
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(0, 2, 20_000), rng.uniform(0.5, 2, 20_000)
    labels = rng.binomial(1, expit(slope * logits + intercept))
    expected = LogisticRegression(alpha=1e-6).fit(logits[:, None], labels, weights)
    assert fit_calibration(logits, labels, weights) == pytest.approx(
        (expected.coef_.item(), expected.intercept_.item()), abs=0.02
    )
