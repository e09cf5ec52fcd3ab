"""Read and validate the columns that hold an existing model's output."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import ParseCandidates, factorize_column, read_typed_column
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import TaskName
from evenhand.core.tasks import clip_outliers
from evenhand.core.utils.names import select_column
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key

RANGE_TOLERANCE = 1e-6
ROUNDING_ERROR = 0.005  # of a probability that is written with two decimals
# A score whose correlation with the label is this many standard errors below zero is reversed.
MAX_REVERSED_Z_SCORE = 3
# A predicted number with a larger error than this many times the label's variance has another unit.
MAX_RELATIVE_SQUARED_ERROR = 2


def read_scores(table: pd.DataFrame, names: Sequence[Hashable], task: TaskName) -> np.ndarray:
    """Return the columns `names` as `Dataset.scores`, with NaN in a row that lacks a value.

    For multiclass, `names` must be in the order of the classes. A probability may be written as
    `12.5%`, and is read independently of the other rows, so `table` may be one batch of a file.
    """
    columns = [select_column(table, name) for name in names]
    if task == "regression":
        return read_quantities(columns[0], "number")
    if task == "binary":
        return _read_probabilities(columns[0])
    scores = np.column_stack([_read_probabilities(column) for column in columns])
    totals = scores.sum(axis=1, keepdims=True)
    if invalid_count := np.count_nonzero(np.abs(totals - 1) > ROUNDING_ERROR * (len(names) + 1)):
        raise InputError(
            f"{_describe_columns(names)} does not sum to 1 in {invalid_count:,} row(s). Name the "
            "probability column of every class."
        )
    return scores / totals


def read_complete_scores(
    table: pd.DataFrame, names: Sequence[Hashable], task: TaskName
) -> np.ndarray:
    """Return `read_scores`. Raise InputError unless every row has a score."""
    scores = read_scores(table, names, task)
    if missing_count := np.isnan(scores.reshape(len(scores), -1)).any(axis=1).sum():
        raise InputError(
            f"{_describe_columns(names)} is blank in {missing_count:,} labelled row(s). Score "
            "those rows with the existing model, or remove them."
        )
    return scores


def order_score_columns(names: Sequence[str], classes: Sequence[Any]) -> list[str]:
    """Return `names` in the order of `classes` if each ends with its class, else as given."""
    if len(names) != len(classes):
        raise InputError(
            f"`data.score` names {len(names)} column(s), but the label has {len(classes)} classes: "
            f"{format_value_list(classes, 50)}. Name one probability column for each."
        )
    keys = list(map(_make_suffix_key, classes))
    # The longest match decides between the classes `high` and `very high`.
    name_by_key = {
        max(filter(_make_suffix_key(name).endswith, keys), key=len, default=None): name
        for name in names
    }
    is_named = len(name_by_key) == len(keys) and None not in name_by_key
    return [name_by_key[key] for key in keys] if is_named else list(names)


def _make_suffix_key(value: object) -> str:
    return make_name_key(value).replace("_", " ")


def check_scores(
    scores: np.ndarray, labels: np.ndarray, names: Sequence[Hashable], task: TaskName
) -> None:
    """Raise InputError unless `scores` can be a model's graded predictions of `labels`."""
    subject = _describe_columns(names)
    if not np.ptp(scores, axis=0).any():
        raise InputError(f"{subject} has the same value in every row, so it ranks nobody.")
    if task != "regression" and np.isin(scores, (0, 1)).all():
        raise InputError(
            f"{subject} holds only 0 and 1, so it has decisions, which cannot be corrected by "
            "degrees. Name the probability behind them, or measure them with `evenhand audit`."
        )
    if task == "multiclass":
        _check_class_order(scores, labels, subject)
        return
    targets = clip_outliers(labels) if task == "regression" else labels
    if _compute_z_score(scores, targets) < -MAX_REVERSED_Z_SCORE:
        advice = (
            "It must be the probability of the favourable outcome: if it is a risk, name a column "
            "of 1 minus it, and otherwise check `data.favourable`."
            if task == "binary"
            else "It must be a prediction of the label."
        )
        raise InputError(f"{subject} falls as the label rises, so it is reversed. {advice}")
    if task == "regression":
        squared_error = np.mean((clip_outliers(scores) - targets) ** 2)
        if squared_error > MAX_RELATIVE_SQUARED_ERROR * targets.var() > 0:
            raise InputError(
                f"{subject} has a mean of {scores.mean():.3g} and the label one of "
                f"{targets.mean():.3g}, and it predicts far worse than that mean. Convert it to "
                "the label's unit."
            )


def _check_class_order(scores: np.ndarray, labels: np.ndarray, subject: str) -> None:
    """Raise InputError if a column clearly predicts another class than its own."""
    for index, column in enumerate(scores.T):
        is_class = labels == index
        if _compute_z_score(column, is_class) < -MAX_REVERSED_Z_SCORE:
            raise InputError(
                f"{subject} does not match the classes: column {index + 1} is lower in the rows of "
                "its class than in the others. End each column's name with its class, or name the "
                "columns in the order of the sorted classes."
            )


def _compute_z_score(scores: np.ndarray, targets: np.ndarray) -> float:
    """Return the rank correlation in standard errors, or 0 if either argument is constant."""
    ranks = pd.DataFrame({"scores": scores, "targets": targets}).rank()
    return float(np.nan_to_num(ranks.corr().iloc[0, 1]) * np.sqrt(len(scores)))


def _read_probabilities(column: pd.Series) -> np.ndarray:
    subject = _describe_columns([column.name])
    probabilities = read_typed_column(column, "number")
    if probabilities is None:
        codes, raw_values = factorize_column(column)
        candidates = ParseCandidates.from_values(raw_values, "number")
        if text_count := np.append(candidates.is_unparsable, False)[codes].sum():
            raise InputError(f"{subject} is not a number in {text_count:,} row(s).")
        # `1.000` and `12.500%` have no thousands separator, so the smaller candidate is right.
        values = np.fmin(*candidates.values.T)
        values[candidates.indices_by_unit.get(units.PERCENT, [])] /= 100
        probabilities = np.append(values, np.nan)[codes]
    if outside_count := np.count_nonzero(np.abs(probabilities - 0.5) > 0.5 + RANGE_TOLERANCE):
        raise InputError(
            f"{subject} is outside 0 to 1 in {outside_count:,} row(s), but must be a probability. "
            "Write a percentage as 12% or 0.12, and convert points or log-odds to probabilities."
        )
    return probabilities.clip(0, 1)


def _describe_columns(names: Sequence[Hashable]) -> str:
    noun = "column" if len(names) == 1 else "columns"
    return f"`data.score` ({noun} {format_value_list(map(clean_text, names))})"
