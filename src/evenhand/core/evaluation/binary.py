"""The figures of favourable and unfavourable decisions, and of the scores behind them."""

from functools import cached_property
from typing import Self, cast

import numpy as np

from evenhand.core.evaluation.gaps import CURVE_METRICS, find_curve_thresholds
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.outcomes import Figures, Outcomes
from evenhand.core.evaluation.performance import (
    compare_with_majority,
    estimate_accuracy_change,
    estimate_expected_cost,
    estimate_fraction,
    estimate_label_auc,
    measure_accuracy,
    measure_logit_calibration,
)
from evenhand.core.evaluation.results import AccuracyEvaluation, CurvePoint
from evenhand.core.metrics.fairness import METRICS, RATE_METRICS
from evenhand.core.metrics.intervals import (
    Estimate,
    estimate_gap,
    estimate_group_ratios,
    estimate_rate,
)
from evenhand.core.metrics.rates import split_row_indices
from evenhand.core.metrics.score_gap import estimate_score_gap


class BinaryOutcomes(Outcomes):
    """`decisions` are true where favourable, and `labels` are 1, 0, or -1 where missing."""

    decision_type = bool

    @cached_property
    def is_in_total(self) -> np.ndarray:
        return self.counts.mask_total_labels(self.labels) >= 0

    def measure_accuracy(self) -> AccuracyEvaluation:
        return measure_accuracy(self.decisions, self.labels, self.logits, self.counts)

    def measure_overall(self) -> Figures:
        counts, figures, calibration = self.counts, self.estimate_frontier_figures(), None
        labels = counts.mask_total_labels(np.where(counts.is_reportable, self.labels, -1))
        if self.logits is not None:
            calibration = measure_logit_calibration(
                self.logits, self.labels, self._is_scored, counts
            )
        return {
            **figures,
            "calibration_error": calibration["error"] if calibration else None,
            "calibration": calibration,
            **compare_with_majority(self.decisions, labels, counts),
            "beats_chance": self._compare_with_chance(labels, figures["auc"]),
        }

    def estimate_frontier_figures(self) -> dict[str, Estimate | None]:
        decisions, labels, counts, auc = self.decisions, self.labels, self.counts, None
        if self.logits is not None:
            auc = estimate_label_auc(self.logits, labels, self._is_scored, counts)
        policy = self.policy
        cost = estimate_expected_cost(decisions, labels, policy, counts) if policy else None
        return {
            "accuracy": estimate_fraction(decisions == labels, self.is_in_total, counts),
            "auc": auc,
            "expected_cost": cost,
            "selection_rate": estimate_fraction(decisions, counts.is_reportable, counts),
        }

    def estimate_gaps(self, compared: ComparedGroups) -> dict[str, Estimate | None]:
        counts, codes, reference = compared.counts, compared.codes, compared.reference
        rates = counts.count_rates(self.decisions, self._rate_labels, codes, len(counts.keys))
        estimates = {key: metric.estimate(rates, reference) for key, metric in RATE_METRICS.items()}
        estimates["score_gap"] = None
        if self.logits is not None:
            estimates["score_gap"] = estimate_score_gap(
                self.logits, codes, reference, counts.entities, counts.weights
            )
        return estimates

    def measure_selection_curve(self, compared: ComparedGroups) -> list[CurvePoint]:
        if self.logits is None:
            return []
        counts, points = compared.counts, []
        for selection_rate, threshold in find_curve_thresholds(self.logits, self.counts).items():
            rate = counts.count_rate(self.logits > threshold, compared.codes, len(counts.keys))
            estimates = {
                key: METRICS[key].estimate({"selection_rate": rate}, compared.reference)
                for key in CURVE_METRICS
            }
            points.append(cast(CurvePoint, {"selection_rate": selection_rate, **estimates}))
        return points

    def describe_rows(self, codes: np.ndarray, code_count: int) -> list[Figures]:
        rates = self.counts.count_rates(self.decisions, self._rate_labels, codes, code_count)
        return [
            {name: estimate_rate(rate, code) for name, rate in rates.items()}
            for code in range(code_count)
        ]

    def compare_groups(self, compared: ComparedGroups) -> list[Figures]:
        counts, group_count = compared.counts, len(compared.counts.keys)
        selection_rate = counts.count_rate(self.decisions, compared.codes, group_count)
        ratios = estimate_group_ratios(selection_rate, compared.reference)
        results: list[Figures] = [{"impact_ratio": ratio} for ratio in ratios]
        if (logits := self.logits) is not None:
            labels = self._score_labels
            row_indices = split_row_indices(np.where(labels >= 0, counts.codes, -1), group_count)
            for result, rows in zip(results, row_indices, strict=True):
                result["auc"] = estimate_label_auc(logits, labels, rows, counts)
                result["calibration"] = measure_logit_calibration(logits, labels, rows, counts)
        return results

    def measure_change(self, before: Self) -> tuple[Figures, list[Figures]]:
        counts, after = self.counts, self.decisions
        codes, group_count = counts.reportable_codes, len(counts.keys)
        changes = np.array([after & ~before.decisions, before.decisions & ~after])
        gained, lost = (
            counts.count_rows_by_code(np.where(mask, codes, -1), group_count).tolist()
            for mask in changes
        )
        net = np.subtract(*(counts.count_rate(mask, codes, group_count).value for mask in changes))
        accuracy_change = estimate_accuracy_change(
            before.decisions, after, self.labels, self.is_in_total, counts
        )
        return {"accuracy_change": accuracy_change}, [
            {"gained": gained[code], "lost": lost[code], "net": float(net[code])}
            for code in range(group_count)
        ]

    @cached_property
    def _rate_labels(self) -> np.ndarray:
        return self.counts.mask_group_labels(self.labels)

    @cached_property
    def _score_labels(self) -> np.ndarray:
        return self.counts.mask_score_labels(self.labels)

    @cached_property
    def _is_scored(self) -> np.ndarray:
        return self.counts.mask_total_labels(self.labels, by_label=True) >= 0

    def _compare_with_chance(self, labels: np.ndarray, auc: Estimate | None) -> bool | None:
        """Return whether the 95% interval of the true- minus the false-positive rate is above 0.

        If it contains 0, as it can with few positives, return whether that of `auc` is above 0.5.
        Return None if the labelled rows have one label or one decision, as when only accepted
        applicants have a known outcome.
        """
        rate = self.counts.count_rate(self.decisions, labels, 2)
        if not rate.row_count.all() or rate.positive_count.sum() in (0, rate.row_count.sum()):
            return None
        gap = estimate_gap(rate)
        if gap and gap["low"] > 0:
            return bool(rate.value[1] > rate.value[0])
        return bool(auc and auc["low"] > 0.5)
