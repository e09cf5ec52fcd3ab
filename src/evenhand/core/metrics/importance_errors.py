"""Simulated errors of the groups' mean importances, each of shape (groups, simulations, columns).

`codes` gives each row's group, from 0 to G - 1, or -1 for a row that is omitted.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from evenhand.core.metrics.attributions import compute_group_means
from evenhand.core.metrics.shapley_sample import ShapleySample

SIMULATION_COUNT = 2000
MAX_BACKGROUND_BATCHES = 64
MAX_FACTORISED_COLUMNS = 200


def simulate_row_errors(
    magnitudes: np.ndarray,
    codes: np.ndarray,
    entities: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate the sampling error of the explained rows, with each person's rows as one cluster."""
    errors = []
    for code in range(codes.max() + 1):
        values, row_weights = magnitudes[codes == code], weights[codes == code]
        people = pd.factorize(entities[codes == code])[0]
        fractions = np.bincount(people, row_weights) / row_weights.sum()
        residuals = values - np.average(values, axis=0, weights=row_weights)
        influence = compute_group_means(residuals, people, len(fractions), row_weights)
        # Bell and McCaffrey's correction, which is Bessel's if all fractions are equal.
        influence *= (fractions / np.sqrt((1 - fractions).clip(np.finfo(float).eps)))[:, None]
        effective_size = 1 / np.sum(fractions**2)
        if influence.shape[1] > max(len(influence), MAX_FACTORISED_COLUMNS):
            # The same distribution, without a factorisation that is cubic in the columns.
            errors.append(_draw_student_t(len(influence), effective_size - 1, rng) @ influence)
            continue
        variances, axes = np.linalg.eigh(influence.T @ influence)
        t_draws = _draw_student_t(len(variances), effective_size - 1, rng)
        errors.append(t_draws * np.sqrt(variances.clip(0)) @ axes.T)
    return np.array(errors)


def simulate_shapley_errors(
    sample: ShapleySample,
    bias_scales: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    background_entities: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate the errors of Shapley sampling that do not average out over rows.

    All rows share the background sample and the permutations, so both are treated by batch means.
    The remaining bias, of unknown sign, is an error whose standard deviation is its scale.
    """
    group_count, (column_count, draw_count, _) = codes.max() + 1, sample.draws.shape
    people = sample.pool if background_entities is None else background_entities[sample.pool]
    batches = pd.factorize(people)[0] % MAX_BACKGROUND_BATCHES
    batch_count = batches.max() + 1
    bins = ((codes + 1) * batch_count + batches[sample.pool_positions]).ravel()
    draws_per_group = draw_count * np.bincount(codes + 1, weights)[1:, None]
    pool_sizes = np.bincount(sample.pool_strata)
    pool_cells = sample.pool_strata * batch_count + batches
    in_stratum = sample.row_strata[:, None] == np.arange(len(pool_sizes))

    by_batch = np.empty((group_count, batch_count, column_count))
    by_draw = np.empty((group_count, draw_count, column_count))
    bias_scales = bias_scales.copy()
    weight_sums = draws_per_group / draw_count
    membership = csr_array(
        (weights[codes >= 0], (codes[codes >= 0], np.flatnonzero(codes >= 0))),
        (group_count, len(codes)),
    )
    for column, draws in enumerate(sample.draws):
        means = draws.mean(0)
        signs = np.sign(means)
        residuals = (draws - means) * signs
        by_draw[..., column] = membership @ residuals.T / draws_per_group
        sums = np.bincount(bins, (residuals * weights).ravel(), (group_count + 1) * batch_count)
        interactions = sums.reshape(-1, batch_count)[1:] / draws_per_group
        # (strata, batches): each batch's part in the error of a stratum's mean background.
        shifts = np.bincount(
            pool_cells, sample.background_effects[column], len(pool_sizes) * batch_count
        )
        shifts = shifts.reshape(-1, batch_count) / pool_sizes[:, None]
        mean_signs = membership @ (signs[:, None] * in_stratum) / weight_sums
        by_batch[..., column] = interactions + mean_signs @ shifts
        # A shift of the background's mean raises |value| wherever the value is as small as it.
        shift_errors = np.linalg.norm(shifts, axis=1)[sample.row_strata]
        kernel_weights = np.exp(-0.5 * (means / np.where(shift_errors, shift_errors, 1)) ** 2)
        bias_scales[:, column] += np.sqrt(2 / np.pi) * shift_errors * kernel_weights

    # A group's biases may be unrelated between columns, or all have one sign.
    normal = rng.standard_normal((group_count, SIMULATION_COUNT, column_count + 1))
    group_scales = compute_group_means(bias_scales, codes, group_count, weights)[:, None]
    biases = (normal[..., 1:] + normal[..., :1]) * group_scales
    return biases + _resample_batches(by_batch, rng) + _resample_batches(by_draw, rng)


def _resample_batches(influence: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply the multiplier bootstrap to (groups, batches, columns) terms that sum to 0."""
    batch_count = influence.shape[1]
    degrees_of_freedom = max(batch_count - 1, 1)
    multipliers = _draw_student_t(batch_count, degrees_of_freedom, rng)
    return multipliers @ influence * np.sqrt(batch_count / degrees_of_freedom)


def _draw_student_t(
    dimension: int, degrees_of_freedom: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (simulations, dimension) draws of a multivariate t, which allows for small samples."""
    # Below 3 the variance is infinite, and the interval is built from standard deviations.
    degrees_of_freedom = max(degrees_of_freedom, 3)
    scales = rng.chisquare(degrees_of_freedom, (SIMULATION_COUNT, 1)) / degrees_of_freedom
    return rng.standard_normal((SIMULATION_COUNT, dimension)) / np.sqrt(scales)
