"""Predictions for all held-out rows of a sampled table, which replace those of the test rows."""

from typing import NamedTuple

from evenhand.core.data.dataset import Dataset
from evenhand.core.models.protocols import Predictions


class PredictedRows(NamedTuple):
    """`dataset` has no features. Its rows are cells, unless people have several rows."""

    dataset: Dataset
    predictions: list[Predictions]


class HeldOutPredictions(NamedTuple):
    """The predictions of each model, and in `both` the decisions of the two, in this order."""

    selected: PredictedRows
    baseline: PredictedRows
    both: PredictedRows
