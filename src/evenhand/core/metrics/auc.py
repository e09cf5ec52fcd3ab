"""The area under the ROC curve for two or more groups, with DeLong's interval."""

import numpy as np
import pandas as pd

from evenhand.core.data.frequencies import compute_concentrations, select_person_codes
from evenhand.core.metrics.cluster_robust import compute_clustered_half_width
from evenhand.core.metrics.intervals import ERROR_RATE, Z_95, Estimate, make_estimate


def estimate_auc(
    scores: np.ndarray, groups: np.ndarray, entities: np.ndarray | None = None
) -> Estimate | None:
    """Return the mean one-against-rest AUC of `scores` (rows, groups), with DeLong's interval."""
    return build_auc_estimate(*compute_auc(scores, groups), groups, entities)


def compute_auc(scores: np.ndarray, groups: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC of `scores` (rows, groups), and each row's influence on it.

    The mean is over the groups that occur in `groups`. With fewer than two, the AUC is 0.5.
    """
    present = np.unique(groups)
    influences = np.zeros(len(groups))
    if len(present) < 2:
        return 0.5, influences
    compared = present if scores.shape[1] > 2 else [1]
    auc = 0.0
    for group in compared:
        is_member, score = groups == group, scores[:, group]
        member_placements = _compute_fraction_below(score[is_member], score[~is_member])
        other_placements = 1 - _compute_fraction_below(score[~is_member], score[is_member])
        group_auc = member_placements.mean()
        influences[is_member] += (member_placements - group_auc) / len(member_placements)
        influences[~is_member] += (other_placements - group_auc) / len(other_placements)
        auc += group_auc / len(compared)
    return auc, influences / len(compared)


def build_auc_estimate(
    auc: float, influences: np.ndarray, groups: np.ndarray, entities: np.ndarray | None
) -> Estimate | None:
    """Return `auc` with its 95% interval. Influences are summed by person (Obuchowski's method)."""
    if (people := select_person_codes(entities)) is None:
        half_width = Z_95 * np.sqrt(np.sum(influences**2 * compute_concentrations(entities)))
    else:
        half_width = compute_clustered_half_width(influences, groups, people, ERROR_RATE)
    return make_estimate(auc, max(auc - half_width, 0), min(auc + half_width, 1))


def _compute_fraction_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the fraction of `others` below each score. Ties count half."""
    others = np.sort(others)
    below = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return below / (2 * len(others))


def compute_weighted_auc(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return the AUC of `scores` for `labels` of 0 or 1, or NaN if only one label occurs."""
    return _compute_placements(scores, labels, weights)[0]


def estimate_weighted_auc(
    scores: np.ndarray,
    labels: np.ndarray,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Estimate | None:
    """Return `compute_weighted_auc` with DeLong's interval. Each label needs two people."""
    return build_auc_estimate(*compute_auc_influences(scores, labels, weights), labels, entities)


def compute_auc_influences(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Return `compute_weighted_auc`, and each row's influence on it."""
    auc, placements = _compute_placements(scores, labels, weights)
    fractions = (1 if weights is None else weights) / np.bincount(labels, weights)[labels]
    return auc, fractions * (placements - auc)


def _compute_placements(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[float, np.ndarray]:
    """Return the AUC, and the concordant fraction of each row's pairs with the other label."""
    ranks, _ = pd.factorize(scores, sort=True, use_na_sentinel=False)
    cells = 2 * ranks + labels
    counts = np.bincount(cells, weights, 2 * (ranks.max(initial=0) + 1))
    negatives, positives = (part / (part.sum() or np.nan) for part in (counts[::2], counts[1::2]))
    below, above = negatives.cumsum() - negatives / 2, 1 - positives.cumsum() + positives / 2
    auc = np.minimum(np.sum(positives * below), 1)
    return float(auc), np.column_stack([above, below]).ravel()[cells]
