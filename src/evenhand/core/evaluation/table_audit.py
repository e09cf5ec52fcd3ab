"""The audit of a table that has a column of decisions, scores or predictions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.constraints import build_limits
from evenhand.core.data.group_probabilities import read_group_probabilities, select_likeliest_groups
from evenhand.core.data.groups import read_sensitive
from evenhand.core.data.identifiers import Identification, identify_people
from evenhand.core.data.labels import count_unfavourable
from evenhand.core.data.periods import Periods, read_periods
from evenhand.core.data.role_columns import read_row_weights
from evenhand.core.evaluation import audit_columns
from evenhand.core.evaluation.audit import (
    DecidedRows,
    audit_decisions,
    describe_targets,
    select_decided_rows,
)
from evenhand.core.evaluation.probabilistic_groups import rename_reference_column
from evenhand.core.evaluation.results import AuditMetrics, AuditSubject, Provenance
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.audit import AuditParameters, AuditTargets, is_same_column
from evenhand.core.parameters.targets import Targets
from evenhand.core.tasks import make_task
from evenhand.core.utils.names import match_names, select_column
from evenhand.core.utils.text import clean_text, format_value_list, make_name_key


class RowRoles(NamedTuple):
    """What an audit reads besides the outcomes, for each row or each cell of a table."""

    groups: pd.DataFrame
    periods: Periods | None
    weights: np.ndarray | None
    entities: np.ndarray | None
    id_column: str | None
    medians: dict[str, float]  # of the sensitive columns that are cut there
    is_percent_score: bool  # A cell's score is a number, which has lost its percent sign.


def audit_table(
    table: pd.DataFrame,
    parameters: AuditParameters,
    targets: Targets,
    digests: Mapping[str, str],
    roles: RowRoles | None = None,
) -> AuditMetrics:
    """Return metrics.json for the decisions in `table`. `digests` identify its input files.

    With `roles`, `table` has a row for each cell of a larger table, and only its outcome columns.
    """
    settings = parameters.model_dump(mode="json", exclude_defaults=True)
    settings |= describe_targets(targets, parameters.task)
    parameters = audit_columns.derive_decision(parameters)
    if roles is None:
        check_audit(table, parameters, targets)
        roles = _read_roles(table, parameters)
    groups, periods, weights, entities, id_column, group_medians, is_percent_score = roles
    scores = audit_columns.read_audited_scores(table, parameters, weights, is_percent_score)
    outcome_cuts = {k: cut for k, cut in parameters.cut.items() if k not in group_medians}
    table, medians = audit_columns.cut_at_medians(
        table, parameters.replace(cut=outcome_cuts), weights
    )
    for name in medians:
        if scores and is_same_column(name, parameters.score[0]):
            medians[name] = scores.median
    classes = None
    if parameters.task == "multiclass":
        rows, classes = audit_columns.read_multiclass_rows(table, parameters, entities)
    elif parameters.task == "regression":
        rows = audit_columns.read_regression_rows(table, parameters)
    else:
        rows = audit_columns.read_binary_rows(table, parameters, scores, entities)
    rows = replace(rows, entities=entities, weights=weights, periods=periods)
    decided = select_decided_rows(rows, groups, are_probabilities=not parameters.sensitive)
    subject: AuditSubject = {
        "decision": parameters.decision or ", ".join(parameters.score),
        "favourable": parameters.favourable,
        "unfavourable": _count_unfavourable(table, parameters, decided),
        "label": parameters.label,
        "id_column": id_column,
        "score_columns": parameters.score,
        "medians": medians | group_medians,
    }
    if rows.scores and not parameters.decision:
        subject["favourable"] = [">median" if rows.scores.sign > 0 else "<median"]
    provenance: Provenance = {"data": dict(digests), "parameters": settings}
    if parameters.group_probability:
        targets = targets.replace(
            reference_groups=rename_reference_column(targets.reference_groups)
        )
    targets = AuditTargets(**dict(targets), excluded_fraction=parameters.min_group_fraction)
    task = make_task(parameters.task, len(classes or ()))
    return audit_decisions(decided, targets, subject, provenance, task=task, classes=classes)


def check_audit(table: pd.DataFrame, parameters: AuditParameters, targets: Targets) -> None:
    """Raise InputError if `targets` or the roles do not fit the columns of `table`."""
    _check_targets(targets, parameters)
    _check_roles(table, parameters)


def _check_targets(targets: Targets, parameters: AuditParameters) -> None:
    if targets.confidence is not None:
        raise InputError(
            "targets.confidence applies to training, not to an audit, whose intervals are always "
            "95%. Remove it."
        )
    if "score_gap" in build_limits(targets, parameters.task) and not parameters.score:
        raise InputError(
            "targets.max_score_gap needs a model's scores. Name their column with data.score, or "
            "remove it."
        )


def _check_roles(table: pd.DataFrame, parameters: AuditParameters) -> None:
    columns = table.columns.tolist()
    role_columns = match_names(parameters.columns, columns)
    if duplicates := {name for name in role_columns if role_columns.count(name) > 1}:
        raise InputError(
            f"Column {format_value_list(sorted(duplicates))} is named twice. Only the decision and "
            "the score can be the same column."
        )
    cuttable = filter(None, [parameters.decision, parameters.label, *parameters.sensitive])
    cuttable_columns = match_names(list(cuttable), columns)
    cut_columns = match_names(parameters.cut, columns)
    if unused := [name for name in cut_columns if name not in cuttable_columns]:
        raise InputError(
            f"data.cut names {format_value_list(unused)}, which is not the decision, the label or "
            "a sensitive column. Name it as one of those, or remove it from data.cut."
        )
    sensitive_keys = set(map(make_name_key, parameters.sensitive))
    if unused := [name for name in parameters.merge if make_name_key(name) not in sensitive_keys]:
        raise InputError(
            f"data.merge names {format_value_list(unused)}, which is not a sensitive column."
        )


def _read_roles(table: pd.DataFrame, parameters: AuditParameters) -> RowRoles:
    weights, periods = read_row_weights(table, parameters), None
    if names := parameters.group_probability:
        columns = {group: select_column(table, name) for group, name in names.items()}
        groups, medians = read_group_probabilities(columns), dict[str, float]()
    else:
        groups, medians = read_groups(table, parameters, weights)
    people = identify_audited_people(
        table, groups if parameters.sensitive else select_likeliest_groups(groups), parameters
    )
    if parameters.period:
        periods = read_periods(select_column(table, parameters.period), parameters.period_unit)
    id_column = None if people.key_column is None else clean_text(people.key_column)
    is_percent_score = audit_columns.has_percent_score(table, parameters)
    return RowRoles(groups, periods, weights, people.entities, id_column, medians, is_percent_score)


def read_groups(
    table: pd.DataFrame, parameters: AuditParameters, weights: np.ndarray | None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return the sensitive columns, and the medians of those that are cut there."""
    keys = set(map(make_name_key, parameters.sensitive))
    cuts = {name: cut for name, cut in parameters.cut.items() if make_name_key(name) in keys}
    table, medians = audit_columns.cut_at_medians(table, parameters.replace(cut=cuts), weights)
    groups = read_sensitive(
        table,
        parameters.sensitive,
        audit_columns.select_edges(parameters),
        parameters.merge,
        categorical_columns=[name for name, kind in parameters.types.items() if kind == "category"],
    )
    return groups, medians


def _count_unfavourable(
    table: pd.DataFrame, parameters: AuditParameters, decided: DecidedRows
) -> dict[str, int]:
    if parameters.task != "binary" or not parameters.decision:
        return {}
    # A total over all rows, minus the groups' rates, would give the withheld groups' decisions.
    indices, rows = decided.indices[decided.group_counts.is_reportable], decided.input_rows
    decisions = np.full_like(rows.decisions, -1)
    decisions[indices] = rows.decisions[indices]
    column, edges = audit_columns.select_outcome_column(table, parameters.decision, parameters)
    return count_unfavourable(column, decisions, edges, rows.entities)


def identify_audited_people(
    table: pd.DataFrame, sensitive: pd.DataFrame, parameters: AuditParameters
) -> Identification:
    """Return `identify_people` for the columns of `table` that have no other role."""
    id_column = select_column(table, parameters.id).name if parameters.id else None
    other_roles = parameters.replace(id=None, period=None).columns
    candidates = table.drop(columns=match_names(other_roles, table.columns.tolist()))
    kept_names = filter(None, [*parameters.keep, *parameters.types, parameters.period])
    kept_keys = set(map(make_name_key, kept_names))
    kept_columns = [name for name in candidates.columns if make_name_key(name) in kept_keys]
    return identify_people(candidates, sensitive, kept_columns, id_column)
