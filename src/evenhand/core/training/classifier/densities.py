"""P(g | x) / P(g), without the parts that do not predict the groups out of fold."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from evenhand.core.training.classifier.estimation import Estimates
from evenhand.core.training.classifier.rate_constraints import RateConstraint


def fit_densities(
    constraint: RateConstraint, estimates: Estimates, labels: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Regress the true groups on step I's estimates.

    The result maps step I's logits (members, rows, outputs) to densities (members, rows, groups).

    Only the canonical directions whose correlation exceeds that of noise are kept. Two groups that
    the features cannot tell apart so get equal densities, and no multiplier can amplify the noise
    between them.
    """
    label, group_count = constraint.conditioning_label, len(constraint.totals)
    outputs = estimates.group_outputs[constraint.constraint.grouping, label]
    held_out, task = estimates.folds.select_out_of_fold(estimates.logits), estimates.task
    row_mask = slice(None) if label is None else labels == label
    predicted = expit(held_out[row_mask, outputs]).astype(float)
    indicators = constraint.codes[row_mask, None] == np.arange(group_count)
    observed = indicators / indicators.mean(0).clip(min=1e-9)

    means, row_count = predicted.mean(0), len(predicted)
    predicted, observed = predicted - means, observed - observed.mean(0)
    whitening = _compute_whitening(predicted)
    covariance = whitening.T @ (predicted.T @ observed) / row_count
    directions, correlations, _ = np.linalg.svd(
        covariance @ _compute_whitening(observed), full_matrices=False
    )
    # The largest singular value of a G by G matrix of noise is about twice the root of G.
    noise_level = (1 + 2 * np.sqrt(group_count - 1)) / np.sqrt(row_count)
    kept = directions[:, correlations > noise_level]
    coefficients = (whitening @ kept @ kept.T @ covariance).astype(np.float32)

    def compute_densities(logits: np.ndarray) -> np.ndarray:
        densities = 1 + (expit(logits[..., outputs]) - means.astype(np.float32)) @ coefficients
        if task.output_shape and label is not None:
            # A row counts in the rate of one class by its probability of being in that class.
            scale = np.float32(np.sqrt(len(labels) / row_count))
            densities *= scale * task.apply_link(logits[..., : task.output_count])[..., [label]]
        return densities

    return compute_densities


def _compute_whitening(centred: np.ndarray) -> np.ndarray:
    """Return the matrix that maps `centred` (rows, columns) to uncorrelated unit variables."""
    scales = 1 / (centred.std(0) + 1e-9)
    variances, vectors = np.linalg.eigh(
        centred.T @ centred * np.outer(scales, scales) / len(centred)
    )
    is_kept = variances > 1e-3
    return scales[:, None] * vectors[:, is_kept] / np.sqrt(variances[is_kept])
