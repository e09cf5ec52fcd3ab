"""Measure whether the rows that share a key also agree on another column, beyond chance."""

import numpy as np

MAX_PAIRS = 2000
# With fewer disagreements expected by chance, agreement is no evidence.
MIN_EXPECTED_DISAGREEMENTS = 8
# Cohen's kappa above which a column counts as constant among the rows that share a key.
MIN_KAPPA = 0.9

Pairs = tuple[np.ndarray, np.ndarray]


def sample_pairs(key: np.ndarray) -> Pairs:
    """Return pairs of row indices with equal `key`, in random order. Rows with -1 are ignored."""
    rng = np.random.default_rng(0)
    order = rng.permutation(np.flatnonzero(key >= 0))
    order = order[np.argsort(key[order], kind="stable")]
    starts = rng.permutation(np.flatnonzero(key[order[:-1]] == key[order[1:]]))[:MAX_PAIRS]
    return order[starts], order[starts + 1]


def compute_kappa(codes: np.ndarray, pairs: Pairs) -> float:
    """Return Cohen's kappa of `codes` within `pairs`, or NaN if there are too few pairs."""
    first, second = codes[pairs[0]], codes[pairs[1]]
    chance = np.sum((np.bincount(codes + 1) / len(codes)) ** 2)
    if len(first) * (1 - chance) < MIN_EXPECTED_DISAGREEMENTS:
        return np.nan
    return float((np.mean(first == second) - chance) / (1 - chance))


def is_constant_in_pairs(codes: np.ndarray, pairs: Pairs) -> bool:
    """Return whether `codes` agree within `pairs` with a kappa of at least MIN_KAPPA."""
    return compute_kappa(codes, pairs) >= MIN_KAPPA
