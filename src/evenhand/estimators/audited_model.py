"""Adapt any fitted classifier or regressor to the `ScoreModel` protocol, for `evenhand.audit`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_is_fitted

from evenhand.core.columns.booleans import parse_boolean
from evenhand.core.data.entities import count_entities
from evenhand.core.data.labels import MIN_DISCLOSURE_COUNT
from evenhand.core.data.multiclass_labels import MAX_CLASS_COUNT
from evenhand.core.data.regression_labels import read_numeric_labels
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import ALL_TASKS
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.audit import check_binary_parameter
from evenhand.core.tasks import BinaryTask, MulticlassTask, RegressionTask, Task
from evenhand.estimators.estimator_adapter import EstimatorAdapter
from evenhand.estimators.fitting import GroupedEstimator
from evenhand.estimators.labels import factorize_outcomes, find_class_index, format_outcomes
from evenhand.estimators.model_inputs import ModelInput

# Where meta-estimators keep the fitted estimators that they delegate to.
WRAPPER_ATTRIBUTES = (
    "steps",
    "transformers_",
    "transformer_list",
    "best_estimator_",
    "final_estimator_",
    "calibrated_classifiers_",
    "estimators_",
    "estimator_",
    "estimator",
)


@dataclass(frozen=True)
class AuditedModel:
    """A `ScoreModel[ModelInput]` for a classifier.

    With a `favourable` class it is binary: that class against the rest. With None it is multiclass.
    """

    model: Any
    classes: list[Any]
    favourable: Any

    @property
    def task(self) -> Task:
        return MulticlassTask(len(self.classes)) if self.favourable is None else BinaryTask()

    @property
    def has_logits(self) -> bool:
        return hasattr(self.model, "predict_proba")

    @classmethod
    def from_model(cls, model: Any, pos_label: Any, task: str | None = None) -> Self:
        """Wrap `model`. With `pos_label=None`, the favourable class is its own, or else 1.

        With `task=None`, more than two classes of which none is favourable are multiclass.
        """
        is_usable = hasattr(model, "predict_proba") or task == "multiclass"
        if is_usable and isinstance(model, BaseEstimator) and not hasattr(model, "classes_"):
            check_is_fitted(model)
        classes = np.asarray(getattr(model, "classes_", [0, 1])).tolist()
        if pos_label is None and task != "multiclass":
            pos_label = _find_pos_label(model, classes)
        if task == "multiclass" or (task is None and pos_label is None and len(classes) > 2):
            if not hasattr(model, "classes_") or len(classes) > MAX_CLASS_COUNT:
                raise InputError(
                    f"task='multiclass' needs a model whose classes_ lists at most "
                    f"{MAX_CLASS_COUNT} classes."
                )
            return cls(model, classes, None)
        if not hasattr(model, "predict_proba"):
            raise InputError(
                f"{type(model).__name__} has no predict_proba. Calibrate it, or put its decisions "
                "in a table for the `evenhand audit` command. If it predicts numbers, pass "
                "task='regression'."
            )
        if pos_label is None and not any(
            set(classes) <= defaults for defaults in ({0, 1}, {-1, 1})
        ):
            raise InputError(
                f"The classes are {_format_classes(classes)}. Name the favourable one with "
                "pos_label."
            )
        favourable = 1 if pos_label is None else pos_label
        if np.ndim(favourable):
            raise InputError(
                f"pos_label must be one of the classes {_format_classes(classes)}, not several."
            )
        if (index := find_class_index(favourable, classes)) is None:
            raise InputError(
                f"pos_label is {favourable!r}, but the model's classes are "
                f"{_format_classes(classes)}."
            )
        return cls(model, classes, classes[index])

    def read_labels(self, y: Any) -> np.ndarray:
        """Return `y` as 1 (favourable) or 0, or as class indices, with -1 where it is missing."""
        codes, outcomes = factorize_outcomes(y)
        indices = [find_class_index(outcome, self.classes) for outcome in outcomes]
        if None in indices:
            is_unmatched = np.array([*(index is None for index in indices), False])[codes]
            raise InputError(
                f"y holds {format_outcomes(np.where(is_unmatched, codes, -1), outcomes)}, but the "
                f"model's classes are {_format_classes(self.classes)}. Give y as it was given "
                "to fit."
            )
        return self._encode_classes([self.classes[index or 0] for index in indices])[codes]

    def predict_logits(self, rows: ModelInput, /) -> np.ndarray:
        """Return the logits of `task`, which are NaN where the model gives no probability."""
        if not self.has_logits:
            return np.full((len(rows), len(self.classes)), np.nan)
        return self.compute_logits(rows.make_copy(), len(rows))

    def predict(self, rows: ModelInput, /) -> Predictions:
        """Return the model's own decisions, encoded as `read_labels` does, and its logits."""
        logits = self.predict_logits(rows)
        is_unscored = np.isnan(logits).reshape(len(rows), -1).any(axis=1)
        if hasattr(self.model, "predict"):
            decisions = self._read_predictions(self.model.predict(rows.make_copy()), len(rows))
        else:
            decisions = np.where(is_unscored, -1, self.task.decide(logits))
        if self.has_logits and (unscored_count := np.sum(is_unscored & (decisions >= 0))):
            raise InputError(
                f"predict_proba gave NaN for {unscored_count:,} row(s) to which predict gave a "
                "class. It must give each of them a finite probability."
            )
        if (decisions < 0).all():
            raise InputError(f"The model gave no prediction for any of X's {len(rows):,} rows.")
        return Predictions(decisions.astype(np.int8), logits)

    def compute_logits(self, table: Any, row_count: int) -> np.ndarray:
        """Return `predict_logits` for a `table` in the model's container, which it may modify."""
        classes, favourable = self.classes, self.favourable
        indices = range(len(classes)) if favourable is None else classes.index(favourable)
        return EstimatorAdapter(self.model, classes, indices).compute_logits(
            table, row_count, self.task
        )

    def withhold_rare_classes(
        self, outcomes: Sequence[np.ndarray], entities: np.ndarray | None, is_task_named: bool
    ) -> list[Any]:
        """Return `classes` without the text of those that under five people have in `outcomes`.

        Such a class may be a remark about one person beside a yes and a no, so the task must have
        been named.
        """
        counts = np.max([count_entities(each, entities, len(self.classes)) for each in outcomes], 0)
        is_rare = (counts < MIN_DISCLOSURE_COUNT) & [isinstance(c, str) for c in self.classes]
        if is_rare.any() and not is_task_named:
            raise InputError(
                f"{is_rare.sum()} of the model's {len(self.classes)} classes occur for fewer than "
                f"{MIN_DISCLOSURE_COUNT} people. Name the favourable class with pos_label, or "
                "pass task='multiclass'."
            )
        return [f"(rare class {i + 1})" if is_rare[i] else c for i, c in enumerate(self.classes)]

    def _encode_classes(self, values: list[Any]) -> np.ndarray:
        """Return the code of each of the classes `values`, and then -1."""
        if self.favourable is None:
            return np.array([*map(self.classes.index, values), -1])
        return np.array([*(value == self.favourable for value in values), -1])

    def _read_predictions(self, predictions: Any, row_count: int) -> np.ndarray:
        # NumPy would turn a NaN in a list of text into "nan".
        values = np.asarray(predictions, dtype=object if isinstance(predictions, list) else None)
        if values.shape not in ((row_count,), (row_count, 1)):
            raise InputError(
                f"predict must give one class for each row: expected shape ({row_count},), "
                f"got {values.shape}."
            )
        codes, distinct_values = pd.factorize(values.ravel())
        predicted = distinct_values.tolist()
        is_class = np.array([*(value in self.classes for value in predicted), True])[codes]
        if not is_class.all():
            raise InputError(
                f"predict gave a value outside the classes {_format_classes(self.classes)} "
                f"for {np.sum(~is_class):,} row(s), first at position {is_class.argmin()}. It must "
                "give classes, not scores. If the classes are others, set the model's classes_."
            )
        return self._encode_classes(predicted)[codes]


@dataclass(frozen=True)
class AuditedRegressor:
    """A `ScoreModel[ModelInput]` for a regressor, whose logits `task` standardises."""

    model: Any
    task: RegressionTask = field(default_factory=RegressionTask)
    classes = favourable = None
    has_logits = True

    def read_labels(self, y: Any) -> np.ndarray:
        """Return `y` as floats, with NaN where it is missing."""
        codes, values = factorize_outcomes(y)
        return np.append(read_numeric_labels(pd.Series(values)), np.nan)[codes]

    def predict_logits(self, rows: ModelInput, /) -> np.ndarray:
        return self.predict(rows).logits

    def predict(self, rows: ModelInput, /) -> Predictions:
        """Return the model's numbers, which are NaN where it gives none, and their logits."""
        values = self._predict_values(rows.make_copy(), len(rows))
        if np.isnan(values).all():
            raise InputError(f"The model gave no prediction for any of X's {len(rows):,} rows.")
        return Predictions(values, self.task.encode_scores(values))

    def compute_logits(self, table: Any, row_count: int) -> np.ndarray:
        """Return `predict_logits` for a `table` in the model's container, which it may modify."""
        return self.task.encode_scores(self._predict_values(table, row_count))

    def _predict_values(self, table: Any, row_count: int) -> np.ndarray:
        values = EstimatorAdapter(self.model, None).compute_scores(table, row_count)
        if infinite_count := np.isinf(values).sum():
            raise InputError(
                f"predict must give finite numbers, but {infinite_count:,} are infinite."
            )
        return values


def wrap_model(model: Any, pos_label: Any, task: str | None) -> AuditedModel | AuditedRegressor:
    """Return the adapter of `model` for `task`, which None infers from the model."""
    if task not in (None, *ALL_TASKS):
        raise InputError(f"task must be one of {ALL_TASKS} or None, not {task!r}.")
    if isinstance(model, BaseEstimator) and is_regressor(model):
        if task not in (None, "regression"):
            raise InputError(f"task is {task!r}, but {type(model).__name__} is a regressor.")
        task = "regression"
    check_binary_parameter("pos_label", pos_label is not None, task or "binary")
    if task != "regression":
        return AuditedModel.from_model(model, pos_label, task)
    if not hasattr(model, "predict"):
        raise InputError(f"task is 'regression', but {type(model).__name__} has no predict.")
    return AuditedRegressor(model)


def _format_classes(classes: list[Any]) -> str:
    """List `classes`, unless one is text other than yes or no, which may describe a person."""
    if any(isinstance(value, str) and parse_boolean(value) is None for value in classes):
        return "listed in model.classes_"
    return repr(classes)


def _find_pos_label(model: Any, classes: list[Any]) -> Any:
    """Return the favourable class that `model` or the estimators inside it name, or None."""
    labels = _collect_pos_labels(model, classes)
    if len(labels) > 1:
        raise InputError(
            f"The estimators inside {type(model).__name__} do not agree on one favourable class "
            f"among {_format_classes(classes)}. Name it with pos_label."
        )
    return next(iter(labels), None)


def _collect_pos_labels(model: Any, classes: list[Any]) -> set[Any]:
    model_classes = np.asarray(getattr(model, "classes_", classes)).tolist()
    label = getattr(model, "pos_label_", None)
    if label is None and isinstance(model, GroupedEstimator):
        label = getattr(model, "pos_label", None)  # Transformers have no fitted attribute for it.
    labels = _collect_wrapped_labels(model, model_classes) if label is None else {label}
    # Voting, stacking and bagging fit their estimators on the classes' indices.
    if model_classes != classes and model_classes == list(range(len(classes))):
        return {classes[int(label)] if label in model_classes else label for label in labels}
    indices = {label: find_class_index(label, classes) for label in labels}
    return {label if index is None else classes[index] for label, index in indices.items()}


def _collect_wrapped_labels(model: Any, classes: list[Any]) -> set[Any]:
    for name in WRAPPER_ATTRIBUTES:
        if (wrapped := getattr(model, name, None)) is not None:
            members = wrapped if isinstance(wrapped, list | tuple) else [wrapped]
            # A step is a tuple that starts with its name and its estimator.
            estimators = [member[1] if isinstance(member, tuple) else member for member in members]
            if labels := set().union(*(_collect_pos_labels(e, classes) for e in estimators)):
                return labels
    return set()
