"""Step I: cross-fitted estimates of the label's and the groups' probabilities.

One network with a shared trunk predicts both (F_a and M_a, plus a label output). Each member
excludes one fold from its loss, so a single training loop gives out-of-fold logits for every row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from evenhand.core.constraints import Grouping
from evenhand.core.models.additive import AdditiveBasis
from evenhand.core.models.mlp import EnsembleMlp, combine_outputs
from evenhand.core.nn.cuda_graphs import LearningRateFactor, capture_cuda_graph
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.losses import compute_label_losses
from evenhand.core.nn.network import EnsembleNetwork, predict_in_batches
from evenhand.core.nn.optimisation import Optimiser, Schedule, spawn_seeds
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.tasks import BinaryTask, Task
from evenhand.core.training.auxiliary import make_network_config, make_schedule
from evenhand.core.training.classifier.folds import Folds
from evenhand.core.training.classifier.linear import (
    AdditiveFit,
    fit_additive,
    fit_basis,
    make_additive_mask,
)
from evenhand.core.training.classifier.rate_constraints import RateConstraint

GROUP_LOSS_WEIGHT = 0.5
# With group outputs, the last checkpoint within this fraction of the best loss is kept: the solver
# gains more from weak interactions than it loses to a member's noise, which the mean averages out.
LOSS_TOLERANCE = 0.015
OVERFIT_TOLERANCE = 0.02  # Training stops once the loss exceeds that by this much more.
# The precision of a normal prior on the embeddings, which keeps rare bins from fitting noise. The
# binary task has none: there it lost more on rare, decisive values than it gained.
EMBEDDING_PRECISION = 5.0
# With that prior, a longer schedule learns as much in half the steps, of twice the rows.
LONG_STEP_COUNT = 1000
MAX_INTERCEPT = 9.0
MAX_CHECKPOINT_ROWS = 6000
MAX_ADDITIVE_ROWS = 40_000
# With fewer rows than this for each bin, the embeddings overfit as on a small table.
MIN_ROWS_PER_BIN = 20
# The key of a block of group outputs: its grouping, and the label that it is conditioned on.
OutputKey = tuple[Grouping, int | None]


@dataclass(frozen=True, eq=False)
class Estimates:
    """What step I learned. The label's outputs come first; `group_outputs` locates the groups.

    Given an existing model's scores, the network's label outputs approximate them, and `logits`
    holds the scores themselves. "..." below is `Task.output_shape`.
    """

    network: EnsembleMlp
    additive: AdditiveFit
    bin_mask: np.ndarray  # (bins,) False where the network's embedding must stay zero
    directions: np.ndarray  # (columns,) the required sign of each column's effect, or 0
    folds: Folds
    logits: np.ndarray  # (members, rows, outputs)
    additive_logits: np.ndarray  # (members, rows, ...): the additive term's part of the label's
    group_outputs: dict[OutputKey, slice]
    task: Task

    @property
    def basis(self) -> AdditiveBasis:
        return self.additive.basis

    @property
    def coefficients(self) -> np.ndarray:
        """(members, coefficients, ...) of the label's additive term"""
        return _select_label_outputs(self.additive.coefficients, self.task)

    @cached_property
    def label_logits(self) -> np.ndarray:
        """(members, rows, ...)"""
        return _select_label_outputs(self.logits, self.task)

    def copy_label_outputs(self, factors: tuple[float, float]) -> EnsembleMlp:
        """Return the network with two copies of the label's outputs, each times its factor."""
        selection = np.eye(self.network.config.outputs, self.task.output_count)
        return combine_outputs(self.network, np.hstack([f * selection for f in factors]))


def fit_estimates(
    encoder: Encoder,
    rows: EncodedDataset,
    folds: Folds,
    constraints: Sequence[RateConstraint],
    directions: np.ndarray,
    parameters: DisentanglementParameters,
    seed: int,
    device: str,
    task: Task,
) -> Estimates:
    """Train step I on `rows`, with an output for each group that `constraints` compare."""
    member_count, train_masks = folds.count, folds.train_masks
    batch_seed, *member_seeds = spawn_seeds(seed, 1 + member_count)
    targets, weights, group_outputs = _build_targets(rows, constraints, task)
    label_count = task.output_count

    is_small = len(rows) < max(parameters.small_table, MIN_ROWS_PER_BIN * encoder.offsets[-1])
    is_free = directions == 0
    basis = fit_basis(encoder, rows.take_one_row_per_person(), is_small | ~is_free)
    # The network sees no monotone column, and on a small table no interval: they saw the labels.
    bin_mask = is_free[encoder.bin_to_column] & (
        make_additive_mask(encoder, directions) | (not is_small)
    )
    if has_additive := is_small or not is_free.all():
        sample = np.arange(0, len(rows), len(rows) // MAX_ADDITIVE_ROWS + 1)
        additive = fit_additive(
            basis,
            rows.take(sample),
            targets[sample],
            weights[sample],
            train_masks[:, sample],
            directions,
            task,
        )
    else:
        means = np.average(targets, 0, weights + 1e-9)
        intercepts = np.r_[
            task.invert_link(means[:label_count]), BinaryTask().invert_link(means[label_count:])
        ].clip(-MAX_INTERCEPT, MAX_INTERCEPT)
        coefficients = np.zeros((member_count, encoder.offsets[-1], len(means)))
        additive = AdditiveFit(basis, coefficients, np.tile(intercepts, (member_count, 1)))
    offsets = folds.predict(additive.predict)

    config = make_network_config(parameters, targets.shape[1])
    rng = EnsembleRng(member_seeds, batch_seed, device)
    network = EnsembleNetwork(
        encoder, config.model_copy(update={"standardise": False}), rng, parameters.dropout
    )
    last_weight, last_bias = network.head.layers[-1].parameters()
    last_weight.data.mul_(0 if has_additive else 1)
    last_bias.data.copy_(torch.tensor(additive.intercepts)[:, None])
    weights[:, label_count:] *= GROUP_LOSS_WEIGHT
    trainer = _Trainer(network.to(device), rows, targets, weights, train_masks, offsets, task)
    trainer.train(parameters, bin_mask, is_free, has_additive, batch_seed)

    frozen = network.select_members()
    logits = folds.predict(partial(predict_in_batches, frozen)) + offsets
    if rows.dataset.scores is not None:
        logits[..., :label_count] = task.encode_scores(rows.dataset.scores).reshape(len(rows), -1)
    return Estimates(
        frozen.to_model(np.full(member_count, 1 / member_count)),
        additive,
        bin_mask,
        directions,
        folds,
        logits,
        _select_label_outputs(offsets, task),
        group_outputs,
        task,
    )


def _select_label_outputs(array: np.ndarray, task: Task) -> np.ndarray:
    """Return the label's part of `array` (..., outputs), as (..., *task.output_shape)."""
    return array[..., : task.output_count].reshape(*array.shape[:-1], *task.output_shape)


class EmbeddingMask:
    """Keeps the first layer's weights at zero for the bins and columns that it must not use."""

    def __init__(
        self, network: EnsembleNetwork, bin_mask: np.ndarray, column_mask: np.ndarray
    ) -> None:
        layer = network.body.columns
        self.masks = [
            (weight, torch.tensor(mask[:, None, None]).to(weight))
            for weight, mask in (
                (layer.embeddings, bin_mask),
                (layer.numeric_weights, column_mask),
            )
            if not mask.all()
        ]
        self.apply()

    def apply(self) -> None:
        for weight, mask in self.masks:
            weight.data.mul_(mask)


def _build_targets(
    rows: EncodedDataset, constraints: Sequence[RateConstraint], task: Task
) -> tuple[np.ndarray, np.ndarray, dict[OutputKey, slice]]:
    """Return the (rows, outputs) targets and loss weights, and the location of each grouping."""
    labels = np.asarray(rows.dataset.labels)
    scores = rows.dataset.scores
    means = (
        task.encode_labels(labels)
        if scores is None
        else task.apply_link(task.encode_scores(scores))
    )
    targets = list(means.reshape(len(rows), -1).T)
    masks = [np.ones(len(rows), bool)] * len(targets)
    group_outputs: dict[OutputKey, slice] = {}
    for rate_constraint in constraints:
        label, group_count = rate_constraint.conditioning_label, len(rate_constraint.totals)
        if (key := (rate_constraint.constraint.grouping, label)) not in group_outputs:
            group_outputs[key] = slice(len(targets), len(targets) + group_count)
            targets += [rate_constraint.codes == group for group in range(group_count)]
            masks += [masks[0] if label is None else labels == label] * group_count
    weights = np.stack(masks, 1, dtype=np.float32)
    if rows.dataset.weights is not None:
        weights *= (rows.dataset.weights / rows.dataset.weights.mean())[:, None]
    return np.stack(targets, 1, dtype=np.float32), weights, group_outputs


def _make_schedule(
    parameters: DisentanglementParameters,
    row_count: int,
    task: Task,
    group_output_count: int,
    has_offsets: bool,
) -> Schedule:
    if group_output_count > 2:  # Small groups are learned slowly.
        parameters = parameters.replace(epochs=2 * parameters.epochs)
    schedule = make_schedule(parameters, row_count)
    if has_offsets:
        schedule = replace(schedule, learning_rate=schedule.learning_rate / 2)
    if task.name != "binary" and schedule.step_count > LONG_STEP_COUNT:
        schedule = replace(
            schedule,
            step_count=schedule.step_count // 2,
            batch_size=2 * schedule.batch_size,
            momentum=schedule.momentum**2,
        )
    return schedule


class _Trainer:
    """The training loop of step I, on the residuals of the additive term's `offsets`."""

    def __init__(
        self,
        network: EnsembleNetwork,
        rows: EncodedDataset,
        targets: np.ndarray,
        weights: np.ndarray,
        train_masks: np.ndarray,
        offsets: np.ndarray,
        task: Task,
    ) -> None:
        self.task = task
        self.network, self.device = network, network.body.columns.low.device
        self.inputs = Inputs.from_encoded(rows.encoded, str(self.device))
        # (rows, members + 2 * outputs), so that a batch is one lookup.
        row_data = np.hstack([train_masks.T, targets, weights], dtype=np.float32)
        self.row_data = torch.tensor(row_data, device=self.device)
        self.offsets = torch.tensor(offsets, device=self.device) if offsets.any() else None

    def train(
        self,
        parameters: DisentanglementParameters,
        bin_mask: np.ndarray,
        column_mask: np.ndarray,
        has_offsets: bool,
        seed: int,
    ) -> None:
        """Train in place, and keep the weights with the lowest out-of-fold loss."""
        network, row_count = self.network, len(self.row_data)
        group_output_count = network.config.outputs - self.task.output_count
        schedule = _make_schedule(parameters, row_count, self.task, group_output_count, has_offsets)
        optimiser = Optimiser([network], schedule)
        if self.task.name != "binary":
            optimiser.add_penalty(network.body.columns.embeddings, EMBEDDING_PRECISION / row_count)
        mask = EmbeddingMask(network, bin_mask, column_mask)

        def learn(factor: LearningRateFactor, row_indices: Tensor) -> None:
            optimiser.step(self._compute_losses(row_indices, False), factor)
            mask.apply()

        fractions = (0, 0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1) if has_offsets else (0.3, 0.6, 1)
        checkpoints = {round(fraction * schedule.step_count) for fraction in fractions}
        stride = row_count // MAX_CHECKPOINT_ROWS + 1
        held_out = torch.arange(0, row_count, stride, device=self.device)
        tolerance = LOSS_TOLERANCE if group_output_count else 0.0
        best_loss, best_weights = np.inf, optimiser.flat_weights.clone()

        @torch.no_grad()
        def update_checkpoint() -> bool:
            """Keep the weights if they are good enough, and return whether to go on."""
            nonlocal best_loss
            network.eval()
            loss = self._compute_losses(held_out, True).sum().item()
            network.train()
            best_loss = min(best_loss, loss)
            if loss <= (1 + tolerance) * best_loss:
                best_weights.copy_(optimiser.flat_weights)
            return loss <= (1 + tolerance + OVERFIT_TOLERANCE) * best_loss

        if 0 in checkpoints:
            update_checkpoint()
        take_step = capture_cuda_graph(learn, self.device, network.head.generator)
        batches = schedule.iterate_batches(row_count, seed, "Step I", self.device)
        for step, (factor, row_indices) in enumerate(batches, start=1):
            take_step(factor, row_indices)
            if step in checkpoints and not update_checkpoint():
                break
        optimiser.flat_weights.copy_(best_weights)
        network.body.columns.impute_unseen_bins(network.encoder)
        mask.apply()

    def _compute_losses(self, row_indices: Tensor, is_held_out: bool) -> Tensor:
        """Return each member's L_y + L_a (Eq. 10 and 5) on its training or its held-out rows."""
        network, data = self.network, self.row_data.index_select(0, row_indices).T.contiguous()
        train_masks, targets, weights = data.split(
            [network.member_count, network.config.outputs, network.config.outputs]
        )
        logits = network(self.inputs.take(row_indices)).mT
        if self.offsets is not None:
            logits = logits + self.offsets.index_select(1, row_indices).mT
        if self.task.name == "binary":  # The label's loss has the same form as the groups'.
            losses = compute_label_losses(self.task, logits, targets)
        else:
            sizes = [self.task.output_count, logits.shape[1] - self.task.output_count]
            parts = (self.task, BinaryTask()), logits.split(sizes, 1), targets.split(sizes)
            losses = torch.cat(list(map(compute_label_losses, *parts)), 1)
        masks = 1 - train_masks if is_held_out else train_masks
        return ((losses * weights).sum(1) * masks).mean(1)
