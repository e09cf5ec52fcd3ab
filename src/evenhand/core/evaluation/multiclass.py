"""The figures of predicted classes.

A group's rates among the people of one true class need five people in each intersection. Only the
recalls are published by group, so no withheld rate follows from the group's class rates.
"""

from functools import cached_property
from typing import Self

import numpy as np

from evenhand.core.data.entities import count_entities, take_entities
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.outcomes import Figures, Outcomes
from evenhand.core.evaluation.performance import (
    MAX_LOG_LOSS,
    compare_with_majority,
    estimate_accuracy_change,
    estimate_fraction,
    estimate_row_mean,
)
from evenhand.core.evaluation.results import AccuracyEvaluation, ClassResult
from evenhand.core.metrics.class_rates import count_class_rates, estimate_class_gap, select_classes
from evenhand.core.metrics.cluster_robust import ClusteredRate
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, count_people_by_code
from evenhand.core.metrics.intervals import Estimate, list_rate_estimates
from evenhand.core.metrics.rates import split_row_indices
from evenhand.core.tasks import MulticlassTask


class MulticlassOutcomes(Outcomes):
    """`decisions` and `labels` are indices into `classes`; a missing label is -1."""

    decision_type = np.int8

    @cached_property
    def is_in_total(self) -> np.ndarray:
        is_withheld = self.is_labelled & (self._class_labels < 0)
        return self.is_labelled & ~self.find_small_remainder(is_withheld)

    def measure_accuracy(self) -> AccuracyEvaluation:
        log_loss = None
        if self.logits is not None:
            task = MulticlassTask(len(self.classes))
            losses = task.compute_losses(self.logits, task.encode_labels(self.labels))
            log_loss = estimate_row_mean(
                losses.clip(0, MAX_LOG_LOSS), self.is_in_total, self.counts
            )
        is_correct = self.decisions == self.labels
        return {
            "accuracy": estimate_fraction(is_correct, self.is_in_total, self.counts),
            "log_loss": log_loss,
        }

    def measure_overall(self) -> Figures:
        labels = np.where(self.is_in_total, self.labels, -1)
        return {
            "classes": self._describe_classes(),
            **compare_with_majority(self.decisions, labels, self.counts),
            "beats_chance": self._compare_with_chance(),
        }

    def estimate_gaps(self, compared: ComparedGroups) -> dict[str, Estimate | None]:
        codes, group_count, reference = (
            compared.codes,
            len(compared.counts.keys),
            compared.reference,
        )
        rates = self._count(self.decisions, codes, group_count)
        by_label = [self._count(self.decisions, codes, group_count, r) for r in self._rows_by_label]
        recalls = [select_classes(rate, [label]) for label, rate in enumerate(by_label)]
        return {
            "parity_gap": estimate_class_gap([rates], reference),
            "opportunity_gap": estimate_class_gap(recalls, reference),
            "odds_gap": estimate_class_gap(by_label, reference),
        }

    def describe_rows(self, codes: np.ndarray, code_count: int) -> list[Figures]:
        rates, indices = self._count(self.decisions, codes, code_count), range(len(self.classes))
        class_rates = [list_rate_estimates(select_classes(rates, index)) for index in indices]
        labels = self._rate_labels
        cells = np.where(
            (codes >= 0) & (labels >= 0), codes.astype(np.intp) * len(indices) + labels, -1
        )
        recalls = list_rate_estimates(
            self.counts.count_rate(self.decisions == labels, cells, code_count * len(indices))
        )
        return [
            {
                "class_rates": [estimates[code] for estimates in class_rates],
                "recalls": recalls[code * len(indices) : (code + 1) * len(indices)],
            }
            for code in range(code_count)
        ]

    def measure_change(self, before: Self) -> tuple[Figures, list[Figures]]:
        codes, group_count = self.counts.reportable_codes, len(self.counts.keys)
        changed_codes = np.where(self.decisions != before.decisions, codes, -1)
        changed = self.counts.count_rows_by_code(changed_codes, group_count)
        rates = [self._count(each.decisions, codes, group_count).value for each in (self, before)]
        accuracy_change = estimate_accuracy_change(
            before.decisions, self.decisions, self.labels, self.is_in_total, self.counts
        )
        return {"accuracy_change": accuracy_change}, [
            {"changed": int(count), "class_rate_changes": changes.tolist()}
            for count, changes in zip(changed, np.subtract(*rates).T, strict=True)
        ]

    @cached_property
    def _rate_labels(self) -> np.ndarray:
        """`labels` with -1 where fewer than five people of an intersection have that label."""
        cells = self.counts.intersections * len(self.classes) + self.labels.clip(0)
        people_counts = count_people_by_code(cells, self.is_labelled, self.counts.entities)
        return np.where(people_counts >= MIN_REPORTABLE_GROUP_SIZE, self.labels, -1)

    @cached_property
    def _class_labels(self) -> np.ndarray:
        """`labels` with -1 where a class's recall, less the groups', would be of under five."""
        is_withheld = self.is_labelled & (self._rate_labels < 0)
        people_counts = count_people_by_code(self.labels.clip(0), is_withheld, self.counts.entities)
        return np.where(is_withheld & (people_counts < MIN_REPORTABLE_GROUP_SIZE), -1, self.labels)

    @cached_property
    def _rows_by_label(self) -> list[np.ndarray]:
        return split_row_indices(self._rate_labels, len(self.classes))

    def _count(
        self,
        classes: np.ndarray,
        codes: np.ndarray,
        code_count: int,
        rows: np.ndarray | slice = slice(None),
    ) -> ClusteredRate:
        """Return `count_class_rates` over `rows`."""
        entities, weights = (
            take_entities(self.counts.entities, rows),
            self.counts.take_weights(rows),
        )
        return count_class_rates(
            classes[rows], len(self.classes), codes[rows], code_count, entities, weights
        )

    def _estimate_class_fractions(
        self, classes: np.ndarray, row_mask: np.ndarray
    ) -> list[Estimate | None]:
        rates = self._count(classes.clip(0), self._mask_small_codes(row_mask - 1), 1)
        return [list_rate_estimates(select_classes(rates, k))[0] for k in range(len(self.classes))]

    def _mask_small_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return `codes`, which are below the number of classes, with -1 for under five people."""
        people_counts = count_entities(codes, self.counts.entities, len(self.classes))
        return np.where(people_counts[codes] >= MIN_REPORTABLE_GROUP_SIZE, codes, -1)

    def _describe_classes(self) -> list[ClassResult]:
        labels, class_count = self._class_labels, len(self.classes)
        recalls, precisions = (
            list_rate_estimates(
                self.counts.count_rate(
                    self.decisions == labels, self._mask_small_codes(codes), class_count
                )
            )
            for codes in (labels, np.where(labels >= 0, self.decisions, -1))
        )
        predicted_rates = self._estimate_class_fractions(self.decisions, self.counts.is_reportable)
        true_rates = self._estimate_class_fractions(labels, labels >= 0)
        label_counts = count_entities(self.labels, None, class_count)
        return [
            {
                "name": name,
                "is_observed": bool(label_counts[index]),
                "predicted_rate": predicted_rates[index],
                "true_rate": true_rates[index],
                "recall": recalls[index],
                "precision": precisions[index],
            }
            for index, name in enumerate(self.classes)
        ]

    def _compare_with_chance(self) -> bool | None:
        """Return whether Cohen's kappa is measurably above 0; None for one label or decision."""
        rows, weights = self.is_in_total, self.counts.take_weights(self.is_in_total)
        label_totals, decision_totals = (
            np.bincount(classes[rows], weights, len(self.classes))
            for classes in (self.labels, self.decisions)
        )
        if min(np.count_nonzero(label_totals), np.count_nonzero(decision_totals)) < 2:
            return None
        total = label_totals.sum()
        # The influence function of the accuracy by chance, whose mean is that accuracy.
        chance = (decision_totals[self.labels] + label_totals[self.decisions]) / total
        chance -= label_totals @ decision_totals / total**2
        excess = estimate_row_mean((self.decisions == self.labels) - chance, rows, self.counts)
        return None if excess is None else excess["low"] > 0
