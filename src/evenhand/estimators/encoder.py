"""`TableEncoder`: a raw table as numbers, in CTGAN's layout, and back."""

from collections.abc import Mapping, Sized
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.dates import SECONDS_PER_DAY
from evenhand.core.data.identifiers import identify_people, replace_entities
from evenhand.core.data.schema import Column, infer_schema
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.column_encoders import OTHER_BIN
from evenhand.core.preprocessing.encoder import Encoder, fit_encoder
from evenhand.core.utils.names import match_names
from evenhand.core.utils.text import clean_text
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import read_entity_ids, read_frame
from evenhand.estimators.base import TableEstimator
from evenhand.estimators.fitting import validate_data_parameters
from evenhand.estimators.index_levels import find_index_identifiers
from evenhand.estimators.labels import read_outcomes
from evenhand.estimators.messages import translate_errors

_BOOLEAN_VALUES = {"False", "True", OTHER_BIN}


class TableEncoder(TransformerMixin, TableEstimator):
    """One-hot categories and mode-specific normalisation of numbers. It is deterministic.

    Every column is kept. An identifier or a rare category is decoded as "(other)".

    Parameters
    ----------
    types : dict, default=None
        "number", "date" or "category" by column name.
    encoding : dict, default=None
        Overrides of the `encoding` parameters.

    Attributes
    ----------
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
    >>> model = evenhand.TableEncoder().set_output(transform="pandas")
    >>> encoded = model.fit_transform(X)
    >>> encoded["occupation=Adm-clerical"].head(2).tolist()
    [1.0, 0.0]
    """

    _component_name = "encoder"
    _component: Encoder
    __metadata_request__fit: ClassVar = {"entity_ids": True}

    def __init__(
        self, *, types: Mapping[Any, str] | None = None, encoding: Mapping[str, Any] | None = None
    ) -> None:
        self.types = types
        self.encoding = encoding

    @translate_errors()
    def fit(self, X: Any, y: Any = None, *, entity_ids: Any = None) -> Self:
        """Infer each column's type, and fit its categories or bins.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The table to encode.
        y : array-like of shape (n_samples,), default=None
            A binary `y` adds bin edges where its rate changes. Any other `y` is ignored.
        entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
            Rows with equal values are one person. None detects an identifier in `X` or its index.

        Returns
        -------
        self : estimator

        Examples
        --------
        >>> model = model.fit(X)
        """
        parameters = EncodingParameters.from_mapping(self.encoding or {})
        frame = read_frame(X)
        types = validate_data_parameters(types=self.types or {}).types
        schema = infer_schema(frame, types, keep_all=True)
        check_alignment(X=X, y=y, entity_ids=entity_ids)
        labels = None
        if y is not None and np.asarray(y).ndim == 1:
            codes, classes = read_outcomes(y)
            _check_row_count(frame, "y", codes)
            labels = codes if len(classes) == 2 and codes.min() >= 0 else None
        kept_columns = match_names(types, frame.columns.tolist())
        people = identify_people(frame, frame[[]], kept_columns)
        if entity_ids is None:
            entity_ids = find_index_identifiers((X, y), frame, frame[[]], kept_columns)
        if entity_ids is not None:
            _check_row_count(frame, "entity_ids", entity_ids := read_entity_ids(entity_ids))
            people = replace_entities(people, frame, entity_ids)
        columns = dict(schema.apply(frame).columns)
        for name in map(clean_text, people.identifier_columns):
            if isinstance(columns[name], Categories):
                columns[name] = Categories(np.full(len(frame), -1), [])
        encoder = fit_encoder(Features(columns), labels, parameters, people.entities)
        return self._finalise_fit(X, frame, schema, encoder)

    def transform(self, X: Any) -> np.ndarray:
        """Return each column's one-hot levels, then a normalised value per numeric column.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to encode.

        Returns
        -------
        encoded : ndarray of shape (n_samples, n_features_out)

        Examples
        --------
        >>> len(model.transform(X.head(2)))
        2
        """
        parsed = self._parse(self._read_frame(X), consequence=None)
        return self._component.to_dense(self._component.encode(parsed.features))

    def inverse_transform(self, X: Any) -> pd.DataFrame | np.ndarray:
        """Decode the output of `transform` into numbers, dates, booleans and text.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_out)
            Encoded rows.

        Returns
        -------
        table : DataFrame or ndarray of shape (n_samples, n_features)
            A DataFrame if the table given to `fit` had column names.

        Examples
        --------
        >>> model.inverse_transform(model.transform(X))["age"].head(2).tolist()
        [39, 50]
        """
        check_is_fitted(self)
        matrix, column_count = np.asarray(X, dtype=float), len(self._component.dense_names)
        if matrix.ndim != 2 or matrix.shape[1] != column_count:
            raise InputError(
                f"X must have the {column_count} columns of `transform`, not {matrix.shape}."
            )
        decoded = self._component.decode(self._component.from_dense(matrix)).columns
        columns = {c.name: _restore_dtype(c, decoded[c.name]) for c in self.schema_.columns}
        table = pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame) else None)
        return (
            table.set_axis(self._input_names, axis=1)
            if self._metadata.has_column_names
            else table.to_numpy()
        )

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must equal `feature_names_in_` if that exists.

        Returns
        -------
        names : ndarray of str

        Examples
        --------
        >>> "occupation=Sales" in model.get_feature_names_out()
        True
        """
        pairs = zip(
            self._check_input_features(input_features), self._component.columns, strict=True
        )
        columns = [column.model_copy(update={"name": name}) for name, column in pairs]
        return np.array(self._component.model_copy(update={"columns": columns}).dense_names, object)

    @property
    def _encoder(self) -> Encoder:
        return self._component


def _check_row_count(frame: pd.DataFrame, name: str, values: Sized) -> None:
    if len(values) != len(frame):
        raise InputError(
            f"Inconsistent numbers of rows: X has {len(frame):,}, {name} has {len(values):,}."
        )


def _restore_booleans(decoded: Categories) -> Any:
    """Return a bool array, which is nullable if a value is missing or unknown."""
    truth_by_value = {"False": False, "True": True}
    # A value that was too rare for a column of its own is encoded as OTHER.
    if len(rare_values := truth_by_value.keys() - decoded.values) == 1:
        truth_by_value[OTHER_BIN] = truth_by_value[rare_values.pop()]
    truths = pd.array([truth_by_value.get(value) for value in decoded.values], dtype="boolean")
    restored = truths.take(decoded.codes, allow_fill=True)
    return restored if restored.isna().any() else restored.to_numpy(bool)


def _restore_dtype(column: Column, decoded: np.ndarray | Categories) -> Any:
    """Return the `decoded` values of `column` as an array of the column's original type."""
    if isinstance(decoded, Categories):
        if column.boolean_spellings == ("False", "True") and set(decoded.values) <= _BOOLEAN_VALUES:
            return _restore_booleans(decoded)
        return pd.array(decoded.values, dtype="str").take(decoded.codes, allow_fill=True)
    if column.kind == "date":
        return pd.to_datetime((decoded * SECONDS_PER_DAY * 1000).round(), unit="ms").as_unit("us")
    # Normalising and denormalising leaves a rounding error.
    is_integer = np.isclose(decoded, decoded.round(), rtol=1e-12, atol=1e-6) & column.is_integer
    numbers = np.where(is_integer, decoded.round(), decoded)
    return numbers.astype(np.int64) if (is_integer & (abs(numbers) < 2**53)).all() else numbers
