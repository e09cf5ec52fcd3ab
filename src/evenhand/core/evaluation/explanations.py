"""The explanation gap between groups, with its interval and a permutation test."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from evenhand.core.data.entities import count_entities, take_entities
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.results import ExplanationEvaluation
from evenhand.core.metrics.attributions import (
    compute_delta_fi,
    compute_explanation_gap,
    compute_group_means,
)
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.metrics.importance_errors import (
    SIMULATION_COUNT,
    simulate_row_errors,
    simulate_shapley_errors,
)
from evenhand.core.metrics.intervals import Estimate, make_estimate
from evenhand.core.metrics.rates import list_pairs
from evenhand.core.metrics.shapley_sample import ShapleySample
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.utils.threads import limit_blas_threads, make_chunks

# Noise biases the estimate upwards, so most of the 5% error rate goes to the upper bound.
LOWER_TAIL, UPPER_TAIL = 0.005, 0.045
# The standard errors beyond which the sign of a column's difference is treated as known.
SIGN_THRESHOLD = 3
MAX_PERMUTED_VALUES = 200_000  # in one batch of permutations


@dataclass(frozen=True)
class ExplainedRows:
    """The attributions of a sample of the evaluated rows, which all groupings share."""

    attributions: ShapleySample
    row_indices: np.ndarray  # into the evaluated rows
    columns: list[str]
    background_entities: np.ndarray | None
    parameters: EvaluationParameters
    seed: int
    surrogate_r2: float | None = None  # if the attributions are those of a correction's surrogate

    def measure_gap(self, compared: ComparedGroups) -> ExplanationEvaluation:
        """Return `measure_explanations` over `compared`, which describes the evaluated rows."""
        result = measure_explanations(
            self.attributions,
            compared.codes[self.row_indices],
            compared.counts.groups,
            self.columns,
            self.parameters,
            self.seed,
            take_entities(compared.counts.entities, self.row_indices),
            self.background_entities,
            weights=compared.counts.take_weights(self.row_indices),
            reference=compared.reference,
        )
        if result["explanations"] and self.surrogate_r2 is not None:
            result["explanations"]["surrogate_r2"] = self.surrogate_r2
        return result

    def measure_gaps(
        self, groupings: list[ComparedGroups]
    ) -> dict[tuple[str, ...], ExplanationEvaluation]:
        """Return `measure_gap` for each of `groupings` that has targets, by its columns."""
        return {each.columns: self.measure_gap(each) for each in groupings if each.has_targets}


@limit_blas_threads()
def measure_explanations(
    attributions: ShapleySample | np.ndarray,
    codes: np.ndarray,
    groups: list[dict[str, str]],
    columns: list[str],
    parameters: EvaluationParameters,
    seed: int,
    entities: np.ndarray | None = None,
    background_entities: np.ndarray | None = None,
    *,
    weights: np.ndarray | None = None,
    reference: int | None = None,
) -> ExplanationEvaluation:
    """Return the explanation gap of `attributions`: sampled, or exact (rows, columns) values.

    `codes` and `reference` index `groups`. Rows of group -1, and groups of under five people, are
    omitted. `entities` and `background_entities` give the person of each explained and background
    row, and `weights` the sample weight of each explained row.
    """
    people_counts = count_entities(codes, entities, len(groups))
    reportable = np.flatnonzero(people_counts >= MIN_REPORTABLE_GROUP_SIZE)
    if len(reportable) < 2 or (reference is not None and reference not in reportable):
        return {"explanation_gap": None, "explanations": None}
    codes = np.where(np.isin(codes, reportable), np.searchsorted(reportable, codes), -1)
    reference = None if reference is None else int(reportable.searchsorted(reference))
    weights = np.ones(len(codes)) if weights is None else weights
    entities = np.arange(len(codes)) if entities is None else entities
    rng = np.random.default_rng(seed)
    if isinstance(attributions, ShapleySample):
        magnitudes, bias_scales = attributions.estimate_magnitudes()
        errors = simulate_shapley_errors(
            attributions, bias_scales, codes, weights, background_entities, rng
        )
    else:
        magnitudes, errors = np.abs(attributions).astype(float), np.zeros(1)
    is_kept = codes >= 0
    magnitudes, codes, entities = magnitudes[is_kept], codes[is_kept], entities[is_kept]
    weights = weights[is_kept]
    importances = _estimate_importances(magnitudes, codes, weights)
    if not importances.any():
        return {"explanation_gap": None, "explanations": None}
    errors = errors + simulate_row_errors(magnitudes, codes, entities, weights, rng)
    delta_fi, explanation_gap = _estimate_gaps(importances, errors, reference)
    null_gaps = _compute_null_gaps(
        magnitudes, codes, entities, weights, reference, parameters.permutations, rng
    )
    exceedance_count = np.sum(null_gaps >= compute_explanation_gap(importances, reference) - 1e-12)
    return {
        "explanation_gap": explanation_gap,
        "explanations": {
            "rows": len(codes),
            "delta_fi": delta_fi,
            "epsilon": parameters.epsilon,
            "within_epsilon": meets_epsilon(importances, parameters.epsilon, reference),
            "noise_floor": float(null_gaps.mean()),
            "p_value": float((1 + exceedance_count) / (1 + len(null_gaps))),
            "permutations": len(null_gaps),
            "columns": list(columns),
            "groups": [
                {"group": groups[code], "importances": row.tolist()}
                for code, row in zip(reportable, importances, strict=True)
            ],
        },
    }


def meets_epsilon(importances: np.ndarray, epsilon: float, reference: int | None = None) -> bool:
    """Return whether ΔFI is at most `epsilon` for every pair of groups (Wang and Wu, Eq. 2)."""
    return bool(compute_delta_fi(importances, reference) <= epsilon)


def _estimate_importances(
    magnitudes: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    return compute_group_means(magnitudes, codes, codes.max() + 1, weights).clip(min=0)


def _compute_null_gaps(
    magnitudes: np.ndarray,
    codes: np.ndarray,
    entities: np.ndarray,
    weights: np.ndarray,
    reference: int | None,
    permutation_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the gaps under permutations of the groups that keep a person's rows together."""
    group_count = codes.max() + 1
    clusters, keys = pd.factorize(entities.astype(np.int64) * group_count + codes)
    cluster_codes, gaps = keys % group_count, []
    size = max(len(codes), group_count**2 * magnitudes.shape[1])
    for batch in make_chunks(permutation_count, max(MAX_PERMUTED_VALUES // size, 1)):
        count = len(range(permutation_count)[batch])
        permuted = np.array([rng.permutation(cluster_codes)[clusters] for _ in range(count)])
        # One product gives the sums of every group under every permutation of the batch.
        cells = (permuted + group_count * np.arange(count)[:, None]).T.ravel()
        membership = csc_array(
            (weights.repeat(count).astype(float), cells, count * np.arange(len(codes) + 1)),
            (count * group_count, len(codes)),
        )
        importances = membership @ magnitudes / (membership @ np.ones((len(codes), 1)))
        importances = importances.clip(min=0).reshape(count, group_count, -1)
        gaps.append(compute_explanation_gap(importances, reference))
    return np.concatenate(gaps)


def _estimate_gaps(
    importances: np.ndarray, errors: np.ndarray, reference: int | None
) -> tuple[Estimate | None, Estimate | None]:
    """Return ΔFI and the explanation gap, given simulated `errors` (groups, simulations, columns).

    Noise in any column increases a sum of absolute differences. So the lower bound subtracts the
    most that noise could have added, simultaneously over all pairs, and the upper bound does not.
    """
    absolute, relative = _MaxIntervalAccumulator(), _MaxIntervalAccumulator()
    for first, second in zip(*list_pairs(len(importances), reference), strict=True):
        difference = importances[first] - importances[second]
        pair_errors = errors[first] - errors[second]
        distance = np.abs(difference).sum()
        signed_errors = pair_errors * np.where(difference < 0, -1, 1)
        has_known_sign = np.abs(difference) > SIGN_THRESHOLD * pair_errors.std(axis=0)
        signed_error = signed_errors.sum(axis=1)
        max_error = np.where(has_known_sign, signed_errors, np.abs(pair_errors)).sum(axis=1)
        absolute.add(distance, signed_error, max_error)
        if scale := (importances[first] + importances[second]).sum() / 2:
            scale_error = distance / scale * (errors[first] + errors[second]).sum(axis=1) / 2
            relative.add(
                distance / scale,
                (signed_error - scale_error) / scale,
                (max_error - scale_error) / scale,
            )
    return (
        absolute.make_estimate(compute_delta_fi(importances, reference)),
        relative.make_estimate(compute_explanation_gap(importances, reference)),
    )


class _MaxIntervalAccumulator:
    """The interval of a maximum over pairs of groups, accumulated one pair at a time."""

    def __init__(self) -> None:
        self.upper_bound = 0.0
        self.centres: list[float] = []
        self.standard_errors: list[float] = []
        self.max_z_scores = np.full(SIMULATION_COUNT, -np.inf)  # of `max_error`, over the pairs

    def add(self, value: float, signed_error: np.ndarray, max_error: np.ndarray) -> None:
        """Add a pair's `value`, with (simulations,) errors for its upper and its lower bound."""
        upper_bound = value - NormalDist().inv_cdf(UPPER_TAIL) * signed_error.std()
        self.upper_bound = max(self.upper_bound, upper_bound)
        self.centres.append(value - max_error.mean())
        self.standard_errors.append(max_error.std())
        z_scores = (max_error - max_error.mean()) / (max_error.std() or 1)
        self.max_z_scores = np.maximum(self.max_z_scores, z_scores)

    def make_estimate(self, value: np.ndarray) -> Estimate | None:
        critical_value = np.quantile(self.max_z_scores, 1 - LOWER_TAIL)
        lower_bounds = np.array(self.centres) - critical_value * np.array(self.standard_errors)
        return make_estimate(value, np.max(lower_bounds, initial=0), self.upper_bound)
