"""The model that a correction starts from: a fitted estimator, pipeline or LightGBM Booster."""

import sys
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import TaskName
from evenhand.estimators.estimator_adapter import (
    EstimatorAdapter,
    check_estimator_fitted,
    is_booster,
)

BINARY_OBJECTIVES = ("binary", "cross_entropy")
# A Booster's parameters that describe its own training run, by prefix.
RUN_PARAMETER_PREFIXES = ("early_stop", "n_iter", "num_iterations", "categorical_", "verbos")


class ExistingModel(EstimatorAdapter):
    """An adapter that infers the task from the estimator, and can fit clones of it."""

    accepts_one_column = True

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Raise InputError if `estimator` is unfitted or gives no scores."""
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        name = type(estimator).__name__
        if is_booster(estimator):
            return cls(estimator, _list_booster_classes(estimator))
        check_estimator_fitted(
            estimator,
            "FairPostProcessor corrects an existing model; FairClassifier and FairRegressor "
            "train a new one.",
        )
        if hasattr(estimator, "predict_proba") or (
            hasattr(estimator, "decision_function") and hasattr(estimator, "classes_")
        ):
            return cls(estimator, np.asarray(getattr(estimator, "classes_", [0, 1])).tolist())
        if hasattr(estimator, "classes_"):
            raise InputError(
                f"estimator gives only decisions: {name} has neither predict_proba nor "
                "decision_function, so there is no score to correct."
            )
        if not hasattr(estimator, "predict"):
            raise InputError(
                "estimator must be a fitted model with predict_proba, decision_function or "
                f"predict, not {name}."
            )
        return cls(estimator, None)

    @property
    def task_name(self) -> TaskName:
        if self.classes is None:
            return "regression"
        return "binary" if len(self.classes) <= 2 else "multiclass"

    def compute_scores(self, table: Any, row_count: int) -> np.ndarray:
        """An infinite prediction counts as missing."""
        scores = super().compute_scores(table, row_count)
        return np.where(np.isinf(scores), np.nan, scores)

    def fit_clone(self, table: Any, labels: np.ndarray) -> Self:
        """Return a new model with the same settings, fitted on `table` and `Dataset.labels`."""
        y, indices = labels, self.output_indices
        if self.classes is not None:
            indices = [1 - indices, indices] if isinstance(indices, int) else indices
            y = np.array(self.classes)[np.array(indices)[labels]]
        if not is_booster(self.estimator):
            estimator = clone(self.estimator)
            estimator.fit(table, y)
            return replace(self, estimator=estimator)
        lightgbm, booster = sys.modules["lightgbm"], self.estimator
        parameters = {
            name: value
            for name, value in booster.params.items()
            if not name.startswith(RUN_PARAMETER_PREFIXES)
        }
        rounds = max(booster.best_iteration, 0) or booster.current_iteration()
        dataset = lightgbm.Dataset(table, y)
        return replace(
            self, estimator=lightgbm.train(parameters | {"verbose": -1}, dataset, rounds)
        )


def _list_booster_classes(booster: Any) -> list[int] | None:
    description = booster.dump_model(num_iteration=1)
    if "objective" not in description:
        raise InputError(
            "The Booster has a custom objective, so its task is unknown. Wrap it in an object "
            "with predict_proba, or with only predict for regression."
        )
    if description["objective"].split()[0] in BINARY_OBJECTIVES:
        return [0, 1]
    return list(range(description["num_class"])) if description["num_class"] > 1 else None
