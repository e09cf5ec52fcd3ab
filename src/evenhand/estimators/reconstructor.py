"""`Reconstructor`: minimal edits to a table that equalise the groups' explanations."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config

from evenhand.core.exceptions import InputError
from evenhand.core.models.reconstruction.continuous import ContinuousDecoder
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.parameters.data import MIN_GROUP_ROWS
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.reconstruction import Recipe, ReconstructionParameters
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.scoring.outputs import reconstruct_rows
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.stages.reconstruction import learn_reconstruction
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import make_category_key, make_name_key
from evenhand.estimators import reconstructor_models
from evenhand.estimators.arguments import has_column_names, read_frame, read_seed
from evenhand.estimators.base import TableEstimator
from evenhand.estimators.fitting import (
    DEFAULT_VALIDATION_SIZE,
    GroupedEstimator,
    describe_labels,
    read_split_parameters,
    warn_about_dataset,
)
from evenhand.estimators.frozen_estimators import FrozenClassifier, FrozenRegressor
from evenhand.estimators.labels import infer_labels
from evenhand.estimators.messages import translate_errors

SURROGATE_STEP_FACTOR = 5
ESTIMATOR_BETA_4 = 16.0  # the default β4 of the edits for a user's model


class Reconstructor(TransformerMixin, GroupedEstimator):
    """Wang and Wu's reconstruction: rows on which a fixed classifier explains the groups alike.

    Parameters
    ----------
    estimator : fitted model or torch.nn.Module, default=None
        The frozen f: a classifier, regressor or pipeline that takes `X`, or a module that takes it
        as one float tensor. It is never changed, refitted or saved. None trains a network as f.
    recipe : {"default", "published", "baseline"}, default="default"
        "default" edits a few values under Eq. 8, and "baseline" under Eq. 9, which ignores the
        directions in `rules`. "published" is a plain autoencoder's continuous output under Eq. 8.
    rules : dict, default=None
        The permitted edits by column name: "free" (the default), "fixed", "increase", "decrease",
        `{"up": a1, "down": a2}` or `{"follows": column}`. A sensitive column is always fixed.
    pos_label : scalar, default=None
        The favourable one of two classes. None means 1 or True, or with `estimator` the last.
    validation_size : float, default=0.1
        The fraction of rows used for validation instead of gradient steps.
    include_sensitive : bool, default=False
        Whether `X` may contain a sensitive column, which the model then sees.
    min_group_rows : int, default=30
        The number of people that a group needs to be constrained.
    types : dict, default=None
        "number", "date" or "category" by column name. A column listed here is never dropped.
    keep : list, default=None
        Columns to use although they would be dropped, such as a protected attribute.
    encoding : dict, default=None
        Overrides of the `encoding` parameters.
    reconstruction : dict, default=None
        Overrides of the `reconstruction` parameters. For edits with `estimator`, `beta_4` is 16.
    random_state : int, NumPy generator or None, default=0
        The seed. None draws a new one.
    device : {"cpu", "cuda", "auto"}, default="cpu"
        The device to train on.

    Attributes
    ----------
    classifier_ : estimator
        The frozen f, which predicts from raw tables and has no fairness target. It is `estimator`
        if that was given, and then None after loading.
    dependencies_ : dict
        By column, the column that was found to determine it and that it follows, or None if a
        relation between several columns keeps it from being edited.
    schema_ : Schema
        The columns that are used, with their types. `schema_.notes` explains each decision.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if `X` had column names that are all strings.

    Examples
    --------
    >>> import evenhand
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> X = table[["age", "education-num", "occupation", "hours-per-week"]]
    >>> y, sex = table["income"] == ">50K", table["sex"]
    >>> schedule = {"steps": 20, "classifier_steps": 50}
    >>> model = evenhand.Reconstructor(rules={"age": "fixed"}, reconstruction=schedule)
    >>> reconstructed = model.fit(X, y, sensitive_features=sex).transform(X)
    >>> reconstructed["age"].equals(X["age"])
    True
    """

    _component_name = "reconstruction"
    _component: Reconstruction

    def __init__(
        self,
        estimator: Any = None,
        *,
        recipe: Recipe = "default",
        rules: Mapping[Any, Any] | None = None,
        pos_label: Any = None,
        validation_size: float = DEFAULT_VALIDATION_SIZE,
        include_sensitive: bool = False,
        min_group_rows: int = MIN_GROUP_ROWS,
        types: Mapping[Any, str] | None = None,
        keep: Sequence[Any] | None = None,
        encoding: Mapping[str, Any] | None = None,
        reconstruction: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.estimator = estimator
        self.recipe = recipe
        self.rules = rules
        self.pos_label = pos_label
        self.validation_size = validation_size
        self.include_sensitive = include_sensitive
        self.min_group_rows = min_group_rows
        self.types = types
        self.keep = keep
        self.encoding = encoding
        self.reconstruction = reconstruction
        self.random_state = random_state
        self.device = device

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
        """Learn the edits for the frozen f, after training it if there is no `estimator`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The features, without the label and the sensitive columns.
        y : array-like of shape (n_samples,)
            The outcomes: classes or numbers. A row with a missing outcome is dropped.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Several columns give intersectional groups. Required.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Rows with equal values are one person. None detects an identifier in `X` or its index.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, in f's loss, the groups' importances and the cost of an edit.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model = model.fit(X, y, sensitive_features=sex)
        """
        parameters = ReconstructionParameters.from_mapping(self.reconstruction or {})
        for name in {"rules", "recipe"} & parameters.model_fields_set:
            raise InputError(f"Give {name} as Reconstructor({name}=...), not in `reconstruction`.")
        is_default = "beta_4" not in parameters.model_fields_set and self.recipe != "published"
        if self.estimator is not None and is_default:
            parameters = parameters.replace(beta_4=ESTIMATOR_BETA_4)
        parameters = parameters.replace(rules=self.rules or {}, recipe=self.recipe)
        split = read_split_parameters(0, self.validation_size)
        encoding = parameters.adapt_encoding(EncodingParameters.from_mapping(self.encoding or {}))
        seed, estimator, reader = read_seed(self.random_state), self.estimator, copy(self)
        if estimator is None:
            labels = infer_labels(y, self.pos_label)
        else:
            labels = reconstructor_models.read_estimator_labels(estimator, y, self.pos_label)
        if is_module := reconstructor_models.is_torch_module(estimator):
            reconstructor_models.check_module_inputs(read_frame(X))
            reader.types = dict.fromkeys(read_frame(X).columns, "number")
        frame, roles = reader._read_roles(
            X, y, sensitive_features, entity_ids, labels, sample_weight
        )
        dataset = prepare_dataset(roles, split, seed)
        warn_about_dataset(dataset, has_entity_ids=entity_ids is not None)
        encoder, train, validation, _ = prepare_splits(dataset, encoding)
        user_model = None
        if is_module:
            user_model = reconstructor_models.freeze_module(estimator, encoder, train, labels)
        elif estimator is not None:
            step_count = SURROGATE_STEP_FACTOR * parameters.classifier_steps
            user_model = reconstructor_models.imitate_estimator(
                estimator, X, frame, encoder, train, labels, step_count, seed, self.device
            )
        reconstruction = learn_reconstruction(
            encoder, train, validation, parameters, seed, self.device, user_model
        )
        schema = dataset.metadata.schema_
        return self._finalise_fit(
            X, frame, schema, reconstruction, **describe_labels(labels, dataset)
        )

    def transform(self, X: Any) -> pd.DataFrame | np.ndarray:
        """Return `X` with some values edited.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to reconstruct. A row with most of its features missing is left unchanged.

        Returns
        -------
        reconstructed : DataFrame or ndarray
            It has the columns, index, dtypes and units of `X`. An array gives an array. With
            `recipe="published"`, numbers are continuous, so integers become floats.

        Examples
        --------
        >>> model.transform(X).dtypes.equals(X.dtypes)
        True
        """
        frame = self._read_frame(X)
        parsed = self._parse(frame, "are left unchanged")
        reconstructed = reconstruct_rows(
            self._get_reconstruction(), self.schema_, frame, parsed
        ).frame
        if _get_output_config("transform", self)["dense"] != "default":
            # `set_output` labels columns by position, with the names that `fit` saw.
            return reconstructed[match_names(self._input_names, reconstructed.columns.tolist())]
        if has_column_names(X):
            return reconstructed.set_axis(read_frame(X).columns, axis=1)
        return reconstructed.to_numpy()

    @translate_errors()
    def transform_dense(self, X: Any) -> pd.DataFrame:
        """Return the output of the `published` decoder, before one category is selected.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to reconstruct.

        Returns
        -------
        outputs : DataFrame
            Each number in its column's unit, and each category's probability as `column=category`.

        Examples
        --------
        >>> published = type(model)(recipe="published", reconstruction=schedule)
        >>> published.fit(X, y, sensitive_features=sex).transform_dense(X).columns[2]
        'occupation=?'
        """
        frame, decoder = self._read_frame(X), self._get_reconstruction().get_autoencoder()
        if not isinstance(decoder, ContinuousDecoder):
            raise InputError('transform_dense needs a model fitted with recipe="published".')
        names = []
        for column in self._encoder.columns:
            if isinstance(column, CategoricalEncoder):
                names += [f"{column.name}={category}" for category in column.categories]
            else:
                names.append(column.name)
        outputs = decoder.predict_columns(self._parse(frame, None).features)
        return pd.DataFrame(np.hstack(outputs), frame.index, names)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`, which are those seen in `fit`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must equal `feature_names_in_` if that exists.

        Returns
        -------
        names : ndarray of str

        Examples
        --------
        >>> model.get_feature_names_out().tolist()
        ['age', 'education-num', 'occupation', 'hours-per-week']
        """
        return self._check_input_features(input_features)

    @property
    def _encoder(self) -> Encoder:
        return self._component.encoder

    @translate_errors()
    def _get_reconstruction(self) -> Reconstruction:
        """Return the fitted model under `recipe`, which may be set to "baseline" after `fit`."""
        return self._component.with_recipe(self.recipe)

    @classmethod
    def _infer_parameters(cls, saved_model: SavedModel) -> dict[str, Any]:
        return {"recipe": saved_model.get_component(cls._component_name).recipe}

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        super()._set_fitted_state(saved_model)
        self.dependencies_, self.classifier_ = dict(self._component.dependencies), self.estimator
        if self._component.own_classifier is not None:
            kind = FrozenRegressor if self._metadata.task == "regression" else FrozenClassifier
            self.classifier_ = kind(pos_label=self._metadata.pos_label)
            self.classifier_._set_fitted_state(saved_model)
        return self

    def _set_checks(self, *, ranges: bool, rows: bool) -> Self:
        """Leave the checks of `estimator` as they are: it belongs to the user."""
        estimator = self.estimator
        if not isinstance(estimator, TableEstimator):
            return super()._set_checks(ranges=ranges, rows=rows)
        checks = {"ranges": estimator._checks_ranges, "rows": estimator._checks_rows}
        super()._set_checks(ranges=ranges, rows=rows)
        estimator._set_checks(**checks)
        return self

    def _get_storable_parameters(self) -> dict[str, Any]:
        """Return the parameters without `estimator` and the rare categories of a rule's `order`."""
        frequent_categories = {
            make_name_key(column.name): column.key_to_bin
            for column in self._encoder.columns
            if isinstance(column, CategoricalEncoder)
        }

        def redact_rule(name: Any, rule: Any) -> Any:
            if isinstance(rule, str) or not (order := dict(rule).get("order")):
                return rule
            frequent = frequent_categories.get(make_name_key(name), {})
            return dict(rule) | {"order": [v for v in order if make_category_key(v) in frequent]}

        rules = self.rules and {name: redact_rule(name, rule) for name, rule in self.rules.items()}
        return super()._get_storable_parameters() | {"rules": rules, "estimator": None}

    def __sklearn_clone__(self) -> Self:
        """Share `estimator` with the clone, because cloning it would discard its fit."""
        without_estimator = copy(self)
        without_estimator.estimator = None
        cloned = super(Reconstructor, without_estimator).__sklearn_clone__()
        cloned.estimator = self.estimator
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
