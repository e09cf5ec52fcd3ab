"""The `max_prediction_change` limit. It is not in the paper.

L_Equal grows with the size of the gap, so a β4 that suits one table rewrites f's predictions in
another. The limit is measured on the joint effect of a row's edits, which L_Pred does not see.
"""

from collections.abc import Callable

import numpy as np
import torch

from evenhand.core.models.reconstruction.edit_applier import EditApplier
from evenhand.core.training.reconstruction.expected_gradients import ExpectedGradients
from evenhand.core.utils.threads import make_chunks

MIN_EXPONENT, BISECTION_STEP_COUNT = -12.0, 6  # of the search over powers of two
MAX_BATCH_VECTORS = 65_536


def limit_prediction_change(
    calibrate: Callable[[float], EditApplier],
    gradients: ExpectedGradients,
    weights: np.ndarray | None,
    max_change: float | None,
) -> tuple[EditApplier, float]:
    """Return `calibrate(factor)` and about the largest `factor` of β4 within the limit, up to 1."""
    applier = calibrate(1.0)
    if max_change is None or measure_prediction_change(applier, gradients, weights) <= max_change:
        return applier, 1.0
    low, high, best = MIN_EXPONENT, 0.0, None
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        applier = calibrate(2**middle)
        if measure_prediction_change(applier, gradients, weights) <= max_change:
            low, best = middle, applier
        else:
            high = middle
    return best or calibrate(0.0), 2**low


@torch.no_grad()
def measure_prediction_change(
    applier: EditApplier, gradients: ExpectedGradients, weights: np.ndarray | None
) -> float:
    """Return the fraction of reversed decisions, or a number's relative mean squared change."""
    model, edited = gradients.model, applier.reconstruct_encoded(gradients.encoded)
    is_edited = (edited.index != gradients.encoded.index).any(1)
    edited, before = edited.take(is_edited), gradients.logits.numpy()
    if not len(edited):
        return 0.0
    batches = make_chunks(len(edited), max(MAX_BATCH_VECTORS // edited.index.shape[1], 1))
    after = before.copy()
    after[is_edited] = torch.cat(
        [model.forward(model.pool(model.embed_columns(edited.take(rows)))) for rows in batches]
    ).numpy()
    rule = model.decision_rule
    if rule.task.name == "regression":
        changes = np.square(after - before) / (before.var() or 1)
    else:
        changes = rule.decide(after) != rule.decide(before)
    return float(np.average(changes.ravel(), weights=weights))
