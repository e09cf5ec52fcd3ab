"""Shapley value functions: a model's logits on rows that are mixed with background rows.

A coalition is a boolean mask over the columns. A mixed row has the explained row's values where
the mask is true, and its background row's values elsewhere.
"""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import pandas as pd

from evenhand.core.preprocessing.encoder import EncodedFeatures

# From coalitions (coalitions, columns) to logits (coalitions, rows, *Task.output_shape).
ValueFunction = Callable[[np.ndarray], np.ndarray]


def build_coalition_frame(
    foreground: pd.DataFrame, background: pd.DataFrame, coalitions: np.ndarray
) -> pd.DataFrame:
    """Return each row of `foreground` once per coalition, consecutively, with its index label."""
    row_count, columns = len(foreground), {}
    for j, ((_, own), (_, other)) in enumerate(
        zip(foreground.items(), background.items(), strict=True)
    ):
        is_member = coalitions[:, j]
        # Concatenation can change the dtype, so it is done only where both sources are needed.
        if is_member.all() or not is_member.any():
            source, offsets = own if is_member[0] else other, np.zeros(len(is_member), int)
        else:
            source, offsets = pd.concat([own, other], ignore_index=True), row_count * ~is_member
        values = source.array.take((np.arange(row_count)[:, None] + offsets).ravel())
        columns[j] = pd.Series(values, dtype=source.dtype, copy=False)
    mixed = pd.DataFrame(columns, copy=False)
    mixed.index = foreground.index.repeat(len(coalitions))
    mixed.columns, mixed.attrs = foreground.columns.copy(), deepcopy(foreground.attrs)
    return mixed


def make_generic_value_function(
    predict_logits: Callable[[EncodedFeatures], np.ndarray],
    foreground: EncodedFeatures,
    background: EncodedFeatures,
) -> ValueFunction:
    """Return a value function that calls `predict_logits` on the mixed rows.

    A mixed row that equals that of the previous coalition is not predicted again.
    """

    is_different = (foreground.index != background.index) | (foreground.value != background.value)

    def evaluate_coalitions(coalitions: np.ndarray) -> np.ndarray:
        is_new = np.ones((len(coalitions), len(foreground)), bool)
        is_new[1:] = np.diff(coalitions, axis=0).astype(np.float32) @ is_different.T > 0
        rows, steps = is_new.T.nonzero()
        masks = coalitions.take(steps, 0)
        index = np.where(masks, foreground.index.take(rows, 0), background.index.take(rows, 0))
        value = np.where(masks, foreground.value.take(rows, 0), background.value.take(rows, 0))
        positions = is_new.T.cumsum().reshape(is_new.T.shape) - 1
        return predict_logits(EncodedFeatures(index, value))[positions.T]

    return evaluate_coalitions
