"""The Python equivalents of `evenhand predict --reasons` and `evenhand export`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from evenhand.core.exceptions import InputError
from evenhand.core.io.atomic import StrPath
from evenhand.core.scoring.outputs import predict_rows
from evenhand.core.scoring.reasons import ReasonLister
from evenhand.core.utils.paths import expand_local_path
from evenhand.estimators.mixins import EnsembleEstimator


class ReasonsMixin(EnsembleEstimator):
    """The reasons of an estimator whose component is a `Classifier`."""

    def list_reasons(
        self,
        X: Any,
        count: int = 4,
        *,
        details: bool | None = None,
        groups: Mapping[Any, Sequence[Any]] | None = None,
        codes: Mapping[Any, Any] | None = None,
        group_related: bool | None = None,
        min_ratio: float | None = None,
    ) -> pd.DataFrame:
        """Return what counted most against each row. It needs a favourable class.

        An argument that is None takes the value that the model's run stored, or else its default.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows to explain.
        count : int, default=4
            The largest number of reasons for a row.
        details : bool, default=None
            Whether to add each reason's value and its contribution in log-odds. Default False.
        groups : dict, default=None
            By name, the columns that count as one reason.
        codes : dict, default=None
            Your reason code by column or group. Equal codes are one reason.
        group_related : bool, default=None
            Whether columns that were correlated in training count as one reason. Default True.
        min_ratio : float, default=None
            A reason below this fraction of the row's strongest is omitted. Default 0.35.

        Returns
        -------
        reasons : DataFrame
            `reason_1` to `reason_<count>`, strongest first, each followed by its `_code`, `_value`
            and `_contribution` if those were asked for.

        Examples
        --------
        >>> model.list_reasons(X.head(2), 1, details=True).columns.tolist()
        ['reason_1', 'reason_1_value', 'reason_1_contribution']
        """
        if not isinstance(count, Integral) or count < 1:
            raise InputError(f"count must be a positive integer, not {count!r}.")
        frame = self._read_frame(X)
        arguments: dict[str, Any] = {"details": details, "groups": groups, "codes": codes}
        arguments |= {"group_related": group_related, "min_ratio": min_ratio}
        overrides = {name: value for name, value in arguments.items() if value is not None}
        lister = ReasonLister.from_saved_model(self._saved_model, int(count), overrides)
        parsed, scores = self._parse(frame, "get no reasons"), self._read_scores(X, frame)
        decisions = predict_rows(self._model, parsed, scores).decisions
        return lister.list_reasons(frame, parsed, scores, decisions).set_axis(frame.index)


class ExportMixin(EnsembleEstimator):
    """The export of an estimator whose component is a `Classifier`."""

    def export(self, path: StrPath) -> None:
        """Write the model as one ONNX file, as `evenhand export` does. It needs the `onnx` extra.

        The file checks ranges unless `set_range_check(False)` was called.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Examples
        --------
        >>> model.export("model.onnx")
        """
        from evenhand.core.export.model import export_model

        check_is_fitted(self)
        export_model(self._saved_model, expand_local_path(path), not self._checks_ranges)
