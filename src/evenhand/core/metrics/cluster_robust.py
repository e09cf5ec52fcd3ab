"""Cluster-robust sampling error, for weighted rows and for people with several rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenhand.core.data.entities import take_entities
from evenhand.core.data.frequencies import (
    compute_concentrations,
    get_cell_sizes,
    is_weighted,
    select_person_codes,
)
from evenhand.core.metrics.rates import GroupRate, count_rate

# The number of clusters added to each group with all rows true, and again with all rows false.
PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class ClusteredRate(GroupRate):
    """A rate whose variance is `design_effect` (..., groups) times that of independent rows."""

    design_effect: np.ndarray

    def take(self, groups: np.ndarray) -> "ClusteredRate":
        return ClusteredRate(
            self.positive_count[..., groups],
            self.row_count[groups],
            self.design_effect[..., groups],
        )


def count_clustered_rate(
    outcomes: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    entities: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> GroupRate:
    """Count the true `outcomes` (rows,) of each group, with its design effect. Group -1 is ignored.

    The design effect is the cluster-robust variance over the binomial variance. Both include
    `PSEUDOCOUNT`, so with few people or few events it tends to the value for identical rows
    (Kish's), which it equals at a rate of 0 or 1. It is at least Kish's value for `weights` alone,
    which is 1 without them. Weights are scaled to a mean of 1 in each group.
    """
    rate = count_rate(outcomes, groups, group_count, get_cell_sizes(entities))
    people = select_person_codes(entities)
    if people is None and not is_weighted(entities, weights):
        return rate
    is_counted = groups >= 0
    concentrations = compute_concentrations(take_entities(entities, is_counted))
    groups, outcomes = groups[is_counted].astype(np.intp), outcomes[is_counted]
    row_weights = np.ones(len(groups))
    if weights is not None:
        totals = np.bincount(groups, weights[is_counted], group_count)
        positives = np.bincount(groups, weights[is_counted] * outcomes, group_count)
        # Dividing first keeps a rate of 1 exact.
        rate = GroupRate(positives / np.where(totals, totals, 1) * rate.row_count, rate.row_count)
        row_weights = weights[is_counted] / totals[groups] * rate.row_count[groups]
    pairs = np.arange(len(groups))
    if people is not None:
        pairs = encode_pairs(groups, people[is_counted])
    positives, sizes = np.bincount(pairs, row_weights * outcomes), np.bincount(pairs, row_weights)
    person_groups = np.empty(len(sizes), np.intp)
    person_groups[pairs] = groups
    squared_sizes = np.bincount(person_groups, sizes**2 * concentrations, group_count)
    prior_size = (squared_sizes / rate.row_count.clip(1)).clip(1)
    row_count = rate.row_count + 2 * PSEUDOCOUNT * prior_size
    mean = (rate.positive_count + PSEUDOCOUNT * prior_size) / row_count
    squares = np.bincount(
        person_groups, (positives - mean[person_groups] * sizes) ** 2 * concentrations, group_count
    )
    prior_squares = PSEUDOCOUNT * prior_size**2 * (mean**2 + (1 - mean) ** 2)
    design_effect = (squares + prior_squares) / (row_count * mean * (1 - mean))
    squared_weights = np.bincount(groups, row_weights**2 * concentrations, group_count)
    kish_effect = squared_weights / rate.row_count.clip(1)
    return ClusteredRate(
        rate.positive_count, rate.row_count, design_effect.clip(kish_effect.clip(1))
    )


def compute_clustered_half_width(
    influences: np.ndarray, strata: np.ndarray, entities: np.ndarray, error_rate: float
) -> float:
    """Return the half-width of the interval of a statistic whose error is `influences.sum()`.

    `influences` (rows,) are centred within each of `strata`, which each need two people. They are
    summed by person with the CR2 leverage correction. The critical value is Student's t, on the
    effective number of people in the smallest stratum.
    """
    from scipy.special import stdtrit

    person_codes = pd.factorize(entities)[0]
    stratum_sizes = np.bincount(strata)
    pairs = encode_pairs(strata, person_codes)
    leverages = np.bincount(pairs)[pairs] / stratum_sizes[strata]
    totals = np.bincount(person_codes, influences / np.sqrt(1 - leverages))
    effective_people = 1 / np.max(np.bincount(strata, leverages) / stratum_sizes.clip(1))
    critical_value = stdtrit(max(effective_people - 1, 1), 1 - error_rate / 2)
    return float(critical_value * np.sqrt(np.sum(totals**2)))


def encode_pairs(groups: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Return consecutive codes for the distinct (group, person) pairs."""
    return pd.factorize(entities.astype(np.int64) * (int(groups.max(initial=0)) + 1) + groups)[0]
