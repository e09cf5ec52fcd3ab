"""The last step of training: from edit probabilities to deterministic edits.

Applying each row's most probable edit would overshoot or undershoot the expectation that training
optimised. So each primary column has a score threshold that minimises the objective on
deterministic edits.
"""

import numpy as np
import torch
from torch import Tensor

from evenhand.core.models.mlp import HEAD_PREFIX, EnsembleMlp
from evenhand.core.models.reconstruction.cooccurrence import CooccurrenceIndex
from evenhand.core.models.reconstruction.edit_applier import EditApplier
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.nn.losses import compute_equal_loss
from evenhand.core.nn.network import EnsembleNetwork, predict_in_batches
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.training.reconstruction.drift import Clusterings
from evenhand.core.training.reconstruction.losses import (
    compute_drift_loss,
    compute_excess_drift_loss,
)
from evenhand.core.training.reconstruction.objective import Objective
from evenhand.core.training.reconstruction.ranked_edits import (
    SCORE_TOLERANCE,
    ClusterAssignments,
    RankedEdits,
)

EXCESS_DRIFT_WEIGHT = 0.003  # small, because each excess is counted in many clusterings
# Passes of coordinate descent under `max_drift`: one column's edits can offset another's drift.
PASS_COUNT = 3


def calibrate_thresholds(
    ensemble: EnsembleNetwork,
    member_index: int,
    encoded: EncodedFeatures,
    edits: EditSet,
    cooccurrence_index: CooccurrenceIndex,
    allowed_mask: np.ndarray,
    objective: Objective,
    clusterings: Clusterings | None,
    drift_weight: float,
) -> EditApplier:
    """Return one member of `ensemble` as an `EditApplier`, without the edits that no row uses.

    `allowed_mask` is that of the member's method.
    """
    network, row_count = ensemble.select_members([member_index]), len(encoded)
    scores = predict_in_batches(network, encoded)[0]
    initial_mask = cooccurrence_index.compute_feasible_edits(allowed_mask, encoded)
    compatible_mask = cooccurrence_index.compute_compatible_edits(allowed_mask, edits)
    edit_costs = objective.edit_costs[objective.method_indices[member_index]].numpy()
    attribution_deltas = objective.attribution_deltas.numpy()
    group_weights = objective.group_weights.numpy() / row_count
    frequencies = torch.as_tensor(ensemble.encoder.frequencies)
    clusters = None
    if clusterings is not None:
        rankings = [RankedEdits.from_scores(scores, initial_mask, block) for block in edits.blocks]
        clusters = ClusterAssignments(clusterings, rankings)

    def compute_losses(ranking: RankedEdits, columns: list[int]) -> Tensor:
        """Return, for each threshold, the terms that depend only on one block's `columns`."""
        row_indices, edit_indices = ranking.row_indices, ranking.edit_indices
        first_assignments = edits.assignments.edit.searchsorted(edit_indices)
        assignments = first_assignments[:, None] + np.arange(len(columns))
        importances = objective.importances.numpy()[None].repeat(len(ranking.prefix_lengths), 0)
        importances[:, :, columns] += ranking.compute_prefix_sums(
            group_weights[row_indices, :, None]
            * attribution_deltas[row_indices[:, None], assignments][:, None]
        )
        count_deltas = ranking.compute_count_deltas(
            edits.assignments.bin_index[assignments],
            encoded.index[row_indices[:, None], columns],
            len(frequencies),
        )
        costs = ranking.compute_prefix_sums(edit_costs[row_indices, edit_indices])
        drift_losses = compute_drift_loss(torch.as_tensor(count_deltas / row_count), frequencies)
        return (
            torch.as_tensor(costs / row_count)
            + objective.beta_4[member_index] * compute_equal_loss(torch.as_tensor(importances))
            + drift_weight * drift_losses
        )

    for _ in range(PASS_COUNT if clusters else 1):
        thresholds, is_used = np.zeros(len(edits), np.float32), np.zeros(len(edits), bool)
        feasible_mask = initial_mask.copy()
        for block in edits.blocks:
            ranking = RankedEdits.from_scores(scores, feasible_mask, block)
            losses = compute_losses(ranking, edits.get_block_columns(block))
            if clusters:
                clusters.revert_edits(block)
                drifts = clusters.compute_drifts(ranking)
                losses += EXCESS_DRIFT_WEIGHT * compute_excess_drift_loss(drifts)
            if count := ranking.prefix_lengths[int(losses.argmin())]:
                applied = ranking.edit_indices[:count]
                thresholds[block] = ranking.scores[count - 1] - SCORE_TOLERANCE / 2
                is_used[applied] = True
                feasible_mask[ranking.row_indices[:count]] &= compatible_mask[applied]
                if clusters:
                    clusters.apply_edits(ranking, count)
    used_edits = np.flatnonzero(is_used)
    return EditApplier(
        _export_network(network, thresholds, used_edits),
        edits.take(used_edits),
        cooccurrence_index,
        allowed_mask.take(used_edits, 1),
    )


def _export_network(
    network: EnsembleNetwork, thresholds: np.ndarray, edit_indices: np.ndarray
) -> EnsembleMlp:
    """Return `network` in NumPy, with outputs only for `edit_indices` and thresholds of zero."""
    weights, prefix = network.export_weights(), f"{HEAD_PREFIX}.{len(network.config.head)}"
    weights[f"{prefix}.weight"] = weights[f"{prefix}.weight"].take(edit_indices, -1)
    weights[f"{prefix}.bias"] = (weights[f"{prefix}.bias"] - thresholds).take(edit_indices, -1)
    config = network.config.model_copy(update={"outputs": len(edit_indices)})
    return EnsembleMlp(network.encoder, config, weights)
