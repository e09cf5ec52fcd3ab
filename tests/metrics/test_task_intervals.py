"""The intervals of the multiclass and regression gaps."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from evenhand.core.metrics.means import compute_pooled_quantiles, measure_group_means

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "task_intervals.py"))
CASES = {f"{case.measure}: {case.name}": case for case in SIMULATION["make_cases"]()}


@pytest.mark.parametrize("name", CASES)
def test_interval_covers_true_gap(name):
    true_gap = CASES[name].compute_true_gap()
    lows, highs = SIMULATION["simulate_bounds"](CASES[name], 250)
    assert np.mean((lows <= true_gap) & (true_gap <= highs)) >= 0.93


@pytest.mark.parametrize(
    "name",
    [
        "multiclass parity gap: 3 classes, 2 groups",
        "regression parity gap: 2 groups, wide gap",
        "mean gap: 2 groups, wide gap",
    ],
)
def test_upper_bound_is_sometimes_below_true_gap(name):
    _, highs = SIMULATION["simulate_bounds"](CASES[name], 600)
    assert np.mean(highs < CASES[name].compute_true_gap()) > 0.005


def test_mean_interval_of_symmetric_values_is_students():
    values = np.arange(12.0)
    (estimate,) = measure_group_means(values, np.zeros(12, int), 1).list_estimates()
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (estimate["low"], estimate["high"]) == pytest.approx(expected, rel=1e-4)


def test_pooled_quantile_spans_five_people_when_rows_repeat():
    people = np.arange(30).repeat(10)
    (quantile,) = compute_pooled_quantiles(people.astype(float), (0.0,), people)
    assert 1.6 < quantile < 3
