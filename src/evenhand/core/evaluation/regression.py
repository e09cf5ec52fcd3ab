"""The figures of numeric predictions, in the label's unit."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from evenhand.core.data.entities import count_entities, take_entities
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.outcomes import Figures, Outcomes
from evenhand.core.evaluation.performance import estimate_row_mean
from evenhand.core.evaluation.results import AccuracyEvaluation
from evenhand.core.metrics.group_counts import (
    MIN_REPORTABLE_GROUP_SIZE,
    SMALL_GROUP_SIZE,
    count_people_by_code,
)
from evenhand.core.metrics.intervals import Estimate, make_estimate
from evenhand.core.metrics.means import (
    GroupMeans,
    compute_pooled_quantiles,
    estimate_mean_gap,
    measure_group_means,
)
from evenhand.core.metrics.rates import split_row_indices
from evenhand.core.metrics.score_gap import estimate_score_gap
from evenhand.core.tasks import clip_outliers

QUANTILE_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)


class RegressionOutcomes(Outcomes):
    """`decisions` and `labels` are numbers; a missing label is NaN."""

    decision_type = label_type = float
    missing_label = np.nan

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels)

    @cached_property
    def is_in_total(self) -> np.ndarray:
        return self.is_labelled & ~self.find_small_remainder(self.is_labelled & ~self._has_errors)

    def measure_accuracy(self) -> AccuracyEvaluation:
        squares, r2 = self._errors**2, None
        if loss := self._estimate_over_variance(squares):
            r2 = make_estimate(1 - loss["value"], 1 - loss["high"], min(1 - loss["low"], 1))
        mse, mae = (
            _estimate_mean_losses(losses, lambda values: [self._estimate_total(values)])[0]
            for losses in (squares, abs(self._errors))
        )
        return {"accuracy": None, "log_loss": None, "r2": r2, "rmse": _take_root(mse), "mae": mae}

    def measure_overall(self) -> Figures:
        is_reportable, deviation, beats_chance = self.counts.is_reportable, None, None
        if mean := estimate_row_mean(self.decisions, is_reportable, self.counts):
            squares = (self.decisions - mean["value"]) ** 2
            deviation = _take_root(estimate_row_mean(squares, is_reportable, self.counts))
        loss = self._estimate_over_variance(self._errors**2)
        if loss and np.ptp(self.decisions[self.is_in_total]):
            beats_chance = self._compare_with_chance()
        return {
            "mean_prediction": mean,
            "prediction_deviation": deviation,
            "beats_majority": None if loss is None else self._compare_with_mean(),
            "beats_chance": beats_chance,
        }

    def estimate_frontier_figures(self) -> dict[str, Estimate | None]:
        accuracy = self.measure_accuracy()
        return {"r2": accuracy["r2"], "rmse": accuracy["rmse"]}

    def estimate_gaps(self, compared: ComparedGroups) -> dict[str, Estimate | None]:
        counts, codes, reference = compared.counts, compared.codes, compared.reference
        means = self._measure_means(self.decisions, codes, len(counts.keys))
        return {
            "parity_gap": estimate_score_gap(
                self.decisions, codes, reference, counts.entities, counts.weights
            ),
            "mean_gap": estimate_mean_gap(means, reference),
        }

    def describe_rows(self, codes: np.ndarray, code_count: int) -> list[Figures]:
        error_codes = np.where(self._has_errors, codes, -1)
        means, labels, errors = (
            self._measure_means(values, row_codes, code_count).list_estimates()
            for values, row_codes in (
                (self.decisions, codes),
                (self.labels, error_codes),
                (self._errors, error_codes),
            )
        )
        squares = _estimate_mean_losses(
            self._errors**2,
            lambda values: self._measure_means(values, error_codes, code_count).list_estimates(),
        )
        # The three means together give the mean prediction of the people without a label.
        unlabelled_counts = self._count_in_intersection(~self.is_labelled)
        is_exposed = (unlabelled_counts > 0) & (unlabelled_counts < MIN_REPORTABLE_GROUP_SIZE)
        people_counts = count_entities(codes, self.counts.entities, code_count)
        return [
            {
                "mean_prediction": means[code],
                "quantiles": self._compute_quantiles(rows)
                if people_counts[code] >= SMALL_GROUP_SIZE
                else None,
                "mean_label": None if is_exposed[rows].any() else labels[code],
                "mean_error": errors[code],
                "rmse": _take_root(squares[code]),
            }
            for code, rows in enumerate(split_row_indices(codes, code_count))
        ]

    def measure_change(self, before: Self) -> tuple[Figures, list[Figures]]:
        changes, codes = self.decisions - before.decisions, self.counts.reportable_codes
        means, sizes = (
            self._measure_means(values, codes, len(self.counts.keys)).list_estimates()
            for values in (changes, abs(changes))
        )
        r2_change = self._estimate_over_variance(before._errors**2 - self._errors**2)
        return {"accuracy_change": None, "r2_change": r2_change}, [
            {"mean_change": mean, "mean_absolute_change": size and size["value"]}
            for mean, size in zip(means, sizes, strict=True)
        ]

    @cached_property
    def _errors(self) -> np.ndarray:
        return self.decisions - self.labels

    @cached_property
    def _has_errors(self) -> np.ndarray:
        """The labelled rows of the intersections that have five labelled people."""
        people_counts = self._count_in_intersection(self.is_labelled)
        return self.is_labelled & (people_counts >= MIN_REPORTABLE_GROUP_SIZE)

    def _compare_with_mean(self) -> bool:
        """Return whether R² is above 0, for the labels as they are or with outliers clipped.

        One outlying label can outweigh all other rows, and so decide the sign of R² by chance.
        """
        rows = self.is_in_total
        decisions, weights = self.decisions[rows], self.counts.take_weights(rows)

        def has_positive_r2(labels: np.ndarray) -> bool:
            error, variance = (
                np.average((labels - predictions) ** 2, weights=weights)
                for predictions in (decisions, np.average(labels, weights=weights))
            )
            return bool(variance > 0 and round(error / variance, 12) < 1)

        labels = self.labels[rows]
        return has_positive_r2(labels) or has_positive_r2(clip_outliers(labels))

    def _compare_with_chance(self) -> bool:
        """Return whether predictions and labels covary measurably, as values or as ranks.

        With a heavy tail, one row can make the interval of the values' covariance reach 0.
        """
        values = pd.DataFrame({"decision": self.decisions, "label": self.labels})
        covariances = (
            self._estimate_total(self._centre(decisions) * self._centre(labels))
            for decisions, labels in (values.to_numpy().T, values.rank().to_numpy().T)
        )
        return any(covariance and covariance["low"] > 0 for covariance in covariances)

    def _count_in_intersection(self, row_mask: np.ndarray) -> np.ndarray:
        return count_people_by_code(self.counts.intersections, row_mask, self.counts.entities)

    def _measure_means(self, values: np.ndarray, codes: np.ndarray, code_count: int) -> GroupMeans:
        counts = self.counts
        return measure_group_means(values, codes, code_count, counts.entities, counts.weights)

    def _compute_quantiles(self, rows: np.ndarray) -> dict[str, float]:
        entities, weights = (
            take_entities(self.counts.entities, rows),
            self.counts.take_weights(rows),
        )
        values = compute_pooled_quantiles(self.decisions[rows], QUANTILE_LEVELS, entities, weights)
        names = [f"p{round(100 * level)}" for level in QUANTILE_LEVELS]
        return dict(zip(names, values, strict=True))

    def _estimate_total(self, values: np.ndarray) -> Estimate | None:
        return estimate_row_mean(values, self.is_in_total, self.counts)

    def _centre(self, values: np.ndarray) -> np.ndarray:
        rows = self.is_in_total
        return values - np.average(values[rows], weights=self.counts.take_weights(rows))

    def _estimate_over_variance(self, values: np.ndarray) -> Estimate | None:
        """Return the mean of `values` over the labels' variance, by the delta method."""
        mean = self._estimate_total(values)
        if mean is None or not np.ptp(self.labels[self.is_in_total]):
            return None
        squares = self._centre(self.labels) ** 2
        rows = self.is_in_total
        variance = np.average(squares[rows], weights=self.counts.take_weights(rows))
        ratio = mean["value"] / variance
        return self._estimate_total(ratio + (values - ratio * squares) / variance)


def _estimate_mean_losses(
    losses: np.ndarray, estimate_means: Callable[[np.ndarray], list[Estimate | None]]
) -> list[Estimate | None]:
    """Return `estimate_means(losses)`, with lower limits that outliers cannot pull down to 0.

    Clipping only lowers a mean, so the lower limit for the clipped losses holds for `losses` too.
    """
    estimates = estimate_means(losses)
    if not any(each and each["low"] < each["value"] / 2 for each in estimates):
        return estimates
    clipped_estimates = estimate_means(np.minimum(losses, _clip_present_outliers(losses)))
    return [
        make_estimate(each["value"], max(each["low"], clipped["low"], 0), each["high"])
        if each and clipped
        else each
        for each, clipped in zip(estimates, clipped_estimates, strict=True)
    ]


def _clip_present_outliers(values: np.ndarray) -> np.ndarray:
    """Return `clip_outliers` of the `values` that are not NaN, in their rows."""
    clipped, is_present = values.copy(), ~np.isnan(values)
    clipped[is_present] = clip_outliers(values[is_present])
    return clipped


def _take_root(square: Estimate | None) -> Estimate | None:
    if square is None:
        return None
    return make_estimate(*np.sqrt([square["value"], max(square["low"], 0), square["high"]]))
