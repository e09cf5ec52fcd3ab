import numpy as np
import pytest

from evenhand.core.evaluation.explanations import measure_explanations, meets_epsilon
from evenhand.core.parameters.evaluation import EvaluationParameters

GROUPS = [{"team": name} for name in "abc"]


def measure_gap(attributions, codes, **settings):
    parameters = EvaluationParameters(permutations=99, **settings)
    return measure_explanations(attributions, codes, GROUPS, ["x", "y"], parameters, seed=0)


def test_gap_matches_manual_calculation_and_omits_small_group():
    attributions = np.array([[1, 2], [-1, 2]] * 3 + [[9, 9]] * 4 + [[2, -0.5]] * 5)
    actual = measure_gap(attributions, np.repeat([0, 1, 2], [6, 4, 5]), epsilon=2)
    assert actual["explanations"]["delta_fi"]["value"] == 1 + 1.5
    assert actual["explanation_gap"]["value"] == pytest.approx(2.5 / ((3 + 2.5) / 2))
    assert [entry["group"]["team"] for entry in actual["explanations"]["groups"]] == ["a", "c"]
    assert not actual["explanations"]["within_epsilon"]


def test_epsilon_bounds_largest_pair():
    importances = np.array([[1.0, 1.0], [1.25, 1.0], [1.5, 0.75]])
    assert meets_epsilon(importances, 0.75)
    assert not meets_epsilon(importances, 0.7)


def test_permutation_test_separates_gap_from_noise():
    rng = np.random.default_rng(0)
    codes, noise = rng.integers(2, size=2000), rng.normal(size=(2000, 2))
    equal_groups, unequal_groups = (
        measure_gap(noise, codes),
        measure_gap(noise * (1 + codes[:, None] * [0.5, 0]), codes),
    )
    assert equal_groups["explanations"]["p_value"] > 0.05
    assert equal_groups["explanation_gap"]["low"] == 0
    assert unequal_groups["explanations"]["p_value"] == 0.01
    assert (
        unequal_groups["explanation_gap"]["low"] > unequal_groups["explanations"]["noise_floor"] > 0
    )


def test_gap_is_undefined_for_zero_attributions():
    assert measure_gap(np.zeros((20, 2)), np.arange(20) % 2)["explanation_gap"] is None
