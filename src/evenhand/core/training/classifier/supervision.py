"""`Supervision`: the labels of the training rows, and how logits are judged against them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.auc import compute_weighted_auc
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.tasks import Task
from evenhand.core.training.classifier.calibration import fit_calibration

# Decisions are constant if the rarer ones go to under this fraction of the rows that they should.
COLLAPSE_FRACTION = 0.1
AUC_RESOLUTION = 256  # distinct scores per unit of the logit; few are much faster to rank


@dataclass(frozen=True, eq=False)
class Supervision:
    """The training rows' `dataset`, with the fitted `task` and the decision `policy`.

    Every `logits` argument has the shape (rows, *task.output_shape).
    """

    dataset: Dataset
    task: Task
    policy: DecisionPolicy

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.dataset.labels)

    @property
    def is_correction(self) -> bool:
        """Whether an existing model's scores replace step I's estimate of the label."""
        return self.dataset.scores is not None

    @cached_property
    def targets(self) -> np.ndarray:
        return self.task.reorder_memory(self.task.encode_labels(self.labels))

    def calibrate(
        self, logits: np.ndarray, start: tuple[float, float] = (1.0, 0.0)
    ) -> tuple[float, float]:
        """Return the calibrating (slope, intercept). An existing model keeps its own scale."""
        if self.is_correction:
            return 1.0, 0.0
        return fit_calibration(logits, self.targets, self.dataset.weights, start, self.task)

    def find_threshold(self, logits: np.ndarray) -> float:
        """Return the binary task's threshold on calibrated `logits`, and 0 for the other tasks."""
        return self.policy.find_logit_threshold(logits, self.dataset.weights)

    def compute_cost(self, logits: np.ndarray, threshold: float) -> float:
        """Return the mean cost of the decisions; for regression, the standardised squared error."""
        if self.task.name == "regression":
            return self._average((logits - self.targets) ** 2)
        decisions = self.task.decide(logits, threshold)
        if self.task.name == "multiclass":
            return self._average(decisions != self.labels)
        return self._average(self.policy.compute_row_costs(decisions, self.labels))

    def is_constant(self, logits: np.ndarray, threshold: float) -> bool:
        """Return whether nearly every row gets one class. A regression has no such collapse."""
        if self.task.name == "regression":
            return False
        decided, expected = (
            float(1 - (totals := np.bincount(classes, self.dataset.weights)).max() / totals.sum())
            for classes in (self.task.decide(logits, threshold), self.labels)
        )
        if rate := self.policy.selection_rate:
            expected = min(rate, 1 - rate)
        return bool(decided < COLLAPSE_FRACTION * expected)

    def correlate(self, logits: np.ndarray) -> float:
        """Return a multiple of the correlation of `logits` with the targets."""
        centred = logits - logits.mean(0)
        if self.task.output_shape:
            centred -= centred.mean(1, keepdims=True)
        return float((centred * self.targets).sum() / (centred.std() + 1e-12))

    def describe(self, logits: np.ndarray, threshold: float) -> dict[str, float]:
        """Return the frontier's figures of predictive performance."""
        cost = self.compute_cost(logits, threshold)
        if self.task.name == "regression":
            variance = self._average((self.targets - self._average(self.targets)) ** 2)
            rmse = self.task.output_scale * np.sqrt(cost)
            return {"r2": 1 - cost / max(variance, 1e-12), "rmse": rmse, "expected_cost": cost}
        if self.task.name == "multiclass":
            return {"accuracy": 1 - cost, "expected_cost": cost}
        decisions, rounded = logits > threshold, (logits * AUC_RESOLUTION).round()
        return {
            "accuracy": self._average(decisions == self.labels),
            "auc": compute_weighted_auc(rounded, self.labels, self.dataset.weights),
            "expected_cost": cost,
            "selection_rate": self._average(decisions),
        }

    def _average(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.dataset.weights))
