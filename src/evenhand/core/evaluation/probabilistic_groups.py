"""The audit of groups that are known only as probabilities.

Each row is repeated for each group, weighted by its probability. Every rate is then the weighted
estimator of Chen et al. (2019). The linear estimator of Elzayn et al. (2025) errs the other way.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.data.group_probabilities import SUM_TOLERANCE
from evenhand.core.evaluation.audit_results import GroupProbabilityEvaluation
from evenhand.core.evaluation.comparisons import count_rows
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.results import ModelEvaluation, VerdictSummary
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE

GROUP_COLUMN = "group"
BIAS_STATEMENT = (
    "Groups are given as probabilities, so each row counts towards each group by its probability, "
    "and counts are expected values. This estimator is biased: it understates a disparity when, "
    "among people with the same probabilities, the disadvantaged group still fares worse. It can "
    "overstate one that acts only through what the probabilities were made from, such as place."
)


class Memberships(NamedTuple):
    """An entry for each pair of an input row and a group that it may belong to."""

    rows: np.ndarray
    probabilities: np.ndarray
    sensitive: pd.DataFrame


def expand_memberships(probabilities: pd.DataFrame) -> Memberships:
    """Return the entries of `probabilities`. A group that expects under five rows is unknown."""
    known = probabilities.loc[:, probabilities.sum() >= MIN_REPORTABLE_GROUP_SIZE]
    if known.shape[1] < 2:
        raise InputError(
            "data.group_probability needs two groups whose probabilities each sum to at least "
            f"{MIN_REPORTABLE_GROUP_SIZE} over the rows."
        )
    remainders = 1 - known.to_numpy().sum(axis=1)
    values = np.column_stack([np.where(remainders > SUM_TOLERANCE, remainders, 0), known])
    rows, codes = np.nonzero(values)
    groups = pd.Categorical.from_codes(codes - 1, categories=known.columns)
    return Memberships(rows, values[rows, codes], pd.DataFrame({GROUP_COLUMN: groups}))


def rename_reference_column(reference_groups: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a single reference under `GROUP_COLUMN`, so that `race=White` needs no such column."""
    if len(reference_groups) != 1:
        return dict(reference_groups)
    return {GROUP_COLUMN: next(iter(reference_groups.values()))}


def restore_counts(
    evaluation: ModelEvaluation,
    compared: ComparedGroups,
    labels: np.ndarray,
    rows: np.ndarray,
    memberships: np.ndarray,
) -> None:
    """Replace the counts of repeated rows in `evaluation` by expected counts of input rows."""
    counts, group_count = compared.counts, len(compared.counts.keys)
    row_counts = count_rows(counts.codes + 1, group_count + 1, memberships)
    labelled_codes = np.where(labels >= 0, counts.codes + 1, -1)
    labelled_counts = count_rows(labelled_codes, group_count + 1, memberships)
    groups: list[Any] = [evaluation["unknown"], *evaluation["groups"]]
    for group, row_count, labelled_count in zip(groups, row_counts, labelled_counts, strict=True):
        if group:
            _scale_counts(group, ("count", "rated", "people", "rated_people"), row_count)
            _scale_calibration(group.get("calibration"), labelled_count)
    is_first = np.diff(rows, prepend=-1) > 0
    labelled_count = int(np.sum(is_first & (labels >= 0)))
    _scale_counts(evaluation, ("rows", "unrated_rows"), int(is_first.sum()))
    _scale_counts(evaluation, ("labelled_rows", "accuracy_rows"), labelled_count)
    _scale_calibration(evaluation["calibration"], labelled_count)
    # Rates of a label that under five of a group's people are expected to have are withheld.
    for label, key in ((1, "true_positive_rate"), (0, "false_positive_rate")):
        sizes = count_rows(np.where(labels == label, counts.codes, -1), group_count, memberships)
        for group, size in zip(groups[1:], sizes, strict=True):
            group[key] = group[key] if size >= MIN_REPORTABLE_GROUP_SIZE else None


def _scale_counts(figures: Any, keys: tuple[str, ...], total: int) -> None:
    """Scale the counts under `keys` by the factor that makes the first one `total`."""
    factor = total / max(figures[keys[0]], 1)
    figures.update({key: round(figures[key] * factor) for key in keys})


def _scale_calibration(calibration: Any, total: int) -> None:
    if calibration:
        for each in calibration["bins"]:
            each["rows"] = round(each["rows"] * total / calibration["rows"])
        calibration["rows"] = total


def estimate_linear_rates(
    decisions: np.ndarray,
    rows: np.ndarray,
    memberships: np.ndarray,
    compared: ComparedGroups,
) -> GroupProbabilityEvaluation:
    """Return each group's selection rate by least squares of `decisions` on the probabilities."""
    counts, group_count = compared.counts, len(compared.counts.keys)
    _, first_entries, row_codes = np.unique(rows, return_index=True, return_inverse=True)
    design = np.zeros((len(first_entries), group_count + 1))
    design[row_codes, counts.codes] = memberships  # Unknown groups take the last column.
    weights = np.bincount(row_codes, counts.weights)
    gram, moments = (design.T * weights) @ design, (design.T * weights) @ decisions[first_entries]
    solution, _, rank, _ = np.linalg.lstsq(gram, moments, rcond=1e-10)
    rates = solution[:-1].clip(0, 1)
    is_identified = rank == np.count_nonzero(design.any(axis=0))
    included = rates[~compared.is_excluded]
    gap = ratio = None
    if is_identified and len(included) > 1:
        reference = included.max() if compared.reference is None else rates[compared.reference]
        gap = float(np.abs(included - reference).max())
        ratio = float(included.min() / reference) if reference else None
    weighted_rates = counts.count_rate(decisions, counts.codes, group_count).value
    return {
        "bias": BIAS_STATEMENT,
        "groups": [
            {
                "group": name,
                "expected_count": float(design[:, code].sum()),
                "weighted_rate": float(weighted_rates[code]),
                "linear_rate": float(rates[code]) if is_identified else None,
            }
            for code, (name,) in enumerate(counts.keys)
        ],
        "linear_parity_gap": gap,
        "linear_impact_ratio": ratio,
    }


def qualify_verdict(summary: VerdictSummary, linear: GroupProbabilityEvaluation) -> None:
    """Make a met target inconclusive unless the linear estimator is within it too."""
    values = {
        "parity_gap": linear["linear_parity_gap"],
        "impact_ratio": linear["linear_impact_ratio"],
    }
    for target in summary["targets"]:
        if target["verdict"] != "met" or target["measure"] not in values:
            continue
        metric, value = METRICS[target["measure"]], values[target["measure"]]
        if value is not None and metric.sign * (target["limit"] - value) >= 0:
            continue
        target["verdict"] = "inconclusive"
        result = "no result" if value is None else f"{value:.3f}"
        summary["reasons"].append(
            f"The {metric.name} cannot count as met, because the groups are probabilities and the "
            f"linear estimator gives {result}."
        )
        if summary["verdict"] == "met":
            summary["verdict"] = "inconclusive"
