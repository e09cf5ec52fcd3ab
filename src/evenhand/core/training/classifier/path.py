"""The candidates: a one-parameter path from the unconstrained score to the corrected one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evenhand.core.training.classifier.explanation_constraints import ExplanationConstraint
from evenhand.core.training.classifier.rate_constraints import (
    Margin,
    RateConstraint,
    reduce_logits,
)
from evenhand.core.training.classifier.supervision import Supervision

STRENGTHS = np.linspace(0, 1.5, 13)
# Tried in turn while the violation still falls, as when the student learned only part of a shift.
EXTRA_STRENGTHS = (1.75, 2.0, 2.5, 3.0, 4.0)
REFINEMENT_STEPS = 6
# A candidate is collapsed if it keeps under this fraction of the unconstrained correlation.
MIN_CORRELATION_FRACTION = 0.2


@dataclass(frozen=True)
class Candidate:
    """A point on the path. Strength 0 is the unconstrained model, and 1 the solver's."""

    strength: float
    component_weights: np.ndarray  # (components,), calibration included
    intercept: float
    threshold: float  # on the calibrated out-of-fold logits
    mean_threshold: float  # for the members' mean on new rows
    rates: list[np.ndarray]  # for each rate constraint
    cost: float
    violation: float  # with the margin; at most 0 if the candidate qualifies
    is_collapsed: bool

    @property
    def qualifies(self) -> bool:
        return self.violation <= 0 and not self.is_collapsed


@dataclass(frozen=True, eq=False)
class CandidatePath:
    """Blends of four components: step I, the student's two outputs and the additive correction."""

    scores: np.ndarray  # (components, 3, rows, ...): the logits, as `Folds.split_scores` gives them
    score_weights: np.ndarray
    supervision: Supervision
    margin: Margin
    rate_constraints: Sequence[RateConstraint]
    attributions: np.ndarray | None = None  # (components, rows at `sample`, columns, ...)
    sample: np.ndarray | None = None
    explanation_constraints: Sequence[ExplanationConstraint] = field(default_factory=list)

    def search(self) -> list[Candidate]:
        """Return candidates by increasing strength, with one that just qualifies if any does."""
        candidates: list[Candidate] = []
        for strength in (*STRENGTHS, *EXTRA_STRENGTHS):
            if strength > STRENGTHS[-1] and not (
                0 < candidates[-1].violation < candidates[-2].violation
            ):
                break
            candidates.append(self.evaluate(strength, candidates[-1] if candidates else None))
        refined = self._refine(candidates)
        unique = {candidate.strength: candidate for candidate in (*candidates, refined)}
        return [unique[strength] for strength in sorted(unique)]

    def evaluate(self, strength: float, neighbour: Candidate | None = None) -> Candidate:
        """Return the calibrated candidate of `strength`. A `neighbour` speeds up calibration."""
        # Beyond its own strength, the correction could break a monotone column.
        blend = np.array(
            [0, 1 - strength, strength, min(strength, 1)] if strength else [1, 0, 0, 0]
        )
        supervision = self.supervision
        start = (
            (neighbour.component_weights[:3].sum(), neighbour.intercept) if neighbour else (1, 0)
        )
        scores = _sum_components(blend, self.scores)
        slope, intercept = supervision.calibrate(scores[0], start)
        scores = slope * scores + intercept
        thresholds = [supervision.find_threshold(logits) for logits in scores]
        reduced = reduce_logits(supervision.task, scores)
        rates = [
            constraint.estimate_rates(reduced, thresholds, self.score_weights)
            for constraint in self.rate_constraints
        ]
        is_constant = any(map(supervision.is_constant, scores, thresholds))
        return Candidate(
            float(strength),
            slope * blend,
            intercept,
            thresholds[0],
            thresholds[2] + float(self.score_weights[0]) * (thresholds[0] - thresholds[1]),
            rates,
            supervision.compute_cost(scores[0], thresholds[0]),
            self._compute_violation(rates, blend, self.margin),
            is_constant or self._is_uninformative(scores[0]),
        )

    def estimate_rates(
        self, candidate: Candidate, constraints: Sequence[RateConstraint]
    ) -> list[np.ndarray]:
        """Return the rates of `candidate` for other `constraints` than the path's."""
        scores = _sum_components(candidate.component_weights, self.scores) + candidate.intercept
        scores = reduce_logits(self.supervision.task, scores)
        thresholds = [self.supervision.find_threshold(logits) for logits in scores]
        distinct = {constraint.rate_key: constraint for constraint in constraints}
        rates = {
            key: constraint.estimate_rates(scores, thresholds, self.score_weights)
            for key, constraint in distinct.items()
        }
        return [rates[constraint.rate_key] for constraint in constraints]

    def compute_logits(self, candidate: Candidate) -> np.ndarray:
        """Return the calibrated out-of-fold logits (rows, ...) of `candidate`."""
        return _sum_components(candidate.component_weights, self.scores[:, 0]) + candidate.intercept

    def compute_magnitudes(self, component_weights: np.ndarray) -> np.ndarray:
        """Return the absolute attributions (sampled rows, columns) of a blend."""
        assert self.attributions is not None
        weights = component_weights.astype(np.float32)
        attributions = np.tensordot(weights, self.attributions, 1)
        if self.supervision.task.output_shape:
            classes = np.tensordot(weights, self.scores[:, 2, self.sample], 1).argmax(1)
            attributions = attributions[np.arange(len(classes)), :, classes]
        return np.abs(attributions)

    def compute_violation(self, candidate: Candidate, margin: Margin) -> float:
        """Return the worst violation of `candidate` under another `margin`."""
        return self._compute_violation(candidate.rates, candidate.component_weights, margin)

    def _compute_violation(
        self, rates: list[np.ndarray], component_weights: np.ndarray, margin: Margin
    ) -> float:
        pairs = zip(self.rate_constraints, rates, strict=True)
        violations = [c.compute_violations(values, margin).max() for c, values in pairs]
        if self.explanation_constraints:
            magnitudes = self.compute_magnitudes(component_weights)
            violations += [
                c.compute_violation(magnitudes, margin) for c in self.explanation_constraints
            ]
        return float(max(violations, default=-1))

    def _is_uninformative(self, logits: np.ndarray) -> bool:
        """Return whether `logits` have lost nearly all of step I's correlation with the label."""
        baseline = self._baseline_correlation
        return (
            baseline > 0
            and self.supervision.correlate(logits) < MIN_CORRELATION_FRACTION * baseline
        )

    @cached_property
    def _baseline_correlation(self) -> float:
        return self.supervision.correlate(self.scores[0, 0])

    def _refine(self, candidates: list[Candidate]) -> Candidate:
        """Narrow in on the least violation until one qualifies, then bisect towards the limit."""
        best = min(candidates, key=lambda c: (max(c.violation, 0), c.strength))
        radius = STRENGTHS[1]
        for _ in range(REFINEMENT_STEPS):
            if best.violation > 0 and best.strength:
                radius /= 2
                nearby = (self.evaluate(best.strength + d, best) for d in (-radius, radius))
                best = min(best, *nearby, key=lambda c: max(c.violation, 0))
        if best.violation > 0 or not best.strength:
            return best
        weakest = max(c.strength for c in candidates if c.strength < best.strength)
        for _ in range(REFINEMENT_STEPS):
            middle = self.evaluate((weakest + best.strength) / 2, best)
            if middle.violation <= 0:
                best = middle
            else:
                weakest = middle.strength
        return best


def _sum_components(weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the sum of `scores` (components, ...) times `weights`, in the same memory order."""
    return np.einsum("c,c...->...", weights.astype(np.float32), scores)
