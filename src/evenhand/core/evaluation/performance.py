"""The predictive performance of decisions and scores: accuracy, cost, AUC and calibration.

`labels` are class indices, or -1 where missing. A figure over fewer than five people is None.
"""

import numpy as np
from scipy.special import expit

from evenhand.core.columns.arrays import RowSelector
from evenhand.core.data.entities import take_entities
from evenhand.core.evaluation.results import AccuracyEvaluation
from evenhand.core.metrics.auc import estimate_weighted_auc
from evenhand.core.metrics.calibration import Calibration, measure_calibration
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, GroupCounts, count_people
from evenhand.core.metrics.intervals import Estimate, estimate_mean, estimate_rate
from evenhand.core.models.policy import DecisionPolicy

MAX_LOG_LOSS = -np.log(1e-7)


def measure_accuracy(
    decisions: np.ndarray, labels: np.ndarray, logits: np.ndarray | None, group_counts: GroupCounts
) -> AccuracyEvaluation:
    """Return accuracy, and the log-loss if there are `logits`."""
    is_labelled = group_counts.mask_total_labels(labels) >= 0
    log_loss = None
    if logits is not None:
        losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
        log_loss = estimate_row_mean(np.minimum(losses, MAX_LOG_LOSS), is_labelled, group_counts)
    return {
        "accuracy": estimate_fraction(decisions == labels, is_labelled, group_counts),
        "log_loss": log_loss,
    }


def estimate_accuracy_change(
    before: np.ndarray,
    after: np.ndarray,
    labels: np.ndarray,
    row_mask: np.ndarray,
    group_counts: GroupCounts,
) -> Estimate | None:
    """Return the accuracy of the decisions `after` less that of `before`, over `row_mask`."""
    changes = (after == labels).astype(float) - (before == labels)
    return estimate_row_mean(changes, row_mask, group_counts)


def compare_with_majority(
    decisions: np.ndarray, labels: np.ndarray, group_counts: GroupCounts
) -> dict[str, Estimate | bool | None]:
    """Return the accuracy of predicting the most frequent label, and whether `decisions` beat it.

    That rule is the reference because it has no gap between any groups.
    """
    bins, weights = labels.astype(np.intp) + 1, group_counts.weights
    totals = np.bincount(bins, weights, 2)[1:]
    correct = np.bincount(np.where(decisions == labels, bins, 0), weights, 2)[1:].sum()
    accuracy = estimate_fraction(labels == totals.argmax(), labels >= 0, group_counts)
    return {
        "majority_accuracy": accuracy,
        "beats_majority": bool(correct > totals.max()) if accuracy else None,
    }


def estimate_expected_cost(
    decisions: np.ndarray, labels: np.ndarray, policy: DecisionPolicy, group_counts: GroupCounts
) -> Estimate | None:
    """Return the mean cost per labelled row, at `policy.costs`."""
    labels = group_counts.mask_total_labels(labels, by_label=policy.costs[0] != policy.costs[1])
    costs = policy.compute_row_costs(decisions, labels.clip(0))
    return estimate_row_mean(costs, labels >= 0, group_counts, bounds=(0, max(policy.costs)))


def estimate_label_auc(
    logits: np.ndarray, labels: np.ndarray, rows: RowSelector, group_counts: GroupCounts
) -> Estimate | None:
    """Return the AUC on the labelled `rows`, which needs five people with each label."""
    labels, entities = labels[rows], take_entities(group_counts.entities, rows)
    if min(count_people(labels == label, entities) for label in (0, 1)) < MIN_REPORTABLE_GROUP_SIZE:
        return None
    return estimate_weighted_auc(logits[rows], labels, entities, group_counts.take_weights(rows))


def measure_logit_calibration(
    logits: np.ndarray, labels: np.ndarray, rows: RowSelector, group_counts: GroupCounts
) -> Calibration | None:
    """Return the calibration of `logits` on the labelled `rows`."""
    entities, weights = take_entities(group_counts.entities, rows), group_counts.take_weights(rows)
    return measure_calibration(expit(logits[rows].astype(float)), labels[rows], entities, weights)


def estimate_row_mean(
    values: np.ndarray,
    row_mask: np.ndarray,
    group_counts: GroupCounts,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate | None:
    """Return the mean of `values` over `row_mask`, with its interval clipped to `bounds`."""
    entities, weights = group_counts.entities, group_counts.take_weights(row_mask)
    if count_people(row_mask, entities) < MIN_REPORTABLE_GROUP_SIZE:
        return None
    return estimate_mean(values[row_mask], take_entities(entities, row_mask), weights, bounds)


def estimate_fraction(
    outcomes: np.ndarray, row_mask: np.ndarray, group_counts: GroupCounts
) -> Estimate | None:
    """Return the fraction of true `outcomes` in `row_mask`."""
    if count_people(row_mask, group_counts.entities) < MIN_REPORTABLE_GROUP_SIZE:
        return None
    return estimate_rate(group_counts.count_rate(outcomes, np.where(row_mask, 0, -1), 1), 0)
