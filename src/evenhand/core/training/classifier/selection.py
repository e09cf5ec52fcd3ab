"""The selection of one candidate, by its out-of-fold cost and violations."""

import numpy as np
import pandas as pd

from evenhand.core.metrics.fairness import TASK_METRICS
from evenhand.core.training.classifier.path import Candidate, CandidatePath
from evenhand.core.training.classifier.rate_constraints import Margin, RateConstraint

# To replace the unconstrained model, a candidate that misses must close this much of its excess.
MIN_IMPROVEMENT = 0.25
MISFIT_TOLERANCE = 1.0  # The weakest candidate whose misfit is this near the least is taken.
# On fewer rows the margin is most of a limit, and the unconstrained model need not clear it.
SMALL_ROW_COUNT = 2000


def select_candidate(path: CandidatePath, candidates: list[Candidate]) -> tuple[int, str]:
    """Return the index of the candidate to deliver, and the reason for it."""
    supervision = path.supervision
    source = f"on {len(supervision.dataset):,} rows, out of fold"
    baseline = "existing model" if supervision.is_correction else "unconstrained model"
    best = "most accurate" if supervision.policy.objective != "cost" else "least costly"
    excesses = np.array([path.compute_violation(c, Margin()) for c in candidates])
    is_small = len(supervision.dataset) < SMALL_ROW_COUNT
    if candidates[0].qualifies or (is_small and excesses[0] <= 0):
        return 0, f"The {baseline} already meets every target {source}."
    if is_small and not path.explanation_constraints:
        pairs = zip(path.rate_constraints, candidates[0].rates, strict=True)
        if all(constraint.is_violation_noise(rates) for constraint, rates in pairs):
            return 0, (
                f"The {baseline} is kept: its gaps {source}, cannot be told from "
                "sampling error, so a correction would only fit noise."
            )
    costs = np.array([candidate.cost for candidate in candidates])
    if (qualifies := np.array([candidate.qualifies for candidate in candidates])).any():
        return int(np.where(qualifies, costs, np.inf).argmin()), (
            f"Of {len(candidates)} candidates, the {best} that meets every target with a margin "
            f"for sampling error, {source}."
        )
    is_usable = np.array([not candidate.is_collapsed for candidate in candidates])
    if excesses[0] <= 0:
        return 0, (
            f"The {baseline} meets every target {source}, and no candidate does so with "
            "a margin for sampling error."
        )
    if (is_within := is_usable & (excesses <= 0)).any():
        violations = [candidate.violation for candidate in candidates]
        return int(np.where(is_within, violations, np.inf).argmin()), (
            f"This candidate meets every target {source}, but none does so with the whole margin "
            "for sampling error, so it may miss on new people."
        )
    # The worst pair is often a small group's noise, so all pairs count, by their precision.
    misfits = np.array([_compute_misfit(path, candidate) for candidate in candidates])
    least = misfits[is_usable].min(initial=np.inf)
    if least < (1 - MIN_IMPROVEMENT) ** 2 * misfits[0]:
        nearest = int((is_usable & (misfits <= least + MISFIT_TOLERANCE)).argmax())
        return nearest, f"No candidate meets every target {source}. This is the nearest."
    return 0, (
        f"No candidate meets every target {source}, and none comes clearly nearer than the "
        f"{baseline}, which is kept."
    )


def _compute_misfit(path: CandidatePath, candidate: Candidate) -> float:
    """Return the sum of the squared excesses over the margins, each in units of its noise."""
    pairs = zip(path.rate_constraints, candidate.rates, strict=True)
    misfit = sum(constraint.compute_misfit(rates, path.margin) for constraint, rates in pairs)
    for constraint in path.explanation_constraints:
        magnitudes = path.compute_magnitudes(candidate.component_weights)
        misfit += constraint.compute_misfit(magnitudes, path.margin)
    return misfit


def describe_candidates(
    path: CandidatePath, candidates: list[Candidate], reported: list[RateConstraint]
) -> pd.DataFrame:
    """Return the frontier: each candidate's out-of-fold figures, worst over `reported`."""
    metrics, records = TASK_METRICS[path.supervision.task.name], []
    for candidate in candidates:
        values = {key: [np.nan] for key in metrics}
        all_rates = path.estimate_rates(candidate, reported)
        for rate_constraint, rates in zip(reported, all_rates, strict=True):
            key = rate_constraint.constraint.metric.key
            values[key].append(rate_constraint.compute_value(rates))
        for constraint in path.explanation_constraints:
            magnitudes = path.compute_magnitudes(candidate.component_weights)
            values[constraint.constraint.metric.key].append(constraint.compute_value(magnitudes))
        records.append(
            {
                "strength": candidate.strength,
                **path.supervision.describe(path.compute_logits(candidate), candidate.threshold),
                **{
                    k: m.sign * np.fmax.reduce(m.sign * np.array(values[k]))
                    for k, m in metrics.items()
                },
                "collapsed": candidate.is_collapsed,
                "qualifies": candidate.qualifies,
            }
        )
    return pd.DataFrame(records)
