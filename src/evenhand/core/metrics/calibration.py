"""Calibration: predicted probabilities against the observed rate, in quantile bins."""

from typing import TypedDict, cast

import numpy as np

from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import get_cell_sizes
from evenhand.core.metrics.cluster_robust import count_clustered_rate
from evenhand.core.metrics.group_counts import (
    MIN_REPORTABLE_GROUP_SIZE,
    SMALL_GROUP_SIZE,
    count_people,
)
from evenhand.core.metrics.intervals import (
    Z_95,
    Estimate,
    compute_wilson_interval,
    estimate_mean,
    estimate_rate,
    make_estimate,
)

MAX_BIN_COUNT = 10


class CalibrationBin(TypedDict):
    rows: int
    mean_probability: float
    observed_rate: Estimate


class Calibration(TypedDict):
    """The probabilities of the favourable outcome against its observed rate, on labelled rows."""

    rows: int
    mean_probability: Estimate | None
    observed_rate: Estimate | None
    error: Estimate | None  # the mean absolute difference of the two over `bins`
    bins: list[CalibrationBin]  # quantiles of these rows' probabilities, lowest first


def measure_calibration(
    probabilities: np.ndarray,
    labels: np.ndarray,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Calibration | None:
    """Return the calibration for `labels` of 0 or 1, or None for fewer than five people."""
    people_count = count_people(np.ones(len(labels), bool), entities)
    if people_count < MIN_REPORTABLE_GROUP_SIZE:
        return None
    bins = _assign_bins(probabilities, entities, people_count)
    totals = np.bincount(bins, weights)
    means = np.bincount(bins, probabilities * (1 if weights is None else weights)) / totals
    rate = count_clustered_rate(labels, bins, len(totals), entities, weights)
    overall_rate = count_clustered_rate(labels, np.zeros_like(bins), 1, entities, weights)
    lows, highs = compute_wilson_interval(rate)
    fractions = totals / totals.sum()
    return {
        "rows": int(overall_rate.row_count[0]),
        "mean_probability": estimate_mean(probabilities, entities, weights, bounds=(0, 1)),
        "observed_rate": estimate_rate(overall_rate, 0),
        "error": _estimate_error(
            fractions * (means - rate.value), fractions * (highs - lows) / (2 * Z_95)
        ),
        "bins": [
            {
                "rows": int(row_count),
                "mean_probability": float(mean),
                "observed_rate": cast(Estimate, make_estimate(value, low, high)),
            }
            for row_count, mean, value, low, high in zip(
                rate.row_count, means, rate.value, lows, highs, strict=True
            )
        ],
    }


def _assign_bins(
    probabilities: np.ndarray, entities: np.ndarray | None, people_count: int
) -> np.ndarray:
    """Return consecutive bin codes. A bin that ties leave with under five people is merged."""
    bin_count = min(max(people_count // SMALL_GROUP_SIZE, 1), MAX_BIN_COUNT)
    levels = np.arange(1, bin_count) / bin_count
    if (sizes := get_cell_sizes(entities)) is None:
        edges = np.unique(np.quantile(probabilities, levels))
    else:
        order = np.argsort(probabilities)
        positions = sizes[order].cumsum().searchsorted(levels * (people_count - 1), "right")
        edges = np.unique(probabilities[order[positions]])
    while True:
        bins = edges.searchsorted(probabilities)
        people_counts = count_entities(bins, entities, len(edges) + 1)
        if people_counts.min() >= MIN_REPORTABLE_GROUP_SIZE:
            return bins
        edges = np.delete(edges, max(int(people_counts.argmin()) - 1, 0))


def _estimate_error(differences: np.ndarray, standard_errors: np.ndarray) -> Estimate | None:
    """Return the sum of the bins' absolute weighted `differences`.

    Noise in any bin increases it, so the lower bound subtracts the most that noise could have
    added: a quantile of a sum of half-normal variables.
    """
    value, total_error = np.abs(differences).sum(), np.linalg.norm(standard_errors)
    noise_mean = np.sqrt(2 / np.pi) * standard_errors.sum()
    max_noise = noise_mean + Z_95 * np.sqrt(1 - 2 / np.pi) * total_error
    return make_estimate(value, max(value - max_noise, 0), min(value + Z_95 * total_error, 1))
