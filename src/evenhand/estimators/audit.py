"""`evenhand.audit`: the report for any fitted classifier or regressor."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.constraints import build_limits
from evenhand.core.data.entities import encode_entities
from evenhand.core.data.group_probabilities import read_group_probabilities, select_likeliest_groups
from evenhand.core.data.groups import read_sensitive
from evenhand.core.data.identifiers import identify_people
from evenhand.core.data.periods import read_periods
from evenhand.core.data.weights import read_weights
from evenhand.core.evaluation.audit import (
    AuditRows,
    audit_decisions,
    describe_targets,
    find_audit_proxies,
    select_decided_rows,
)
from evenhand.core.evaluation.audit_scores import AuditedScores, compute_median
from evenhand.core.evaluation.groupings import list_compared_groups
from evenhand.core.evaluation.probabilistic_groups import rename_reference_column
from evenhand.core.evaluation.results import AuditSubject, Provenance
from evenhand.core.exceptions import InputError
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.audit import AuditParameters, AuditTargets, check_binary_parameter
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.estimators.alignment import check_alignment
from evenhand.estimators.arguments import (
    has_column_names,
    read_entity_ids,
    read_frame,
    read_sample_weight,
    read_seed,
    read_sensitive_features,
    to_array,
)
from evenhand.estimators.audit_explanations import explain_audited_rows
from evenhand.estimators.audit_result import AuditResult
from evenhand.estimators.audited_model import AuditedModel, AuditedRegressor, wrap_model
from evenhand.estimators.column_settings import read_reference_groups
from evenhand.estimators.index_levels import find_index_identifiers
from evenhand.estimators.messages import translate_errors, warn_at_caller
from evenhand.estimators.model_inputs import (
    MAX_SPARSE_COLUMNS,
    ModelInput,
    SparseInput,
    read_model_input,
)


@translate_errors()
def audit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
    group_probabilities: Any = None,
    entity_ids: Any = None,
    sample_weight: Any = None,
    task: str | None = None,
    pos_label: Any = None,
    max_parity_gap: float | None = None,
    max_opportunity_gap: float | None = None,
    max_odds_gap: float | None = None,
    min_impact_ratio: float | None = None,
    max_score_gap: float | None = None,
    max_mean_gap: float | None = None,
    max_explanation_gap: float | None = None,
    grouping: str = "intersections",
    reference_groups: Mapping[Any, Any] | None = None,
    min_group_fraction: float = 0.0,
    period: Any = None,
    period_unit: str | None = None,
    background: Any = None,
    explain: bool = True,
    epsilon: float = EvaluationParameters().epsilon,
    random_state: Any = 0,
) -> AuditResult:
    """Measure a fitted model's gaps on rows that it was not trained on.

    The decisions are `model.predict(X)`, and a classifier's scores come from `predict_proba`. A row
    with no prediction is dropped. With no target set, the targets are a parity gap of 0.05 and, for
    the binary task, an impact ratio of 0.8.

    Parameters
    ----------
    model : classifier or regressor
        Any fitted estimator. A binary classifier needs `predict_proba`.
    X : table of shape (n_samples, n_features)
        The features. The model gets a copy in the same container type.
    y : array-like of shape (n_samples,), default=None
        The true outcomes. Without them, only the metrics that need no labels are measured.
    sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        Each row's group. `X`, `y` and `sensitive_features` are matched by position.
    group_probabilities : DataFrame or dict of columns, default=None
        By group name, each row's probability of being in it, in place of `sensitive_features`.
    entity_ids : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        Rows with equal values are one person. None detects an identifier in `X` or its index.
    sample_weight : array-like of shape (n_samples,), default=None
        Each row's weight in the rates, gaps and scores. A row of weight 0 is dropped.
    task : {"binary", "multiclass", "regression"}, default=None
        None means regression for a scikit-learn regressor, multiclass for more than two classes
        and no favourable one, and otherwise binary.
    pos_label : scalar, default=None
        The favourable class. None means that of the model or of its steps, or else 1 or True.
    max_parity_gap : float, default=None
        The largest difference between groups in selection rate.
    max_opportunity_gap : float, default=None
        The largest difference between groups in true positive rate.
    max_odds_gap : float, default=None
        The largest difference between groups in true or false positive rate.
    min_impact_ratio : float, default=None
        The smallest ratio of the lowest selection rate to the highest.
    max_score_gap : float, default=None
        The largest difference between groups in selection rate at any threshold of the score.
    max_mean_gap : float, default=None
        For regression, the largest difference between groups in mean prediction.
    max_explanation_gap : float, default=None
        The largest relative difference between the groups' feature importances.
    grouping : {"intersections", "separate", "both"}, default="intersections"
        Whether several sensitive columns are compared in combination, each alone, or both.
    reference_groups : dict, default=None
        By sensitive column, the value that the others are compared with. None compares all pairs.
    min_group_fraction : float, default=0.0
        A group with a smaller fraction of the rows is listed, but left out of the verdict.
    period : array-like of shape (n_samples,), default=None
        Each row's date or period, for the figures of each period and a test for drift.
    period_unit : {"day", "week", "month", "quarter", "year"}, default=None
        The period that dates are grouped by. None chooses it from their range.
    background : table, default=None
        The reference rows of the attributions, preferably the training rows. None means `X`.
    explain : bool, default=True
        Whether to measure the explanation gap, which calls the model 32 times per column on up to
        20,000 rows.
    epsilon : float, default=0.5
        Explanations count as equal if ΔFI is at most this, in log-odds.
    random_state : int, NumPy generator or None, default=0
        The seed. None draws a new one.

    Returns
    -------
    result : AuditResult

    Examples
    --------
    >>> import evenhand
    >>> from sklearn.linear_model import LogisticRegression
    >>> train, test = evenhand.load_study("adult")
    >>> columns = ["age", "education-num", "hours-per-week"]
    >>> model = LogisticRegression().fit(train[columns], train["income"] == ">50K")
    >>> X, y = test[columns], test["income"] == ">50K"
    >>> result = evenhand.audit(model, X, y, sensitive_features=test["sex"], explain=False)
    >>> result.verdict
    'missed'
    """
    targets = AuditTargets.from_mapping(
        {
            "max_parity_gap": max_parity_gap,
            "max_opportunity_gap": max_opportunity_gap,
            "max_odds_gap": max_odds_gap,
            "min_impact_ratio": min_impact_ratio,
            "max_score_gap": max_score_gap,
            "max_mean_gap": max_mean_gap,
            "max_explanation_gap": max_explanation_gap,
            "grouping": grouping,
        }
    )
    parameters = EvaluationParameters.from_mapping({"epsilon": epsilon})
    if (sensitive_features is None) == (group_probabilities is None):
        raise InputError(
            "audit needs each row's group, as sensitive_features=table['sex'], or else "
            "group_probabilities, but not both."
        )
    audited = wrap_model(model, pos_label, task)
    settings = _read_settings(audited.task.name, min_group_fraction, period_unit, period)
    check_binary_parameter("group_probabilities", sensitive_features is None, audited.task.name)
    build_limits(targets, audited.task.name)
    arguments = {
        "y": y,
        "sensitive_features": sensitive_features,
        "group_probabilities": group_probabilities,
        "entity_ids": entity_ids,
        "sample_weight": sample_weight,
        "period": period,
    }
    check_alignment(X=X, **arguments)
    seed, rows = read_seed(random_state), read_model_input(X)
    groups = _read_groups(sensitive_features, group_probabilities)
    labels = None if y is None else audited.read_labels(y)
    identifiers = None if entity_ids is None else read_entity_ids(entity_ids)
    weight_column = read_sample_weight(sample_weight)
    period_column = None if period is None else _read_period_column(period)
    _check_lengths(
        len(rows),
        y=labels,
        entity_ids=identifiers,
        sample_weight=weight_column,
        period=period_column,
        **{"group_probabilities" if sensitive_features is None else "sensitive_features": groups},
    )
    sensitive = select_likeliest_groups(groups) if sensitive_features is None else groups
    if sensitive_features is None and isinstance(reference_groups, Mapping):
        reference_groups = rename_reference_column(reference_groups)
    references = read_reference_groups(reference_groups, list(sensitive.columns))
    targets = targets.replace(reference_groups=references, excluded_fraction=min_group_fraction)
    id_column, entities = _find_entities(identifiers, (X, y, sensitive_features), rows, sensitive)
    skip_reason = _get_skip_reason(audited, rows, sensitive_features is None) if explain else None
    if skip_reason and max_explanation_gap is not None:
        raise InputError(f"max_explanation_gap cannot be checked. {skip_reason}")
    explain = explain and not skip_reason
    reference = rows.read_background(background) if explain and background is not None else None

    input_rows, audited, logits = _predict_rows(
        audited, rows, labels, None if weight_column is None else read_weights(weight_column)
    )
    periods = None if period_column is None else read_periods(period_column, settings.period_unit)
    input_rows = replace(input_rows, entities=entities, periods=periods)
    decided = select_decided_rows(input_rows, groups, are_probabilities=sensitive_features is None)
    classes = audited.classes
    if isinstance(audited, AuditedModel) and audited.task.output_shape:
        outcomes = decided.rows.decisions, decided.rows.labels
        classes = audited.withhold_rare_classes(outcomes, decided.rows.entities, task is not None)
    groupings = list_compared_groups(decided.group_counts, targets)
    explanations = None
    if explain:
        explained = rows if len(decided.indices) == len(rows) else rows.take(decided.indices)
        predictions = Predictions(decided.rows.decisions, logits[decided.indices])
        explanations = explain_audited_rows(
            audited, explained, reference, decided.group_counts, predictions, parameters, seed
        ).measure_gaps(groupings)
    favourable = [] if audited.favourable is None else [str(audited.favourable)]
    study: AuditSubject = {"favourable": favourable, "id_column": id_column}
    if skip_reason:
        study["explanations_skipped"] = skip_reason
        warn_at_caller(f"The explanation gap is skipped. {skip_reason}")
    provenance: Provenance = {
        "model": type(model).__name__,
        "data": {"X": rows.compute_digest()},
        "seed": seed,
        "parameters": {
            **settings.model_dump(exclude_defaults=True),
            **describe_targets(targets, audited.task.name),
            "epsilon": epsilon,
            "explain": explain,
        },
    }
    metrics = audit_decisions(
        decided,
        targets,
        study,
        provenance,
        task=audited.task,
        classes=classes,
        explanations=explanations,
        packages=("scikit-learn",),
    )
    if sensitive_features is not None:
        metrics["proxies"] = find_audit_proxies(decided, lambda i: rows.take(i).to_frame(), seed)
    return AuditResult(metrics)


def _read_settings(
    task: str, min_group_fraction: float, period_unit: str | None, period: Any
) -> AuditParameters:
    check_binary_parameter("period", period is not None, task)
    if period_unit is not None and period is None:
        raise InputError("period_unit needs period.")
    return AuditParameters.from_mapping(
        {"task": task, "min_group_fraction": min_group_fraction, "period_unit": period_unit}
    )


def _read_groups(sensitive_features: Any, group_probabilities: Any) -> pd.DataFrame:
    """Return the sensitive columns, or else the probability of each group."""
    if sensitive_features is None:
        if not has_column_names(group_probabilities):
            raise InputError(
                "group_probabilities must be a DataFrame or a dict with a column for each group."
            )
        return read_group_probabilities(dict(read_frame(group_probabilities).items()))
    sensitive = read_sensitive_features(sensitive_features)
    categorical_columns = [name for name, column in sensitive.items() if column.dtype == "category"]
    return read_sensitive(
        sensitive, list(sensitive.columns), categorical_columns=categorical_columns
    )


def _read_period_column(period: Any) -> pd.Series:
    if isinstance(period, pd.Series | pd.Index | pd.Categorical):
        return pd.Series(period)
    if (values := to_array(period)).ndim != 1:
        raise InputError("period must hold one date or label per row, as table['month'] does.")
    return pd.Series(values).infer_objects()


def _predict_rows(
    audited: AuditedModel | AuditedRegressor,
    rows: ModelInput,
    labels: np.ndarray | None,
    weights: np.ndarray | None,
) -> tuple[AuditRows, AuditedModel | AuditedRegressor, np.ndarray]:
    """Return the model's output, the model with its task fitted to that output, and the logits."""
    decisions, logits = audited.predict(rows)
    if labels is None:
        labels = np.full(len(rows), np.nan if audited.task.name == "regression" else -1)
    result = AuditRows(decisions, labels, weights=weights)
    if isinstance(audited, AuditedRegressor):
        audited = replace(audited, task=audited.task.fit(decisions[~np.isnan(decisions)]))
        return result, audited, audited.task.encode_scores(decisions)
    if audited.task.name == "multiclass":
        return replace(result, logits=logits if audited.has_logits else None), audited, logits
    probabilities = audited.task.apply_link(logits)
    scores = AuditedScores(probabilities, compute_median(probabilities, weights))
    return replace(result, scores=scores), audited, logits


def _check_lengths(row_count: int, **arguments: Sized | None) -> None:
    for name, values in arguments.items():
        if values is not None and len(values) != row_count:
            raise InputError(
                f"{name} must have as many rows as X, but has {len(values):,} and X has "
                f"{row_count:,}."
            )


def _find_entities(
    identifiers: pd.Series | None,
    arguments: tuple[Any, ...],
    rows: ModelInput,
    sensitive: pd.DataFrame,
) -> tuple[str | None, np.ndarray | None]:
    """Return the name of the identifier column and the entity codes; None where there are none."""
    if identifiers is None:
        is_sparse = isinstance(rows, SparseInput)
        table = pd.DataFrame(index=range(len(rows))) if is_sparse else rows.to_frame()
        identifiers = find_index_identifiers(arguments, table, sensitive)
    if identifiers is not None:
        name, entities = identifiers.name, encode_entities(identifiers)
    else:
        detected = identify_people(table, sensitive.reset_index(drop=True))
        name, entities = detected.key_column, detected.entities
    return None if name is None else str(name), entities


def _get_skip_reason(
    audited: AuditedModel | AuditedRegressor, rows: ModelInput, has_group_probabilities: bool
) -> str | None:
    """Return why `rows` cannot be explained, or None if they can."""
    if has_group_probabilities:
        return "It needs sensitive_features, not group_probabilities. Pass explain=False."
    if not audited.has_logits:
        return f"{type(audited.model).__name__} has no predict_proba. Pass explain=False."
    column_count = rows.table.shape[1]
    if not isinstance(rows, SparseInput) or column_count <= MAX_SPARSE_COLUMNS:
        return None
    return (
        f"X is a sparse matrix of {column_count:,} columns, and at most {MAX_SPARSE_COLUMNS} are "
        "explained. Audit a Pipeline on the columns before encoding, or pass explain=False."
    )
