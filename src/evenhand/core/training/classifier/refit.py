"""A second solve, within the student's last layer, for what distillation left unmet.

Scaling the whole correction can land on one constraint, but several need their own multipliers.
Each group's P(g | x) is projected on the last hidden layer, so that whatever the solver then
subtracts is exactly a change of the last layer's weights.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from evenhand.core.models.mlp import HEAD_PREFIX, EnsembleMlp, apply_leaky_relu, remove_last_layer
from evenhand.core.nn.network import EnsembleNetwork, predict_in_batches
from evenhand.core.training.classifier.solver import Solver

ROUND_COUNT = 3
RIDGE = 1e-3
MAX_CHANGE = 0.3  # of the logits' standard deviation


def refit_last_layer(
    student: EnsembleMlp, logits: np.ndarray, solver: Solver
) -> tuple[EnsembleMlp, np.ndarray]:
    """Return `student` and its `logits` (members, rows, 2, ...), with the correction refitted."""
    frozen = EnsembleNetwork.from_model(remove_last_layer(student))
    hidden = solver.estimates.folds.predict(partial(predict_in_batches, frozen))
    # (members, rows, features), contiguous along the rows. The last feature is the bias's.
    features = np.ones((len(hidden), hidden.shape[2] + 1, hidden.shape[1]), np.float32).mT
    features[..., :-1] = apply_leaky_relu(hidden)
    corrected, task = logits[:, :, 1].copy(), solver.supervision.task
    closeness = np.ones(features.shape[:2], np.float32)
    # Only the rows near a decision boundary can change their decision.
    if task.name != "regression":
        margins = corrected - solver.supervision.find_threshold(corrected[0])
        if task.output_shape:
            margins = np.diff(np.partition(corrected, -2, axis=-1)[..., -2:])[..., 0]
        closeness = expit(margins) * expit(-margins)
    weighted = (features * closeness[..., None]).mT
    gram = (weighted @ features).astype(float)
    gram += RIDGE * gram.diagonal(0, 1, 2).mean() * np.eye(features.shape[2])
    projection = np.linalg.inv(gram).astype(np.float32) @ weighted  # (members, features, rows)

    linear_solver = solver.linearise(lambda densities: features @ (projection @ densities))
    total = np.zeros((student.member_count, features.shape[2], task.output_count), np.float32)
    for _ in range(ROUND_COUNT):
        shifts = linear_solver.solve_calibrated(corrected)
        coefficients = projection @ shifts.reshape(*features.shape[:2], -1)
        corrected += (features @ coefficients).reshape(corrected.shape)
        total += coefficients
    if (corrected - logits[:, :, 1]).std() > MAX_CHANGE * logits[:, :, 1].std():
        return student, logits  # The last layer cannot meet the constraints at a sensible cost.

    prefix, weights = f"{HEAD_PREFIX}.{len(student.config.head)}", dict(student.weights)
    changes = np.concatenate([np.zeros_like(total), total], axis=2)
    weights[f"{prefix}.weight"] = weights[f"{prefix}.weight"] + changes[:, :-1]
    weights[f"{prefix}.bias"] = weights[f"{prefix}.bias"] + changes[:, -1:]
    refitted = EnsembleMlp(student.encoder, student.config, weights)
    return refitted, np.stack([logits[:, :, 0], corrected], axis=2)
