"""`evenhand.load`: a saved model as the estimator that it came from."""

from typing import Any

from evenhand.core.io.atomic import StrPath
from evenhand.core.persistence.directory import load_model
from evenhand.estimators.base import TableEstimator
from evenhand.estimators.classifier import FairClassifier
from evenhand.estimators.corrected_model import is_correction
from evenhand.estimators.encoder import TableEncoder
from evenhand.estimators.metadata import EstimatorMetadata
from evenhand.estimators.post_processor import FairPostProcessor
from evenhand.estimators.reconstructor import Reconstructor
from evenhand.estimators.regressor import FairRegressor
from evenhand.estimators.representation import FairRepresentation

ESTIMATOR_CLASSES: dict[str, type[TableEstimator]] = {
    estimator_class._component_name: estimator_class
    for estimator_class in (FairClassifier, FairRepresentation, Reconstructor, TableEncoder)
}


def load(path: StrPath, *, estimator: Any = None, check_estimator: bool = True) -> Any:
    """Load a saved model as a fitted estimator. No code from the directory is executed.

    Parameters
    ----------
    path : str or path-like
        A directory written by an estimator's `save`, or the output directory of `evenhand run`.
    estimator : estimator, default=None
        For the correction of an existing model, that model. See `FairPostProcessor.load`.
    check_estimator : bool, default=True
        Whether to refuse an `estimator` that differs from the one that was corrected.

    Returns
    -------
    estimator : estimator
        A run gives its `FairClassifier` or `FairRegressor`, which predicts the label's values,
        or with `--score` its `FairPostProcessor`.
        `FairRepresentation.load(path)` and `Reconstructor.load(path)` give its other components.

    Examples
    --------
    >>> import evenhand
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> evenhand.TableEncoder().fit(table).save("saved-model")
    >>> evenhand.load("saved-model")
    TableEncoder()
    """
    saved_model = load_model(path)
    metadata = EstimatorMetadata.from_json(saved_model.estimator)
    estimator_class = ESTIMATOR_CLASSES[metadata.component_name or "classifier"]
    if estimator is not None or (estimator_class is FairClassifier and is_correction(saved_model)):
        return FairPostProcessor._from_saved_model(saved_model)._attach(estimator, check_estimator)
    if estimator_class is FairClassifier and metadata.task == "regression":
        estimator_class = FairRegressor
    return estimator_class._from_saved_model(saved_model)
