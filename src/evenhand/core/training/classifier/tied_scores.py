"""The selection rate that a classifier attains when its scores are tied at the threshold."""

from dataclasses import replace

import numpy as np

from evenhand.core.models.classifier import RATE_ABSOLUTE_TOLERANCE, FairModel
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset

MAX_SAMPLE_SIZE = 20_000


def correct_tied_rates(model: FairModel, rows: EncodedDataset, seed: int) -> FairModel:
    """Replace the frontier's `selection_rate` by the rate on `rows`, for candidates with ties.

    Each fold scores equal rows differently, so the out-of-fold rate is near the policy's even if
    the delivered model, which gives those rows one decision, cannot attain it.
    """
    if model.policy.selection_rate is None:
        return model
    indices = np.random.default_rng(seed).permutation(len(rows))[:MAX_SAMPLE_SIZE]
    weights = None if rows.dataset.weights is None else rows.dataset.weights[indices]
    all_logits = model.predict_candidate_logits(rows.encoded.take(indices))
    rates = model.frontier["selection_rate"].to_numpy(copy=True)
    for index, (blend, logits) in enumerate(zip(model.blends, all_logits, strict=True)):
        is_selected = logits > blend.logit_threshold
        adjacent_logits = (
            logits.min(where=is_selected, initial=np.inf),
            logits.max(where=~is_selected, initial=-np.inf),
        )
        tie_masks = (np.abs(logits - logit) < 1e-5 for logit in adjacent_logits)
        if any(
            mask.sum() > 1 and np.average(mask, weights=weights) > RATE_ABSOLUTE_TOLERANCE
            for mask in tie_masks
        ):
            rates[index] = np.average(is_selected, weights=weights).round(10)
    return replace(model, frontier=model.frontier.assign(selection_rate=rates))
