"""The certificate that a frozen candidate meets its constraints on the population.

Candidates are tested from the fairest towards the selected one, on calibration rows that trained
nothing, until the first failure. A sequence that is fixed beforehand needs no multiplicity
correction, and neither do the constraints and pairs, since every one of them must pass.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from evenhand.core.constraints import Constraint
from evenhand.core.evaluation.models import evaluate_explanations
from evenhand.core.metrics.intervals import Z_95
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.classifier.rate_constraints import (
    Margin,
    build_rate_constraints,
    reduce_logits,
)

CALIBRATION_FRACTION = 0.25
# The explanation gap's margin counts noise floors, each of which is over one standard error.
EXPLANATION_FACTOR = 0.6


def compute_confidence_margin(confidence: float, fit_count: int, held_out_count: int) -> Margin:
    """Return the margin at which `held_out_count` new rows probably confirm a limit.

    It covers their interval, their sampling error and that of the `fit_count` training rows.
    """
    variance_ratio = fit_count / max(held_out_count, 1)
    interval = max(Z_95, _compute_critical_value(confidence)) * np.sqrt(variance_ratio)
    return Margin(
        float(interval + ndtri(confidence) * np.sqrt(1 + variance_ratio)), 0.95, EXPLANATION_FACTOR
    )


def passes_certification(
    model: EnsembleModel,
    constraints: Sequence[Constraint],
    confidence: float,
    train: EncodedDataset,
    calibration: EncodedDataset,
    seed: int,
) -> bool:
    """Return whether every upper confidence bound of `model` is within its limit."""
    critical_value = _compute_critical_value(confidence)
    logits = model.predict_logits(calibration.encoded)
    reduced = reduce_logits(model.task, logits)
    for constraint in build_rate_constraints(constraints, calibration.dataset, model.task, logits):
        thresholds = constraint.find_thresholds(reduced, model.decision_rule.logit_threshold)
        rates = constraint.compute_rates(reduced, thresholds)
        if not constraint.is_certified(rates, critical_value):
            return False
    return all(
        _is_explanation_certified(model, constraint, critical_value, train, calibration, seed)
        for constraint in constraints
        if constraint.metric.uses_explanations
    )


def _compute_critical_value(confidence: float) -> float:
    """Return a two-sided value for a one-sided test, since the normal bound is approximate."""
    return float(ndtri((1 + confidence) / 2))


def _is_explanation_certified(
    model: EnsembleModel,
    constraint: Constraint,
    critical_value: float,
    train: EncodedDataset,
    calibration: EncodedDataset,
    seed: int,
) -> bool:
    parameters = EvaluationParameters(permutations=19)
    results = evaluate_explanations(
        model, train, calibration, parameters, seed, grouping=constraint.grouping
    )
    estimate = results["explanation_gap"]
    if estimate is None:
        return False
    half_width = (estimate["high"] - estimate["value"]) * max(critical_value / Z_95, 1)
    return estimate["value"] + half_width <= constraint.limit
