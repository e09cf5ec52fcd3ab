"""The half of `FairPostProcessor` that applies a fitted correction to an existing model."""

from contextlib import suppress
from copy import copy
from functools import wraps
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from evenhand.core.data.scores import read_scores
from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath
from evenhand.core.parameters.data import TaskName
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.scoring.outputs import compute_probability_threshold
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import format_value_list, make_name_key
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import to_array
from evenhand.estimators.corrected_explanations import explain_corrected_rows
from evenhand.estimators.deployment import ReasonsMixin
from evenhand.estimators.estimator_digest import compute_estimator_digest
from evenhand.estimators.existing_model import ExistingModel
from evenhand.estimators.fair_estimator import FairEstimator
from evenhand.estimators.messages import translate_errors, warn_at_caller
from evenhand.estimators.mixins import EnsembleClassifierMixin, EnsembleRegressorMixin
from evenhand.estimators.model_inputs import read_model_input


class _ScoredTable(NamedTuple):
    """`X` with its `scores`, which the inherited methods pass on as if it were `X`."""

    X: Any
    scores: Any


def _attach_scores(X: Any, scores: Any) -> Any:
    return X if scores is None else _ScoredTable(X, scores)


def _is_classifier(model: "CorrectedModel") -> bool:
    return not model._is_regressor()


class CorrectedModel(EnsembleClassifierMixin, ReasonsMixin, FairEstimator):
    """A classifier or, if `estimator` is one, a regressor."""

    estimator: Any
    cross_fit: bool | str
    pos_label: Any
    _existing: ExistingModel | None = None

    def predict(self, X: Any, *, scores: Any = None) -> np.ndarray:
        """Return each row's corrected class or number, which depends on that row alone.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows, as the estimator takes them.
        scores : array-like, default=None
            The existing model's output for `X`: its probabilities in the order of `classes_`, that
            of the favourable class alone, or its predicted numbers. None calls the estimator or,
            if there is none, reads the model's score column from `X`.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            NaN or None for a row with no score, or with most of its features missing.

        Examples
        --------
        >>> model.predict(X.head(2), scores=[0.01, 0.99]).tolist()
        [False, True]
        """
        table = _attach_scores(X, scores)
        return (
            self._predict_rows(table).decisions if self._is_regressor() else super().predict(table)
        )

    @available_if(_is_classifier)
    def predict_proba(self, X: Any, *, scores: Any = None) -> np.ndarray:
        """Return each row's corrected probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to score.
        scores : array-like, default=None
            As for `predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)

        Examples
        --------
        >>> model.predict_proba(X.head(2)).shape
        (2, 2)
        """
        return super().predict_proba(_attach_scores(X, scores))

    @available_if(_is_classifier)
    def decision_function(self, X: Any, *, scores: Any = None) -> np.ndarray:
        """Return the corrected logits, as `FairClassifier.decision_function` does.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to score.
        scores : array-like, default=None
            As for `predict`.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)

        Examples
        --------
        >>> model.decision_function(X.head(2)).shape
        (2,)
        """
        return super().decision_function(_attach_scores(X, scores))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, scores: Any = None) -> float:
        """Return the accuracy, or for a regressor R², on the rows that have a label.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to predict.
        y : array-like of shape (n_samples,)
            The true outcomes.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        scores : array-like, default=None
            As for `predict`.

        Returns
        -------
        score : float

        Examples
        --------
        >>> model.score(X, y) > 0.7
        True
        """
        mixin: Any = EnsembleRegressorMixin if self._is_regressor() else EnsembleClassifierMixin
        return mixin.score(self, _attach_scores(X, scores), y, sample_weight)

    @translate_errors()
    def explain(self, X: Any, *, scores: Any = None) -> pd.DataFrame:
        """Return each column's Shapley value for the corrected model.

        The estimator scores 64 mixed rows for each value of `X`. Without it, or with `scores`, a
        surrogate is explained instead, and a last column holds what that misses.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to explain.
        scores : array-like, default=None
            As for `predict`.

        Returns
        -------
        attributions : DataFrame
            In the units of `FairClassifier.explain`. A column that the correction does not use is
            held at the row's value, so it has zero.

        Examples
        --------
        >>> model.explain(X.head(2)).columns.equals(X.columns)
        True
        """
        if self._existing is None or scores is not None:
            return super().explain(_attach_scores(X, scores))
        frame = self._read_frame(X)
        parsed = self._parse(frame, "get no explanation")
        names = pd.Index(match_names(self.schema_.names, self._input_names.tolist()))
        if len(others := self._input_names.drop(names)):
            warn_at_caller(
                f"The correction does not use {format_value_list(others)}, so `explain` gives zero "
                "there even if the estimator does. `evenhand.audit` explains every column."
            )
        values = explain_corrected_rows(
            self._component.explainer, self._existing, self.schema_, X, frame, parsed.features
        )
        attributions = pd.DataFrame(values, frame.index, names)
        attributions = attributions.reindex(columns=self._input_names, fill_value=0.0)
        attributions.iloc[parsed.is_incomplete | np.isnan(values).any(1)] = np.nan
        return attributions

    def list_reasons(
        self, X: Any, count: int = 4, *, scores: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Return what counted most against each row, as `FairClassifier.list_reasons` does.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to explain.
        count : int, default=4
            The largest number of reasons for a row.
        scores : array-like, default=None
            As for `predict`.
        **options : dict
            `details`, `groups`, `codes`, `group_related` and `min_ratio`.

        Returns
        -------
        reasons : DataFrame

        Examples
        --------
        >>> model.list_reasons(X.head(2), 1, scores=[0.01, 0.99]).shape
        (2, 1)
        """
        return super().list_reasons(_attach_scores(X, scores), count, **options)

    @classmethod
    def load(cls, path: StrPath, estimator: Any = None, *, check_estimator: bool = True) -> Self:
        """Load a saved correction, which never contains the model that it corrects.

        Parameters
        ----------
        path : str or path-like
            A directory written by `save`, or the output directory of `evenhand run --score`.
        estimator : estimator, default=None
            The fitted model that was corrected. With None, every method needs its scores.
        check_estimator : bool, default=True
            Whether to refuse an `estimator` whose learned numbers differ from those seen in `fit`.

        Returns
        -------
        model : FairPostProcessor

        Examples
        --------
        >>> model.save("saved-model")
        >>> type(model).load("saved-model", existing).estimator_ is existing
        True
        """
        return super().load(path)._attach(estimator, check_estimator)

    def _attach(self, estimator: Any, is_checked: bool) -> Self:
        """Make a loaded correction get its scores from `estimator`, unless that is None."""
        self.estimator = self.estimator_ = estimator
        if estimator is None:
            return self
        existing, metadata = ExistingModel.from_estimator(estimator), self._metadata
        if existing.task_name != metadata.task:
            raise InputError(
                f"The saved correction is for a {metadata.task} model, but estimator is a "
                f"{existing.task_name} one."
            )
        expected = metadata.estimator_digest
        if is_checked and expected and compute_estimator_digest(existing.estimator) != expected:
            raise InputError(
                "estimator is not the model that this correction was fitted to: its learned "
                "numbers differ, so the targets need not hold. Fit the correction again, or, if it "
                "is the same model under another library version, pass check_estimator=False."
            )
        self._existing = existing.match_classes(metadata.classes, metadata.pos_label)
        return self

    @wraps(FairEstimator.set_params)
    def set_params(self, **params: Any) -> Self:
        if names := [name for name in params if name.startswith("estimator__")]:
            raise InputError(
                f"{names[0]} cannot be set, because estimator is already fitted. To compare "
                "models, search over fitted values of estimator."
            )
        return super().set_params(**params)

    def _is_regressor(self) -> bool:
        if hasattr(self, "_metadata"):
            return self._metadata.task == "regression"
        with suppress(InputError):
            return ExistingModel.from_estimator(self.estimator).task_name == "regression"
        return False

    def _read_frame(self, X: Any) -> pd.DataFrame:
        return super()._read_frame(X.X if isinstance(X, _ScoredTable) else X)

    @translate_errors()
    def _read_scores(self, X: Any, frame: pd.DataFrame) -> np.ndarray | None:
        metadata = self._metadata
        if isinstance(X, _ScoredTable):
            check_alignment(X=X.X, scores=X.scores)
            labels = (metadata.task, metadata.classes, metadata.pos_label)
            return read_score_argument(X.scores, len(frame), *labels)
        if self._existing is not None:
            return self._existing.compute_scores(read_model_input(X).make_copy(), len(frame))
        if set(map(make_name_key, metadata.score_columns)) - set(map(make_name_key, frame.columns)):
            raise InputError(
                "This correction needs the existing model's output. Give the estimator to `load`, "
                f"pass scores, or add the column {format_value_list(metadata.score_columns)} to X."
            )
        return super()._read_scores(X, frame)

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        if not is_correction(saved_model):
            raise InputError(
                "This model corrects no existing model. Load it with `evenhand.load`, without an "
                "estimator."
            )
        super()._set_fitted_state(saved_model)
        is_binary = self._metadata.task == "binary"
        self.threshold_ = compute_probability_threshold(self._model) if is_binary else None
        if self._metadata.task == "regression":
            del self.classes_, self.pos_label_
        return self

    def _get_storable_parameters(self) -> dict[str, Any]:
        return super()._get_storable_parameters() | {"estimator": None}

    def __sklearn_clone__(self) -> Self:
        without_estimator = copy(self)
        without_estimator.estimator = None
        cloned = super(CorrectedModel, without_estimator).__sklearn_clone__()
        cloned.estimator = self.estimator
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._is_regressor():
            tags.estimator_type, tags.classifier_tags = "regressor", None
            tags.regressor_tags = RegressorTags()
        return tags


def is_correction(saved_model: SavedModel) -> bool:
    """Return whether the classifier of `saved_model` needs an existing model's scores."""
    return saved_model.get_component("classifier").explainer.model.needs_scores


def read_score_argument(
    scores: Any, row_count: int, task: TaskName, classes: list[Any], pos_label: Any
) -> np.ndarray:
    """Return the argument `scores` as `Dataset.scores`."""
    values = to_array(scores)
    values = values[:, None] if values.ndim == 1 else values
    if task == "binary" and values.shape[1:] == (2,):
        values = values[:, [classes.index(pos_label)]]
    if values.shape != (row_count, len(classes) if task == "multiclass" else 1):
        expected = f"({row_count}, {len(classes)})" if task == "multiclass" else f"({row_count},)"
        raise InputError(f"scores must have shape {expected}, not {np.shape(scores)}.")
    table = pd.DataFrame(values).infer_objects().rename(columns=str)
    return read_scores(table, table.columns.tolist(), task)
