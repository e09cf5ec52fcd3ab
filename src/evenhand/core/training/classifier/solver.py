"""The Lagrange multipliers of the rate constraints, solved on step I's out-of-fold logits.

The best decision that is blind to the group subtracts from the label's logit the sum over groups
of w[g] P(g | x) / P(g). The multipliers w follow the violations among the rows' true groups, so
errors in P(g | x) cost accuracy but not fairness. Multiclass has such a sum for each class, and
regression one for each quantile of the predictions.
"""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from evenhand.core.training.classifier.densities import fit_densities
from evenhand.core.training.classifier.estimation import Estimates
from evenhand.core.training.classifier.rate_constraints import Margin, RateConstraint, reduce_logits
from evenhand.core.training.classifier.supervision import Supervision

MAX_ITERATIONS = 120
TOLERANCE = 0.03  # of a constraint's slack; the solver aims this far inside
# In standard deviations of the logit's shift: a multiplier's first step, and its largest value.
INITIAL_STEP, MAX_MULTIPLIER = 0.1, 4.0
STEP_GROWTH, STEP_DECAY, MIN_STEP, MAX_STEP = 1.3, 0.5, 1e-3, 0.5
# A cost at a quantile moves rows to other quantiles, so a step back does not undo a step forward.
# Steps are smaller by this factor there, or their oscillation would scatter the scores.
QUANTILE_STEP_FACTOR = 0.07
# Costs move the threshold by at most this fraction of the way to 0 or 1; the rest acts linearly.
MAX_FRACTION = 0.9
MIN_PAIR_VARIANCE = 0.1
UTILITY_SCALE = 2.5  # about the change of a leading class's logit per unit of its probability
GRID_SIZE = 128  # scores at which the costs of several thresholds are interpolated
# Constraints conflict when groups are small or hard to tell apart. Each pair is then relaxed by
# its multiplier times one of these, in standard errors, which gives a least-squares solution.
SOFTNESSES = (0.0, 1.0, 3.0, 10.0, 30.0)
# The classes of over two groups give more constraints than a linearised solver can meet exactly.
MIN_LINEAR_SOFTNESS = 10.0
# Signs of a conflict, in the logits' standard deviations: that of the costs, and the multipliers.
MAX_COST_RATIO, MAX_TOTAL_MULTIPLIER = 1.0, 1.5


class _Multipliers:
    """Those of one constraint, (events, groups, groups), with Rprop's step for each."""

    def __init__(
        self, constraint: RateConstraint, estimates: Estimates, labels: np.ndarray
    ) -> None:
        self.constraint = constraint
        self.compute_densities = fit_densities(constraint, estimates, labels)
        # (members, rows, groups) and (rows, groups): P(g | x) / P(g)
        self.densities = self.compute_densities(estimates.logits)
        self.held_out_densities = estimates.folds.select_out_of_fold(self.densities)
        covariance, ratio = np.cov(self.held_out_densities.T), constraint.ratio
        variances = covariance.diagonal()
        pair_variances = ratio**2 * variances[:, None] + variances - 2 * ratio * covariance
        self.units = 1 / np.sqrt(pair_variances.clip(min=MIN_PAIR_VARIANCE))
        self.softness = 0.0
        self.step_factor = QUANTILE_STEP_FACTOR if constraint.uses_quantiles else 1.0
        self.values = self.signs = self.rate_offsets = np.zeros(())
        self.steps = np.array(INITIAL_STEP)

    def restart(
        self, scores: np.ndarray, thresholds: Sequence[float], score_weights: np.ndarray
    ) -> None:
        """Reset the steps, and note how far the mean's rates lie from the out-of-fold ones."""
        constraint, self.steps = self.constraint, np.array(INITIAL_STEP)
        held_out = constraint.compute_rates(
            scores[0], constraint.find_thresholds(scores[0], thresholds[0])
        )
        self.rate_offsets = constraint.estimate_rates(scores, thresholds, score_weights) - held_out

    def measure(
        self, scores: np.ndarray, threshold: float, margin: Margin
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the violations of `scores`, their thresholds, and the distance to the optimum."""
        thresholds = self.constraint.find_thresholds(scores, threshold)
        rates = self.constraint.compute_rates(scores, thresholds) + self.rate_offsets
        rates = rates.clip(*self.constraint.rate_range)
        violations = self.constraint.compute_violations(rates, margin) + TOLERANCE
        if self.softness:
            errors = self.constraint.compute_standard_errors(rates)
            violations -= (
                self.softness * self.values * errors / self.constraint.compute_slack(rates)
            )
        # At the optimum, no pair is violated and every pair with a multiplier is tight.
        errors = np.where(self.values > 0, np.abs(violations), violations)
        return violations, thresholds, (errors * (self.steps > MIN_STEP)).max()

    def update(self, violations: np.ndarray) -> np.ndarray:
        """Take a step, and return the change of each group's cost, (events, groups)."""
        signs = np.sign(violations) * ((violations > 0) | (self.values > 0))
        agreement = signs * self.signs
        factors = np.select([agreement > 0, agreement < 0], [STEP_GROWTH, STEP_DECAY], 1.0)
        self.steps, self.signs = np.minimum(self.steps * factors, MAX_STEP), signs
        values = (self.values + signs * self.steps * self.step_factor).clip(0, MAX_MULTIPLIER)
        changes, self.values = values - self.values, values
        return self.sum_over_pairs(changes)

    def sum_over_pairs(self, values: np.ndarray) -> np.ndarray:
        """Return each group's cost, (events, groups), under the multipliers `values`."""
        scaled = values * self.units
        return (self.constraint.ratio * scaled.sum(2) - scaled.sum(1)).astype(np.float32)


class Solver:
    """Holds the multipliers, and the `shifts` (members, rows, ...) that they add to the logits."""

    def __init__(
        self,
        constraints: Sequence[RateConstraint],
        estimates: Estimates,
        supervision: Supervision,
        margin: Margin,
    ) -> None:
        self.estimates, self.supervision, self.margin = estimates, supervision, margin
        self.multipliers = [_Multipliers(c, estimates, supervision.labels) for c in constraints]
        self.costs = np.zeros(estimates.label_logits.shape, np.float32)
        self.fixed_shifts: np.ndarray | float = 0.0
        # Without one fixed threshold, shifts that are linear in the costs keep the ranking useful.
        self.is_linear = (
            supervision.task.name != "binary"
            or supervision.policy.selection_rate is not None
            or any(constraint.uses_quantiles for constraint in constraints)
        )

    @property
    def shifts(self) -> np.ndarray:
        return self.fixed_shifts + self._compute_shifts(self.costs)

    @property
    def active_count(self) -> int:
        """The number of multipliers above zero."""
        return sum(int(np.count_nonzero(multipliers.values)) for multipliers in self.multipliers)

    def linearise(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Solver":
        """Return a copy whose further shifts are linear in the `transform` of its densities."""
        solver = copy(self)
        solver.is_linear, solver.costs = True, np.zeros_like(self.costs)
        solver.multipliers = [copy(multipliers) for multipliers in self.multipliers]
        for multipliers in solver.multipliers:
            if self.supervision.task.output_shape and len(multipliers.constraint.totals) > 2:
                multipliers.softness = max(multipliers.softness, MIN_LINEAR_SOFTNESS)
            multipliers.densities = transform(multipliers.densities)
            multipliers.held_out_densities = self.estimates.folds.select_out_of_fold(
                multipliers.densities
            )
        return solver

    def solve_calibrated(self, logits: np.ndarray) -> np.ndarray:
        """Return `solve` for `logits` as calibration will leave them, in their own scale."""
        held_out = self.estimates.folds.select_out_of_fold(logits)
        slope, intercept = self.supervision.calibrate(held_out)
        return self.solve(slope * logits + intercept) / slope

    def solve_from_zero(self, logits: np.ndarray) -> None:
        """Solve for step I's `logits`, with the least softness at which no constraints conflict."""
        task = self.supervision.task
        # A multiclass decision maximises the probability less the cost.
        utilities = UTILITY_SCALE * task.apply_link(logits) if task.output_shape else logits
        for softness in SOFTNESSES:
            self.costs = np.zeros_like(self.costs)
            for multipliers in self.multipliers:
                multipliers.values = multipliers.signs = np.zeros(())
                multipliers.softness = softness
            self.solve(utilities)
            if not self.has_conflict(logits):
                break
        if task.output_shape:
            self.fixed_shifts = _convert_class_costs(utilities, self.costs)
            self.costs = np.zeros_like(self.costs)

    def compute_class_shifts(self, logits: np.ndarray) -> np.ndarray:
        """Return the multiclass shifts of other rows, from all of step I's `logits` for them."""
        task = self.supervision.task
        utilities = UTILITY_SCALE * task.apply_link(logits[..., : task.output_count])
        costs = np.zeros_like(utilities)
        for each in (m for m in self.multipliers if m.values.any()):
            group_costs = each.constraint.map_to_outputs(each.sum_over_pairs(each.values))
            costs += each.compute_densities(logits) @ group_costs
        return _convert_class_costs(utilities, costs)

    def has_conflict(self, logits: np.ndarray) -> bool:
        """Return whether the multipliers work against each other, or drown `logits`."""
        total = sum(
            m.values.sum() / (len(m.values) if m.values.ndim else 1) for m in self.multipliers
        )
        deviation = max(float(logits.std()), 1.0)
        return self.active_count > 1 and bool(
            total > MAX_TOTAL_MULTIPLIER * deviation
            or self.costs.std() > MAX_COST_RATIO * deviation
        )

    def solve(self, logits: np.ndarray) -> np.ndarray:
        """Update the multipliers until `logits` (members, rows, ...) are fair out of fold.

        `logits` include the current `shifts`. Return the change of `shifts`.
        """
        folds, initial_shifts = self.estimates.folds, self.shifts
        select = folds.select_out_of_fold
        unshifted = logits - self._compute_shifts(self.costs)
        task, find_threshold = self.supervision.task, self.supervision.find_threshold
        held_out_logits = task.reorder_memory(select(unshifted))
        held_out_costs = task.reorder_memory(select(self.costs))
        totals = [
            np.zeros((m.densities.shape[2], *task.output_shape), np.float32)
            for m in self.multipliers
        ]
        split_scores = reduce_logits(task, folds.split_scores(logits))
        cutoffs = [find_threshold(scores) for scores in split_scores]
        for multipliers in self.multipliers:
            multipliers.restart(split_scores, cutoffs, folds.score_weights)
        for _ in range(MAX_ITERATIONS):
            scores = reduce_logits(task, held_out_logits + self._compute_shifts(held_out_costs))
            threshold = find_threshold(scores)
            measured = [m.measure(scores, threshold, self.margin) for m in self.multipliers]
            if max((error for *_, error in measured), default=0) < TOLERANCE:
                break
            for multipliers, total, (violations, thresholds, _) in zip(
                self.multipliers, totals, measured, strict=True
            ):
                changes = multipliers.update(violations)
                if multipliers.constraint.uses_quantiles:
                    change = _spread_costs(
                        changes, thresholds, unshifted - self.costs, multipliers.densities
                    )
                    self.costs += change
                    held_out_costs += select(change)
                else:
                    changes = multipliers.constraint.map_to_outputs(changes)
                    total += changes
                    held_out_costs += (changes.T @ multipliers.held_out_densities.T).T
        for multipliers, total in zip(self.multipliers, totals, strict=True):
            self.costs += multipliers.densities @ total
        return self.shifts - initial_shifts

    def _compute_shifts(self, costs: np.ndarray) -> np.ndarray:
        """Return the change of the logit that is equivalent to adding `costs` to the threshold."""
        if self.is_linear:
            return -costs
        policy = self.supervision.policy
        threshold = policy.costs[0] / sum(policy.costs)
        # Odds ratios between the moved and the original threshold, kept finite by the clipping.
        limited = costs.clip(-MAX_FRACTION / (1 - threshold), MAX_FRACTION / threshold)
        shifts = np.log((1 - threshold * limited) / (1 + (1 - threshold) * limited))
        return shifts - (costs - limited)


def _convert_class_costs(utilities: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return shifts of the logits after which the class of highest net utility is predicted.

    A class that is far from being predicted keeps about its own probability.
    """
    class_count = costs.shape[-1]
    net = (utilities - costs + costs.mean(-1, keepdims=True)).clip(min=utilities / 2 / class_count)
    closeness = net / net.max(-1, keepdims=True)
    net = np.minimum(net, utilities + closeness * (net - utilities))
    return np.log((net + 1e-9) / (utilities + 1e-9))


def _spread_costs(
    costs: np.ndarray, thresholds: np.ndarray, scores: np.ndarray, densities: np.ndarray
) -> np.ndarray:
    """Return each row's cost, from the `costs` (thresholds, groups) that are near its score."""
    low, high = thresholds[0], thresholds[-1] + 1e-6
    grid = np.linspace(low, high, GRID_SIZE)
    table = np.stack([np.interp(grid, thresholds, column) for column in costs.T], 1, dtype="f4")
    positions = (scores - np.float32(low)) * np.float32((GRID_SIZE - 1) / (high - low)) + 0.5
    indices = positions.clip(0, GRID_SIZE - 1).astype(np.intp)
    return np.einsum("mrg,mrg->mr", table.take(indices, axis=0), densities)
