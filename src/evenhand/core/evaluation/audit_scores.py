"""The figures of an audited score, which need not be a probability."""

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from evenhand.core.data.entities import take_entities
from evenhand.core.evaluation.audit_results import GroupBands, ScoreEvaluation
from evenhand.core.evaluation.gaps import find_curve_thresholds
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.impact_tables import list_cutoff_ratios, list_single_columns
from evenhand.core.metrics.calibration import measure_calibration
from evenhand.core.tasks import BinaryTask

RANKING_KEYS = ("auc", "score_gap", "selection_curve", "beats_chance")
PROBABILITY_KEYS = ("log_loss", "calibration", "calibration_error")


def compute_median(values: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the median of the `values` that are not NaN. Integer `weights` act as repeats."""
    is_counted = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    values, weights = values[is_counted], None if weights is None else weights[is_counted]
    lower, upper = (
        sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf")
        for sign in (1, -1)
    )
    return float((lower + upper) / 2)


@dataclass(frozen=True)
class AuditedScores:
    """A score per row, NaN where it is missing, and the median of all input rows."""

    values: np.ndarray
    median: float
    is_probability: bool = True
    direction: Literal["higher", "lower"] = "higher"  # which values are favourable

    @property
    def sign(self) -> int:
        return 1 if self.direction == "higher" else -1

    @property
    def oriented_values(self) -> np.ndarray:
        """The values, negated if lower ones are favourable."""
        return self.sign * self.values

    @property
    def is_beyond_median(self) -> np.ndarray:
        return self.oriented_values > self.sign * self.median

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def compute_logits(self) -> np.ndarray:
        """Return the favourable log-odds, or `oriented_values` if these are no probabilities."""
        if not self.is_probability:
            return self.oriented_values
        return BinaryTask().encode_scores(self.values if self.sign > 0 else 1 - self.values)


def copy_score_figures(
    source: Mapping[str, Any], target: MutableMapping[str, Any], is_probability: bool
) -> None:
    """Copy what scores determine from the evaluation `source` to the same groups of `target`."""
    keys = RANKING_KEYS + PROBABILITY_KEYS * is_probability
    target.update({key: source[key] for key in keys if key in source})
    groups = {tuple(each["group"].values()): each for each in target.get("groups", [])}
    pairs = [(each, groups[tuple(each["group"].values())]) for each in source.get("groups", [])]
    pairs += [(each, target["columns"][name]) for name, each in source.get("columns", {}).items()]
    if source.get("intersections"):
        pairs.append((source["intersections"], target["intersections"]))
    for pair in pairs:
        copy_score_figures(*pair, is_probability)


def evaluate_scores(
    scores: AuditedScores,
    labels: np.ndarray,
    groupings: Sequence[ComparedGroups],
    unscored_row_count: int,
) -> ScoreEvaluation:
    """Return the impact ratios at each cut-off of `scores`, of which none is missing."""
    values = scores.oriented_values
    thresholds = find_curve_thresholds(values, groupings[0].counts)
    return {
        "direction": scores.direction,
        "is_probability": scores.is_probability,
        "median": scores.median,
        "unscored_rows": unscored_row_count,
        "cutoffs": [
            {
                "cutoff": scores.sign * threshold,
                "selection_rate": selection_rate,
                "groups": list_cutoff_ratios(values > threshold, groupings),
            }
            for selection_rate, threshold in thresholds.items()
        ],
        "outcome_bands": [] if scores.is_probability else _list_bands(scores, labels, groupings),
    }


def _list_bands(
    scores: AuditedScores, labels: np.ndarray, groupings: Sequence[ComparedGroups]
) -> list[GroupBands]:
    """Return each group's rate of favourable outcomes in quantile bands of its scores."""
    labels = groupings[0].counts.mask_score_labels(labels)
    results: list[GroupBands] = []
    for compared in list_single_columns(groupings):
        counts = compared.counts
        for code, (group,) in enumerate(counts.keys):
            rows = np.flatnonzero((counts.codes == code) & (labels >= 0))
            entities, weights = take_entities(counts.entities, rows), counts.take_weights(rows)
            if result := measure_calibration(scores.values[rows], labels[rows], entities, weights):
                results.append({"column": compared.columns[0], "group": group, "bands": []})
                results[-1]["bands"] = [
                    {
                        "rows": each["rows"],
                        "mean_score": each["mean_probability"],
                        "observed_rate": each["observed_rate"],
                    }
                    for each in result["bins"]
                ]
    return results
