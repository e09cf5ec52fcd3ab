"""The margin, the selection of a candidate, and its certificate."""

import numpy as np
import pytest

from evenhand.core.constraints import build_constraints
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import RATE_METRICS, measure_gaps
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.parameters.targets import Targets
from evenhand.core.tasks import BinaryTask
from evenhand.core.training.classifier.certification import passes_certification
from evenhand.core.training.classifier.path import CandidatePath
from evenhand.core.training.classifier.rate_constraints import Margin, build_rate_constraints
from evenhand.core.training.classifier.selection import select_candidate
from evenhand.core.training.classifier.supervision import Supervision


@pytest.mark.parametrize("key", ["parity_gap", "opportunity_gap", "odds_gap", "impact_ratio"])
def test_rate_constraint_agrees_with_reported_metric(simulate, key):
    dataset, metric = simulate(2000, group_count=4).splits[1].dataset, RATE_METRICS[key]
    rng = np.random.default_rng(0)
    for _ in range(20):
        logits, limit = rng.normal(rng.normal(0, 0.3, 4)[dataset.groups]), rng.uniform(0.05, 0.7)
        expected = measure_gaps(logits > 0, dataset.labels, dataset.groups, 4)[key]
        constraints = build_constraints(Targets(**{metric.parameter_name: limit}), ["team"])
        values, violations = [], []
        for constraint in build_rate_constraints(constraints, dataset):
            rates = constraint.compute_rates(logits, np.zeros(1))
            values.append(constraint.compute_value(rates))
            violations.append(constraint.compute_violations(rates, Margin()).max())
        assert max(values) == pytest.approx(expected)
        assert (max(violations) > 0) == (constraints[0].compute_slack(expected) < 0)


def test_margin_widens_with_expected_range_of_group_noise():
    noise = np.random.default_rng(0).normal(size=(20_000, 6))
    spread = np.ptp(noise, axis=1).mean() / np.ptp(noise[:, :2], axis=1).mean()
    assert Margin(2).widen(2) == 2
    assert Margin(2).widen(6) == pytest.approx(2 * spread, rel=0.05)


def test_margin_widens_only_beyond_three_classes():
    margins = [Margin(1).widen(2, class_count) for class_count in (1, 3, 4, 25)]
    assert margins[0] == margins[1] < margins[2] < margins[3]


def test_selected_candidate_is_most_accurate_within_margin(simulate):
    gaps = []
    for margin in (0, 3):
        frontier = simulate().fit_model(max_parity_gap=0.1, margin=margin).frontier
        chosen = frontier.query("chosen").iloc[0]
        assert chosen["accuracy"] == frontier.query("qualifies")["accuracy"].max()
        gaps.append(chosen["parity_gap"])
    assert 0.04 < gaps[1] < 0.075 < gaps[0] <= 0.1


@pytest.mark.parametrize("targets", [{"max_parity_gap": 0.6}, {"max_explanation_gap": 0.6}])
def test_unconstrained_model_is_kept_when_it_meets_targets(simulate, targets):
    model = simulate(3000).fit_model(**targets)
    assert model.frontier["chosen"][0]
    assert model.terms == ["L_y"]
    assert "already meets" in model.selection_reason


def test_constant_candidate_is_not_selected_although_it_has_no_gap(simulate):
    dataset = simulate(3000, intercept=-2.0).splits[1].dataset
    unfair = np.asarray(dataset.features.columns["proxy"] + 2 * dataset.features.columns["merit"])
    constraints = build_constraints(Targets(max_parity_gap=0.02), ["team"])
    # At strength 1 the score is 0 for everyone.
    logits = np.outer([1, 1, 0, 0], unfair - 2).astype(np.float32)
    path = CandidatePath(
        logits[:, None].repeat(3, axis=1),
        np.array([0.5, -0.5, 1]),
        Supervision(dataset, BinaryTask(), DecisionPolicy()),
        Margin(),
        build_rate_constraints(constraints, dataset),
    )
    candidates = [path.evaluate(strength) for strength in (0, 0.5, 1)]
    assert candidates[2].violation < 0 and candidates[2].is_collapsed
    assert select_candidate(path, candidates)[0] == 0


def keep_proxy(table):
    return table.drop(columns=["merit", "spread", "town"])


@pytest.mark.parametrize("intercept", [0.0, -1.0])
@pytest.mark.parametrize("monotone", [{}, {"proxy": 1}], ids=["free", "monotone"])
def test_model_is_not_constant_when_only_input_is_proxy(simulate, intercept, monotone):
    simulation = simulate(3000, intercept=intercept, transform=keep_proxy)
    model = simulation.fit_model({"monotone": monotone}, max_parity_gap=0.01)
    assert 0.02 < simulation.predict_decisions(model.selected).mean() < 0.98
    assert not model.frontier.query("chosen")["collapsed"].item()


def test_any_candidate_can_be_selected(simulate):
    simulation, settings = simulate(1500), {"parameters": {"max_steps": 40}, "max_parity_gap": 0.05}
    model = simulation.fit_model(**settings)
    expected, count = model.predict_candidate_logits(simulation.encoded), len(model.frontier)
    for index in (0, 3, count - 1):
        requested = simulation.fit_model({"candidate": index}, **settings)
        logits = requested.selected.predict_logits(simulation.encoded)
        assert requested.frontier.query("chosen").index.tolist() == [index]
        np.testing.assert_allclose(logits, expected[index], atol=1e-4)
    with pytest.raises(InputError, match=rf"decision\.candidate must be below {count}"):
        simulation.fit_model({"candidate": count}, **settings)


@pytest.mark.parametrize("metric", ["parity_gap", "opportunity_gap"])
def test_confidence_certifies_limit_that_rows_can_confirm(simulate, metric):
    simulation = simulate()
    model = simulation.fit_model(**{f"max_{metric}": 0.14}, confidence=0.95)
    assert model.is_certified is True
    assert simulation.measure_gaps(model.selected)[metric] < 0.14


@pytest.mark.parametrize(
    ("row_count", "limit", "decision"),
    [(600, 0.02, {}), (9000, 0.14, {"candidate": 0})],
    ids=["too few rows", "unfair candidate"],
)
def test_confidence_does_not_certify(simulate, row_count, limit, decision):
    model = simulate(row_count).fit_model(decision, max_parity_gap=limit, confidence=0.95)
    assert model.is_certified is False


def test_certificate_is_rare_beyond_limit_and_usual_well_within_it(simulate):
    simulation, rng = simulate(), np.random.default_rng(0)
    model, rows = simulation.fit_model(max_parity_gap=0.2), simulation.splits[1]
    decisions, dataset = model.selected.predict(rows.encoded).decisions == 1, rows.dataset
    # The samples are drawn from `rows`, so their gap is the population's.
    gap = float(measure_gaps(decisions, dataset.labels, dataset.groups, 2)["parity_gap"])
    samples = [rows.take(rng.integers(len(rows), size=1000)) for _ in range(150)]

    def measure_pass_rate(limit):
        constraints = build_constraints(Targets(max_parity_gap=limit), ["team"])
        return np.mean(
            [passes_certification(model.selected, constraints, 0.95, rows, s, 0) for s in samples]
        )

    assert model.is_certified is None
    assert measure_pass_rate(gap - 0.001) <= 0.05
    assert measure_pass_rate(gap + 4 * np.sqrt(1 / 1000)) >= 0.9
