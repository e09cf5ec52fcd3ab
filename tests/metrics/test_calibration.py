import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from evenhand.core.metrics.calibration import measure_calibration


def test_calibration_matches_sklearn():
    rng = np.random.default_rng(0)
    probabilities = rng.random(1000)
    labels = (rng.random(1000) < probabilities**2).astype(int)
    calibration = measure_calibration(probabilities, labels)
    observed, predicted = calibration_curve(labels, probabilities, n_bins=10, strategy="quantile")
    assert [b["observed_rate"]["value"] for b in calibration["bins"]] == pytest.approx(observed)
    assert [b["mean_probability"] for b in calibration["bins"]] == pytest.approx(predicted)
    assert calibration["error"]["value"] == pytest.approx(np.abs(observed - predicted).mean())


@pytest.mark.parametrize("bias", [0, 0.1])
def test_calibration_error_interval_covers_true_error(bias):
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(200):
        probabilities = rng.uniform(0.05, 0.85, 2000)
        labels = (rng.random(2000) < probabilities + bias).astype(int)
        error = measure_calibration(probabilities, labels)["error"]
        is_covered.append(error["low"] <= bias <= error["high"])
        assert error["high"] - error["low"] < 0.07
    assert np.mean(is_covered) >= 0.94


@pytest.mark.parametrize("seed", range(20))
def test_calibration_bins_have_five_people_with_ties(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.choice(rng.random(6), 200, p=rng.dirichlet(np.full(6, 0.3)))
    bins = measure_calibration(probabilities, rng.integers(2, size=200))["bins"]
    assert sum(b["rows"] for b in bins) == 200
    assert min(b["rows"] for b in bins) >= 5


def test_calibration_withheld_for_four_people():
    rows = np.arange(400)
    assert measure_calibration(rows / 400, rows % 2, entities=rows % 4) is None
