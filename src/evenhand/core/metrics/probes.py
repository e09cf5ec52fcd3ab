"""Leakage: how well a probe predicts the group from a matrix of values."""

from typing import Any, TypedDict, cast

import numpy as np

from evenhand.core.data.entities import take_entities
from evenhand.core.metrics.attributions import compute_group_means
from evenhand.core.metrics.auc import estimate_auc
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.metrics.proxies import find_probed_groups
from evenhand.core.metrics.sampling import sample_rows

MIN_EARLY_STOPPING_ROWS = 1000  # below this, a 10% validation split is too small
MLP_STEP_COUNT = 600
# The most inputs that a probe gets, if they outnumber the rows. The MLP sums many weak signals.
MAX_TREE_INPUTS, MAX_MLP_INPUTS = 500, 10_000


class ProbeScore(TypedDict):
    auc: Estimate
    accuracy: float  # Gurovich et al.'s "Acc a"


class Leakage(ProbeScore):
    """The score of `probe`, which has the highest AUC among `probes`."""

    probe: str
    probes: dict[str, ProbeScore]
    largest_group_share: float
    groups: int
    fit_rows: int
    rows: int


def measure_leakage(
    fit_values: np.ndarray,
    fit_groups: np.ndarray,
    values: np.ndarray,
    groups: np.ndarray,
    *,
    seed: int,
    max_rows: int = 20_000,
    fit_entities: np.ndarray | None = None,
    entities: np.ndarray | None = None,
) -> Leakage | None:
    """Return the held-out scores of two probes, boosted trees and an MLP.

    The probes are fitted on at most `max_rows` standardised rows of `fit_values`, and scored on as
    many of `values`. With more than two groups the AUC is the one-against-rest mean.
    `fit_entities` and `entities` share their person codes; a person in both is only scored.
    Return None if fewer than two groups are large enough.
    """
    from sklearn.preprocessing import StandardScaler

    is_fitted = fit_groups >= 0
    if fit_entities is not None and entities is not None:
        is_fitted &= ~np.isin(fit_entities, entities)
    fit_indices = sample_rows(is_fitted, max_rows, seed)
    test_indices = sample_rows(groups >= 0, max_rows, seed)
    probed_groups = np.intersect1d(
        find_probed_groups(fit_groups[fit_indices], take_entities(fit_entities, fit_indices)),
        find_probed_groups(groups[test_indices], take_entities(entities, test_indices)),
    )
    if len(probed_groups) < 2:
        return None
    fit_indices = fit_indices[np.isin(fit_groups[fit_indices], probed_groups)]
    test_indices = test_indices[np.isin(groups[test_indices], probed_groups)]
    scaler = StandardScaler()
    fit_inputs = scaler.fit_transform(fit_values[fit_indices].astype(np.float32))
    test_inputs = scaler.transform(values[test_indices].astype(np.float32))
    fit_targets = np.searchsorted(probed_groups, fit_groups[fit_indices])
    test_targets = np.searchsorted(probed_groups, groups[test_indices])

    scores: dict[str, ProbeScore] = {}
    probes = {"boosted trees": (_fit_trees, MAX_TREE_INPUTS), "MLP": (_fit_mlp, MAX_MLP_INPUTS)}
    for name, (fit_probe, max_inputs) in probes.items():
        selected = _select_inputs(fit_inputs, fit_targets, max_inputs)
        probe = fit_probe(fit_inputs[:, selected], fit_targets, seed)
        probabilities = probe.predict_proba(test_inputs[:, selected])
        auc = estimate_auc(probabilities, test_targets, take_entities(entities, test_indices))
        scores[name] = {
            "auc": cast(Estimate, auc),  # defined, since both groups have rows
            "accuracy": float(np.mean(probabilities.argmax(axis=1) == test_targets)),
        }
    best_probe = max(scores, key=lambda name: scores[name]["auc"]["value"])
    return {
        **scores[best_probe],
        "probe": best_probe,
        "probes": scores,
        "largest_group_share": float(np.bincount(test_targets).max() / len(test_targets)),
        "groups": len(probed_groups),
        "fit_rows": len(fit_indices),
        "rows": len(test_indices),
    }


def _select_inputs(values: np.ndarray, groups: np.ndarray, max_count: int) -> np.ndarray | slice:
    """Return the indices of the standardised inputs with the largest variance between groups."""
    if values.shape[1] <= max(len(values), max_count):
        return slice(None)
    sizes = np.bincount(groups)
    variances = sizes @ compute_group_means(values, groups, len(sizes)) ** 2
    return np.argsort(-variances, kind="stable")[:max_count]


def _fit_trees(values: np.ndarray, groups: np.ndarray, seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=60,
        learning_rate=0.15,
        l2_regularization=1.0,
        early_stopping=len(groups) >= MIN_EARLY_STOPPING_ROWS,
        n_iter_no_change=5,
        random_state=seed,
    ).fit(values, groups)


def _fit_mlp(values: np.ndarray, groups: np.ndarray, seed: int) -> Any:
    """Train for a fixed number of steps, since early stopping on accuracy misses a weak signal."""
    from sklearn.neural_network import MLPClassifier

    batch_size = min(len(groups), 256)
    mlp = MLPClassifier(
        (64, 32),
        batch_size=batch_size,
        learning_rate_init=0.005,
        alpha=0.01,
        random_state=np.random.RandomState(seed),
    )
    for _ in range(np.clip(MLP_STEP_COUNT * batch_size // len(groups), 5, 50)):
        mlp.partial_fit(values, groups, classes=np.unique(groups))
    return mlp
