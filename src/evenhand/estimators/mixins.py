"""scikit-learn's classifier, regressor and transformer methods for an `EnsembleModel`."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_consistent_length

from evenhand.core.columns.arrays import Features
from evenhand.core.data.scores import read_scores
from evenhand.core.data.weights import read_weights
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.protocols import Predictions
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.scoring.outputs import (
    compute_probabilities,
    make_latent_names,
    predict_rows,
    transform_rows,
)
from evenhand.estimators.arguments import read_sample_weight
from evenhand.estimators.base import TableEstimator, accept_synthetic_rows
from evenhand.estimators.labels import (
    factorize_outcomes,
    find_class_index,
    is_missing_marker,
    read_regression_labels,
)
from evenhand.estimators.messages import translate_errors

_UNDECIDED_CONSEQUENCE = (
    "get no decision. A wrapper that thresholds their NaN scores gives them a class, unless "
    "set_row_check(True) makes this an error"
)


class EnsembleEstimator(TableEstimator):
    """An estimator whose fitted component contains an `EnsembleModel`."""

    @property
    def _model(self) -> EnsembleModel:
        raise NotImplementedError

    @property
    def _encoder(self) -> Encoder:
        return self._model.encoder

    @translate_errors()
    def _read_scores(self, X: Any, frame: pd.DataFrame) -> np.ndarray | None:
        """Return the existing model's output that `_model` corrects. `frame` is `X` as read."""
        names = self._metadata.score_columns
        return read_scores(frame, names, self._metadata.task) if self._model.needs_scores else None

    def _predict_rows(self, X: Any) -> Predictions:
        frame = self._read_frame(X)
        is_binary = self._metadata.task == "binary"
        parsed = self._parse(frame, _UNDECIDED_CONSEQUENCE if is_binary else "get no prediction")
        return predict_rows(self._model, parsed, self._read_scores(X, frame))


class EnsembleClassifierMixin(ClassifierMixin, EnsembleEstimator):
    """The model's decisions and logits, in terms of the user's classes."""

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class, which depends on that row alone.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        classes : ndarray of shape (n_samples,)
            A row with most of its features missing gets NaN if the classes are numbers, else None.

        Examples
        --------
        >>> model.predict(X.head(2)).shape
        (2,)
        """
        decisions = self._predict_rows(X).decisions
        classes = self.classes_[self._to_class_indices(decisions)]
        if not np.count_nonzero(is_undecided := decisions < 0):
            return classes
        missing_value: Any = np.nan if classes.dtype.kind in "iuf" else None
        return np.where(is_undecided, missing_value, classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probability of each class.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. NaN for a row with most of its features missing.

        Examples
        --------
        >>> model.predict_proba(X.head(2)).sum(axis=1)
        array([1., 1.])
        """
        self._check_is_fitted()
        if self._metadata.task == "multiclass":
            logits = self._predict_rows(X).logits
            return np.ascontiguousarray(self._model.task.apply_link(logits))
        return compute_probabilities(self.decision_function(X)[:, None] * [-1, 1])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of `classes_[1]`, as in scikit-learn, whichever class is favourable.

        Its sign is the decision only at a probability threshold of 0.5. Under any other policy,
        use `predict`, or compare the favourable class's probability with `threshold_`. With more
        than two classes, it returns a logit for each, and the largest is the prediction.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)
            NaN for a row with most of its features missing.

        Examples
        --------
        >>> model.decision_function(X.head(2)).shape
        (2,)
        """
        logits = self._predict_rows(X).logits
        if self._metadata.task == "multiclass":
            return logits if len(self.classes_) > 2 else logits[:, 1] - logits[:, 0]
        return logits if self._favourable_index == 1 else -logits

    @translate_errors()
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label and get a decision.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            The true classes, in any of their spellings.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        accuracy : float

        Examples
        --------
        >>> model.score(X, y) > 0.7
        True
        """
        decisions = self._predict_rows(X).decisions
        codes, values = factorize_outcomes(y)
        class_indices = [find_class_index(value, self.classes_.tolist()) for value in values]
        expected = np.array([-1 if index is None else index for index in [*class_indices, None]])
        pairs = zip(values, class_indices, strict=True)
        is_label = [index is not None or not is_missing_marker(value) for value, index in pairs]
        weights = _read_score_weights(sample_weight, codes, decisions)
        is_scored = (decisions >= 0) & np.array([*is_label, False])[codes]
        return accuracy_score(
            expected[codes], self._to_class_indices(decisions), sample_weight=is_scored * weights
        )

    @property
    def _favourable_index(self) -> int:
        return self._metadata.classes.index(self.pos_label_)

    def _to_class_indices(self, decisions: np.ndarray) -> np.ndarray:
        if self._metadata.task == "multiclass":
            return decisions
        return np.where(decisions == 1, self._favourable_index, 1 - self._favourable_index)

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        super()._set_fitted_state(saved_model)
        classes = self._metadata.classes
        self.classes_ = np.array(classes, object if str in map(type, classes) else None)
        self.pos_label_ = self._metadata.pos_label
        return self


class EnsembleRegressorMixin(RegressorMixin, EnsembleEstimator):
    """The model's predictions, in the label's unit."""

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's predicted number, which depends on that row alone.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            Within the range of the training labels. NaN for a row with most of its features
            missing.

        Examples
        --------
        >>> model.predict(X.head(2)).shape
        (2,)
        """
        return self._predict_rows(X).decisions

    @translate_errors()
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the rows that have a label and get a prediction.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to predict.
        y : array-like of shape (n_samples,)
            The true numbers.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        r2 : float

        Examples
        --------
        >>> model.score(X, y) > 0
        True
        """
        predictions, labels = self._predict_rows(X).decisions, read_regression_labels(y).values
        weights = _read_score_weights(sample_weight, labels, predictions)
        is_scored = ~np.isnan(labels + predictions)
        return r2_score(labels[is_scored], predictions[is_scored], sample_weight=weights[is_scored])


def _read_score_weights(
    sample_weight: Any, labels: np.ndarray, predictions: np.ndarray
) -> np.ndarray:
    """Return a weight per row, after checking that all three arguments have the same length."""
    column = read_sample_weight(sample_weight)
    check_consistent_length(labels, predictions, column)
    return np.ones(len(labels)) if column is None else read_weights(column)


class LatentTransformerMixin(TransformerMixin, EnsembleEstimator):
    """The model's latent representation z as the output of a transformer."""

    def transform(self, X: Any) -> np.ndarray:
        """Return each row's representation z. It needs neither labels nor groups.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to encode.

        Returns
        -------
        z : ndarray of shape (n_samples, latent_size)
            NaN for a row with most of its features missing.

        Examples
        --------
        >>> len(model.transform(X.head(2)))
        2
        """
        return self._transform_table(X)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and encode every training row, including those for which `transform` gives NaN.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,), default=None
            The outcomes, as for `fit`.
        **fit_params : dict
            The keyword arguments of `fit`, such as `sensitive_features`.

        Returns
        -------
        z : ndarray of shape (n_samples, latent_size)

        Examples
        --------
        >>> len(model.fit_transform(X, y, sensitive_features=sex))
        2000
        """
        self.fit(X, y, **fit_params)
        with accept_synthetic_rows():
            return self._transform_table(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only validated against the columns seen in `fit`.

        Returns
        -------
        names : ndarray of str

        Examples
        --------
        >>> model.get_feature_names_out()[0]
        'z0'
        """
        self._check_input_features(input_features)
        return np.array(make_latent_names(self._model.latent_size), dtype=object)

    def _transform_table(self, X: Any) -> np.ndarray:
        """Return `transform(X)` as an array, whatever `set_output` has configured."""
        return transform_rows(self._compute_latents, self._parse(self._read_frame(X), "are NaN"))

    def _compute_latents(self, features: Features) -> np.ndarray:
        return self._model.predict_latent(self._encoder.encode(features))
