import numpy as np

from evenhand.core.metrics.attributions import (
    compute_delta_fi,
    compute_explanation_gap,
    compute_group_means,
)


def test_eq_3_and_explanation_gap_match_hand_computed_values():
    attributions = np.array([[1, -2], [-3, 0], [1, 4], [2, 1.5], [50, 50]])
    importances = compute_group_means(np.abs(attributions), np.array([0, 0, 1, 2, -1]), 4)
    np.testing.assert_array_equal(importances, [[2, 1], [1, 4], [2, 1.5], [np.nan] * 2])
    assert compute_delta_fi(importances) == 1 + 3
    gap = compute_explanation_gap(importances)
    assert gap == compute_explanation_gap(importances / 10) == 4 / ((3 + 5) / 2)
