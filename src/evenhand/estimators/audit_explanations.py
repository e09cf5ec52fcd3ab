"""Sample the attributions of the model passed to `evenhand.audit`."""

import warnings

import numpy as np

from evenhand.core.evaluation.explanations import ExplainedRows
from evenhand.core.evaluation.shapley_sampling import (
    MAX_LOGIT,
    MAX_ROWS,
    sample_row_indices,
    sample_shapley,
)
from evenhand.core.evaluation.value_functions import ValueFunction
from evenhand.core.exceptions import EvenhandWarning
from evenhand.core.metrics.group_counts import GroupCounts
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.estimators.audited_model import AuditedModel, AuditedRegressor
from evenhand.estimators.base import accept_synthetic_rows
from evenhand.estimators.messages import warn_at_caller
from evenhand.estimators.model_inputs import ModelInput

# `sample_shapley` keeps every draw of every attribution, so a wide table gets fewer rows.
MAX_ATTRIBUTION_COUNT, MIN_EXPLAINED_ROWS = 4_000_000, 2000
STACKING_PROBE_ROW_COUNT = 50


def explain_audited_rows(
    model: AuditedModel | AuditedRegressor,
    rows: ModelInput,
    background: ModelInput | None,
    group_counts: GroupCounts,
    predictions: Predictions,
    parameters: EvaluationParameters,
    seed: int,
) -> ExplainedRows:
    """Return the attributions of a sample of `rows`, which are the default `background`.

    A coalition row to which the model gives no probability gets the mean logit of `predictions`,
    which are those of `rows`.
    """
    columns = rows.column_names
    max_rows = np.clip(MAX_ATTRIBUTION_COUNT // len(columns), MIN_EXPLAINED_ROWS, MAX_ROWS)
    row_indices = sample_row_indices(len(rows), seed, max_rows)
    explained, reference = rows.take(row_indices), rows if background is None else background
    missing_fractions: list[float] = []
    task, fallback_logit = model.task, predictions.logits.mean(axis=0)

    def make_value_function(background_indices: np.ndarray) -> ValueFunction:
        background_rows = reference.take(background_indices)

        def evaluate_coalitions(masks: np.ndarray) -> np.ndarray:
            table = explained.make_coalition_table(background_rows, masks)
            logits = model.compute_logits(table, len(masks) * len(explained))
            logits = logits.reshape(-1, len(masks), *task.output_shape).swapaxes(0, 1)
            missing_fractions.extend(np.isnan(logits).reshape(len(masks), -1).mean(1))
            return np.where(np.isnan(logits), fallback_logit, logits)

        return evaluate_coalitions

    # Evenhand's estimators have already warned about these rows, and would for each coalition.
    with (
        warnings.catch_warnings(action="ignore", category=EvenhandWarning),
        accept_synthetic_rows(),
    ):
        sample = sample_shapley(
            make_value_function,
            (len(explained), len(columns)),
            len(reference),
            seed,
            background_weights=group_counts.weights if background is None else None,
            can_stack=_can_stack_coalitions(model, explained, reference),
            classes=predictions.decisions[row_indices] if task.output_shape else None,
            max_logit=MAX_LOGIT if task.name == "binary" else np.inf,
        )
    if any(missing_fractions):
        warn_at_caller(
            f"predict_proba gave no probability for {np.mean(missing_fractions):.2%} of the rows "
            "mixed from X and background. The explanation gap gives them X's mean log-odds."
        )
    background_entities = group_counts.entities if background is None else None
    return ExplainedRows(sample, row_indices, columns, background_entities, parameters, seed)


def _can_stack_coalitions(
    model: AuditedModel | AuditedRegressor, rows: ModelInput, background: ModelInput
) -> bool:
    """Return whether coalitions stacked in one call, which is faster, score as they do separately.

    Stacking repeats the index labels, which breaks a model that joins on them, and changes the
    dtype of a column whose background has another.
    """
    probe_size = min(len(rows), STACKING_PROBE_ROW_COUNT)
    foreground, background_rows = (
        t.take(np.arange(probe_size) * len(t) // probe_size) for t in (rows, background)
    )
    masks = np.tile([[True], [False]], len(rows.column_names))
    expected = [
        model.compute_logits(
            foreground.make_coalition_table(background_rows, mask[None]), len(foreground)
        )
        for mask in masks
    ]
    try:
        actual = model.compute_logits(
            foreground.make_coalition_table(background_rows, masks), 2 * len(foreground)
        )
    except Exception:  # The user's model can raise anything on a duplicated index.
        return False
    return np.allclose(
        actual, np.stack(expected, 1).reshape(actual.shape), atol=1e-4, equal_nan=True
    )
