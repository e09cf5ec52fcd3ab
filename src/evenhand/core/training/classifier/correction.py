"""The end of step II: an additive correction, trained on L_y and L_Equal with the network frozen.

Adding a function of one column changes that column's Shapley values by exactly that function, less
its mean, and no other column's. So the network is explained once, and L_Equal is then exact at
every step. The correction is also the only part of step II that sees the monotone columns.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.core.nn.losses import compute_equal_loss, compute_label_losses
from evenhand.core.nn.optimisation import Optimiser, Schedule
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.classifier.estimation import Estimates
from evenhand.core.training.classifier.explanation_constraints import ExplanationConstraint
from evenhand.core.training.classifier.linear import make_interval_mask
from evenhand.core.training.classifier.rate_constraints import Margin
from evenhand.core.training.classifier.solver import Solver
from evenhand.core.utils.progress import track_steps

SCHEDULE = Schedule(step_count=240, learning_rate=0.15, momentum=0.8)
# By task, the factor on the learning rate: the other tasks' logits vary less.
LEARNING_RATE_FACTORS = {"binary": 1.0, "multiclass": 0.3, "regression": 0.15}
# The solver corrects the targets at this interval, for what the correction has not yet learned.
SOLVE_INTERVAL = 30
# The precision of the coefficients' prior, in rows. It keeps rare bins from fitting noise.
PRIOR_PRECISION = 1.0
# L_y sees the logits times this, so that it guards the decisions more than the extreme scores.
SHARPNESS = 2.0
# L_Equal aims just inside its margin. Its weight's logarithm moves by at most this step.
AIM_FRACTION, WEIGHT_STEP, MAX_WEIGHT_GROWTH = 0.95, 0.06, 20


def fit_correction(
    estimates: Estimates,
    solver: Solver,
    rows: EncodedDataset,
    logits: np.ndarray,
    sample: np.ndarray,
    attributions: np.ndarray | None,
    constraints: Sequence[ExplanationConstraint],
    parameters: DisentanglementParameters,
) -> np.ndarray:
    """Return the correction's coefficients in `estimates.basis`.

    `logits` (members, rows, ...) are those to correct. It trains on the rows at the indices
    `sample`, whose `attributions` (rows, columns, ...) are needed if there are `constraints`.
    """
    dataset, supervision, task = rows.dataset, solver.supervision, estimates.task
    correction = _Correction(estimates, rows.take(sample), supervision.is_correction)
    schedule = replace(
        SCHEDULE,
        step_count=min(SCHEDULE.step_count, parameters.max_steps or 10**9),
        learning_rate=LEARNING_RATE_FACTORS[task.name] * SCHEDULE.learning_rate,
    )
    optimiser = Optimiser([correction], schedule)
    row_weights = np.ones(len(sample)) if dataset.weights is None else dataset.weights[sample]
    weights = _to_tensor(row_weights / row_weights.sum())
    scores = (estimates.label_logits + solver.shifts).mean(0)
    threshold = supervision.find_threshold(scores)
    offsets, targets = _to_outputs(logits.mean(0)[sample] - threshold), scores[sample] - threshold
    means = _to_outputs(task.apply_link(SHARPNESS * targets))
    equal_loss = None
    if attributions is not None:
        equal_loss = _EqualLoss(
            attributions, offsets, constraints, solver.margin, parameters.lambda_equal
        )

    for step in track_steps(schedule.step_count, "Correction"):
        if step and step % SOLVE_INTERVAL == 0 and solver.multipliers:
            terms = estimates.basis.compute_contributions(
                estimates.folds.held_out, correction.export()
            )
            change = solver.solve_calibrated(logits + terms.sum(1, dtype=np.float32))
            targets += change.mean(0)[sample]
            means = _to_outputs(task.apply_link(SHARPNESS * targets))
        contributions = correction()
        total = SHARPNESS * (offsets + contributions.sum(1))
        loss = parameters.lambda_3 * compute_label_losses(task, total, means).sum(0) @ weights
        prior = PRIOR_PRECISION / len(sample) * correction.coefficients.square().sum() / 2
        loss = loss / SHARPNESS + prior
        if equal_loss is not None:
            loss = loss + equal_loss.compute_loss(contributions, total.detach())
        optimiser.step(loss, schedule.compute_learning_rate_factor(step))
        correction.project()
    return correction.export()


class _EqualLoss:
    """L_Equal, whose weight for each constraint follows the violation as a multiplier does."""

    def __init__(
        self,
        attributions: np.ndarray,
        logits: Tensor,
        constraints: Sequence[ExplanationConstraint],
        margin: Margin,
        initial_weight: float,
    ) -> None:
        self.attributions = _to_outputs(attributions, 2).transpose(1, 2).contiguous()
        if len(self.attributions) > 1:
            self.attributions -= self.attributions.mean(0)
        magnitudes = _select_predicted(self.attributions, logits).abs().T.numpy()
        self.max_total = float(magnitudes.mean(0).sum())
        self.constraints = constraints
        self.aims = [AIM_FRACTION * c.compute_aim(magnitudes, margin) for c in constraints]
        self.weights = [initial_weight] * len(constraints)
        self.max_weight = MAX_WEIGHT_GROWTH * initial_weight

    def compute_loss(self, contributions: Tensor, logits: Tensor) -> Tensor:
        """Return the loss with the `contributions` of `_Correction`, and adapt the weights."""
        centred = contributions - contributions.mean(2, keepdim=True)
        magnitudes, losses = _select_predicted(self.attributions + centred, logits).abs(), []
        for index, constraint in enumerate(self.constraints):
            importances = (magnitudes @ torch.from_numpy(constraint.averaging).T).T
            # As fractions of a capped total, so that neither flattening nor inflating them gains.
            total = importances.sum(1).mean().clamp(1e-6, self.max_total + 1e-6)
            fractions = importances[constraint.pairs] / total
            gaps = (fractions[:, 0] - fractions[:, 1]).abs().sum(1).detach()
            # Pairs well inside the limit need no loss.
            is_active = (gaps >= min(0.7 * self.aims[index], gaps.max().item())).float()
            pair_losses = len(magnitudes) * compute_equal_loss(fractions)
            losses.append(self.weights[index] * pair_losses @ is_active / is_active.sum())
            error = np.clip(gaps.max().item() / max(self.aims[index], 1e-3) - 1, -1, 1)
            self.weights[index] = min(
                self.weights[index] * np.exp(WEIGHT_STEP * error), self.max_weight
            )
        return torch.stack(losses).sum()


class _Correction(nn.Module):
    """The trainable coefficients, within bounds that keep the monotone columns monotone."""

    def __init__(self, estimates: Estimates, rows: EncodedDataset, is_correction: bool) -> None:
        super().__init__()
        basis, encoder = estimates.basis, estimates.basis.encoder
        self.bin_count = encoder.offsets[-1]
        self.index = torch.tensor(rows.encoded.index.T.ravel()).long()
        # Each column's segments, (columns, segments), padded with the index of a ramp of zeros.
        ramps, owners = basis.compute_ramps(rows.encoded).T, basis.segment_to_column
        ranks = np.arange(len(owners)) - owners.searchsorted(owners)
        segments = np.full((len(encoder.columns), ranks.max(initial=-1) + 1), -1)
        segments[owners, ranks] = np.arange(len(owners))
        self.ramps = _to_tensor(np.vstack([ramps, np.zeros(len(rows))])[segments])
        self.rise_index = torch.tensor(self.bin_count + segments)
        self.shape = estimates.task.output_shape
        signs = estimates.directions[basis.segment_to_column]
        is_fixed = make_interval_mask(encoder) & ~estimates.bin_mask
        # Step I's rises may be cancelled, unless they only approximate an existing model.
        rises = np.zeros(len(signs))
        if signs.any() and not is_correction:
            rises = estimates.coefficients.mean(0)[self.bin_count :]
        self.lower = np.r_[np.where(is_fixed, 0, -np.inf), np.where(signs > 0, -rises, -np.inf)]
        self.upper = np.r_[np.where(is_fixed, 0, np.inf), np.where(signs < 0, -rises, np.inf)]
        self.bounds = _to_tensor(self.lower), _to_tensor(self.upper)
        self.coefficients = nn.Parameter(torch.zeros(estimates.task.output_count, len(self.lower)))

    def forward(self) -> Tensor:
        """Return each column's term, (outputs, columns, rows). Over classes, they sum to 0."""
        coefficients: Tensor = self.coefficients
        if self.shape:
            coefficients = coefficients - coefficients.mean(0)
        terms = torch.stack([output.index_select(0, self.index) for output in coefficients])
        terms = terms.view(len(coefficients), len(self.ramps), -1)
        if self.ramps.numel():
            rises = coefficients[:, self.rise_index].transpose(0, 1)
            terms = terms + (rises @ self.ramps).transpose(0, 1)
        return terms

    def project(self) -> None:
        self.coefficients.data.clamp_(*self.bounds)

    def export(self) -> np.ndarray:
        coefficients = self.coefficients.detach().double().numpy().clip(self.lower, self.upper)
        return coefficients.T.reshape(-1, *self.shape)


def _select_predicted(values: Tensor, logits: Tensor) -> Tensor:
    """Return the (columns, rows) `values` of each row's predicted class, or of the only output."""
    if len(values) == 1:
        return values[0]
    return values.gather(0, logits.argmax(0).expand(1, *values.shape[1:]))[0]


def _to_outputs(array: np.ndarray, ndim: int = 1) -> Tensor:
    """Return `array`, which has `ndim` axes and maybe one of classes, as (outputs, ...)."""
    return _to_tensor(array[None] if array.ndim == ndim else np.moveaxis(array, -1, 0))


def _to_tensor(array: np.ndarray) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=torch.float32)
