"""The metric registry."""

import inspect

import numpy as np
import pytest

import evenhand
from evenhand.core.evaluation.results import GroupRates
from evenhand.core.metrics.fairness import METRICS, RATE_METRICS, RATIO, TASK_METRICS, Metric
from evenhand.core.metrics.rates import RATE_CONDITIONS, count_rates
from evenhand.core.parameters.targets import DEFAULT_LIMITS, Targets


@pytest.fixture
def rates():
    rng = np.random.default_rng(0)
    groups, labels = rng.integers(3, size=900), rng.integers(2, size=900)
    return count_rates(rng.random(900) < 0.2 + 0.3 * labels + 0.1 * groups, labels, groups, 3)


def test_registry_matches_target_parameters():
    expected = {metric.parameter_name for metric in METRICS.values()}
    assert (
        set(Targets.model_fields) - {"margin", "confidence", "grouping", "reference_groups"}
        == expected
    )
    assert set(DEFAULT_LIMITS) <= set(METRICS)
    for key, metric in METRICS.items():
        assert Targets(**{metric.parameter_name: 0.5}).explicit_limits == {key: 0.5}


@pytest.mark.parametrize("name", ["FairClassifier", "audit"])
def test_every_metric_limit_is_a_public_argument(name):
    expected = {metric.parameter_name for metric in TASK_METRICS["binary"].values()}
    assert expected <= set(inspect.signature(getattr(evenhand, name)).parameters)


def test_every_rate_is_in_the_results_schema():
    assert set(RATE_CONDITIONS) <= GroupRates.__required_keys__


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_metric_uses_either_rates_or_explanations(metric):
    assert set(metric.rates) <= set(RATE_CONDITIONS)
    assert bool(metric.rates) != metric.uses_explanations


ODDS_RATIO = Metric(
    key="odds_ratio",
    name="odds ratio",
    description="",
    rates=("true_positive_rate", "false_positive_rate"),
    comparison=RATIO,
    undefined_reason="",
)


@pytest.mark.parametrize("metric", [*RATE_METRICS.values(), ODDS_RATIO], ids=lambda m: m.key)
def test_value_and_interval_are_consistent(metric, rates):
    value, estimate = metric.compute_value(rates), metric.estimate(rates)
    assert estimate["low"] < estimate["value"] == value < estimate["high"]
    assert metric.sign * value > metric.sign * metric.fair_value
