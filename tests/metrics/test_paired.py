import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from evenhand.core.evaluation.alternatives import classify_cost
from evenhand.core.metrics.intervals import Z_95
from evenhand.core.metrics.paired import Difference, GroupCodes, GroupPair, PairedSample


def draw_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=row_count)
    logits = rng.normal(size=row_count) + np.array([-0.6, -0.4, 0])[groups]
    labels = (rng.random(row_count) < expit(2 * logits)).astype(np.int8)
    before = logits + 0.3 * rng.normal(size=row_count)
    return groups, labels, before, before + 0.3 * rng.normal(size=row_count) + 0.2 * (groups == 0)


def compare_models(groups, labels, before, after, entities=None, weights=None):
    sample = PairedSample.from_rows(len(labels), entities, weights)
    groupings = [GroupCodes(groups, 3, None)]
    return [
        sample.compare_aucs(before, after, labels),
        sample.compare_subset_rates(labels == 0, before > 0, after > 0),
        sample.compare_impact_ratios(before > 0, after > 0, groupings, GroupPair(0, 0, 2)),
    ]


def test_differences_equal_direct_weighted_computation():
    groups, labels, before, after = rows = draw_rows(2000, 0)
    weights = np.random.default_rng(1).uniform(0.2, 3, 2000)

    def measure(scores):
        rates = np.bincount(groups, weights * (scores > 0)) / np.bincount(groups, weights)
        bad_rate = np.average(labels[scores > 0] == 0, weights=weights[scores > 0])
        auc = roc_auc_score(labels, scores, sample_weight=weights)
        return np.array([auc, bad_rate, rates.min() / rates.max()])

    values = [difference.value for difference in compare_models(*rows, weights=weights)]
    assert values == pytest.approx(measure(after) - measure(before))


def test_intervals_cover_population_difference():
    expected = [difference.value for difference in compare_models(*draw_rows(400_000, 0))]
    bounds = np.array(
        [
            [difference.compute_bounds(Z_95) for difference in compare_models(*draw_rows(1500, s))]
            for s in range(1, 201)
        ]
    )
    coverage = ((bounds[..., 0] <= expected) & (expected <= bounds[..., 1])).mean(0)
    assert coverage.min() > 0.91
    assert coverage[:2].max() < 0.99


def test_repeated_rows_of_one_person_do_not_narrow_intervals():
    rows = draw_rows(800, 0)
    repeated = compare_models(*(np.tile(each, 3) for each in rows), np.tile(np.arange(800), 3))
    for single, triple in zip(compare_models(*rows), repeated, strict=True):
        assert triple.compute_bounds(Z_95) == pytest.approx(single.compute_bounds(Z_95))


def test_equal_decisions_on_few_rows_have_nonzero_error():
    groups, labels, before, _ = draw_rows(100, 0)
    _, bad_rate, _ = compare_models(groups, labels, before, before)
    assert bad_rate.compute_bounds(Z_95)[1] > 0.03


def test_worst_pair_with_reference_has_it_as_denominator():
    codes, decisions = np.repeat([0, 1, 2], 4), np.array([1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 1])
    sample = PairedSample.from_rows(12, None, None)
    assert sample.find_worst_pair(decisions, [GroupCodes(codes, 3, 1)]) == ((0, 0, 1), 0.5)
    assert sample.find_worst_pair(decisions, [GroupCodes(codes, 3, None)]) == ((0, 0, 2), 0.25)


@pytest.mark.parametrize(
    ("auc", "bad_rate", "expected"),
    [
        ((0, 0.001), (0, 0.001), "none"),
        ((0.05, 0.01), (-0.02, 0.005), "none"),
        ((0, 0.02), (0, 0.001), "undetermined"),
        ((0, 0.001), (0, 0.02), "undetermined"),
        ((0, 0.004), (0, 0.001), "undetermined"),
        ((-0.003, 0.001), (0, 0.001), "small"),
        ((0, 0.001), (0.02, 0.001), "measurable"),
    ],
)
def test_cost_is_none_only_if_loss_beyond_tolerance_is_excluded(auc, bad_rate, expected):
    differences = (Difference.from_error(*auc), Difference.from_error(*bad_rate))
    assert classify_cost(*differences, 0.01, 0.01, z=2.7) == expected


def test_ratio_interval_stays_narrow_if_inverse_ratio_is_large():
    rng = np.random.default_rng(0)
    groups, draws = rng.integers(2, size=2000), rng.random(2000)
    before, after = (draws < np.array([rate, 0.25])[groups] for rate in (0.05, 0.08))
    difference = PairedSample.from_rows(2000, None, None).compare_impact_ratios(
        before, after, [GroupCodes(groups, 2, None)], GroupPair(0, 0, 1)
    )
    low, high = difference.compute_bounds(Z_95)
    assert 0.05 < low < 0.12 < high < 0.2
