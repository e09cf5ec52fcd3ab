"""`Task`: all that differs between binary classification, multiclass and regression.

A model's logits have the shape `(..., rows, *task.output_shape)`, so only multiclass has a last
axis for the classes. Each task's loss is that of its canonical link: its gradient with respect to
the logits is `apply_link(logits) - targets`.
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from evenhand.core.parameters.data import TaskName

MIN_PROBABILITY = 1e-7  # of an existing model's score, so that its logit is finite
STRATUM_COUNT = 10
# An outlier lies this many times further from the median than the tail's outermost 1%, or 5 rows.
OUTLIER_FACTOR, TAIL_FRACTION, POOLED_ROW_COUNT = 4, 0.01, 5


@dataclass(frozen=True)
class Task(ABC):
    """The target encoding, link, loss, decision and strata of one kind of label."""

    name: ClassVar[TaskName]

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one row's logits."""
        return ()

    @property
    def output_count(self) -> int:
        return int(np.prod(self.output_shape))

    @property
    def output_scale(self) -> float:
        """The change of the reported output for a change of the logit by 1."""
        return 1.0

    def fit(self, labels: np.ndarray) -> Self:
        """Return the task with the statistics that it needs of the training `labels`."""
        return self

    def reorder_memory(self, logits: np.ndarray) -> np.ndarray:
        """Return the values of `logits` in the memory order that this task reads fastest."""
        return logits

    def stratify(self, labels: np.ndarray) -> np.ndarray:
        """Return a small non-negative integer per row, by which splits and folds are balanced."""
        return labels

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the float32 training targets, (rows, *output_shape)."""
        return labels.astype(np.float32)

    def encode_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the logits of an existing model's probabilities or predictions."""
        return self.invert_link(scores)

    @abstractmethod
    def invert_link(self, means: np.ndarray) -> np.ndarray:
        """Return finite logits for which `apply_link` gives `means`."""

    @abstractmethod
    def apply_link(self, logits: np.ndarray) -> np.ndarray:
        """Return the expected targets: the probabilities, or the standardised predictions."""

    @abstractmethod
    def compute_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each row's negative log-likelihood, (..., rows)."""

    @abstractmethod
    def decide(self, logits: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        """Return a prediction per row: True if favourable, a class index, or a number."""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


@dataclass(frozen=True)
class BinaryTask(Task):
    """Labels are 1 where favourable and 0 otherwise; a logit is the favourable log-odds."""

    name = "binary"

    def invert_link(self, means: np.ndarray) -> np.ndarray:
        return scipy.special.logit(
            np.clip(means, MIN_PROBABILITY, 1 - MIN_PROBABILITY, dtype=float)
        )

    def apply_link(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.expit(logits)

    def compute_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - targets * logits

    def decide(self, logits: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        return logits > threshold


@dataclass(frozen=True)
class MulticlassTask(Task):
    """Labels are indices from 0 to `class_count - 1`; the probabilities are a softmax."""

    name = "multiclass"
    class_count: int

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.class_count,)

    def reorder_memory(self, logits: np.ndarray) -> np.ndarray:
        return np.moveaxis(_move_classes_first(logits), 0, -1)

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(self.class_count, dtype=np.float32)[labels]

    def invert_link(self, means: np.ndarray) -> np.ndarray:
        return np.log(np.clip(means, MIN_PROBABILITY, 1, dtype=float))

    def apply_link(self, logits: np.ndarray) -> np.ndarray:
        by_class = _move_classes_first(logits)
        exponentials = np.exp(by_class - by_class.max(0))
        return np.moveaxis(exponentials / exponentials.sum(0), 0, -1)

    def compute_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        by_class = _move_classes_first(logits)
        largest = by_class.max(0)
        normalisers = largest + np.log(np.exp(by_class - largest).sum(0))
        return normalisers - np.einsum("...k,...k->...", targets, logits)

    def decide(self, logits: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        """Return the first class of the largest logit, as `argmax` does in thrice the time."""
        by_class = _move_classes_first(logits)
        largest, classes = by_class.max(0), np.zeros(logits.shape[:-1], np.int8)
        is_later = np.ones(classes.shape, bool)
        for class_logits in by_class[:-1]:
            is_later &= class_logits < largest
            classes += is_later
        return classes


@dataclass(frozen=True)
class RegressionTask(Task):
    """Labels are numbers. A logit is a prediction less `mean`, in units of `deviation`.

    Predictions stay between `low` and `high`; None is no bound.
    """

    name = "regression"
    mean: float = 0.0
    deviation: float = 1.0
    low: float | None = None
    high: float | None = None

    @property
    def output_scale(self) -> float:
        return self.deviation

    def fit(self, labels: np.ndarray) -> Self:
        """Each bound is a mean of several labels, so that it is no one person's value."""
        clipped = np.sort(clip_outliers(labels))
        low, high = clipped[:POOLED_ROW_COUNT].mean(), clipped[-POOLED_ROW_COUNT:].mean()
        return type(self)(float(clipped.mean()), float(clipped.std()) or 1, float(low), float(high))

    def stratify(self, labels: np.ndarray) -> np.ndarray:
        edges = np.quantile(labels, np.arange(1, STRATUM_COUNT) / STRATUM_COUNT)
        return np.unique(edges).searchsorted(labels).astype(np.int8)

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        return self.encode_scores(clip_outliers(labels)).astype(np.float32)

    def encode_scores(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.mean) / self.deviation

    def invert_link(self, means: np.ndarray) -> np.ndarray:
        return means

    def apply_link(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def compute_losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (logits - targets) ** 2 / 2

    def decide(self, logits: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        return np.clip(self.mean + self.deviation * logits.astype(float), self.low, self.high)


def make_task(name: TaskName, class_count: int = 2) -> Task:
    """Return the unfitted task `name`. Only multiclass uses `class_count`."""
    return parse_task(
        {"name": name} | ({"class_count": class_count} if name == "multiclass" else {})
    )


def parse_task(stored: dict[str, Any]) -> Task:
    """Return the task that `Task.to_json` wrote."""
    classes = {each.name: each for each in (BinaryTask, MulticlassTask, RegressionTask)}
    return classes[stored["name"]](**{key: v for key, v in stored.items() if key != "name"})


def clip_outliers(values: np.ndarray) -> np.ndarray:
    """Return `values` with those far beyond either tail clipped. A skewed tail stays as it is."""
    median, bounds = np.median(values), []
    for sign in (-1, 1):
        distances = np.sort(sign * (values - median))[::-1]
        tail_count = int(np.count_nonzero(distances > 0))
        rank = min(max(POOLED_ROW_COUNT, round(TAIL_FRACTION * tail_count)), tail_count or 1)
        bounds.append(median + sign * OUTLIER_FACTOR * distances[rank - 1])
    return values.clip(*bounds)


def _move_classes_first(logits: np.ndarray) -> np.ndarray:
    """NumPy reduces along a short last axis many times more slowly."""
    by_class = np.moveaxis(logits, -1, 0)
    return by_class if by_class.strides[-1] == logits.itemsize else by_class.copy()
