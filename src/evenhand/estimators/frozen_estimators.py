"""`Reconstructor.classifier_`: the model f that it trains itself, as an estimator."""

from typing import Any, Self

from evenhand.core.exceptions import InputError
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.estimators.mixins import (
    EnsembleClassifierMixin,
    EnsembleEstimator,
    EnsembleRegressorMixin,
)


class _FrozenEstimator(EnsembleEstimator):
    """Wang and Wu's f, which a `Reconstructor` trains and then freezes. It is unconstrained."""

    _component_name = "reconstruction"
    _component: Reconstruction

    def __init__(self, *, pos_label: Any = None) -> None:
        self.pos_label = pos_label

    def fit(self, X: Any, y: Any) -> Self:
        raise InputError("This model is frozen. Fit the Reconstructor that it belongs to.")

    @property
    def _model(self) -> EnsembleModel:
        return self._component.classifier


class FrozenClassifier(_FrozenEstimator, EnsembleClassifierMixin):
    """The f of a label with classes."""


class FrozenRegressor(_FrozenEstimator, EnsembleRegressorMixin):
    """The f of a numeric label."""
