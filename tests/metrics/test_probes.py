import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from evenhand.core.metrics.auc import estimate_auc
from evenhand.core.metrics.geometry import measure_cluster_fractions, measure_neighbourhoods
from evenhand.core.metrics.probes import measure_leakage
from evenhand.core.metrics.proxies import find_raw_proxies


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def measure_split_leakage(values, groups):
    half = len(groups) // 2
    return measure_leakage(values[:half], groups[:half], values[half:], groups[half:], seed=0)


def test_probes_detect_small_nonlinear_leak_and_not_noise(rng):
    values = rng.normal(size=(2400, 3))
    groups = (values[:, 0] * values[:, 1] > 0).astype(int)
    actual = measure_split_leakage(values * 1e-4, groups)
    assert actual["auc"]["value"] == max(p["auc"]["value"] for p in actual["probes"].values())
    assert actual["probes"]["MLP"]["auc"]["value"] > 0.95
    assert actual["accuracy"] > 0.9
    assert measure_split_leakage(values, rng.permutation(groups))["auc"]["value"] < 0.55


def test_leakage_omits_unknown_and_small_groups(rng):
    groups = rng.choice([-1, 0, 2, 3, 5], 600, p=[0.09, 0.3, 0.3, 0.3, 0.01])
    actual = measure_split_leakage(groups[:, None] + rng.normal(0, 0.1, (600, 1)), groups)
    assert (actual["groups"], actual["auc"]["value"]) == (3, pytest.approx(1))
    assert measure_split_leakage(np.zeros((600, 1)), np.minimum(groups, 0)) is None


@pytest.mark.parametrize("group_count", [2, 4])
def test_auc_matches_scikit_learn_with_ties(rng, group_count):
    targets = rng.integers(group_count, size=300)
    scores = rng.integers(1, 4, (300, group_count)) + np.eye(group_count)[targets]
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    expected = roc_auc_score(
        targets, probabilities[:, 1] if group_count == 2 else probabilities, multi_class="ovr"
    )
    assert estimate_auc(probabilities, targets)["value"] == pytest.approx(expected)


def test_raw_proxies_rank_proxy_above_identifier(rng):
    groups = rng.integers(2, size=2000)
    table = pd.DataFrame(
        {
            "id": [f"p{row}" for row in range(2000)],
            "noise": rng.normal(size=2000),
            "height": rng.normal(2 * groups),
        }
    )
    first, *others = find_raw_proxies(table, groups, seed=0)
    assert (first["column"], first["auc"]["value"] > 0.85) == ("height", True)
    assert all(proxy["auc"]["value"] < 0.55 for proxy in others)


def test_neighbourhoods_are_balanced_unless_groups_are_separated(rng):
    groups, labels = (rng.random(800) < 0.25).astype(int), rng.integers(2, size=800)

    def measure_balance(values):
        return measure_neighbourhoods(
            values, groups, labels, neighbour_count=10, max_people=800, seed=0
        )

    mixed = measure_balance(rng.integers(3, size=(800, 2)))
    assert mixed["own_group_share"] == pytest.approx(mixed["expected_share"], abs=0.02)
    assert mixed["expected_share"] == pytest.approx(0.25**2 + 0.75**2, abs=0.03)
    assert measure_balance(groups[:, None])["own_group_share"] == 1


def test_cluster_fractions_are_even_unless_tables_differ(rng):
    rows = rng.normal(size=(100, 3))
    identical = measure_cluster_fractions(rows, rows, seed=0)
    assert [result["original_shares"] for result in identical] == [[0.5] * n for n in (2, 3, 4, 5)]
    assert sorted(measure_cluster_fractions(rows, rows + 20, seed=0)[0]["original_shares"]) == [
        0,
        1,
    ]


def test_probes_find_leak_among_more_inputs_than_rows(rng):
    groups, values = rng.integers(0, 2, 200), rng.normal(size=(200, 700))
    assert measure_split_leakage(values, groups)["auc"]["value"] < 0.7
    values[:, -1] += 10 * groups
    assert measure_split_leakage(values, groups)["auc"]["value"] > 0.95


def test_leakage_sums_weak_signals_of_wide_table():
    rng = np.random.default_rng(0)
    groups = rng.integers(2, size=600)
    values = rng.normal(size=(600, 2000)) + 0.13 * groups[:, None]
    leakage = measure_leakage(values[:150], groups[:150], values[150:], groups[150:], seed=0)
    assert leakage["auc"]["value"] > 0.98
