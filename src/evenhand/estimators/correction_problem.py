"""Read the arguments of `FairPostProcessor.fit` into a dataset whose scores are out of sample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.data.dataset import Dataset
from evenhand.core.data.labels import find_labelled_rows
from evenhand.core.data.scores import check_scores
from evenhand.core.data.weights import find_nonzero_weights
from evenhand.core.exceptions import InputError
from evenhand.core.scoring.inputs import DEFAULT_SCORE_NAME
from evenhand.core.utils.text import format_value_list, make_name_key
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import read_frame, read_sample_weight, read_sensitive_features
from evenhand.estimators.corrected_model import CorrectedModel, read_score_argument
from evenhand.estimators.cross_fitting import score_with_clones
from evenhand.estimators.existing_model import ExistingModel
from evenhand.estimators.fit_settings import FitSettings
from evenhand.estimators.labels import (
    Labels,
    infer_labels,
    read_class_labels,
    read_regression_labels,
)
from evenhand.estimators.messages import warn_at_caller
from evenhand.estimators.model_inputs import ModelInput, read_model_input


@dataclass(frozen=True)
class CorrectionProblem:
    """`frame` is all of `X`; `rows` are those of `dataset`, in the user's container."""

    existing: ExistingModel | None
    frame: pd.DataFrame
    rows: ModelInput
    labels: Labels
    dataset: Dataset
    settings: FitSettings
    score_columns: list[str]
    is_cross_fitted: bool = False
    may_be_memorised: bool = False  # No clone could check the scores.


def read_correction_problem(
    processor: CorrectedModel,
    X: Any,
    y: Any,
    sensitive_features: Any,
    entity_ids: Any,
    sample_weight: Any,
    scores: Any,
    *,
    keeps_test_rows: bool = False,
) -> CorrectionProblem:
    """Validate the arguments and the parameters of `processor`, and score the rows."""
    if (cross_fit := processor.cross_fit) not in (True, False, "auto"):
        raise InputError(f"cross_fit must be True, False or 'auto', not {cross_fit!r}.")
    if scores is None and processor.estimator is None:
        raise InputError("Give FairPostProcessor a fitted estimator, or give fit its scores.")
    if scores is not None and cross_fit not in (False, "auto"):
        raise InputError("cross_fit=True and scores are alternatives; give only one of them.")
    check_alignment(X=X, y=y, scores=scores)
    existing, labels = _read_model_and_labels(processor, y)
    settings = processor._read_settings(X, sensitive_features, labels)
    rows, frame = read_model_input(X), read_frame(X)
    if existing and scores is None:
        values = existing.compute_scores(rows.make_copy(), len(rows))
    else:
        values = read_score_argument(
            scores, len(rows), labels.task, labels.classes, labels.pos_label
        )
    features = X if processor.include_sensitive else _drop_sensitive(X, frame, sensitive_features)
    arguments = (y, sensitive_features, entity_ids, labels, sample_weight, values)
    _, roles = processor._read_roles(features, *arguments)
    is_used = find_labelled_rows(labels.values)
    if (weights := read_sample_weight(sample_weight)) is not None:
        is_used &= find_nonzero_weights(weights)
    if missing_count := np.isnan(values.reshape(len(values), -1)).any(1)[is_used].sum():
        raise InputError(f"The existing model has no score for {missing_count:,} labelled row(s).")
    score_columns = _name_score_columns(frame, labels)
    if scores is not None:
        check_scores(values[is_used], labels.values[is_used], score_columns, labels.task)
    dataset = settings.build_dataset(
        roles, has_entity_ids=entity_ids is not None, keeps_test_rows=keeps_test_rows
    )
    notes = dataset.metadata.schema_.notes
    if existing and (names := [note.column for note in notes if note.action == "left out"]):
        warn_at_caller(
            f"Only the correction leaves out {format_value_list(names)}. The estimator gets "
            "every column of X."
        )
    rows = rows.take(np.flatnonzero(is_used))
    problem = CorrectionProblem(existing, frame, rows, labels, dataset, settings, score_columns)
    if not cross_fit:
        return problem
    if scores is not None:
        return replace(problem, may_be_memorised=True)
    return _cross_fit(problem, is_forced=cross_fit != "auto")


def _read_model_and_labels(
    processor: CorrectedModel, y: Any
) -> tuple[ExistingModel | None, Labels]:
    pos_label = processor.pos_label
    if processor.estimator is None:
        return None, infer_labels(y, pos_label)
    existing = ExistingModel.from_estimator(processor.estimator)
    if existing.task_name == "regression":
        if pos_label is not None:
            raise InputError(
                "pos_label does not apply to regression, and the estimator has only predict."
            )
        return existing, read_regression_labels(y)
    if pos_label is None:
        pos_label = getattr(existing.estimator, "pos_label_", None)
    labels = read_class_labels(y, pos_label)
    return existing.match_classes(labels.classes, labels.pos_label), labels


def _drop_sensitive(X: Any, frame: pd.DataFrame, sensitive_features: Any) -> Any:
    """Return `X`, or if it has sensitive columns, a table of its other columns."""
    keys = set(map(make_name_key, read_sensitive_features(sensitive_features).columns))
    if not (names := [name for name in frame.columns if make_name_key(name) in keys]):
        return X
    warn_at_caller(
        f"X has the sensitive column {format_value_list(names)}. The correction does not see it, "
        "but the estimator gets all of X: if it uses that column, decisions depend on the group."
    )
    others = frame.drop(columns=names)
    # Any other container has no index, which could conflict with that of `y`.
    return others if X is frame else {name: column.array for name, column in others.items()}


def _name_score_columns(frame: pd.DataFrame, labels: Labels) -> list[str]:
    """Return the columns from which a saved model reads scores. None is a column of `frame`."""
    names = [DEFAULT_SCORE_NAME]
    if labels.task == "multiclass":
        names = [f"{DEFAULT_SCORE_NAME}_{value}" for value in labels.classes]
    while set(map(make_name_key, names)) & set(map(make_name_key, frame.columns)):
        names = [f"existing_{name}" for name in names]
    return names


def _cross_fit(problem: CorrectionProblem, *, is_forced: bool) -> CorrectionProblem:
    existing, dataset = problem.existing, problem.dataset
    assert existing is not None
    try:
        result = score_with_clones(
            existing, problem.rows, dataset, problem.settings.seed, is_forced=is_forced
        )
    except Exception as error:  # The user's estimator can raise anything in `clone` or `fit`.
        if is_forced:
            raise InputError(
                f"cross_fit=True needs to fit clones of the estimator, which raised "
                f"{type(error).__name__}. Give fit out-of-fold scores instead."
            ) from error
        return replace(problem, may_be_memorised=True)
    if result.is_memorised and not is_forced:
        warn_at_caller(
            "The estimator appears to have been trained on these rows, so the correction and the "
            "verdict use the out-of-fold scores of its clones. Predictions for these same rows "
            "need not meet the targets. If it never saw them, pass cross_fit=False."
        )
    dataset = replace(dataset, scores=result.scores)
    return replace(problem, dataset=dataset, is_cross_fitted=is_forced or result.is_memorised)
