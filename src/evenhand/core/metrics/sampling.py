"""Seeded row samples, which bound the cost of probes and plots."""

import numpy as np

from evenhand.core.data.entities import sample_one_row_per_entity


def sample_rows(eligible: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Return at most `limit` indices of `eligible` rows, shuffled so that ties favour no group."""
    return np.random.default_rng(seed).permutation(np.flatnonzero(eligible))[:limit]


def sample_people(
    eligible: np.ndarray, entities: np.ndarray | None, limit: int, seed: int
) -> np.ndarray:
    """Return one random eligible row for each of at most `limit` people, in random order."""
    if entities is not None:
        indices = np.flatnonzero(eligible)
        eligible = np.zeros_like(eligible)
        eligible[indices[sample_one_row_per_entity(entities[indices], seed)]] = True
    return sample_rows(eligible, limit, seed)
