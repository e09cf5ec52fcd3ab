import numpy as np
import pytest
from scipy.stats import ks_2samp, norm

from evenhand.core.metrics import score_gap
from evenhand.core.metrics.score_gap import estimate_score_gap


@pytest.fixture
def scored_groups():
    rng = np.random.default_rng(0)
    groups = rng.integers(-1, 3, 2000)
    return (rng.normal(size=2000) + 0.4 * groups).round(1), groups


def test_score_gap_matches_scipy_with_ties(scored_groups):
    scores, groups = scored_groups
    distances = {
        (i, j): ks_2samp(scores[groups == i], scores[groups == j]).statistic
        for i, j in [(0, 1), (0, 2), (1, 2)]
    }
    assert estimate_score_gap(scores, groups)["value"] == pytest.approx(distances[0, 2])
    expected = max(distances[0, 1], distances[1, 2])
    assert estimate_score_gap(scores, groups, reference=1)["value"] == pytest.approx(expected)


def test_score_gap_undefined_without_a_pair(scored_groups):
    scores, groups = scored_groups
    assert estimate_score_gap(scores, groups, reference=3) is None
    assert estimate_score_gap(scores, groups.clip(max=0)) is None


def test_score_gap_on_quantile_thresholds_is_near_exact(monkeypatch):
    groups = np.arange(5000) % 2
    scores = np.random.default_rng(0).normal(size=5000) + groups
    expected = estimate_score_gap(scores, groups)["value"]
    monkeypatch.setattr(score_gap, "MAX_CELL_COUNT", 1)
    assert expected - 0.005 < estimate_score_gap(scores, groups)["value"] <= expected


@pytest.mark.parametrize("shift", [0, 0.1, 0.8])
@pytest.mark.parametrize("design", ["two groups", "five groups", "weights", "repeated rows"])
def test_score_gap_interval_covers_true_gap(design, shift):
    rng, expected = np.random.default_rng(0), 2 * norm.cdf(shift / 2) - 1
    people = np.arange(600) // (3 if design == "repeated rows" else 1)
    groups = people % (5 if design == "five groups" else 2)
    is_covered = []
    for _ in range(300):
        estimate = estimate_score_gap(
            rng.normal(size=600)[people] + shift * (groups == 1),
            groups,
            entities=people if design == "repeated rows" else None,
            weights=rng.lognormal(size=600) if design == "weights" else None,
        )
        is_covered.append(estimate["low"] <= expected <= estimate["high"])
        assert estimate["high"] - estimate["low"] < 0.6
    assert np.mean(is_covered) >= 0.94
