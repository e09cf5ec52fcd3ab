"""The additive term of step I: a cross-fitted linear model with a tuned ridge penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize

from evenhand.core.models.additive import AdditiveBasis
from evenhand.core.models.mlp import make_one_hot
from evenhand.core.preprocessing.column_encoders import NumericEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.tasks import BinaryTask, Task

MAX_INNER_KNOTS = 4
MAX_ITERATIONS = 50
# L-BFGS's history. Above this many variables it costs more than the loss, and a short one suffices.
HISTORY_SIZE, SHORT_HISTORY_SIZE, MAX_LONG_HISTORY_VARIABLES = 6, 2, 100_000
CURVATURE = 0.15  # of a typical row's log-loss; a squared error is weighted to have the same
# Prior standard deviations, in logits: of a bin or a standardised number, and of a segment.
LABEL_PRIORS = ((0.04, 0), (0.12, 0), (0.35, 0), (1.0, 0), (0.12, 0.3), (0.5, 0.3), (1.0, 1.5))
GROUP_PRIORS = ((0.15, 0.1), (0.12, 0.6), (1.0, 0.7))
DISCRETE_FACTOR = 0.6  # on a segment's deviation, for the bin of one value of a number


@dataclass(frozen=True, eq=False)
class AdditiveFit:
    """Each member's linear model for each output."""

    basis: AdditiveBasis
    coefficients: np.ndarray  # (members, coefficients, outputs)
    intercepts: np.ndarray  # (members, outputs)

    def predict(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the logits (members, rows, outputs), without `intercepts`."""
        member_count, _, output_count = self.coefficients.shape
        if not self.coefficients.any():
            return np.zeros((member_count, len(encoded), output_count), np.float32)
        bin_count = self.basis.encoder.offsets[-1]
        matrix = np.hstack(list(self.coefficients), dtype=np.float32)
        logits = make_one_hot(encoded, bin_count, np.float32) @ matrix[:bin_count]
        logits += self.basis.compute_ramps(encoded) @ matrix[bin_count:]
        return logits.reshape(len(encoded), member_count, output_count).transpose(1, 0, 2)


def fit_basis(encoder: Encoder, rows: EncodedDataset, column_mask: np.ndarray) -> AdditiveBasis:
    """Place knots, without the labels, on the numeric columns in `column_mask`.

    An inner knot is the mean of a quantile bucket, so that it is no one person's value.
    """
    knots = {}
    for j, column in enumerate(encoder.columns):
        if column_mask[j] and isinstance(column, NumericEncoder) and column.low < column.high:
            numbers = np.asarray(rows.dataset.features.columns[column.name])
            inner = np.sort(numbers[(numbers > column.low) & (numbers < column.high)])
            count = min(MAX_INNER_KNOTS, len(inner) // (4 * encoder.parameters.min_cell_rows))
            means = [bucket.mean() for bucket in np.array_split(inner, count)] if count else []
            points = np.unique([column.low, *means, column.high])
            knots[j] = points[np.diff(points, prepend=-np.inf) > 1e-9 * np.ptp(points)]
    return AdditiveBasis(encoder, knots)


def make_interval_mask(encoder: Encoder) -> np.ndarray:
    """Return (bins,): True for the intervals of numeric columns, but not their missing bin."""
    is_numeric = np.array([isinstance(column, NumericEncoder) for column in encoder.columns])
    mask = is_numeric[encoder.bin_to_column]
    mask[np.array(encoder.offsets[1:]) - 1] = False
    return mask


def make_additive_mask(encoder: Encoder, directions: np.ndarray) -> np.ndarray:
    """Return (bins,): False for intervals that saw the labels, or lie in a monotone column."""
    is_discrete = [isinstance(c, NumericEncoder) and c.is_discrete for c in encoder.columns]
    return ~make_interval_mask(encoder) | (is_discrete & (directions == 0))[encoder.bin_to_column]


def fit_additive(
    basis: AdditiveBasis,
    rows: EncodedDataset,
    targets: np.ndarray,
    target_weights: np.ndarray,
    train_masks: np.ndarray,
    directions: np.ndarray,
    task: Task,
) -> AdditiveFit:
    """Fit every output for every member and prior at once, and keep each output's best prior.

    `targets` and `target_weights` are (rows, outputs), with the label's outputs first.
    `train_masks` is (members, rows). `directions` (columns,) is the sign of the label's slope,
    or 0 if it is free.
    """
    design, label_outputs = _DesignMatrix(basis, rows, directions), range(task.output_count)
    cases = [(output, prior) for prior in LABEL_PRIORS for output in label_outputs]
    cases += [
        (k, prior) for k in range(len(label_outputs), targets.shape[1]) for prior in GROUP_PRIORS
    ]
    outputs, member_count = np.array([output for output, _ in cases]), len(train_masks)
    is_label = outputs < task.output_count
    case_weights = target_weights[:, outputs]
    if task.name == "regression":
        case_weights[:, is_label] *= CURVATURE
    # The problems lie along the last axis, in the order (members, cases).
    weights = np.hstack([case_weights * mask[:, None] for mask in train_masks])
    priors = np.tile(np.stack([design.expand_prior(*prior) for _, prior in cases], 1), member_count)
    signs = design.expand_directions(directions)[:, None] * np.tile(is_label, member_count)
    measure = partial(_measure_cases, task, targets[:, None, outputs])
    curvatures = np.tile(
        np.where(is_label & (task.name == "regression"), 1, CURVATURE), member_count
    )
    variables = _minimise(design, measure, weights, priors, signs, curvatures)

    all_losses = measure(design.multiply(variables))[0].reshape(len(rows), member_count, -1)
    losses = (all_losses[np.arange(len(rows)), train_masks.argmin(0)] * case_weights).sum(0)
    best = [np.where(outputs == k, losses, np.inf).argmin() for k in range(targets.shape[1])]
    coefficients, intercepts = design.to_coefficients(variables)
    coefficients = coefficients.reshape(-1, member_count, len(cases)).transpose(1, 0, 2)
    return AdditiveFit(
        basis, coefficients[..., best], intercepts.reshape(member_count, -1)[:, best]
    )


def _measure_cases(
    task: Task, targets: np.ndarray, logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses and their gradients, (rows, problems) like `logits`.

    `targets` is (rows, 1, cases). The classes of one prior have equal parts of its loss.
    """
    logits = logits.reshape(len(logits), -1, targets.shape[2])
    label_count, losses, means = len(LABEL_PRIORS) * task.output_count, [], []
    for each, cases in ((task, slice(label_count)), (BinaryTask(), slice(label_count, None))):
        part, part_targets = (
            array[..., cases].reshape(*array.shape[:2], -1, *each.output_shape)
            for array in (logits, targets)
        )
        part_losses = each.compute_losses(part, part_targets) / each.output_count
        losses.append(part_losses.repeat(each.output_count, axis=2))
        means.append(each.apply_link(part).reshape(losses[-1].shape))
    gradients = np.concatenate(means, axis=2) - targets
    return np.concatenate(losses, axis=2).reshape(len(logits), -1), gradients.reshape(
        len(logits), -1
    )


class _DesignMatrix:
    """Columns: an intercept, a standardised number per knotted column, segments, then bins."""

    def __init__(self, basis: AdditiveBasis, rows: EncodedDataset, directions: np.ndarray) -> None:
        self.basis, encoder = basis, basis.encoder
        ramps = basis.compute_ramps(rows.encoded)
        self.ramp_means = ramps.mean(0)
        ramps -= self.ramp_means
        # (segments, knotted columns): the segments' rises that make a straight line.
        widths = np.concatenate([[], *(np.diff(k) / np.ptp(k) for k in basis.knots.values())])
        self.lines = widths[:, None] * (basis.segment_to_column[:, None] == list(basis.knots))
        numbers = ramps @ self.lines.astype(np.float32)
        deviations = numbers.std(0) + 1e-6
        self.lines /= deviations
        self.dense = np.hstack([np.ones((len(rows), 1), np.float32), numbers / deviations, ramps])
        # Intervals that saw the labels of all training rows would flatter the held-out loss.
        self.bins = np.flatnonzero(
            make_additive_mask(encoder, directions) & (encoder.frequencies > 0)
        )
        self.one_hot = make_one_hot(rows.encoded, encoder.offsets[-1], np.float32)[:, self.bins]
        self.transposed = self.one_hot.T.tocsr()
        self.sizes = [1, len(basis.knots), ramps.shape[1], len(self.bins)]

    def expand_prior(self, deviation: float, segment_deviation: float) -> np.ndarray:
        # The bins of a number bend its line, as its segments do.
        is_interval = make_interval_mask(self.basis.encoder)[self.bins]
        bins = np.where(is_interval, DISCRETE_FACTOR * segment_deviation, deviation)
        return np.r_[np.repeat([10.0, deviation, segment_deviation], self.sizes[:-1]), bins]

    def expand_directions(self, directions: np.ndarray) -> np.ndarray:
        columns = np.r_[list(self.basis.knots), self.basis.segment_to_column].astype(int)
        return np.r_[0, directions[columns], np.zeros(len(self.bins))]

    def multiply(self, variables: np.ndarray) -> np.ndarray:
        dense, bins = np.split(variables.astype(np.float32), [self.dense.shape[1]])
        return self.dense @ dense + self.one_hot @ bins

    def multiply_transposed(self, residuals: np.ndarray, squared: bool = False) -> np.ndarray:
        dense = self.dense**2 if squared else self.dense
        return np.vstack([dense.T @ residuals, self.transposed @ residuals])

    def to_coefficients(self, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of the basis (coefficients, problems), and the intercepts."""
        intercepts, slopes, rises, bins = np.split(variables, np.cumsum(self.sizes[:-1]))
        rises = rises + self.lines @ slopes
        all_bins = np.zeros((self.basis.encoder.offsets[-1], variables.shape[1]))
        all_bins[self.bins] = bins
        return np.vstack([all_bins, rises]), intercepts[0] - self.ramp_means @ rises


def _minimise(
    design: _DesignMatrix,
    measure: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    weights: np.ndarray,
    priors: np.ndarray,
    signs: np.ndarray,
    curvatures: np.ndarray,
) -> np.ndarray:
    """Return the (variables, problems) maximum a posteriori, with the `signs` that are not 0."""
    # In units of `scales`, the Hessian's diagonal is near 1.
    shrinkage = 1 / np.sqrt(1 + priors**2 * curvatures * design.multiply_transposed(weights, True))
    scales = priors * shrinkage

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = flat.reshape(scales.shape)
        losses, gradients = measure(design.multiply(scaled * scales))
        loss = (weights * losses).sum(dtype=float)
        gradient = design.multiply_transposed(weights * gradients) * scales
        penalty = scaled * shrinkage
        return loss + (penalty**2).sum() / 2, (gradient + penalty * shrinkage).ravel()

    bounds = optimize.Bounds(
        np.where(signs > 0, 0, -np.inf).ravel(), np.where(signs < 0, 0, np.inf).ravel()
    )
    history_size = SHORT_HISTORY_SIZE if scales.size > MAX_LONG_HISTORY_VARIABLES else HISTORY_SIZE
    solution = optimize.minimize(
        compute_loss,
        np.zeros(scales.size),
        method="L-BFGS-B",
        jac=True,
        bounds=bounds if signs.any() else None,
        options={"maxiter": MAX_ITERATIONS, "maxcor": history_size, "ftol": 1e-6},
    )
    return solution.x.reshape(scales.shape) * scales
