import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from evenhand.core.metrics import intervals
from evenhand.core.metrics.rates import GroupRate

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))
CASES = {(case.metric_key, case.name): case for case in SIMULATION["make_cases"]()}


def make_rate(positive_count, row_count):
    return GroupRate(np.array(positive_count), np.array(row_count))


@pytest.mark.parametrize(("positive_count", "row_count"), [(0, 5), (3, 10), (40, 40), (812, 5421)])
def test_proportion_has_wilson_interval(positive_count, row_count):
    actual = intervals.estimate_rate(make_rate([positive_count], [row_count]), 0)
    assert (actual["low"], actual["high"]) == pytest.approx(
        binomtest(positive_count, row_count).proportion_ci(method="wilson")
    )


def test_two_group_gap_has_newcombe_interval():
    first, second = (binomtest(*n).proportion_ci(method="wilson") for n in [(56, 70), (48, 80)])
    assert intervals.estimate_gap(make_rate([56, 48], [70, 80])) == pytest.approx(
        {
            "value": 0.2,
            "low": 0.2 - np.hypot(0.8 - first.low, second.high - 0.6),
            "high": 0.2 + np.hypot(first.high - 0.8, 0.6 - second.low),
        }
    )


group_counts = st.integers(1, 60).flatmap(
    lambda row_count: st.tuples(st.integers(0, row_count), st.just(row_count))
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(group_counts, min_size=2, max_size=6))
def test_intervals_contain_estimate_and_stay_in_range(groups):
    selection = make_rate(*zip(*groups, strict=True))
    gap, ratio = intervals.estimate_gap(selection), intervals.estimate_ratio(selection)
    by_group = intervals.estimate_group_ratios(selection)
    assert gap["low"] < gap["high"]
    assert (ratio is None) == (not selection.positive_count.any())
    for actual in filter(None, [gap, ratio, *by_group]):
        assert 0 <= actual["low"] <= actual["value"] <= actual["high"] <= 1 + 1e-12
    if ratio:
        assert min(actual["value"] for actual in by_group) == ratio["value"]


@pytest.mark.parametrize(
    ("metric_key", "name", "repeat_count"),
    [
        ("parity_gap", "2 groups, no gap", 1000),
        ("parity_gap", "2 groups, small gap", 1000),
        ("parity_gap", "6 unequal groups, no gap", 1000),
        ("parity_gap", "6 unequal groups, spread", 1000),
        ("impact_ratio", "2 groups, wide gap", 1000),
        ("impact_ratio", "6 equal groups, no gap", 1000),
        ("odds_gap", "2 groups, no gap", 1000),
        ("odds_gap", "6 equal groups, no gap", 1000),
        ("explanation_gap", "2 groups, no gap", 150),
        ("explanation_gap", "2 groups, all columns differ", 400),
    ],
)
def test_intervals_and_verdicts_have_nominal_error_rates(metric_key, name, repeat_count):
    outcome = SIMULATION["simulate_case"](CASES[metric_key, name], repeat_count)
    assert outcome.coverage >= 0.93
    assert outcome.rightly_met >= 0.8
    assert outcome.wrongly_met is None or outcome.wrongly_met <= 0.05
