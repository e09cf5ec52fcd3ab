"""The decision policy: what a classifier's decisions optimise."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.utils.bundle import Bundle

Objective = Literal["accuracy", "cost", "selection_rate"]


@dataclass(frozen=True)
class DecisionPolicy:
    """Minimise the expected `costs`, at a fixed `selection_rate` if there is one.

    `costs` are those of a false positive and a false negative. `is_automatic` marks a selection
    rate that training set because the outcome is too rare for the default threshold.
    """

    costs: tuple[float, float] = (1.0, 1.0)
    selection_rate: float | None = None
    is_automatic: bool = False

    @classmethod
    def from_parameters(cls, parameters: DecisionParameters) -> Self:
        """Return the policy. A threshold t is equivalent to costs in the ratio t to 1 - t."""
        threshold = parameters.threshold or 0.5
        costs = parameters.costs or (2 * threshold, 2 * (1 - threshold))
        return cls(costs, parameters.selection_rate)

    @property
    def objective(self) -> Objective:
        if self.selection_rate is not None:
            return "selection_rate"
        return "accuracy" if self.costs[0] == self.costs[1] else "cost"

    def find_logit_threshold(self, logits: np.ndarray, weights: np.ndarray | None) -> float:
        """Return the threshold for calibrated `logits` (rows,) with optional row `weights`."""
        if self.selection_rate is None:
            return float(np.log(self.costs[0] / self.costs[1]))
        # Rounding restores the ties between equal rows, which float32 can break.
        logits, quantile = logits.round(4), 1 - self.selection_rate
        cutoff = np.quantile(logits, quantile, weights=weights, method="inverted_cdf")
        # Tied rows get one decision: the one that leaves the rate nearer to `selection_rate`.
        above, tied = (
            np.average(mask, weights=weights) for mask in (logits > cutoff, logits == cutoff)
        )
        is_included = above + tied / 2 < self.selection_rate
        # Halfway to the next score, so that rounding cannot move a row across the threshold.
        if is_included:
            return float(cutoff + logits.max(where=logits < cutoff, initial=cutoff - 1)) / 2
        return float(cutoff + logits.min(where=logits > cutoff, initial=cutoff + 1)) / 2

    def compute_row_costs(self, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each row's cost, for boolean `decisions` and `labels` of 0 or 1."""
        return np.array(self.costs)[labels] * (decisions != labels)

    def to_bundle(self) -> Bundle:
        return Bundle(
            {
                "costs": list(self.costs),
                "selection_rate": self.selection_rate,
                "is_automatic": self.is_automatic,
            }
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        meta = bundle.meta
        return cls(tuple(meta["costs"]), meta["selection_rate"], meta["is_automatic"])
