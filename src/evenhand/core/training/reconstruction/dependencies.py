"""Detection of columns that determine each other, so that no edit makes them contradict.

A column that is a function of another follows it. Columns whose relation no single edit can
preserve are never edited: a total and its parts, or the indicators of one category.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.parameters.reconstruction import Rule

MAX_ROWS, MIN_ROWS, MAX_VALUES = 4000, 300, 500_000  # of the sample: rows, and rows × columns
# Of the pairs of rows that would differ in an independent column: how many may, and must exist.
MAX_MISMATCH_RATIO, MIN_EXPECTED_MISMATCHES = 0.03, 20
MIN_RANK_CORRELATION = 0.999
MAX_NEIGHBOURS = 128  # columns that are examined because of their relation to a candidate
# A linear identity is an eigenvector of the correlation matrix with an eigenvalue of about zero.
MAX_EIGENVALUE, MIN_SQUARED_LOADING = 1e-6, 1e-4
MAX_LINEAR_COLUMNS, MIN_ROWS_PER_COLUMN = 500, 3

# By column name: the column that it follows, or None if it is never edited.
Dependencies = dict[str, str | None]


def find_dependencies(
    features: Features, rules: dict[str, Rule], candidates: Sequence[int], seed: int
) -> Dependencies:
    """Return the dependencies that involve the `candidates` and that `rules` do not state.

    The time is linear in the number of columns, because only `candidates` are paired with all.
    """
    names, column_rules = list(rules), list(rules.values())
    row_count = np.clip(MAX_VALUES // len(names), MIN_ROWS, MAX_ROWS)
    sample = features.take(np.random.default_rng(seed).permutation(len(features))[:row_count])
    columns = [sample.columns[name] for name in names]
    values = np.array([_to_floats(column) for column in columns])
    is_numeric = np.array([not isinstance(column, Categories) for column in columns])
    is_examined = np.array([rule.follows is None for rule in column_rules])

    determines = _find_functions(values, is_numeric, np.array(candidates, int))
    neighbours = np.setdiff1d(np.flatnonzero(determines.any(0) | determines.any(1)), candidates)
    if len(neighbours):
        determines |= _find_functions(values, is_numeric, neighbours[:MAX_NEIGHBOURS])
    determines &= is_examined & is_examined[:, None]

    dependencies: Dependencies = {}
    components = connected_components(determines, directed=False)[1]
    for component in np.flatnonzero(np.bincount(components) > 1):
        members = np.flatnonzero(components == component)
        roots = members[determines[np.ix_(members, members)].sum(1) == len(members) - 1]
        # A root with a rule of its own is preferred, and then a category: each value is an edit.
        root = min(roots, key=lambda j: (column_rules[j] == Rule(), is_numeric[j]), default=None)
        primary_name = None if root is None else names[root]
        dependencies |= {names[j]: primary_name for j in members if j != root}

    is_linear = is_numeric | (np.fmax.reduce(values, axis=1, initial=0) <= 1)
    is_linear &= is_examined & np.array([dependencies.get(name) is None for name in names])
    indices = [*candidates, *np.setdiff1d(np.arange(len(names)), candidates)]
    indices = [j for j in indices if is_linear[j]][:MAX_LINEAR_COLUMNS]
    in_identity = np.array(indices, int)[_find_linear_identities(values[indices])]
    return dependencies | {names[j]: None for j in np.sort(in_identity)}


def apply_dependencies(rules: dict[str, Rule], dependencies: Dependencies) -> dict[str, Rule]:
    """Return `rules` with the detected `follows`. A detected follower keeps its direction."""

    def update_rule(name: str, rule: Rule) -> Rule:
        primary_name = dependencies.get(rule.follows or name) or rule.follows
        return rule.model_copy(update={"follows": primary_name})

    return {name: update_rule(name, rule) for name, rule in rules.items()}


def _to_floats(column: np.ndarray | Categories) -> np.ndarray:
    if isinstance(column, Categories):
        return np.where(column.codes < 0, np.nan, column.codes)
    return column


def _find_functions(values: np.ndarray, is_numeric: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return (columns, columns): whether i determines j, where i or j is one of `indices`."""
    ranks = rankdata(values, "dense", axis=1, nan_policy="omit").astype(np.float32)
    match_rates = np.array([_compute_match_rate(column) for column in ranks])
    determines = np.zeros((len(values), len(values)), bool)
    is_selected = np.isin(np.arange(len(values)), indices)
    for i, column in enumerate(ranks):
        targets = np.arange(len(values)) if is_selected[i] else indices
        order = np.argsort(column, kind="stable")[: np.count_nonzero(~np.isnan(column))]
        is_pair = np.diff(column[order]) == 0
        if is_numeric[i] and 2 * is_pair.sum() < len(is_pair):
            is_pair[:] = True  # Few numbers repeat, so each row is compared with the next larger.
        differences = np.diff(ranks[targets].take(order, 1))[:, is_pair]
        expected = (~np.isnan(differences)).sum(1) * (1 - match_rates[targets])
        determines[i, targets] = (expected >= MIN_EXPECTED_MISMATCHES) & (
            (np.abs(differences) > 0).sum(1) <= MAX_MISMATCH_RATIO * expected
        )
    # Two continuous columns differ between any two rows, so their ranks are compared instead.
    continuous = np.flatnonzero(is_numeric & (match_rates < 0.1))
    is_observed = ~np.isnan(values[continuous])
    for i in np.intersect1d(continuous, indices):
        masks = is_observed & ~np.isnan(values[i])
        counts = masks.sum(1, keepdims=True)
        first, second = (np.where(masks, each, 0) for each in (ranks[i], ranks[continuous]))
        first, second = (
            masks * (each - each.sum(1, keepdims=True) / counts.clip(1)) for each in (first, second)
        )
        norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        is_monotone = np.abs((first * second).sum(1)) > MIN_RANK_CORRELATION * norms
        matches = continuous[is_monotone & (counts[:, 0] >= MIN_EXPECTED_MISMATCHES)]
        determines[i, matches] = determines[matches, i] = True
    np.fill_diagonal(determines, False)
    return determines


def _compute_match_rate(ranks: np.ndarray) -> float:
    """Return the probability that two observed values of a column are equal."""
    counts = np.bincount(ranks[~np.isnan(ranks)].astype(int))
    return float(np.square(counts / counts.sum()).sum()) if len(counts) else 1.0


def _find_linear_identities(values: np.ndarray) -> np.ndarray:
    """Return whether each of the (columns, rows) `values` is a linear function of the others."""
    in_identity = np.zeros(len(values), bool)
    indices = np.flatnonzero(np.isnan(values).mean(1) < 0.5)
    complete = values[indices][:, ~np.isnan(values[indices]).any(0)]
    if not len(indices) or complete.shape[1] < MIN_ROWS_PER_COLUMN * len(indices):
        return in_identity
    is_varying = np.ptp(complete, axis=1) > 0
    if is_varying.sum() > 1:
        eigenvalues, vectors = np.linalg.eigh(np.corrcoef(complete[is_varying]))
        loadings = np.square(vectors[:, eigenvalues < MAX_EIGENVALUE]).sum(1)
        in_identity[indices[is_varying]] = loadings > MIN_SQUARED_LOADING
    return in_identity
