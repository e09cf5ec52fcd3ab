"""`FairEstimator`: what the estimators that meet fairness targets share, for every task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evenhand.core.constraints import build_limits
from evenhand.core.data.dataset import Dataset
from evenhand.core.evaluation.decisions import ExplanationsByColumns
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.models.classifier import Classifier, FairModel
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.base import Parameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.scoring.outputs import (
    explain_rows,
    find_undecided_rows,
    make_remainder_name,
)
from evenhand.core.stages.classifier import (
    describe_inactive_weights,
    select_model,
    train_step_one,
    train_step_two,
)
from evenhand.core.stages.cross_validation import cross_validate_classifier
from evenhand.core.stages.evaluation import evaluate_classifier
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.utils.names import match_names
from evenhand.estimators.arguments import read_frame, read_seed, read_sensitive_features
from evenhand.estimators.column_settings import (
    read_monotonic_constraints,
    read_reference_groups,
    restore_integer_keys,
)
from evenhand.estimators.deployment import ExportMixin
from evenhand.estimators.fit_settings import FitSettings
from evenhand.estimators.fitting import (
    GroupedEstimator,
    describe_labels,
    read_disentanglement,
    read_split_parameters,
)
from evenhand.estimators.labels import Labels
from evenhand.estimators.messages import translate_errors, warn_at_caller
from evenhand.estimators.run_parameters import translate_run_parameters

DEFAULT_MARGIN, DEFAULT_GROUPING = Targets().margin, Targets().grouping


class FairEstimator(ExportMixin, GroupedEstimator):
    """An estimator that delivers the best candidate that meets its targets.

    A subclass defines `_read_labels`, and has a constructor parameter for each field of `Targets`
    and `DecisionParameters` that applies to it. One that corrects an existing model gives
    `_fit_dataset` a dataset with its scores, and overrides `_read_scores`.
    """

    _component_name = "classifier"
    _component: Classifier
    _fair_model: FairModel | None = None  # It holds every candidate, and no row.
    _fitted_limits: Mapping[str, float]
    __metadata_request__score: ClassVar = {"sample_weight": True}

    reference_groups: Mapping[Any, Any] | None
    monotonic_cst: Mapping[Any, int] | Sequence[int] | None
    candidate: int | None
    test_size: float
    validation_size: float
    encoding: Mapping[str, Any] | None
    disentanglement: Mapping[str, Any] | None
    random_state: Any
    device: str

    @translate_errors()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        sensitive_features: Any = None,
        entity_ids: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train the candidates, select one, and evaluate it on held-out rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The features, without the label and the sensitive columns.
        y : array-like of shape (n_samples,)
            The outcomes: classes for a classifier, numbers for a regressor. A row with a missing
            outcome is dropped.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. `grouping` says how several columns are compared. Required.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Rows with equal values are one person. None detects an identifier in `X` or its index.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for training and for every figure. A row of weight 0 is dropped.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model = model.fit(X, y, sensitive_features=sex)
        """
        labels = self._read_labels(y)
        settings = self._read_settings(X, sensitive_features, labels)
        frame, roles = self._read_roles(X, y, sensitive_features, entity_ids, labels, sample_weight)
        dataset = settings.build_dataset(roles, has_entity_ids=entity_ids is not None)
        return self._fit_dataset(X, frame, labels, dataset, settings)

    def _read_labels(self, y: Any) -> Labels:
        raise NotImplementedError

    def _read_settings(self, X: Any, sensitive_features: Any, labels: Labels) -> FitSettings:
        targets, decision = self._read_targets(sensitive_features), self._read_decision(X)
        decision.check_task(labels.task)
        return FitSettings(
            targets,
            decision,
            build_limits(targets, labels.task),
            read_split_parameters(self.test_size, self.validation_size),
            EncodingParameters.from_mapping(self.encoding or {}),
            read_disentanglement(self.disentanglement, getattr(self, "recipe", "default")),
            read_seed(self.random_state),
        )

    def _fit_dataset(
        self,
        X: Any,
        frame: pd.DataFrame,
        labels: Labels,
        dataset: Dataset,
        settings: FitSettings,
        explain: Callable[[EnsembleModel], ExplanationsByColumns] | None = None,
        **metadata_fields: Any,
    ) -> Self:
        """Fit to `dataset`, which was built from `X`. `explain` replaces the test explanations."""
        targets, decision, limits, split, encoding, parameters, seed = settings
        encoder, train, validation, test = prepare_splits(dataset, encoding)
        training = (parameters, seed, self.device)
        step_one = train_step_one(encoder, train, validation, targets, decision, *training)
        step_two = train_step_two(step_one, *training)
        model, metrics = select_model(step_one, step_two, targets, decision, seed), None
        if warning := describe_inactive_weights(model, parameters):
            warn_at_caller(warning)
        if split.test:
            cross_validation = cross_validate_classifier(
                step_one, step_two, model, test, targets, decision, encoding, *training
            )
            evaluation = (EvaluationParameters(), seed, cross_validation)
            if len(test) or cross_validation:
                explanations = explain(model.selected) if explain and len(test) else None
                metrics = evaluate_classifier(
                    model,
                    train,
                    test,
                    targets,
                    *evaluation,
                    always_explain=False,
                    explanations=explanations,
                )
        self._fair_model, self.metrics_, self._fitted_limits = model, metrics, limits
        classifier = Classifier.from_fair_model(model, limits, metrics)
        metadata_fields |= describe_labels(labels, dataset)
        self._finalise_fit(X, frame, dataset.metadata.schema_, classifier, **metadata_fields)
        if classifier.caveat:
            warn_at_caller(classifier.caveat)
        return self

    def select_candidate(self, index: int) -> Self:
        """Switch to another row of `frontier_`, without refitting, and set `candidate` to it.

        The held-out rows are not kept, so the new candidate has no verdict and no certificate.
        For those, and after `load`, fit again with `candidate=index`.

        Parameters
        ----------
        index : int
            The index of a row of `frontier_`. 0 is the unconstrained model.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> from copy import deepcopy
        >>> deepcopy(model).select_candidate(0).frontier_["chosen"].tolist()[0]
        True
        """
        check_is_fitted(self)
        if self._fair_model is None:
            raise InputError(
                "A saved model holds only the selected candidate. Fit again with "
                f"candidate={index!r} to deliver another."
            )
        frontier = self._component.frontier
        if not isinstance(index, Integral) or index not in frontier.index:
            raise InputError(
                f"index must be from 0 to {len(frontier) - 1}, a row of frontier_, not {index!r}."
            )
        self.candidate = int(index)
        if frontier["chosen"].iloc[self.candidate]:
            return self
        model = replace(self._fair_model, frontier=frontier.assign(chosen=frontier.index == index))
        classifier = replace(
            Classifier.from_fair_model(model, self._fitted_limits, None),
            is_certified=None if model.is_certified is None else False,
        )
        self.metrics_ = None
        components = {self._component_name: classifier}
        return self._set_fitted_state(replace(self._saved_model, components=components))

    def explain(self, X: Any) -> pd.DataFrame:
        """Return each column's Shapley value.

        It explains the log-odds of the favourable class; with more than two classes, the predicted
        class's logit less the mean over the classes; for a regressor, the predicted number.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        attributions : DataFrame of shape (n_samples, n_features)
            A negative value lowered that output, and a dropped column has zero. NaN for a row with
            most of its features missing. The correction of an existing model has one more column,
            for the part of that model's score that the others do not explain.

        Examples
        --------
        >>> model.explain(X.head(2)).columns.equals(X.columns)
        True
        """
        frame = self._read_frame(X)
        parsed = self._parse(frame, "get no explanation")
        used_columns = pd.Index(match_names(self.schema_.names, self._input_names.tolist()))
        scores = self._read_scores(X, frame)
        values = explain_rows(self._component.explainer, parsed, scores)
        attributions = pd.DataFrame(values[:, : len(used_columns)], frame.index, used_columns)
        attributions = attributions.reindex(columns=self._input_names, fill_value=0.0)
        if scores is not None:
            name = make_remainder_name(self._metadata.score_columns)
            attributions.insert(attributions.shape[1], name, values[:, -1], allow_duplicates=True)
        attributions.iloc[find_undecided_rows(parsed, scores)] = np.nan
        return attributions

    def _read_targets(self, sensitive_features: Any) -> Targets:
        values = self._get_block_values(Targets)
        columns = []
        if self.reference_groups is not None:
            columns = read_sensitive_features(sensitive_features).columns.tolist()
        values["reference_groups"] = read_reference_groups(self.reference_groups, columns)
        return Targets.from_mapping(values)

    def _read_decision(self, X: Any) -> DecisionParameters:
        columns = [] if self.monotonic_cst is None else read_frame(X).columns.tolist()
        monotone = read_monotonic_constraints(self.monotonic_cst, columns)
        values = self._get_block_values(DecisionParameters)
        return DecisionParameters.from_mapping(values | {"monotone": monotone})

    def _get_block_values(self, block: type[Parameters]) -> dict[str, Any]:
        """Return the constructor parameters that are fields of `block`."""
        return {name: getattr(self, name) for name in block.model_fields if hasattr(self, name)}

    @property
    def _model(self) -> EnsembleModel:
        return self._component.explainer.model

    def _predict_rows(self, X: Any) -> Predictions:
        predictions = super()._predict_rows(X)
        if self._component.caveat:
            warn_at_caller(self._component.caveat)
        return predictions

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        super()._set_fitted_state(saved_model)
        self.frontier_ = self._component.frontier.copy()
        self.certified_ = self._component.is_certified
        self.verdict_, self.targets_ = self._component.verdict, self._component.targets
        return self

    @classmethod
    def _infer_parameters(cls, saved_model: SavedModel) -> dict[str, Any]:
        targets = saved_model.get_component(cls._component_name).targets
        limits = {METRICS[target["measure"]].parameter_name: target["limit"] for target in targets}
        stored = saved_model.estimator.get("run")  # Formats 1 and 2 have none.
        parameters = translate_run_parameters(stored, saved_model.schema) if stored else {}
        parameters |= limits | {"pos_label": saved_model.estimator.get("pos_label")}
        return {name: parameters[name] for name in cls._get_param_names() if name in parameters}

    @classmethod
    def _restore_parameters(
        cls, parameters: dict[str, Any], saved_model: SavedModel
    ) -> dict[str, Any]:
        columns = saved_model.estimator.get("inputs") or saved_model.schema.names
        restored = {"monotonic_cst": restore_integer_keys(parameters.get("monotonic_cst"), columns)}
        if costs := parameters.get("costs"):
            restored["costs"] = tuple(costs)
        return parameters | restored
