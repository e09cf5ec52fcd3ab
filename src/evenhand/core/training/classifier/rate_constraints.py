"""Constraints on rates, as linear inequalities between pairs of groups.

A constraint compares the rates of one or more events: the score exceeds a threshold, or a class is
predicted. Its methods take `reduce_logits` of a model's logits.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from evenhand.core.constraints import Constraint, encode_grouping
from evenhand.core.data.dataset import Dataset
from evenhand.core.data.entities import compute_effective_sizes, count_entities
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.metrics.rates import RATE_CONDITIONS
from evenhand.core.tasks import Task

# A constraint on the score holds at these quantiles of it.
SCORE_QUANTILES = np.linspace(0.02, 0.98, 25)
# The largest gap over several events exceeds any single one. Three classes' rates trade off
# against each other and act as one event; with more, the margin grows up to this factor.
MAX_EVENTS_FACTOR = 1.6
NOISE_ERRORS = 1.5  # A smaller difference, in standard errors, is no evidence of a gap.


@dataclass(frozen=True)
class Margin:
    """How far inside a limit to aim: `errors` standard errors, or `max_fraction` of its slack."""

    errors: float = 0.0
    max_fraction: float = 0.75
    # On `errors`, for the explanation gap, whose correction is fitted on the rows that measure it.
    explanation_factor: float = 1.8

    def widen(self, group_count: int, event_count: int = 1) -> float:
        """Return `errors`, grown with the expected range of `group_count` normal draws (Blom).

        A maximum over several events grows it too, but by less where many groups already have.
        """
        two, many = (ndtri((count - 0.375) / (count + 0.25)) for count in (2, group_count))
        event_term = np.clip(event_count - 2, 1, MAX_EVENTS_FACTOR**2) - 1
        return float(self.errors * np.sqrt((many / two) ** 2 + event_term))


@dataclass(frozen=True, eq=False)
class RateConstraint:
    """`ratio * rate[a] - rate[b] <= bound` for each pair (a, b) of groups in `pair_mask`.

    The rates are over the rows with the label `conditioning_label`, or all rows if it is None.
    """

    constraint: Constraint
    conditioning_label: int | None
    codes: np.ndarray  # (rows,) group index, or -1 for a row that is in no rate
    weights: np.ndarray | None
    totals: np.ndarray  # (groups,) sum of the weights
    effective_sizes: np.ndarray  # (groups,)
    pair_mask: np.ndarray  # (groups, groups)
    task: Task
    rate_range: ClassVar[tuple[float, float]] = (0.0, 1.0)

    @property
    def uses_quantiles(self) -> bool:
        """Whether the rates are compared at every threshold of the score."""
        return self.constraint.metric.uses_scores or self.task.name == "regression"

    @property
    def ratio(self) -> float:
        return self.constraint.limit if self.constraint.metric.is_ratio else 1.0

    @property
    def bound(self) -> float:
        return 0.0 if self.constraint.metric.is_ratio else self.constraint.limit

    @property
    def rate_key(self) -> Hashable:
        """Equal for constraints on the same rates."""
        return self.constraint.grouping, self.conditioning_label, self.uses_quantiles

    def find_thresholds(self, logits: np.ndarray, decision_threshold: float) -> np.ndarray:
        """Return the increasing thresholds on `logits` at which the constraint holds."""
        if self.uses_quantiles:
            return np.quantile(logits[:: len(logits) // 20_000 + 1], SCORE_QUANTILES)
        return np.array([decision_threshold])

    def compute_rates(self, logits: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return (thresholds, groups): each group's fraction of `logits` above each threshold."""
        levels = logits > thresholds[0] if len(thresholds) == 1 else thresholds.searchsorted(logits)
        counts = self._count_levels(levels, len(thresholds) + 1)
        return counts[:, :0:-1].cumsum(1).T[::-1] / self.totals.clip(min=1e-12)

    def map_to_outputs(self, costs: np.ndarray) -> np.ndarray:
        """Return each event's `costs` (events, groups) as (groups, *task.output_shape)."""
        return costs[0]

    def estimate_rates(
        self, scores: np.ndarray, decision_thresholds: Sequence[float], score_weights: np.ndarray
    ) -> np.ndarray:
        """Return the rates of the members' mean on new rows, from `Folds.split_scores`."""
        rates = [
            self.compute_rates(logits, self.find_thresholds(logits, threshold))
            for logits, threshold in zip(scores, decision_thresholds, strict=True)
        ]
        return np.tensordot(score_weights, rates, 1).clip(*self.rate_range)

    def compute_violations(self, rates: np.ndarray, margin: Margin) -> np.ndarray:
        """Return (thresholds, groups, groups): positive where a pair is not inside the margin.

        The unit is the slack that equal rates would have, so that constraints are comparable.
        """
        first, second = rates[..., None], rates[:, None]
        slack = self.compute_slack(rates)
        shift = margin.widen(len(self.totals), len(rates)) * self.compute_standard_errors(rates)
        excess = self.ratio * first - second - self.bound
        excess = excess + np.minimum(shift, margin.max_fraction * slack)
        return np.where(self.pair_mask, excess / slack, -1.0)

    def compute_slack(self, rates: np.ndarray) -> np.ndarray:
        """Return how far inside the limit each pair would be if its two rates were equal."""
        means = (rates[..., None] + rates[:, None]) / 2
        return (self.bound + (1 - self.ratio) * means).clip(min=0.002)

    def compute_misfit(self, rates: np.ndarray, margin: Margin) -> float:
        """Return the sum over the violated pairs of their squared excess, in standard errors."""
        excesses = self.compute_violations(rates, margin).clip(min=0) * self.compute_slack(rates)
        return float(((excesses / self.compute_standard_errors(rates)) ** 2).mean(0).sum())

    def compute_standard_errors(self, rates: np.ndarray) -> np.ndarray:
        """Return those of each pair's left-hand side, with the Agresti-Caffo adjustment."""
        sizes = self.effective_sizes + 2
        smoothed = (rates * self.effective_sizes + 1) / sizes
        variances = smoothed * (1 - smoothed) / sizes
        return np.sqrt(self.ratio**2 * variances[..., None] + variances[:, None])

    def compute_value(self, rates: np.ndarray) -> float:
        """Return the gap or ratio of the least fair pair, or NaN if there is no pair."""
        first, second = rates[..., None], rates[:, None]
        if self.constraint.metric.is_ratio:
            ratios = (second / np.where(first > 0, first, np.nan))[:, self.pair_mask]
            return float(np.fmin.reduce(ratios.clip(max=1), axis=None, initial=np.nan))
        differences = (first - second)[:, self.pair_mask]
        return float(np.fmax.reduce(differences, axis=None, initial=np.nan))

    def is_violation_noise(self, rates: np.ndarray) -> bool:
        """Return whether every pair outside the limit could well have equal rates."""
        is_violated = self.compute_violations(rates, Margin()) > 0
        differences = rates[..., None] - rates[:, None]
        is_significant = differences > NOISE_ERRORS * self.compute_standard_errors(rates)
        return not (is_violated & is_significant).any()

    def is_certified(self, rates: np.ndarray, critical_value: float) -> bool:
        """Return whether every group has a rate, and every upper bound is within the limit."""
        left_sides = self.ratio * rates[..., None] - rates[:, None]
        errors = self.compute_standard_errors(rates)
        if self.uses_quantiles:
            # The gap can peak between two thresholds, by about one standard error.
            critical_value += 1
        is_compared = self.pair_mask.any(0) | self.pair_mask.any(1)
        upper_bounds = (left_sides + critical_value * errors)[:, self.pair_mask]
        return bool(is_compared.all() and (upper_bounds <= self.bound).all())

    def _count_levels(self, levels: np.ndarray, level_count: int) -> np.ndarray:
        """Return (groups, levels): the weight of each group's rows at each level."""
        rows, codes, weights = self._counted_rows
        cells = codes * level_count + levels[rows]
        return np.bincount(cells, weights, len(self.totals) * level_count).reshape(-1, level_count)

    @cached_property
    def _counted_rows(self) -> tuple[np.ndarray | slice, np.ndarray, np.ndarray | None]:
        """The index of the rows that are in a rate, and their codes and weights."""
        rows = np.flatnonzero(self.codes >= 0) if (self.codes < 0).any() else slice(None)
        weights = None if self.weights is None else self.weights[rows]
        return rows, self.codes[rows].astype(np.intp), weights


@dataclass(frozen=True, eq=False)
class ClassRateConstraint(RateConstraint):
    """A multiclass constraint. Its events are the predictions of each of `classes`."""

    classes: tuple[int, ...]

    @property
    def rate_key(self) -> Hashable:
        return super().rate_key, self.classes

    def compute_rates(self, logits: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        counts = self._count_levels(logits, self.task.output_count)
        return counts[:, self.classes].T / self.totals.clip(min=1e-12)

    def map_to_outputs(self, costs: np.ndarray) -> np.ndarray:
        return costs.T @ np.eye(self.task.output_count, dtype=costs.dtype)[list(self.classes)]


@dataclass(frozen=True, eq=False)
class MeanConstraint(RateConstraint):
    """A regression constraint whose one "rate" is the mean prediction, in the logit's unit."""

    variances: np.ndarray  # (groups,) of the predictions
    rate_range = (-np.inf, np.inf)

    @property
    def uses_quantiles(self) -> bool:
        return False

    @property
    def bound(self) -> float:
        return self.constraint.limit / self.task.output_scale

    def compute_rates(self, logits: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        return self.average_groups(self.task.encode_scores(self.task.decide(logits)))[None]

    def compute_standard_errors(self, rates: np.ndarray) -> np.ndarray:
        variances = (self.variances / (self.effective_sizes - 1).clip(min=1))[None] + 1e-12
        return np.sqrt(variances[..., None] + variances[:, None])

    def compute_value(self, rates: np.ndarray) -> float:
        return self.task.output_scale * super().compute_value(rates)

    def average_groups(self, values: np.ndarray) -> np.ndarray:
        weighted = values if self.weights is None else values * self.weights
        totals = np.bincount(self.codes + 1, weighted, len(self.totals) + 1)[1:]
        return totals / self.totals.clip(min=1e-12)


def reduce_logits(task: Task, logits: np.ndarray) -> np.ndarray:
    """Return one value per row: its logit, or for multiclass the predicted class."""
    return task.decide(logits) if task.output_shape else logits


def build_rate_constraints(
    constraints: Sequence[Constraint],
    dataset: Dataset,
    task: Task | None = None,
    logits: np.ndarray | None = None,
) -> list[RateConstraint]:
    """Return a `RateConstraint` on `dataset` for each conditioning label of each constraint.

    A regression needs its fitted `task`. A mean's variance is that of `logits`, or else at most 1.
    """
    task, built = task or dataset.metadata.make_task(), []
    for constraint in (c for c in constraints if c.metric.rates):
        labels = [RATE_CONDITIONS[rate_name] for rate_name in constraint.metric.rates]
        encoding = encode_grouping(dataset, constraint.grouping)
        classes = tuple(range(task.output_count))
        if task.output_shape and constraint.metric.needs_labels:
            labels = list(classes)
        for label in labels:
            base = _build_rate_constraint(constraint, label, dataset, task, *encoding)
            if task.output_shape:
                # Equal opportunity concerns only the true class; parity and odds every class.
                is_diagonal = len(constraint.metric.rates) == 1
                compared = (label,) if is_diagonal and label is not None else classes
                base = ClassRateConstraint(**vars(base), classes=compared)
            elif constraint.metric.uses_means:
                base = _build_mean_constraint(base, logits)
            built.append(base)
    return built


def _build_mean_constraint(base: RateConstraint, logits: np.ndarray | None) -> MeanConstraint:
    constraint = MeanConstraint(**vars(base), variances=np.ones(len(base.totals)))
    if logits is None:
        return constraint
    means, squares = (constraint.average_groups(logits**power) for power in (1, 2))
    return replace(constraint, variances=(squares - means**2).clip(min=0))


def _build_rate_constraint(
    constraint: Constraint,
    conditioning_label: int | None,
    dataset: Dataset,
    task: Task,
    codes: np.ndarray,
    group_count: int,
    reference: int | None,
) -> RateConstraint:
    if conditioning_label is not None:
        codes = np.where(dataset.labels == conditioning_label, codes, -1)
    totals = np.bincount(codes + 1, dataset.weights, group_count + 1)[1:]
    has_rate = count_entities(codes, dataset.entities, group_count) >= MIN_REPORTABLE_GROUP_SIZE
    pair_mask = np.outer(has_rate, has_rate) & ~np.eye(group_count, dtype=bool)
    if reference is not None:
        is_reference = np.arange(group_count) == reference
        pair_mask &= is_reference[:, None] | (is_reference & (not constraint.metric.is_ratio))
    sizes = compute_effective_sizes(codes, dataset.entities, group_count, dataset.weights)
    return RateConstraint(
        constraint, conditioning_label, codes, dataset.weights, totals, sizes, pair_mask, task
    )
