"""Shapley sampling and the gap estimator together, against exact Shapley values."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from evenhand.core.evaluation.explanations import measure_explanations
from evenhand.core.evaluation.shapley_sampling import sample_shapley
from evenhand.core.parameters.evaluation import EvaluationParameters

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))
CASES = {case.name: case for case in SIMULATION["make_explanation_cases"]()}


def draw_sample(logit_function, rows, background, seed=0):
    def make_value_function(indices):
        return lambda masks: logit_function(np.where(masks[:, None], rows, background[indices]))

    return sample_shapley(make_value_function, rows.shape, len(background), seed)


def measure_gap(attributions, codes, entities=None):
    groups, parameters = [{"group": name} for name in "abc"], EvaluationParameters()
    return measure_explanations(attributions, codes, groups, list("uvw"), parameters, 0, entities)


@pytest.mark.parametrize("background_row_count", [1, 3, 50, 400])
def test_shapley_sampling_is_exact_for_additive_model(background_row_count):
    rng = np.random.default_rng(background_row_count)
    rows, background = (rng.gamma(0.3, size=(n, 3)) for n in (100, background_row_count))
    sample = draw_sample(lambda x: np.sqrt(x).sum(-1), rows, background)
    expected = np.sqrt(rows) - np.sqrt(background).mean(0)
    np.testing.assert_allclose(sample.attributions, expected, atol=1e-4)
    np.testing.assert_allclose(sample.estimate_magnitudes()[0], np.abs(expected), atol=1e-4)


@pytest.mark.parametrize("spread", [0, 0.3, 1])
def test_magnitudes_are_unbiased_under_interaction(spread):
    """For u × v on a symmetric background, both columns have the Shapley value u × v / 2."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(8000, 2)) * [spread, 1]
    background = rng.normal(size=(2000, 1, 2)) * [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    sample = draw_sample(lambda x: x.prod(-1), rows, background.reshape(-1, 2))
    expected = np.abs(rows.prod(1)).mean() / 2
    plain_bias = np.abs(sample.attributions[:, 0]).mean() - expected
    assert abs(sample.estimate_magnitudes()[0][:, 0].mean() - expected) < plain_bias / 4


def test_constant_column_gives_exact_gap():
    rng, codes = np.random.default_rng(0), np.arange(8000) % 2
    rows = rng.normal(size=(8000, 3))
    rows[:, 0] *= codes
    gap = measure_gap(draw_sample(lambda x: x.sum(-1), rows, rows), codes)["explanation_gap"]
    assert gap["value"] == pytest.approx(0.4, abs=0.015)
    assert 0.35 < gap["low"] < 0.4 < gap["high"] < 0.44


def test_exact_shapley_values_of_product_are_equal_halves():
    levels = SIMULATION["LEVELS"]
    symmetric = np.where(np.abs(levels) == 1, 0.5, 0)
    values = SIMULATION["compute_exact_shapley"](
        lambda x: x.prod(-1), np.outer(symmetric, symmetric)
    )
    np.testing.assert_allclose(values.T, [np.outer(levels, levels).ravel() / 2] * 2)


@pytest.mark.parametrize(
    "name",
    [
        "Constant column, additive",
        "Constant column, interactions",
        "Background of 30 rows",
        "5 rows per person",
    ],
)
def test_interval_covers_exact_gap(name):
    assert SIMULATION["simulate_case"](CASES[name], repeats=20).coverage >= 0.9


def test_minimum_group_size_counts_people():
    attributions = np.random.default_rng(0).normal(size=(60, 3))
    entities = np.r_[np.arange(40), 40 + np.arange(20) % 4]
    result = measure_gap(attributions, np.arange(60) // 20, entities)
    assert [entry["group"]["group"] for entry in result["explanations"]["groups"]] == ["a", "b"]


def test_permutation_test_clusters_rows_by_person():
    attributions, codes = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) % 2
    entities = np.arange(100).repeat(20)
    expected = measure_gap(attributions, codes)["explanations"]
    actual = measure_gap(attributions[entities], codes[entities], entities)["explanations"]
    assert actual["noise_floor"] == pytest.approx(expected["noise_floor"])
    assert actual["p_value"] == expected["p_value"] > 0.05
    assert actual["delta_fi"] == pytest.approx(expected["delta_fi"], rel=0.02)
