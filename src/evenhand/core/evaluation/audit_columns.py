"""Read the decisions, labels and scores of an audited table, for each task."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.columns import units
from evenhand.core.columns.column_format import read_quantities, read_unit
from evenhand.core.data.bins import bin_numeric_column, check_multiple_bins, format_bin_names
from evenhand.core.data.entities import take_entities
from evenhand.core.data.frequencies import count_table_rows, get_cell_sizes
from evenhand.core.data.groups import read_measurements
from evenhand.core.data.labels import check_missing_labels, describe_label, read_labels
from evenhand.core.data.multiclass_labels import read_classes, select_classes
from evenhand.core.data.regression_labels import read_numeric_labels
from evenhand.core.data.scores import order_score_columns, read_scores
from evenhand.core.evaluation.audit import AuditRows
from evenhand.core.evaluation.audit_scores import AuditedScores, compute_median
from evenhand.core.exceptions import EvenhandWarning, InputError
from evenhand.core.metrics.auc import compute_weighted_auc
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.parameters.audit import AuditParameters, is_same_column
from evenhand.core.tasks import MulticlassTask
from evenhand.core.utils.names import index_by_name_key, select_column
from evenhand.core.utils.text import format_value_list, make_category_key, make_name_key

MEDIAN_BANDS = ("<=median", ">median")
# Lower scores are inferred to be favourable if their AUC for the decisions is below this.
MAX_REVERSED_AUC = 0.25
_BAND_NAME = re.compile(r"[<>]|.* to <")


def derive_decision(parameters: AuditParameters) -> AuditParameters:
    """Return `parameters` with the score as the decision, if only its bands define one."""
    if parameters.task != "binary" or parameters.decision:
        return parameters
    (name,), favourable = parameters.score, parameters.favourable
    cut = index_by_name_key(parameters.cut).get(make_name_key(name))
    if favourable and not any(map(_BAND_NAME.match, favourable)):
        if not parameters.label or parameters.label_favourable:
            raise InputError(
                f"data.favourable names {format_value_list(favourable)}, but there is no "
                "data.decision. Name that column, or a band of data.score from data.cut."
            )
        parameters, favourable = parameters.replace(label_favourable=favourable, favourable=[]), []
    if not cut and not favourable:
        return parameters
    if not cut and not set(favourable) <= set(MEDIAN_BANDS):
        raise InputError(f"data.favourable names a band of {name!r}, which needs data.cut.")
    bands = format_bin_names(cut) if isinstance(cut, list) else MEDIAN_BANDS
    return parameters.replace(
        decision=name,
        favourable=favourable or [bands[0 if parameters.score_direction == "lower" else -1]],
        cut=parameters.cut if cut else parameters.cut | {name: "median"},
    )


def cut_at_medians(
    table: pd.DataFrame, parameters: AuditParameters, weights: np.ndarray | None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return `table` with `MEDIAN_BANDS` in each column that is cut there, and the medians."""
    table, medians = table.copy(deep=False), {}
    for name in (name for name, cut in parameters.cut.items() if cut == "median"):
        column = select_column(table, name)
        if any(is_same_column(name, other) for other in parameters.sensitive):
            values = read_measurements(column, [0])
        else:
            values = read_numbers(column, "data.cut")
        medians[name] = compute_median(values, weights)
        codes = np.where(np.isnan(values), -1, values > medians[name])
        if not (codes == 1).any():
            raise InputError(
                f"Column {name!r} has no value above its median, {medians[name]:g}. Give "
                "data.cut a number for it."
            )
        table[column.name] = pd.Categorical.from_codes(codes, categories=pd.Index(MEDIAN_BANDS))
    return table, medians


def has_percent_score(table: pd.DataFrame, parameters: AuditParameters) -> bool:
    """Return whether the binary task's score is written with percent signs, as `70%`."""
    if parameters.task != "binary" or not parameters.score:
        return False
    column = select_column(table, parameters.score[0])
    return column.dtype.kind == "O" and read_unit(column) == units.PERCENT


def read_audited_scores(
    table: pd.DataFrame, parameters: AuditParameters, weights: np.ndarray | None, is_percent: bool
) -> AuditedScores | None:
    """Return the binary task's score. It is a probability if it stays within 0 and 1."""
    if parameters.task != "binary" or not parameters.score:
        return None
    values = read_numbers(select_column(table, parameters.score[0]), "data.score")
    if is_percent:
        values = (values / 100).round(15)  # 12.3 / 100 is not the float nearest to 0.123.
    is_probability = bool(np.nanmin(values) >= 0 and np.nanmax(values) <= 1)
    direction = parameters.score_direction or "higher"
    return AuditedScores(values, compute_median(values, weights), is_probability, direction)


def read_binary_rows(
    table: pd.DataFrame,
    parameters: AuditParameters,
    scores: AuditedScores | None,
    entities: np.ndarray | None,
) -> AuditRows:
    """Return the decisions and labels. With no decision, a score beyond the median is selected."""
    labels = read_true_labels(table, parameters)
    if not parameters.decision:
        assert scores
        decisions = np.where(np.isnan(scores.values), -1, scores.is_beyond_median)
        return AuditRows(decisions, labels, scores)
    column, edges = select_outcome_column(table, parameters.decision, parameters)
    decisions = read_labels(column, parameters.favourable, edges)
    check_missing_labels(column, decisions)
    if scores:
        is_complete = (decisions >= 0) & ~np.isnan(scores.values)
        if count_table_rows(is_complete, entities) < MIN_REPORTABLE_GROUP_SIZE:
            raise InputError("data.score is blank in nearly every row that has a decision.")
        cell_sizes = get_cell_sizes(take_entities(entities, is_complete))
        auc = compute_weighted_auc(scores.values[is_complete], decisions[is_complete], cell_sizes)
        if auc < MAX_REVERSED_AUC and not parameters.score_direction:
            scores = replace(scores, direction="lower")
    return AuditRows(decisions, labels, scores)


def read_multiclass_rows(
    table: pd.DataFrame, parameters: AuditParameters, entities: np.ndarray | None
) -> tuple[AuditRows, list[Any]]:
    """Return the predicted and true class indices, and the classes that occur in either."""
    row_count, codes = len(table), np.full((2, len(table)), -1)
    class_by_key: dict[str, Any] = {}
    for index, name in ((1, parameters.label), (0, parameters.decision)):
        if name:
            indices, values = read_classes(*select_outcome_column(table, name, parameters))
            if not values:
                raise InputError(f"Column {name!r} is blank in every row, so it has no class.")
            keys = list(map(make_category_key, values))
            if class_by_key and class_by_key.keys().isdisjoint(keys):
                raise InputError("data.decision and data.label have no class in common.")
            class_by_key |= {
                k: v for k, v in zip(keys, values, strict=True) if k not in class_by_key
            }
            codes[index] = np.array([*map(list(class_by_key).index, keys), -1])[indices]
    classes = list(class_by_key.values()) or list(parameters.score)
    if class_by_key:
        people = np.tile(np.arange(row_count) if entities is None else entities, 2)
        if (cell_sizes := get_cell_sizes(people)) is not None:
            cell_sizes[row_count:] *= codes[0] != codes[1]  # A person counts once for a class.
        role = "decision" if parameters.decision else "label"
        subject = describe_label(parameters.decision or parameters.label, role)
        codes, classes = select_classes(codes.ravel(), classes, people, subject)
    decisions, labels = codes.reshape(2, row_count)
    _warn_of_unmatched_classes(decisions, labels, classes)
    if not parameters.score:
        return AuditRows(decisions, labels), classes
    if len(classes) < 2:
        raise InputError("data.score needs a probability column for each class.")
    scores = read_scores(table, order_score_columns(parameters.score, classes), "multiclass")
    is_unscored = np.isnan(scores).any(axis=1)
    if not parameters.decision:
        decisions = np.where(is_unscored, -1, scores.argmax(axis=1))
    if unscored_count := np.sum(is_unscored & (decisions >= 0)):
        raise InputError(f"data.score is blank in {unscored_count:,} row(s) that have a class.")
    logits = MulticlassTask(len(classes)).encode_scores(scores)
    return AuditRows(decisions, labels, logits=logits), classes


def _warn_of_unmatched_classes(
    decisions: np.ndarray, labels: np.ndarray, classes: list[Any]
) -> None:
    """Warn if each column has a class that the other lacks, as with two spellings of one class."""
    predicted, true = (set(pd.unique(codes)) - {-1} for codes in (decisions, labels))
    only_predicted, only_true = (
        [classes[index] for index in sorted(indices)]
        for indices in (predicted - true, true - predicted)
    )
    if only_predicted and only_true:
        warnings.warn(
            f"Only data.decision has class {format_value_list(only_predicted)}, and only "
            f"data.label has {format_value_list(only_true)}, so those rows count as errors. If "
            "they name the same class, spell it alike in both columns.",
            EvenhandWarning,
            stacklevel=2,
        )


def read_regression_rows(table: pd.DataFrame, parameters: AuditParameters) -> AuditRows:
    """Return the numeric predictions and labels, with NaN where they are blank."""
    name, label = parameters.decision or parameters.score[0], parameters.label
    if any(is_same_column(cut, role) for cut in parameters.cut for role in (name, label)):
        raise InputError("data.cut does not apply to a regression's prediction or label.")
    parameter = "data.decision" if parameters.decision else "data.score"
    predictions = read_numbers(select_column(table, name), parameter)
    if not label:
        return AuditRows(predictions, np.full(len(table), np.nan))
    return AuditRows(predictions, read_numeric_labels(select_column(table, label)))


def select_outcome_column(
    table: pd.DataFrame, name: str, parameters: AuditParameters
) -> tuple[pd.Series, Sequence[float] | None]:
    """Return the column `name` and its validated bin edges from `parameters.cut`, if any."""
    column = select_column(table, name)
    if edges := index_by_name_key(select_edges(parameters)).get(make_name_key(name)):
        check_multiple_bins(column, edges, bin_numeric_column(column, edges))
    return column, edges


def select_edges(parameters: AuditParameters) -> dict[str, list[float]]:
    """Return `parameters.cut` without the columns that `cut_at_medians` has cut."""
    return {name: cut for name, cut in parameters.cut.items() if isinstance(cut, list)}


def read_numbers(column: pd.Series, parameter: str) -> np.ndarray:
    try:
        values = read_quantities(column, "number")
    except InputError as error:
        raise InputError(f"{parameter} needs numbers. {error}") from None
    if np.isinf(values).any() or np.isnan(values).all():
        raise InputError(f"{parameter} needs finite numbers in column {column.name!r}.")
    return values


def read_true_labels(table: pd.DataFrame, parameters: AuditParameters) -> np.ndarray:
    """Return 1, 0 or -1 (missing) for each row; all -1 if `parameters.label` is not set."""
    if not parameters.label:
        return np.full(len(table), -1)
    column, edges = select_outcome_column(table, parameters.label, parameters)
    advice = "Give the label's favourable values in data.label_favourable."
    if not (favourable := parameters.label_favourable or parameters.favourable):
        raise InputError(advice)
    try:
        labels = read_labels(column, favourable, edges)
    except InputError as error:
        if parameters.label_favourable:
            raise
        raise InputError(f"{error} {advice}") from None
    check_missing_labels(column, labels)
    return labels
