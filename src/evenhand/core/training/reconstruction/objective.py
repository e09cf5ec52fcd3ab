"""Eq. 8 and 9 as an expectation over the decoder's edit probabilities.

Every edit assigns a valid value, so its cost and its effect on the attributions are precomputed,
and training never sees a mixture of categories that a table could not contain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.nn.layers import Inputs
from evenhand.core.nn.losses import compute_equal_loss
from evenhand.core.parameters.reconstruction import METHODS, Method, ReconstructionParameters, Rule
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.reconstruction.expected_gradients import ExpectedGradients
from evenhand.core.training.reconstruction.losses import (
    compute_autoencoder_loss,
    compute_feature_specific_loss,
    compute_prediction_loss,
    compute_regularisation_loss,
)
from evenhand.core.training.reconstruction.rules import compute_category_ranks
from evenhand.core.training.supervised import normalise_weights

CURRENT_GRADIENT_WEIGHT = 0.07  # damps the oscillation that a lagging average would cause


class Objective(NamedTuple):
    """The terms that depend only on the edits. L_Proto depends on the latent vectors instead."""

    edit_costs: Tensor  # (methods, rows, edits) the increase in β1 L_AE + β3 L_DS + β5 L_Pred
    attribution_deltas: Tensor  # (rows, assignments) the increase in the absolute attribution
    group_weights: Tensor  # (rows, groups) the inverse frequency of the row's group, else zero
    importances: Tensor  # (groups, columns) FI before any edit
    assignment_to_edit: Tensor  # (assignments,)
    assignment_to_bin: Tensor  # (assignments,)
    assignment_to_column: Tensor  # (assignments, columns) one-hot
    column_mask: Tensor  # (edits, columns) one where the edit assigns the column
    method_indices: Tensor  # (members,)
    beta_4: Tensor  # (members,)

    def to(self, device: str) -> "Objective":
        return Objective(*(tensor.to(device) for tensor in self))

    def compute_expectations(
        self, probabilities: Tensor, row_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the expected cost per row (members,) and FI (members, groups, columns).

        `probabilities` is (members, edits, rows). FI is that of all rows plus the batch's change,
        which has far lower variance than the batch's own FI and is defined for absent groups.
        """
        costs = select_batch(self.edit_costs, row_indices).index_select(0, self.method_indices)
        weights = self.group_weights.index_select(0, row_indices) / len(row_indices)
        deltas = probabilities.index_select(1, self.assignment_to_edit) * select_batch(
            self.attribution_deltas, row_indices
        )
        importances = self.importances + (deltas @ weights).mT @ self.assignment_to_column
        return (probabilities * costs).sum((1, 2)) / len(row_indices), importances

    def compute_frequency_deltas(
        self, probabilities: Tensor, bin_indices: Tensor, bin_count: int
    ) -> Tensor:
        """Return the (members, bins) expected change in the fraction of rows in each bin."""
        member_count = len(probabilities)
        inflow = probabilities.sum(2).index_select(1, self.assignment_to_edit)
        overwritten = (self.column_mask.T.expand(member_count, -1, -1) @ probabilities).flatten(1)
        outflow = overwritten.new_zeros(member_count, bin_count).scatter_add(
            1, bin_indices.T.flatten().long().expand(member_count, -1), overwritten
        )
        return (-outflow).index_add(1, self.assignment_to_bin, inflow) / len(bin_indices)


def select_batch(values: Tensor, row_indices: Tensor) -> Tensor:
    """Return (..., edits, batch) from (..., rows, edits), in the memory layout of the logits."""
    return values.index_select(-2, row_indices).mT.contiguous()


class GradientAveragedEqualLoss:
    """L_Equal, with a gradient that is mostly its exponential moving average.

    Near equality the gradient of L_avg changes sign between batches, and that noise would dominate
    the other terms.
    """

    def __init__(self, objective: Objective, decay: float) -> None:
        self.decay = decay
        self.mean_gradient = objective.importances.new_zeros(
            len(objective.method_indices), *objective.importances.shape
        )

    def __call__(self, importances: Tensor) -> Tensor:
        detached = importances.detach().requires_grad_()
        losses = compute_equal_loss(detached)
        (current,) = torch.autograd.grad(losses.sum(), detached)
        self.mean_gradient.lerp_(current, 1 - self.decay)
        gradient = self.mean_gradient.lerp(current, CURRENT_GRADIENT_WEIGHT)
        return losses.detach() + (gradient * (importances - importances.detach())).sum((1, 2))


def build_objective(
    data: EncodedDataset,
    gradients: ExpectedGradients,
    importances: np.ndarray,
    groups: np.ndarray,
    edits: EditSet,
    rules: Sequence[Rule],
    members: Sequence[tuple[Method, float]],
    parameters: ReconstructionParameters,
) -> Objective:
    """Return the objective on `data` for `members`, each a pair of a method and a β4."""
    assignments, encoder = edits.assignments, gradients.model.encoder
    columns = torch.as_tensor(assignments.column)
    assignment_to_edit = torch.as_tensor(assignments.edit)

    prediction_costs, attribution_deltas = compute_edit_effects(data, gradients, edits, parameters)
    weights = torch.as_tensor(normalise_weights(data.dataset))[:, None]

    inputs, assignment_to_bin = (
        Inputs.from_encoded(data.encoded),
        torch.as_tensor(assignments.bin_index),
    )
    bin_changed = inputs.bin_indices.index_select(1, columns) != assignment_to_bin.int()
    bounds = {j: encoder.columns[j].bounds for j in np.unique(assignments.column)}
    low, high = torch.tensor([bounds[j] for j in assignments.column], dtype=torch.float32).T
    values = inputs.values.index_select(1, columns).clamp_(low, high)
    value_delta = torch.tensor(assignments.encoded_value).float() - values
    autoencoder_costs = compute_autoencoder_loss(bin_changed.float(), value_delta)

    edit_costs = []
    for method in METHODS:
        if method == "baseline":
            deviations = compute_deviations(encoder, data, edits, [Rule()] * len(rules))
            costs = compute_regularisation_loss(deviations)
        else:
            up, down = torch.tensor([(rule.up, rule.down) for rule in rules])[columns].T
            deviations = compute_deviations(encoder, data, edits, rules)
            costs = compute_feature_specific_loss(deviations, up, down)
        costs = parameters.beta_1 * autoencoder_costs + parameters.beta_3 * costs
        costs = (parameters.beta_5 * prediction_costs).index_add_(1, assignment_to_edit, costs)
        edit_costs.append(costs.mul_(weights))

    membership = weights * torch.as_tensor(groups[:, None] == np.arange(len(importances)))
    return Objective(
        edit_costs=torch.stack(edit_costs),
        attribution_deltas=attribution_deltas,
        group_weights=membership / membership.mean(0),
        importances=torch.tensor(importances).float(),
        assignment_to_edit=assignment_to_edit,
        assignment_to_bin=assignment_to_bin,
        assignment_to_column=(columns[:, None] == torch.arange(len(rules))).float(),
        column_mask=torch.as_tensor(edits.compute_column_mask(len(rules))).float(),
        method_indices=torch.tensor([METHODS.index(method) for method, _ in members]),
        beta_4=torch.tensor([float(beta_4) for _, beta_4 in members]),
    )


def compute_edit_effects(
    data: EncodedDataset,
    gradients: ExpectedGradients,
    edits: EditSet,
    parameters: ReconstructionParameters,
) -> tuple[Tensor, Tensor]:
    """Return the increases in L_Pred (rows, edits) and in |attribution| (rows, assignments)."""
    rule, logits = gradients.model.decision_rule, gradients.logits[:, None]
    task = rule.task
    labels = torch.as_tensor(task.encode_labels(np.asarray(data.dataset.labels))).view_as(logits)
    targets = torch.as_tensor(task.apply_link(logits.numpy())).lerp(labels, parameters.label_weight)
    costs = -compute_prediction_loss(task, logits, targets).repeat(1, len(edits))
    deltas = torch.empty(len(data), len(edits.assignments.edit))
    for rows, edited_logits, batch_deltas in gradients.iterate_edit_effects(edits):
        batch_costs = compute_prediction_loss(task, edited_logits, targets[rows])
        if task.name != "regression":
            is_reversed = rule.decide(edited_logits.numpy()) != rule.decide(logits[rows].numpy())
            batch_costs += parameters.reversal_cost * torch.as_tensor(is_reversed).view_as(
                batch_costs
            )
        costs[rows] += batch_costs
        deltas[rows] = batch_deltas
    return costs, deltas


def compute_deviations(
    encoder: Encoder, data: EncodedDataset, edits: EditSet, rules: Sequence[Rule]
) -> Tensor:
    """Return d of Eq. 6, (rows, assignments), in standard deviations of the column.

    Ordered categories are compared by rank. Unordered categories are one unit apart.
    """
    assignments = edits.assignments
    deviations = np.zeros((len(assignments.edit), len(data)), np.float32)
    for j in np.unique(assignments.column):
        column, indices = encoder.columns[j], np.flatnonzero(assignments.column == j)
        bins, offset = data.encoded.index[:, j], encoder.offsets[j]
        if isinstance(column, CategoricalEncoder):
            ranks = compute_category_ranks(column, rules[j])
            if ranks is None:
                deviations[indices] = assignments.bin_index[indices, None] != bins
                continue
            ranks = np.r_[ranks, np.nan, np.nan]
            old, new = ranks[bins - offset], ranks[assignments.bin_index[indices] - offset]
        else:
            old = np.asarray(data.dataset.features.columns[column.name])
            new = assignments.raw_value[indices].astype(float)
        deviations[indices] = np.nan_to_num((new[:, None] - old) / (np.nanstd(old) or 1.0))
    return torch.as_tensor(deviations.T.copy())
