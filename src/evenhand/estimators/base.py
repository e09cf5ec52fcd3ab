"""The base class of the estimators: parsing tables as `fit` did, saving and loading."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from evenhand.core.data.parsing import ParsedTable
from evenhand.core.data.schema import Schema
from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath
from evenhand.core.persistence.directory import load_model, save_model
from evenhand.core.persistence.saved_model import SavedModel
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.scoring.inputs import (
    build_parser,
    complete_schema,
    count_out_of_distribution,
    format_incomplete_rows,
    format_out_of_distribution,
)
from evenhand.core.scoring.single_row import RowParser
from evenhand.estimators.arguments import has_column_names, read_frame
from evenhand.estimators.messages import translate_errors, warn_at_caller
from evenhand.estimators.metadata import EstimatorMetadata

_IS_SYNTHETIC = ContextVar("is_synthetic", default=False)
# The constructor parameters, of any estimator, whose keys `set_params` can set one by one.
_DICT_PARAMETERS = frozenset(
    {"encoding", "disentanglement", "representation", "reconstruction"}
    | {"types", "rules", "reference_groups", "monotonic_cst"}
)


@contextmanager
def accept_synthetic_rows() -> Iterator[None]:
    """Make this thread's estimators score every row, without checks or warnings about the table.

    It is for rows derived from a table that has passed the checks, as in Shapley sampling.
    """
    token = _IS_SYNTHETIC.set(True)
    try:
        yield
    finally:
        _IS_SYNTHETIC.reset(token)


class TableEstimator(BaseEstimator):
    """An estimator whose fitted state is one component of a `SavedModel`.

    `fit` and `load` both end in `_set_fitted_state`, so a loaded estimator equals a fitted one.
    """

    _component_name: ClassVar[str]
    _checks_ranges = True
    _checks_rows = False

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `name__key` sets one key of a dict parameter, and keeps its other keys.

        Parameters
        ----------
        **params : dict
            The new values by name, such as `disentanglement__lambda_1=0.1` in a grid search.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> type(model)().set_params(encoding__max_bins=8).encoding
        {'max_bins': 8}
        """
        dict_names = _DICT_PARAMETERS.intersection(self._get_param_names())
        for nested_name in list(params):
            name, separator, key = nested_name.partition("__")
            if separator and name in dict_names:
                current = params.get(name, getattr(self, name))
                if not isinstance(current, Mapping | None):
                    raise InputError(f"{nested_name} needs {name} to be a dict, not {current!r}.")
                # A copy, because the caller and other estimators may share the dict.
                params[name] = {**(current or {}), key: params.pop(nested_name)}
        return super().set_params(**params)

    def set_range_check(self, enabled: bool) -> Self:
        """Set whether a table is rejected if a column lies mostly outside its training range.

        The check is enabled by default. Like `set_output`, the setting survives `fit`, `clone`
        and pickling, and is not stored by `save`.

        Parameters
        ----------
        enabled : bool
            False scores such a table, with a warning.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model.set_range_check(False) is model
        True
        """
        return self._set_checks(ranges=enabled, rows=self._checks_rows)

    def set_row_check(self, enabled: bool) -> Self:
        """Set whether a row with most of its features missing raises InputError.

        By default such a row gets NaN and a warning. Enable the check inside a wrapper that
        thresholds probabilities, such as `CalibratedClassifierCV` or `FixedThresholdClassifier`,
        which would turn that NaN into a class. The setting persists as `set_range_check` does.
        `TableEncoder` and `fit_transform` encode such rows regardless.

        Parameters
        ----------
        enabled : bool
            True raises instead of warning.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model.set_row_check(True) is model
        True
        """
        return self._set_checks(ranges=self._checks_ranges, rows=enabled)

    def _set_checks(self, *, ranges: bool, rows: bool) -> Self:
        """Set both checks on this estimator and on the fitted estimators inside it."""
        # A default is not assigned, so that a clone has no attributes besides its parameters.
        if (ranges, rows) != (self._checks_ranges, self._checks_rows):
            self._checks_ranges, self._checks_rows = ranges, rows
        for attribute in vars(self).values():
            if isinstance(attribute, TableEstimator):
                attribute._set_checks(ranges=ranges, rows=rows)
        return self

    def save(self, path: StrPath) -> None:
        """Write the fitted model as JSON and safetensors, for `load` and the command line.

        Parameters
        ----------
        path : str or path-like
            The output directory. It must be new, empty or a saved model, which is replaced.

        Examples
        --------
        >>> model.save("saved-model")
        """
        check_is_fitted(self)
        metadata = self._metadata.with_fields(
            component_name=self._component_name,
            constructor_parameters=self._get_storable_parameters(),
        )
        save_model(replace(self._saved_model, estimator=metadata.to_json()), path)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Load this estimator's component of a saved model.

        Parameters
        ----------
        path : str or path-like
            A directory written by `save`, or the output directory of `evenhand run`.

        Returns
        -------
        estimator : estimator
            A fitted instance of this class.

        Examples
        --------
        >>> model.save("saved-model")
        >>> type(model).load("saved-model").n_features_in_
        4
        """
        return cls._from_saved_model(load_model(path))

    @classmethod
    def _from_saved_model(cls, saved_model: SavedModel) -> Self:
        metadata = EstimatorMetadata.from_json(saved_model.estimator)
        parameters = metadata.constructor_parameters
        if metadata.component_name != cls._component_name:
            parameters = cls._infer_parameters(saved_model)
        accepted_names = cls._get_param_names()
        if unknown_names := [name for name in parameters if name not in accepted_names]:
            warn_at_caller(
                f"The model was saved with parameters that {cls.__name__} does not accept: "
                f"{', '.join(unknown_names)}. Its outputs are unaffected, but `get_params`, "
                "`clone`, `fit` and `save` ignore them."
            )
        accepted = {name: value for name, value in parameters.items() if name in accepted_names}
        return cls(**cls._restore_parameters(accepted, saved_model))._set_fitted_state(saved_model)

    @classmethod
    def _infer_parameters(cls, saved_model: SavedModel) -> dict[str, Any]:
        """Return the constructor parameters that the model of a run implies."""
        return {}

    @classmethod
    def _restore_parameters(
        cls, parameters: dict[str, Any], saved_model: SavedModel
    ) -> dict[str, Any]:
        """Return the stored `parameters` with the types that JSON does not preserve."""
        return parameters

    def _get_storable_parameters(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def _finalise_fit(
        self, X: Any, frame: pd.DataFrame, schema: Schema, component: Any, **metadata_fields: Any
    ) -> Self:
        """Store `component`, which was fitted on `frame`, the DataFrame form of `X`."""
        metadata = EstimatorMetadata().with_fields(
            **metadata_fields,
            input_names=frame.columns.tolist(),
            has_column_names=has_column_names(X),
        )
        components = {self._component_name: component}
        self._set_fitted_state(SavedModel(schema, components, metadata.to_json()))
        return self._set_checks(ranges=self._checks_ranges, rows=self._checks_rows)

    def _set_fitted_state(self, saved_model: SavedModel) -> Self:
        self._saved_model = saved_model
        self._component = saved_model.get_component(self._component_name)
        self._metadata = EstimatorMetadata.from_json(saved_model.estimator)
        names = self._metadata.input_names or saved_model.schema.names
        # JSON stores the tuples of a MultiIndex as lists.
        self._input_names = pd.Index([tuple(n) if isinstance(n, list) else n for n in names])
        self.schema_ = complete_schema(saved_model.schema, self._encoder)
        self._parser = build_parser(self.schema_, self._encoder)
        self._row_parser = RowParser(self._parser, self._encoder)
        self.n_features_in_ = len(names)
        self.__dict__.pop("feature_names_in_", None)
        if self._metadata.has_column_names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @property
    def _encoder(self) -> Encoder:
        raise NotImplementedError

    def _check_is_fitted(self) -> None:
        """Like `check_is_fitted`, whose tags take longer to build than a row takes to score."""
        if not hasattr(self, "schema_"):
            check_is_fitted(self)

    def _read_frame(self, X: Any) -> pd.DataFrame:
        """Return `X` as a DataFrame whose columns can be found by their names in `fit`.

        Columns are matched by position unless both tables have column names.
        """
        self._check_is_fitted()
        frame = read_frame(X)
        if self._metadata.has_column_names and has_column_names(X):
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame.set_axis(self._input_names, axis=1)

    @translate_errors()
    def _parse(self, frame: pd.DataFrame, consequence: str | None) -> ParsedTable:
        """Parse and check `frame`. `consequence` ends the warning about incomplete rows.

        With `consequence=None`, no row is marked as incomplete.
        """
        if (parsed := self._row_parser.parse(frame)) is not None:
            return parsed
        if _IS_SYNTHETIC.get():
            parsed = self._parser.parse(frame, check_ranges=False, is_entire_table=True)
            return replace(parsed, is_incomplete=np.zeros(len(frame), bool))
        parsed = self._parser.read(frame, check_ranges=self._checks_ranges)
        if consequence is None:
            parsed = replace(parsed, is_incomplete=np.zeros(len(frame), bool))
        elif message := format_incomplete_rows(parsed.flag_counts, consequence):
            if self._checks_rows:
                raise InputError(f"{message} Remove those rows, or call set_row_check(False).")
            warn_at_caller(message)
        if counts := count_out_of_distribution(self._encoder, parsed):
            warn_at_caller(format_out_of_distribution(counts, len(frame)))
        return parsed

    def _check_input_features(self, input_features: Any) -> np.ndarray:
        """Validate the argument of `get_feature_names_out`, and return the input names."""
        check_is_fitted(self)
        fitted_names = np.array([str(name) for name in self._input_names], dtype=object)
        if input_features is None:
            return fitted_names
        given_names = np.asarray(input_features, dtype=object)
        if hasattr(self, "feature_names_in_") and not np.array_equal(given_names, fitted_names):
            raise InputError("input_features is not equal to feature_names_in_.")
        if len(given_names) != len(fitted_names):
            raise InputError(f"input_features should have length equal to {len(fitted_names)}.")
        return given_names

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        return cloned._set_checks(ranges=self._checks_ranges, rows=self._checks_rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        input_tags = tags.input_tags
        input_tags.allow_nan = input_tags.string = input_tags.sparse = True
        return tags
