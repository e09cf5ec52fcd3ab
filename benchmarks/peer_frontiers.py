"""The peers' half of `frontiers`, with Evenhand's rows, margin and seeds.

As a job it only fills the cache.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.cache import call_cached
from benchmarks.studies import CLASSIFIER_SEEDS, Study, prepare_study, run_over_seeds
from evenhand.core.constraints import build_constraints
from evenhand.core.data.dataset import Dataset
from evenhand.core.parameters.targets import Targets
from evenhand.core.training.classifier.rate_constraints import Margin, build_rate_constraints

# A table's title, a metric and its limits. The slowest come first, to keep all cores in use.
CASES = [
    ("Adult, sex by race", "parity_gap", (0.08,)),
    ("Adult", "parity_gap", (0.02, 0.05)),
    ("Dutch", "parity_gap", (0.02, 0.05)),
    ("Dutch", "opportunity_gap", (0.02,)),
    ("Bank", "parity_gap", (0.05,)),
    ("COMPAS", "parity_gap", (0.05,)),
]
# The bounds that trace OxonFair's frontier, as fractions of the limit.
OXONFAIR_FRACTIONS = np.linspace(0.05, 2, 40)


def compute_pair_limits(
    dataset: Dataset, decisions: np.ndarray, metric: str, limit: float
) -> np.ndarray:
    """Return (groups, groups): `limit` less Evenhand's default margin at these `decisions`."""
    targets = Targets(**{f"max_{metric}": limit})
    (constraint,) = build_rate_constraints(
        build_constraints(targets, dataset.metadata.sensitive), dataset
    )
    constraint = replace(constraint, pair_mask=np.ones_like(constraint.pair_mask))
    rates = constraint.compute_rates(decisions.astype(float), np.array([0.5]))
    with_margin, without_margin = (
        constraint.compute_violations(rates, margin)[0]
        for margin in (Margin(targets.margin), Margin())
    )
    return (limit * (1 - with_margin + without_margin)).round(9)


def predict_peers(
    study: Study, metric: str, limits: Sequence[float]
) -> list[dict[str, np.ndarray]]:
    """Return, for each limit, each peer's test decisions (settings, rows). Row 0 is delivered."""
    non_test, seed = study.non_test, study.parameters.seed
    table = Dataset.concat([non_test, study.test.dataset]).features.to_frame()
    features, test = table[: len(non_test)], table[len(non_test) :]
    unconstrained = call_cached(peers.predict_boosted_trees, features, non_test.labels, test, seed)
    non_test_decisions, test_decisions = np.split(unconstrained, [len(non_test)])
    task = features, non_test.labels, non_test.groups, metric
    results, oxonfair_limits = [], []
    for limit in limits:
        pair_limits = compute_pair_limits(non_test, non_test_decisions, metric, limit)
        reduction = call_cached(
            peers.predict_exponentiated_gradient, *task, pair_limits, test, seed
        )
        results.append({"Boosted trees": test_decisions[None], "Fairlearn": reduction[None]})
        oxonfair_limits += [pair_limits[0, 1], *(limit * OXONFAIR_FRACTIONS)]
    # OxonFair's search is exponential in the groups.
    if non_test.groups.max() == 1:
        frontiers = call_cached(
            peers.predict_oxonfair_frontier, *task, np.array(oxonfair_limits), test, seed
        )
        for result, frontier in zip(results, np.split(frontiers, len(limits)), strict=True):
            result["OxonFair"] = frontier
    return results


def fill_cache(title: str, metric: str, limits: Sequence[float], seed: int) -> None:
    predict_peers(prepare_study(title, seed), metric, limits)


def make_tables() -> dict[str, pd.DataFrame]:
    run_over_seeds(fill_cache, CASES, CLASSIFIER_SEEDS)
    return {}
