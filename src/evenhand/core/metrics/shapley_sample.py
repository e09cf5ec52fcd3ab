"""Monte Carlo draws of Shapley values, and absolute values that their noise does not inflate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import circulant
from scipy.sparse import csr_array

from evenhand.core.utils.threads import make_chunks

MAX_BACKFIT_ITERATIONS = 50
MAX_BATCH_VALUES = 50_000
BACKFIT_TOLERANCE = 1e-6  # relative to the largest draw of a column
# The exact magnitude lies between two bounds. Under normal noise, the estimate's largest bias is
# about a third of their widest distance, which a 95% interval covers with this standard deviation.
BIAS_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class ShapleySample:
    """Unbiased, nearly independent draws of each row's attributions to a logit.

    The rows of one stratum, such as a predicted class, have a part of `pool` to themselves.
    """

    draws: np.ndarray  # (columns, draws, rows), minus the background row's main effect
    pool_positions: np.ndarray  # (draws, rows): each draw's background row, as an index into `pool`
    pool: np.ndarray  # (pool rows,): indices into the background, in random order
    background_effects: np.ndarray  # (columns, pool rows), with mean 0 in each stratum
    row_strata: np.ndarray  # (rows,) consecutive codes
    pool_strata: np.ndarray  # (pool rows,)

    @classmethod
    def from_draws(
        cls, draws: np.ndarray, pool_positions: np.ndarray, pool: np.ndarray, row_strata: np.ndarray
    ) -> Self:
        """Subtract the background rows' main effects from `draws`, in place.

        They are a control variate: their mean over `pool` is 0, and for an additive model they
        are all of the noise.
        """
        use_counts = np.bincount(pool_positions.ravel(), minlength=len(pool))
        pool_strata = np.zeros(len(pool), int)
        pool_strata[pool_positions] = row_strata
        # Undo each draw's contribution to its fitted effect, which would understate its noise.
        leave_one_out = (use_counts / (use_counts - 1).clip(min=1))[pool_positions]
        effects = _fit_background_effects(draws, pool_positions, use_counts)
        for column_draws, effect in zip(draws, effects, strict=True):
            effect -= (np.bincount(pool_strata, effect) / np.bincount(pool_strata))[pool_strata]
            adjusted = column_draws - effect[pool_positions]
            means = adjusted.mean(0)
            column_draws[:] = means + (adjusted - means) * leave_one_out
        return cls(draws, pool_positions, pool, effects, row_strata, pool_strata)

    @property
    def attributions(self) -> np.ndarray:
        """(rows, columns) estimates of the Shapley values."""
        return self.draws.mean(1, dtype=float).T

    def estimate_magnitudes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, columns) estimates of |Shapley value|, and the scale of their bias.

        |mean of the draws| is too high in expectation. A draw times the sign of m other draws'
        mean is too low: it is unbiased at a true value of 0, and over a smooth distribution of
        true values its bias is proportional to 1/m. Two values of m extrapolate that bias away.
        One estimate can be negative; only means over rows are meaningful.
        """
        _, draw_count, _ = self.draws.shape
        large_window, small_window = draw_count - 1, draw_count // 2
        magnitudes, bias_scales = [], []
        for columns in make_chunks(len(self.draws), MAX_BATCH_VALUES // self.draws[0].size or 1):
            column_draws = self.draws[columns].astype(float)
            upper = np.abs(column_draws.mean(1))
            lower = _compute_cross_signed_mean(column_draws, large_window)
            lowest = _compute_cross_signed_mean(column_draws, small_window)
            weighted_difference = large_window * lower - small_window * lowest
            magnitudes.append(weighted_difference / (large_window - small_window))
            bias_scales.append((upper - lower) * BIAS_FRACTION)
        return np.vstack(magnitudes).T.copy(), np.vstack(bias_scales).T.copy()


def _fit_background_effects(
    draws: np.ndarray, pool_positions: np.ndarray, use_counts: np.ndarray
) -> np.ndarray:
    """Fit draws = row effect + background row effect by backfitting; return (columns, pool rows).

    `draws` is (columns, draws, rows). The iterations need only its sums by background row.
    """
    draw_count, row_count = pool_positions.shape
    row_starts = np.arange(row_count + 1) * draw_count
    uses = csr_array(
        (np.ones(pool_positions.size), pool_positions.T.ravel(), row_starts),
        (row_count, len(use_counts)),
    )
    sums = [
        np.bincount(pool_positions.ravel(), (each - each.mean(0, dtype=float)).ravel())
        for each in draws
    ]
    effects = mean_residuals = np.column_stack(sums) / use_counts[:, None]
    mean_by_use = csr_array(uses.T / (draw_count * use_counts[:, None]))
    tolerances = BACKFIT_TOLERANCE * np.maximum(draws.max((1, 2)), -draws.min((1, 2)))
    for _ in range(MAX_BACKFIT_ITERATIONS):
        previous, effects = effects, mean_residuals + mean_by_use @ (uses @ effects)
        if (np.abs(effects - previous) <= tolerances).all():
            break
    return np.ascontiguousarray(effects.T)


def _compute_cross_signed_mean(draws: np.ndarray, window_size: int) -> np.ndarray:
    """Return the mean over cyclic windows of sign(mean inside) × mean outside, (columns, rows)."""
    draw_count = draws.shape[1]
    inside = circulant(np.arange(draw_count) < window_size).astype(float) @ draws
    outside = (draws.sum(1, keepdims=True) - inside) / (draw_count - window_size)
    return (np.sign(inside) * outside).mean(1)
