"""`FairRepresentation`: a low-dimensional encoding that hides the group, for downstream models."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.exceptions import InputError
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.representation import Representation
from evenhand.core.parameters.data import MIN_GROUP_ROWS, SplitParameters
from evenhand.core.parameters.disentanglement import EQUATION_PARAMETERS
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.stages.representation import describe_inactive_weights, learn_representation
from evenhand.estimators.arguments import read_seed
from evenhand.estimators.fitting import GroupedEstimator, read_disentanglement
from evenhand.estimators.labels import infer_labels
from evenhand.estimators.messages import translate_errors, warn_at_caller
from evenhand.estimators.mixins import LatentTransformerMixin
from evenhand.estimators.run_parameters import translate_run_parameters


class FairRepresentation(LatentTransformerMixin, GroupedEstimator):
    """Gurovich et al.'s disentangled, locally fair representation, with or without labels.

    Parameters
    ----------
    cells : int, default=None
        Quantise every row to one of at most this many points, which allows a certificate. None
        gives 4 numeric columns.
    pos_label : scalar, default=None
        The favourable class. None means 1 or True.
    include_sensitive : bool, default=False
        Whether `X` may contain a sensitive column, which the model then sees.
    min_group_rows : int, default=30
        The number of people that a group needs to be constrained.
    types : dict, default=None
        "number", "date" or "category" by column name. A column listed here is never dropped.
    keep : list, default=None
        Columns to use although they would be dropped, such as a protected attribute.
    recipe : {"default", "published"}, default="default"
        "published" trains Eq. 11 with the paper's settings: z is 20 wide, and it takes minutes.
    encoding : dict, default=None
        Overrides of the `encoding` parameters.
    disentanglement : dict, default=None
        Overrides of the `disentanglement` parameters. The default recipe takes only the λ values
        and `neighbours` (K).
    representation : dict, default=None
        Overrides of the `representation` parameters.
    random_state : int, NumPy generator or None, default=0
        The seed. None draws a new one.
    device : {"cpu", "cuda", "auto"}, default="cpu"
        The device to train on.

    Attributes
    ----------
    certified_gap_ : float or None
        With `cells`, a 95% upper bound on the parity gap of every model that sees only the output,
        on the same population. Otherwise None.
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
    >>> model = evenhand.FairRepresentation(cells=4, representation={"max_steps": 20})
    >>> model = model.fit(X, y, sensitive_features=sex)
    >>> 0 < model.certified_gap_ < 1
    True
    """

    _component_name = "representation"
    _component: Representation

    def __init__(
        self,
        *,
        cells: int | None = None,
        pos_label: Any = None,
        include_sensitive: bool = False,
        min_group_rows: int = MIN_GROUP_ROWS,
        types: Mapping[Any, str] | None = None,
        keep: Sequence[Any] | None = None,
        recipe: str = "default",
        encoding: Mapping[str, Any] | None = None,
        disentanglement: Mapping[str, Any] | None = None,
        representation: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.cells = cells
        self.pos_label = pos_label
        self.include_sensitive = include_sensitive
        self.min_group_rows = min_group_rows
        self.types = types
        self.keep = keep
        self.recipe = recipe
        self.encoding = encoding
        self.disentanglement = disentanglement
        self.representation = representation
        self.random_state = random_state
        self.device = device

    @translate_errors()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        entity_ids: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn the representation.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The features, without the label and the sensitive columns.
        y : array-like of shape (n_samples,), default=None
            Classes or numbers, which the output's first column then predicts. With None, the
            output only reconstructs the row.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. Several columns give intersectional groups. Required.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Rows with equal values are one person. None detects an identifier in `X` or its index.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for training and for the certificate. A row of weight 0 is dropped.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model = model.fit(X, y, sensitive_features=sex)
        """
        parameters = RepresentationParameters.from_mapping(self.representation or {})
        if "cells" in parameters.model_fields_set:
            raise InputError(
                "Give cells as FairRepresentation(cells=...), not in `representation`."
            )
        parameters, seed = parameters.replace(cells=self.cells), read_seed(self.random_state)
        network = read_disentanglement(self.disentanglement, self.recipe)
        unused = sorted(network.select_overrides().keys() - EQUATION_PARAMETERS)
        if unused and network.recipe == "default":
            raise InputError(
                f"{', '.join(unused)} in `disentanglement` cannot apply to the default "
                f"representation, which takes only {', '.join(EQUATION_PARAMETERS)}. Its width and "
                "schedule are in `representation`."
            )
        encoding = EncodingParameters.from_mapping(self.encoding or {})
        labels = None if y is None else infer_labels(y, self.pos_label)
        split = SplitParameters(test=0)
        frame, dataset = self._build_dataset(
            X, y, sensitive_features, entity_ids, labels, split, seed, sample_weight
        )
        # A run has the rows in this order, and both must give the same model.
        dataset = Dataset.concat(
            [dataset.select_splits(Split.TRAIN), dataset.select_splits(Split.VALIDATION)]
        )
        representation = learn_representation(
            dataset, encoding, parameters, seed, self.device, network
        )
        if warning := describe_inactive_weights(dataset, parameters, network):
            warn_at_caller(warning)
        return self._finalise_fit(X, frame, dataset.metadata.schema_, representation)

    @property
    def _model(self) -> EnsembleModel:
        return self._component.model

    def _compute_latents(self, features: Features) -> np.ndarray:
        return self._component.transform(features)

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        super()._set_fitted_state(saved_model)
        self.certified_gap_ = self._component.certified_gap
        return self

    @classmethod
    def _infer_parameters(cls, saved_model: SavedModel) -> dict[str, Any]:
        stored = saved_model.estimator.get("run")  # Formats 1 and 2 have none.
        parameters = translate_run_parameters(stored, saved_model.schema) if stored else {}
        if parameters.get("recipe") == "default":
            overrides = parameters["disentanglement"] or {}
            parameters["disentanglement"] = {
                name: value for name, value in overrides.items() if name in EQUATION_PARAMETERS
            } or None
        parameters["pos_label"] = saved_model.estimator.get("pos_label")
        parameters["cells"] = saved_model.get_component(cls._component_name).cluster_count
        return {name: parameters[name] for name in cls._get_param_names() if name in parameters}
