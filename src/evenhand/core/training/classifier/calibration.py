"""The increasing affine map under which logits are calibrated.

It is Platt scaling for the binary task, a temperature for multiclass, and least squares for
regression.
"""

import numpy as np

from evenhand.core.tasks import BinaryTask, Task

MAX_ITERATIONS = 20
TOLERANCE = 0.02  # of a Newton step; the error after it is of the order of its square
MIN_SLOPE = 0.05
MAX_MULTICLASS_ROWS = 10_000  # enough for one parameter
BINARY = BinaryTask()
# The precision of a prior at the identity map, which matters only on a few dozen rows.
PRIOR_PRECISION = np.array([4.0, 0.1])


def fit_calibration(
    logits: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    start: tuple[float, float] = (1.0, 0.0),
    task: Task = BINARY,
) -> tuple[float, float]:
    """Return the (slope, intercept) that minimise the loss, by Newton's method from `start`."""
    rows = slice(None, None, len(logits) // MAX_MULTICLASS_ROWS + 1 if task.output_shape else 1)
    logits, targets = logits[rows], targets[rows]
    weights = None if weights is None else weights[rows]
    # A softmax ignores an intercept.
    features = np.stack([logits, np.full_like(logits, not task.output_shape)])
    row_weights = np.ones(1, logits.dtype) if weights is None else weights / weights.mean()
    weighted = (features * row_weights.reshape(-1, *(1 for _ in task.output_shape))).reshape(2, -1)
    parameters = np.array(start, float)
    for _ in range(MAX_ITERATIONS):
        means = task.apply_link(np.tensordot(parameters.astype(logits.dtype), features, 1))
        gradient = weighted @ (means - targets).ravel() + PRIOR_PRECISION * (parameters - [1, 0])
        hessian = weighted @ _differentiate_link(task, means, features).reshape(2, -1).T
        step = np.linalg.solve(hessian + np.diag(PRIOR_PRECISION), gradient)
        # Undamped, Newton's method can diverge from a distant start.
        step /= max(1, 2 * np.abs(step * [1, 0.5]).max())
        parameters = parameters - step
        if np.abs(step).max() < TOLERANCE:
            break
    slope, intercept = parameters
    if slope < MIN_SLOPE:  # The logits carry no signal. Keep their order and their mean.
        intercept += (slope - MIN_SLOPE) * np.average(logits, 0, weights) if logits.ndim == 1 else 0
    return float(max(slope, MIN_SLOPE)), float(intercept)


def _differentiate_link(task: Task, means: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the derivative of `means` along each of `directions` (2, rows, ...) of the logits."""
    if task.name == "multiclass":
        return means * (directions - np.einsum("drk,rk->dr", directions, means)[..., None])
    return directions if task.name == "regression" else directions * (means * (1 - means))
