import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate

from evenhand.core.metrics.fairness import measure_gaps

GROUPS = np.array([0, 0, 0, 0, 1, 1, 1, 1])
LABELS = np.array([1, 1, 0, 0, 1, 1, 1, 0])
DECISIONS = np.array([1, 1, 1, 0, 1, 0, 0, 0], dtype=bool)


def test_gaps_match_manual_calculation():
    assert measure_gaps(DECISIONS, LABELS, GROUPS, 2) == pytest.approx(
        {
            "accuracy": 5 / 8,
            "parity_gap": 3 / 4 - 1 / 4,
            "impact_ratio": 1 / 3,
            "opportunity_gap": 1 - 1 / 3,
            "odds_gap": max(1 - 1 / 3, 1 / 2 - 0),
        }
    )


@pytest.mark.parametrize("group_count", [2, 3, 7])
def test_candidate_gaps_match_fairlearn(group_count):
    rng = np.random.default_rng(group_count)
    groups, labels = rng.integers(group_count, size=500), rng.integers(2, size=500)
    decisions = rng.random((2, 500)) < 0.2 + 0.3 * labels + 0.05 * groups
    gaps = measure_gaps(decisions, labels, groups, group_count)
    metrics = {"rate": selection_rate, "tpr": true_positive_rate, "fpr": false_positive_rate}
    for index, candidate in enumerate(decisions.astype(int)):
        frame = MetricFrame(
            metrics=metrics, y_true=labels, y_pred=candidate, sensitive_features=groups
        )
        differences = frame.difference()
        assert gaps["parity_gap"][index] == pytest.approx(differences["rate"])
        assert gaps["opportunity_gap"][index] == pytest.approx(differences["tpr"])
        assert gaps["odds_gap"][index] == pytest.approx(differences[["tpr", "fpr"]].max())
        assert gaps["impact_ratio"][index] == pytest.approx(frame.ratio()["rate"])


def test_undefined_gaps_are_nan():
    gaps = measure_gaps(np.zeros(8, bool), np.where(GROUPS == 0, LABELS, 0), GROUPS, 2)
    assert gaps["parity_gap"] == 0
    assert np.isnan([gaps["impact_ratio"], gaps["opportunity_gap"], gaps["odds_gap"]]).all()


def test_gaps_ignore_unknown_rows_and_empty_groups():
    extended = measure_gaps(np.append(DECISIONS, True), None, np.append(GROUPS, -1), 3)
    assert extended == measure_gaps(DECISIONS, None, GROUPS, 2)
