"""The scores and logits of a user's fitted estimator, for an audit, a correction or a surrogate."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from evenhand.core.exceptions import InputError
from evenhand.core.tasks import Task
from evenhand.estimators.labels import find_class_index

OUTPUT_METHODS = ("predict_proba", "decision_function", "predict")  # most informative first
PROBABILITY_TOLERANCE = 1e-4
HARD_PROBABILITY = 0.9  # assigned to the predicted class of a model that has only `predict`


@dataclass(frozen=True)
class EstimatorAdapter:
    """`estimator` with its `classes` in the order of its outputs; None for a regressor.

    `output_indices` has the output of each of Evenhand's classes. For the binary task it is one
    index, that of the favourable class.
    """

    estimator: Any
    classes: list[Any] | None
    output_indices: int | Sequence[int] = ()
    # Whether a single column of probabilities is taken for that of the second of two classes.
    accepts_one_column: ClassVar[bool] = False

    @property
    def method(self) -> str:
        methods = OUTPUT_METHODS if self.classes else ("predict",)
        return next(name for name in methods if hasattr(self.estimator, name))

    def match_classes(
        self, classes: Sequence[Any], pos_label: Any, *, allow_subset: bool = False
    ) -> Self:
        """Return the adapter whose scores follow `classes`, or are those of `pos_label` if binary.

        With `allow_subset`, the task is multiclass, and `classes` may lack some of the estimator's.
        """
        if self.classes is None:
            return self
        indices = [find_class_index(value, self.classes) for value in classes]
        found = list(dict.fromkeys(index for index in indices if index is not None))
        if len(found) != len(classes) or (len(found) != len(self.classes) and not allow_subset):
            raise InputError(
                f"The estimator has {len(self.classes)} classes, and {len(found)} of the "
                f"{len(classes)} classes of y are among them. Give y as the estimator was trained "
                "on it, with every class."
            )
        if len(self.classes) <= 2:
            return replace(self, output_indices=found[0 if classes[0] == pos_label else -1])
        return replace(self, output_indices=found)

    def compute_scores(self, table: Any, row_count: int) -> np.ndarray:
        """Return `Dataset.scores` for `table`, which the estimator gets unchanged; NaN is kept."""
        outputs = self._compute_outputs(table, row_count)
        if self.classes is None:
            return outputs
        if self.method == "decision_function":
            outputs = softmax(outputs, axis=1)
        elif (np.abs(outputs - 0.5) > 0.5 + PROBABILITY_TOLERANCE).any():
            raise InputError(
                f"The estimator's {self.method} must give probabilities, but gave values outside "
                "[0, 1]."
            )
        return outputs[:, self.output_indices].clip(0, 1)

    def compute_logits(self, table: Any, row_count: int, task: Task) -> np.ndarray:
        """Return the logits of `task`. Those of a `decision_function` are not clipped."""
        if self.method != "decision_function":
            return task.encode_scores(self.compute_scores(table, row_count))
        outputs = self._compute_outputs(table, row_count)
        logits = outputs[:, self.output_indices]
        # The binary logit is the favourable output less the other one.
        return logits if task.output_shape else 2 * logits - outputs.sum(1)

    def _compute_outputs(self, table: Any, row_count: int) -> np.ndarray:
        """Return the result of `method`, with a column for each class."""
        method = self.method
        outputs = getattr(self.estimator, method)(table)
        if self.classes and method == "predict" and not is_booster(self.estimator):
            outputs = _convert_decisions(outputs, self.classes)
        try:
            outputs = np.asarray(outputs, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"The estimator's {method} must give numbers.") from None
        expected_shape = (row_count, len(self.classes)) if self.classes else (row_count,)
        if outputs.shape in ((row_count,), (row_count, 1)):
            column = outputs.ravel()
            if self.classes is None:
                outputs = column
            elif method == "decision_function":
                outputs = np.column_stack([np.zeros(row_count), column])
            elif self.accepts_one_column or method == "predict":
                outputs = np.column_stack([1 - column, column])
        if outputs.shape != expected_shape:
            raise InputError(
                f"The estimator's {method} must give each row "
                f"{'a value for each class' if self.classes else 'one number'}: expected shape "
                f"{expected_shape}, got {outputs.shape}."
            )
        return outputs


def is_booster(estimator: Any) -> bool:
    """Return whether `estimator` is a `lightgbm.Booster`, whose `predict` gives probabilities."""
    lightgbm = sys.modules.get("lightgbm")
    return lightgbm is not None and isinstance(estimator, lightgbm.Booster)


def check_estimator_fitted(estimator: Any, advice: str) -> None:
    """Raise InputError, which ends with `advice`, for an unfitted scikit-learn estimator."""
    if isinstance(estimator, BaseEstimator) and not hasattr(estimator, "classes_"):
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            name = type(estimator).__name__
            raise InputError(
                f"estimator must be fitted. Got an unfitted {name}. {advice}"
            ) from None


def _convert_decisions(decisions: Any, classes: list[Any]) -> np.ndarray:
    """Return probabilities that favour each row's predicted class."""
    is_class = np.ravel(decisions)[:, None] == np.array(classes, object)
    if not is_class.any(1).all():
        raise InputError(
            "The estimator's predict gave values that are not classes of y. If they are "
            "probabilities, wrap the model in an object with predict_proba."
        )
    return np.where(is_class, HARD_PROBABILITY, 1 - HARD_PROBABILITY)
