"""Constraints on the explanation gap, measured on sampled Shapley values of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.core.constraints import Constraint, encode_grouping
from evenhand.core.data.dataset import Dataset
from evenhand.core.data.entities import compute_effective_sizes
from evenhand.core.metrics.attributions import compute_explanation_gap
from evenhand.core.training.classifier.rate_constraints import Margin


@dataclass(frozen=True, eq=False)
class ExplanationConstraint:
    """A limit on the relative difference between the importances of each pair in `pairs`."""

    constraint: Constraint
    averaging: np.ndarray  # (groups, rows): its product with per-row values gives group means
    effective_sizes: np.ndarray  # (groups,)
    pairs: np.ndarray  # (pairs, 2) group indices

    def compute_value(self, magnitudes: np.ndarray) -> float:
        """Return the explanation gap of `magnitudes` (rows, columns), the absolute attributions."""
        gaps = compute_explanation_gap((self.averaging @ magnitudes)[self.pairs])
        return float(np.fmax.reduce(gaps, initial=np.nan))

    def compute_violation(self, magnitudes: np.ndarray, margin: Margin) -> float:
        """Return how far the gap is outside the margin, as a fraction of the limit."""
        excess = np.nan_to_num(self.compute_value(magnitudes)) - self.compute_aim(
            magnitudes, margin
        )
        return excess / max(self.constraint.limit, 0.002)

    def compute_misfit(self, magnitudes: np.ndarray, margin: Margin) -> float:
        """Return the squared excess over the margin, in noise floors."""
        excess = max(self.compute_violation(magnitudes, margin), 0) * self.constraint.limit
        return (excess / max(self._compute_noise_floor(magnitudes), 1e-6)) ** 2

    def compute_aim(self, magnitudes: np.ndarray, margin: Margin) -> float:
        """Return the limit less the margin, whose unit is the noise floor."""
        shift = margin.explanation_factor * margin.errors * self._compute_noise_floor(magnitudes)
        return self.constraint.limit - min(shift, margin.max_fraction * self.constraint.limit)

    def _compute_noise_floor(self, magnitudes: np.ndarray) -> float:
        """Return the gap of sampling error alone, which adds up over the columns."""
        variance = (1 / self.effective_sizes.clip(min=1))[self.pairs].sum(1).max(initial=0)
        spread = magnitudes.std(0).sum() / (magnitudes.mean(0).sum() + 1e-12)
        return float(spread * np.sqrt(2 / np.pi * variance))


def build_explanation_constraints(
    constraints: Sequence[Constraint], dataset: Dataset
) -> list[ExplanationConstraint]:
    """Return an `ExplanationConstraint` on `dataset` for each of `constraints` that needs one."""
    built = []
    for constraint in (c for c in constraints if c.metric.uses_explanations):
        codes, group_count, reference = encode_grouping(dataset, constraint.grouping)
        weights = (codes == np.arange(group_count)[:, None]).astype(np.float32)
        weights *= 1 if dataset.weights is None else dataset.weights
        totals = weights.sum(1, keepdims=True)
        pairs = np.argwhere(np.triu(totals * totals.T > 0, 1))
        built.append(
            ExplanationConstraint(
                constraint,
                weights / totals.clip(min=1e-12),
                compute_effective_sizes(codes, dataset.entities, group_count, dataset.weights),
                pairs if reference is None else pairs[(pairs == reference).any(1)],
            )
        )
    return built
