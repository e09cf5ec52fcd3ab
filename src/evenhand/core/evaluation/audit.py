"""The audit of decisions that were made elsewhere, by a fitted estimator or in a table.

`select_decided_rows` takes the input as `AuditRows`, and `audit_decisions` turns its result into
metrics.json. Nothing is trained.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from platform import python_version
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from evenhand import __version__
from evenhand.core.constraints import build_limits
from evenhand.core.data.entities import complete_entities, take_entities
from evenhand.core.data.frequencies import count_table_rows, get_cell_sizes, select_person_codes
from evenhand.core.data.groups import check_multiple_groups, withhold_unique_values
from evenhand.core.data.periods import Periods
from evenhand.core.data.weights import rescale_weights
from evenhand.core.evaluation.audit_scores import AuditedScores, copy_score_figures, evaluate_scores
from evenhand.core.evaluation.comparisons import compare_with_references
from evenhand.core.evaluation.decisions import ExplanationsByColumns, measure_decisions
from evenhand.core.evaluation.groupings import list_compared_groups
from evenhand.core.evaluation.impact_tables import build_impact_tables
from evenhand.core.evaluation.monitoring import monitor_periods
from evenhand.core.evaluation.probabilistic_groups import (
    estimate_linear_rates,
    expand_memberships,
    qualify_verdict,
    restore_counts,
)
from evenhand.core.evaluation.results import (
    AuditMetrics,
    AuditSubject,
    ClassName,
    ModelEvaluation,
    Provenance,
)
from evenhand.core.evaluation.verdict import evaluate_targets
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.group_counts import GroupCounts, count_groups
from evenhand.core.metrics.proxies import Proxy, find_raw_proxies
from evenhand.core.metrics.sampling import sample_rows
from evenhand.core.parameters.targets import Targets
from evenhand.core.tasks import BinaryTask, Task

MAX_PROXY_ROWS = 40_000


@dataclass(frozen=True)
class AuditRows:
    """What is known of each row. `decisions` and `labels` are encoded as in `Predictions`."""

    decisions: np.ndarray
    labels: np.ndarray
    scores: AuditedScores | None = None  # binary only
    logits: np.ndarray | None = None  # multiclass only
    entities: np.ndarray | None = None
    weights: np.ndarray | None = None
    periods: Periods | None = None

    def take(self, indices: np.ndarray) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return type(self)(
            **{
                name: value[indices] if isinstance(value, np.ndarray) else value.take(indices)
                for name, value in values.items()
                if value is not None
            }
        )


@dataclass(frozen=True)
class DecidedRows:
    """The rows with a decision and a non-zero weight, each aligned with `indices`.

    With `memberships`, an input row occurs once for each group that it may belong to.
    """

    indices: np.ndarray  # into the input rows
    input_rows: AuditRows
    rows: AuditRows
    group_counts: GroupCounts
    memberships: np.ndarray | None = None  # the probability of each row's group


def find_decided_rows(decisions: np.ndarray) -> np.ndarray:
    return ~np.isnan(decisions) if decisions.dtype.kind == "f" else decisions >= 0


def select_decided_rows(
    input_rows: AuditRows, groups: pd.DataFrame, *, are_probabilities: bool = False
) -> DecidedRows:
    """Drop the rows with no decision or a weight of 0, and count the groups of the others.

    `groups` is the output of `read_sensitive` or, with `are_probabilities`, of
    `read_group_probabilities`. Raise InputError if fewer than two groups remain.
    """
    is_decided, weights = find_decided_rows(input_rows.decisions), input_rows.weights
    indices = np.flatnonzero(is_decided if weights is None else is_decided & (weights > 0))
    if weights is not None and not len(indices):
        raise InputError("data.weight is 0 in every row that has a decision.")
    rows, memberships = input_rows.take(indices), None
    if are_probabilities:
        positions, memberships, sensitive = expand_memberships(groups.iloc[indices])
        indices, rows = indices[positions], rows.take(positions)
        rows = replace(
            rows,
            entities=complete_entities(positions) if rows.entities is None else rows.entities,
            weights=memberships * (1 if rows.weights is None else rows.weights),
        )
    else:
        sensitive = withhold_unique_values(groups.iloc[indices], rows.entities)
    if rows.weights is not None:
        rows = replace(rows, weights=rescale_weights(rows.weights))
    group_counts = count_groups(sensitive, entities=rows.entities, weights=rows.weights)
    check_multiple_groups(group_counts.keys, list(sensitive.columns))
    return DecidedRows(indices, input_rows, rows, group_counts, memberships)


def audit_decisions(
    decided: DecidedRows,
    targets: Targets,
    subject: AuditSubject,
    provenance: Provenance,
    *,
    task: Task | None = None,
    classes: Sequence[ClassName] | None = None,
    explanations: ExplanationsByColumns | None = None,
    packages: Sequence[str] = (),
) -> AuditMetrics:
    """Return metrics.json for `decided`. A row with no label counts towards selection rates.

    `packages` are those, besides NumPy, pandas and SciPy, whose versions can affect the result.
    """
    task, rows, sensitive = task or BinaryTask(), decided.rows, decided.group_counts.sensitive
    logits, scores = rows.logits, rows.scores
    if scores and scores.is_probability and not np.isnan(scores.values).any():
        logits = scores.compute_logits()
    evaluation = _measure_rows(
        rows, sensitive, targets, logits, task=task, classes=classes, explanations=explanations
    )
    sections = {}
    if task.name == "binary":
        sections = _add_binary_figures(evaluation, decided, targets, logits is not None)
    verdict = evaluate_targets(evaluation, targets, sensitive.columns)
    if linear := sections.get("group_probabilities"):
        qualify_verdict(verdict, linear)
    versions = {"python": python_version(), "evenhand": __version__}
    versions |= {name: version(name) for name in ("numpy", "pandas", "scipy", *packages)}
    is_decided = find_decided_rows(decided.input_rows.decisions)
    entities = decided.input_rows.entities
    metrics = {
        "kind": "audit",
        **verdict,
        "study": {
            **subject,
            "task": task.name,
            "sensitive": list(sensitive.columns),
            "rows_read": count_table_rows(np.ones_like(is_decided), entities),
            "rows_undecided": count_table_rows(~is_decided, entities),
            "people": None if select_person_codes(entities) is None else evaluation["people"],
        },
        "model": evaluation,
        **sections,
        "provenance": {**provenance, "versions": versions},
    }
    return cast(AuditMetrics, metrics)


def _measure_rows(
    rows: AuditRows,
    sensitive: pd.DataFrame,
    targets: Targets,
    logits: np.ndarray | None,
    **arguments: Any,
) -> ModelEvaluation:
    arguments |= {"entities": rows.entities, "weights": rows.weights, "targets": targets}
    return measure_decisions(rows.decisions, rows.labels, sensitive, logits=logits, **arguments)


def _add_binary_figures(
    evaluation: ModelEvaluation, decided: DecidedRows, targets: Targets, has_score_figures: bool
) -> dict[str, Any]:
    """Complete `evaluation`, and return the top-level keys that only a binary audit has."""
    rows, memberships = decided.rows, decided.memberships
    multiplicities = get_cell_sizes(rows.entities) if memberships is None else memberships
    decisions, groupings = rows.decisions == 1, list_compared_groups(decided.group_counts, targets)
    scores = rows.scores.oriented_values if rows.scores else None
    if rows.scores or memberships is not None:
        comparisons = compare_with_references(decisions, scores, groupings, multiplicities)
        cast(dict, evaluation).update(comparisons)
    sections: dict[str, Any] = {
        "impact_tables": build_impact_tables("selection_rate", decisions, groupings, multiplicities)
    }
    if rows.scores:
        indices = np.flatnonzero(~np.isnan(rows.scores.values))
        scored_rows, scored_scores = rows.take(indices), rows.scores.take(indices)
        scored_groupings = [compared.take_rows(indices) for compared in groupings]
        if not has_score_figures:
            sensitive, logits = scored_groupings[0].counts.sensitive, scored_scores.compute_logits()
            scored = _measure_rows(scored_rows, sensitive, targets, logits)
            copy_score_figures(scored, cast(dict, evaluation), scored_scores.is_probability)
        is_unscored = np.zeros(len(decided.input_rows.decisions), bool)
        is_unscored[np.delete(decided.indices, indices)] = True
        unscored_count = count_table_rows(is_unscored, decided.input_rows.entities)
        sections["scores"] = evaluate_scores(
            scored_scores, scored_rows.labels, scored_groupings, unscored_count
        )
        sections["impact_tables"] += build_impact_tables(
            "scoring_rate",
            scored_scores.is_beyond_median,
            scored_groupings,
            None if multiplicities is None else multiplicities[indices],
        )
    if rows.periods:
        sections["monitoring"] = monitor_periods(
            rows.periods, decisions, rows.labels, scores, groupings, multiplicities
        )
    if memberships is not None:
        restore_counts(evaluation, groupings[0], rows.labels, decided.indices, memberships)
        evaluation["weighted"] = decided.input_rows.weights is not None
        sections["group_probabilities"] = estimate_linear_rates(
            decisions, decided.indices, memberships, groupings[0]
        )
    return sections


def describe_targets(targets: Targets, task: str) -> dict[str, Any]:
    """Return the limits, and any grouping and reference groups, for the provenance."""
    settings = targets.model_dump(include={"grouping", "reference_groups"}, exclude_defaults=True)
    return {"targets": build_limits(targets, task), **settings}


def find_audit_proxies(
    decided: DecidedRows, take_features: Callable[[np.ndarray], pd.DataFrame], seed: int
) -> list[Proxy]:
    """Return each column's AUC for the group. `take_features` selects input rows by index."""
    codes = decided.group_counts.codes
    sampled = np.sort(sample_rows(codes >= 0, MAX_PROXY_ROWS, seed))
    entities = take_entities(decided.group_counts.entities, sampled)
    return find_raw_proxies(take_features(decided.indices[sampled]), codes[sampled], seed, entities)
