"""The reference estimator of Shapley values, for any value function. It does not load PyTorch.

An explanation gap depends on the attribution method, so none of its settings is a parameter.
Permutations come in antithetic pairs, which are exact for interactions of two columns. Every pair
samples a new background row for each explained row, from one background for all groups.
"""

from collections.abc import Callable, Iterable

import numpy as np

from evenhand.core.evaluation.value_functions import ValueFunction
from evenhand.core.metrics.rates import split_row_indices
from evenhand.core.metrics.shapley_sample import ShapleySample
from evenhand.core.utils.threads import make_chunks

PERMUTATION_COUNT = 32
DRAW_COUNT = PERMUTATION_COUNT // 2
# Each background row is drawn at least this often, so that its main effect can be estimated.
MIN_BACKGROUND_USES = 4
MAX_ROWS = 20_000
# Limits on one call of the model: rows × columns, and coalitions.
MAX_BATCH_VALUES, MAX_BATCH_COALITIONS = 2_000_000, 64
# The probabilities of a binary model are clipped at 1e-7.
MAX_LOGIT = float(np.log((1 - 1e-7) / 1e-7))

# The signature of `compute_antithetic_draw`.
DrawFunction = Callable[[ValueFunction, list[int], int], np.ndarray]


def sample_row_indices(count: int, seed: int, limit: int = MAX_ROWS) -> np.ndarray:
    """Return at most `limit` sorted indices below `count`, sampled without replacement."""
    return np.sort(np.random.default_rng(seed).permutation(count)[:limit])


def compute_antithetic_draw(
    value_function: ValueFunction, permutation: list[int], batch_size: int
) -> np.ndarray:
    """Return (columns, rows): the mean marginal contributions along `permutation` and its reverse.

    The columns join the coalition in that order and then leave it in the same order, so
    consecutive coalitions differ in one column. A call evaluates at most `batch_size` of them.
    """
    ranks = np.argsort(permutation).astype(np.int32)
    prefixes = ranks < np.arange(len(ranks), dtype=np.int32)[:, None]
    coalitions = np.vstack([prefixes, ~prefixes])
    values = np.concatenate(
        [value_function(coalitions[batch]) for batch in make_chunks(len(coalitions), batch_size)]
    )
    on_joining, on_leaving = np.split(np.diff(values, axis=0, append=values[:1]), 2)
    return (on_joining - on_leaving)[ranks] / 2


def sample_shapley(
    make_value_function: Callable[..., ValueFunction],
    shape: tuple[int, ...],
    background_row_count: int,
    seed: int,
    *,
    background_weights: np.ndarray | None = None,
    can_stack: bool = True,
    needs_permutation: bool = False,
    compute_draw: DrawFunction = compute_antithetic_draw,
    map_draws: Callable[[Callable[[int], None], range], Iterable[None]] = map,
    classes: np.ndarray | None = None,
    max_logit: float = MAX_LOGIT,
) -> ShapleySample:
    """Sample the Shapley values of a table of `shape`.

    `make_value_function` takes the index of one background row for each row and, with
    `needs_permutation`, the draw's permutation. With `can_stack`, the value function gets several
    coalitions in a call. Background rows are sampled in proportion to `background_weights`.
    Explained values are clipped to ±`max_logit`.

    With `classes`, each row's predicted class, the value function returns every class's logit,
    and the explained value is that class's logit less the mean over the classes.
    """
    row_count, column_count = shape
    max_batch_size = MAX_BATCH_COALITIONS if can_stack else 1
    batch_size = int(
        np.clip(MAX_BATCH_VALUES // (row_count * column_count or 1), 1, max_batch_size)
    )
    # Spawned, because `sample_row_indices` permutes with the root generator of the same seed.
    (rng,) = np.random.default_rng(seed).spawn(1)
    # A background row's main effect differs by class, so each class has its own part of the pool.
    strata = np.zeros(row_count, int) if classes is None else np.unique_inverse(classes)[1]
    pools, pool_positions = [np.zeros(0, int)], np.empty((DRAW_COUNT, row_count), int)
    for rows in split_row_indices(strata, int(strata.max(initial=0)) + 1):
        part = _sample_pool(len(rows), background_row_count, background_weights, rng)
        positions = rng.permutation(DRAW_COUNT * len(rows)) % len(part)
        pool_positions[:, rows] = positions.reshape(DRAW_COUNT, -1) + sum(map(len, pools))
        pools.append(part)
    pool = np.concatenate(pools)
    permutations = [rng.permutation(column_count).tolist() for _ in range(DRAW_COUNT)]
    draws = np.empty((column_count, DRAW_COUNT, row_count), np.float32)

    def store_draw(draw_index: int) -> None:
        indices, permutation = pool[pool_positions[draw_index]], permutations[draw_index]
        arguments = (indices, permutation) if needs_permutation else (indices,)
        value_function = make_value_function(*arguments)

        def compute_explained_values(coalitions: np.ndarray) -> np.ndarray:
            logits = value_function(coalitions)
            if classes is not None:
                logits = logits[:, np.arange(row_count), classes] - logits.mean(-1)
            return logits.clip(-max_logit, max_logit).astype(np.float32)

        draws[:, draw_index] = compute_draw(compute_explained_values, permutation, batch_size)

    list(map_draws(store_draw, range(DRAW_COUNT)))
    return ShapleySample.from_draws(draws, pool_positions, pool, strata)


def _sample_pool(
    row_count: int,
    background_row_count: int,
    background_weights: np.ndarray | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the indices of the background rows that explain `row_count` rows."""
    pool_size = DRAW_COUNT * row_count // MIN_BACKGROUND_USES
    if background_weights is None:
        return rng.permutation(background_row_count)[:pool_size]
    probabilities = background_weights / background_weights.sum()
    return rng.choice(background_row_count, pool_size, p=probabilities)
