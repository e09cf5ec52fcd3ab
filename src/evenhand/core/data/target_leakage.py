"""Detect features that duplicate the label or the group, or that predict it almost exactly."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.data.feature_selection import MIN_THREADED_ROWS
from evenhand.core.data.schema import Note, NoteAction
from evenhand.core.tasks import clip_outliers
from evenhand.core.utils.threads import map_threads

_MIN_ROW_COUNT = 20
_MIN_ROWS_PER_VALUE = 5
_SAMPLE_ROWS = 20_000
_SCREENED_ROWS = 1000  # These rule out most features before all rows are compared.
_MAX_BIN_COUNT = 64
# A feature is flagged if it removes this fraction of the errors of the majority-class rule.
_MIN_ERROR_REDUCTION = 0.7
# A recoding has a code per group and at most this many others: missing, "Joint" and a non-response.
_MAX_EXTRA_CODES = 3
# Codes that one group of a pair has almost alone must cover this fraction of each group's rows.
_MIN_COVERAGE, _MAX_ERROR_RATE = 0.4, 0.01
_MAX_COMPARED_GROUPS = 4
# Between two bands of a number, the number's sorted values are at most this much further apart.
_MAX_STEP_RATIO = 10


@dataclass(frozen=True, eq=False)
class LeakageTarget:
    """The label or a sensitive column: its codes, and its values before any cut or merge.

    The `codes` of a regression's label are its float values.
    """

    title: str
    codes: np.ndarray
    original: np.ndarray | Categories | None = None
    is_group: bool = False


def detect_target_leakage(
    features: Features,
    row_indices: np.ndarray,
    targets: Sequence[LeakageTarget],
    kept_names: Collection[str],
    seed: int,
) -> list[Note]:
    """Return notes that leave out or flag the features that leak one of `targets`.

    Only the rows at `row_indices` are used, and `targets` are aligned with them. A feature in
    `kept_names` is at most flagged.
    """
    sample_indices = np.random.default_rng(seed).permutation(len(row_indices))[:_SAMPLE_ROWS]

    def check_column(name: str) -> Note | None:
        values = features.columns[name][row_indices]
        codes, bins = _factorize_values(values), _discretise_values(values[sample_indices])
        if leaked_titles := [t.title for t in targets if _leaks_target(values, codes, t)]:
            action: NoteAction = "flagged" if name in kept_names else "left out"
            return Note(column=name, action=action, reason=f"restates {leaked_titles[0]}")
        for target in targets:
            if evidence := _describe_prediction(bins, target.codes[sample_indices]):
                reason = f"comes close to {target.title}, {evidence}"
                return Note(column=name, action="flagged", reason=reason)
        return None

    thread_count = None if len(row_indices) >= MIN_THREADED_ROWS else 1
    return list(filter(None, map_threads(check_column, list(features.columns), thread_count)))


def _leaks_target(
    values: np.ndarray | Categories, codes: np.ndarray, target: LeakageTarget
) -> bool:
    """Return whether a feature with these `values` and `codes` is a recoding of `target`."""
    if target.codes.dtype.kind == "f":
        return _is_monotone_in_target(values, target.codes)
    # `codes + 1` treats missing as a value, for a column that is filled in for one class only.
    if _is_function_of_target(codes, target.codes) or _is_function_of_target(
        codes + 1, target.codes
    ):
        return True
    if target.is_group and _recodes_two_groups(codes, target.codes):
        return True
    if isinstance(target.original, Categories):
        return _is_function_of_target(codes, target.original.codes)
    if target.original is None or isinstance(values, Categories):
        return False
    return _is_rescaling(values, target.original)


def _is_monotone_in_target(values: np.ndarray | Categories, target: np.ndarray) -> bool:
    """Return whether a feature is a monotone function of a number, as its logarithm or band is.

    A feature that separates clusters of `target` is its cause, not a band that was cut from it.
    """
    is_known = values.codes >= 0 if isinstance(values, Categories) else ~np.isnan(values)
    if is_known.sum() < max(_MIN_ROW_COUNT, 0.5 * len(target)):
        return False
    target, feature = target[is_known], values[is_known]
    if isinstance(feature, Categories):
        if len(target) < _MIN_ROWS_PER_VALUE * np.count_nonzero(feature.count_rows()):
            return False
        feature = pd.Series(target).groupby(feature.codes).transform("mean").to_numpy()
    order = np.argsort(target)
    target_steps, steps = np.diff(target[order]), np.diff(feature[order])
    if (steps > 0).any() == (steps < 0).any() or steps[target_steps == 0].any():
        return False
    usual_step = np.quantile(target_steps[target_steps > 0], 0.9)
    return bool(np.median(target_steps[steps != 0]) <= _MAX_STEP_RATIO * usual_step)


def _describe_prediction(bins: np.ndarray, target: np.ndarray) -> str | None:
    """Return how well `bins` predict `target`, or None if that is too low to flag."""
    if target.dtype.kind == "f":
        r2 = _compute_holdout_r2(bins, clip_outliers(target))
        return f"of whose variance it explains {r2:.0%}" if r2 else None
    accuracy = _compute_holdout_accuracy(bins, target)
    return f"which it tells for {accuracy:.0%} of rows" if accuracy else None


def _compute_holdout_r2(bins: np.ndarray, target: np.ndarray) -> float | None:
    """Return the R² of the bins' means in the manner of `_compute_holdout_accuracy`."""
    half = len(target) // 2
    means = pd.Series(target[:half]).groupby(bins[:half]).mean()
    errors = (means.reindex(bins[half:]) - target[half:]).dropna()
    if len(errors) < max(_MIN_ROW_COUNT, half / 2) or not target[half:].var():
        return None
    relative_error = np.mean(errors**2) / target[half:].var()
    return float(1 - relative_error) if relative_error**0.5 <= 1 - _MIN_ERROR_REDUCTION else None


def _factorize_values(values: np.ndarray | Categories) -> np.ndarray:
    return values.codes if isinstance(values, Categories) else pd.factorize(values)[0]


def _is_function_of_target(feature: np.ndarray, target: np.ndarray) -> bool:
    """Return whether `target` determines `feature`, which then has no other information.

    The reverse is not enough: a score that determines the label is a valid feature.
    """
    is_known = (feature >= 0) & (target >= 0)
    first_indices = np.flatnonzero(is_known[:_SCREENED_ROWS])
    if not _is_function(feature[first_indices], target[first_indices]):
        return False
    if is_known.sum() < max(_MIN_ROW_COUNT, 0.5 * (target >= 0).sum()):
        return False
    feature, target = feature[is_known], target[is_known]
    if len(target) < _MIN_ROWS_PER_VALUE * len(pd.unique(target)) or feature.min() == feature.max():
        return False
    return _is_function(feature, target)


def _is_function(feature: np.ndarray, target: np.ndarray) -> bool:
    implied = np.zeros(target.max(initial=0) + 1, dtype=feature.dtype)
    implied[target] = feature
    return bool((implied[target] == feature).all())


def _recodes_two_groups(feature: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether a column of a few codes separates two large groups without error.

    Other groups, and a code that both groups share, such as "Joint", are ignored.
    """
    is_known = groups >= 0
    code_count, group_count = feature.max() + 2, groups.max() + 1
    if group_count < 2 or code_count > group_count + _MAX_EXTRA_CODES:
        return False
    pairs = groups[is_known].astype(np.int64) * code_count + feature[is_known] + 1
    counts = np.bincount(pairs, minlength=group_count * code_count).reshape(group_count, -1)
    sizes = counts.sum(axis=1)
    largest = [g for g in np.argsort(-sizes)[:_MAX_COMPARED_GROUPS] if sizes[g] >= _MIN_ROW_COUNT]
    for pair in map(list, combinations(largest, 2)):
        frequencies = counts[pair] / sizes[pair, None]
        is_exclusive = frequencies[::-1] <= _MAX_ERROR_RATE * frequencies
        coverage = (frequencies * is_exclusive).sum(axis=1)
        if coverage.min() >= _MIN_COVERAGE and sizes[pair].sum() >= _MIN_COVERAGE * sizes.sum():
            return True
    return False


def _is_rescaling(feature: np.ndarray, target: np.ndarray) -> bool:
    """Return whether two number columns are affinely related, as birth year and age are."""
    is_known = ~np.isnan(feature + target)
    if is_known.sum() < _MIN_ROW_COUNT or not (
        np.ptp(feature[is_known]) and np.ptp(target[is_known])
    ):
        return False
    scaled = [values[is_known] / np.abs(values[is_known]).max() for values in (feature, target)]
    return bool(abs(np.corrcoef(*scaled)[0, 1]) > 0.999)


def _discretise_values(values: np.ndarray | Categories) -> np.ndarray:
    """Return non-negative bin codes, few enough that each recurs. Missing values get code 0."""
    if isinstance(values, Categories):
        return values.codes + 1
    present_values = np.sort(values[~np.isnan(values)])
    bin_count = int(np.clip(len(present_values) // 10, 2, _MAX_BIN_COUNT))
    edges = np.unique(present_values[:: max(1, len(present_values) // bin_count)])
    # A value that fills a quantile, such as 0, gets a bin of its own.
    codes = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    return np.where(np.isnan(values), 0, codes + 1)


def _compute_holdout_accuracy(bins: np.ndarray, target: np.ndarray) -> float | None:
    """Return the accuracy with which `bins` predict `target`, or None if it is too low to flag.

    Rows must be in random order: the rule is fitted on one half and evaluated on the other,
    because a high-cardinality feature would otherwise overfit.
    """
    bins, target = bins[target >= 0].astype(np.int64), target[target >= 0].astype(np.int64)
    half = len(target) // 2
    if half < _MIN_ROW_COUNT:
        return None
    majority_class, class_count = np.bincount(target).argmax(), target.max() + 1
    pairs, counts = np.unique(bins[:half] * class_count + target[:half], return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    fitted_bins, first_indices = np.unique(pairs // class_count, return_index=True)
    prediction_by_bin = np.full(bins.max() + 1, majority_class)
    prediction_by_bin[fitted_bins] = pairs[first_indices] % class_count
    error_count = (prediction_by_bin[bins[half:]] != target[half:]).sum()
    baseline_error_count = (target[half:] != majority_class).sum()
    is_predictive = (
        baseline_error_count >= _MIN_ROWS_PER_VALUE
        and error_count <= (1 - _MIN_ERROR_REDUCTION) * baseline_error_count
    )
    return float(1 - error_count / (len(target) - half)) if is_predictive else None
