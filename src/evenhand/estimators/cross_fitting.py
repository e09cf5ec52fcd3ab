"""Detect that an estimator has memorised the rows given to `fit`, and score them out of fold.

A clone's error on the rows that it was trained on is below its error on others. An estimator that
was trained on all these rows has about the first error, and one that was trained on other rows has
about the second, or at best the mean of the two.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.splitting import assign_folds
from evenhand.estimators.existing_model import ExistingModel
from evenhand.estimators.model_inputs import ModelInput

FOLD_COUNT = 5
# After this many held-out rows without a sign of memorisation, no further clone is fitted.
SUFFICIENT_ROW_COUNT = 2000
MIN_RELATIVE_GAIN, MIN_Z_SCORE = 0.02, 3
# The estimator's position between the clones' out-of-fold error, 0, and their in-sample error, 1.
IN_SAMPLE_POSITION, PARTIAL_POSITION = 0.65, 0.15
# Honest scores do not improve when their distance from a clone's is multiplied by more than this.
MAX_HONEST_SLOPE, MIN_SLOPE_Z_SCORE = 1, 2
LARGE_MOVE_FRACTION = 0.15


@dataclass(frozen=True)
class CloneScores:
    """Scores for the rows of a dataset, and whether the estimator's own were memorised."""

    scores: np.ndarray
    is_memorised: bool


def score_with_clones(
    model: ExistingModel, rows: ModelInput, dataset: Dataset, seed: int, *, is_forced: bool
) -> CloneScores:
    """Return clones' out-of-fold scores if `dataset.scores` are memorised, or if `is_forced`.

    `rows` are the raw rows of `dataset`. No clone is trained on a test row, and each test row is
    scored by one clone, as the other rows are.
    """
    own, labels = np.asarray(dataset.scores), np.asarray(dataset.labels)
    task, is_test = dataset.metadata.make_task(), dataset.splits == Split.TEST
    targets = labels if task.name == "regression" else task.encode_labels(labels)
    folds = assign_folds(dataset.strata, dataset.groups, FOLD_COUNT, seed, dataset.entities)
    out_of_fold, in_sample_excesses, is_memorised = own.copy(), [], False
    for fold in range(FOLD_COUNT):
        training = np.flatnonzero((folds != fold) & ~is_test)
        with warnings.catch_warnings(action="ignore"):
            fitted = model.fit_clone(_take_table(rows, training), labels[training])
            scores = fitted.compute_scores(_take_table(rows, np.arange(len(own))), len(own))
        out_of_fold[folds == fold] = scores[folds == fold]
        excesses = _compute_errors(own, targets) - _compute_errors(scores, targets)
        in_sample_excesses.append(excesses[training].mean())
        judged = np.flatnonzero((folds <= fold) & ~is_test)
        if not is_memorised and (len(judged) >= SUFFICIENT_ROW_COUNT or fold == FOLD_COUNT - 1):
            is_memorised = detect_memorisation(
                own[judged], out_of_fold[judged], targets[judged], np.mean(in_sample_excesses)
            )
            if not is_memorised and not is_forced:
                return CloneScores(own, False)
    if np.isnan(out_of_fold).any():
        raise ValueError("a clone gave no score for some rows")
    return CloneScores(out_of_fold, is_memorised)


def detect_memorisation(
    own: np.ndarray, out_of_fold: np.ndarray, targets: np.ndarray, in_sample_excess: float
) -> bool:
    """Return whether the scores `own` are nearer to `targets` than a model of other rows can be.

    `in_sample_excess` is their mean squared error less that of the clones on their training rows.
    """
    errors = _compute_errors(out_of_fold, targets)
    gains = errors - _compute_errors(own, targets)
    gain, noise = gains.mean(), MIN_Z_SCORE * gains.std() / np.sqrt(len(gains))
    if not gain > max(noise, MIN_RELATIVE_GAIN * errors.mean()):
        return False
    if gain > IN_SAMPLE_POSITION * (gain + in_sample_excess):
        return True
    # If only some rows were trained on, their scores still move part of the way to their labels.
    # Those are the largest moves; the small ones are mostly noise, which would hide them.
    distances = _compute_errors(own, out_of_fold)
    is_large = distances >= np.quantile(distances, 1 - LARGE_MOVE_FRACTION)
    moves, residuals = ((each - out_of_fold)[is_large].ravel() for each in (own, targets))
    slope = moves @ residuals / (moves @ moves)
    slope_error = np.linalg.norm(moves * (residuals - slope * moves)) / (moves @ moves)
    return bool(
        gain > PARTIAL_POSITION * (gain + in_sample_excess)
        and slope - MIN_SLOPE_Z_SCORE * slope_error > MAX_HONEST_SLOPE
    )


def _compute_errors(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return ((scores - targets) ** 2).reshape(len(scores), -1).sum(1)


def _take_table(rows: ModelInput, row_indices: np.ndarray) -> object:
    """Return a copy of these rows in the user's container."""
    subset = rows.take(row_indices)
    return subset.make_coalition_table(subset, np.ones((1, len(rows.column_names)), bool))
