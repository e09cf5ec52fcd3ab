"""How well each column alone predicts the group, measured on its raw values.

A column's model is a table of group frequencies by category or by quantile bin. It is
cross-validated over people, so every row is scored by a table fitted without its person.
"""

import heapq
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pandas as pd

from evenhand.core.columns.values import (
    DistinctValues,
    read_categories,
    read_typed_column,
)
from evenhand.core.data.entities import count_entities
from evenhand.core.data.inference import profile_column
from evenhand.core.metrics.auc import build_auc_estimate, compute_auc
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.utils.threads import make_chunks

MIN_PROBED_PEOPLE = 10  # per group
FOLD_COUNT = 5
HELD_OUT_FOLD = FOLD_COUNT  # its rows are predicted, but never fitted or scored
PSEUDOCOUNT = 5
BIN_COUNTS = (1, 3, 6, 12, 24, 48)
TIE_BREAK_SCALE = 1e-9
MAX_ENCODED_PROXIES = 3
MAX_BATCH_COUNTS = 100_000  # of the folds whose binnings are selected together
# Each fold is in the others' training rows, which doubles the variance for an uninformative column.
FOLD_VARIANCE_FACTOR = 2


class Proxy(TypedDict):
    column: str
    auc: Estimate


def find_raw_proxies(
    table: pd.DataFrame, groups: np.ndarray, seed: int, entities: np.ndarray | None = None
) -> list[Proxy]:
    """Return each column's cross-validated AUC for `groups` (-1 for unknown), strongest first."""
    proxies: list[Proxy] = [
        {"column": name, "auc": auc}
        for name, auc, _ in _cross_validate(table, groups, seed, entities)
    ]
    return sorted(proxies, key=lambda proxy: -proxy["auc"]["value"])


def encode_proxies(
    table: pd.DataFrame, groups: np.ndarray, seed: int, entities: np.ndarray | None = None
) -> np.ndarray:
    """Return the group probabilities (rows, features) from the strongest proxies, as probe inputs.

    They keep what scaling and one-hot encoding lose, such as a column with hundreds of categories.
    Rows of group -1 are encoded without being fitted, so give the probe's test rows that group.
    """
    proxies = (
        (auc["value"], probabilities)
        for _, auc, probabilities in _cross_validate(table, groups, seed, entities)
        if auc["low"] > 0.5
    )
    strongest = heapq.nlargest(MAX_ENCODED_PROXIES, proxies, key=lambda proxy: proxy[0])
    return np.hstack([np.empty((len(table), 0)), *(values[:, 1:] for _, values in strongest)])


def find_probed_groups(groups: np.ndarray, entities: np.ndarray | None) -> np.ndarray:
    """Return the sorted codes of the groups that have enough people for a probe."""
    people_counts = count_entities(groups, entities, int(groups.max(initial=-1)) + 1)
    return np.flatnonzero(people_counts >= MIN_PROBED_PEOPLE)


def _cross_validate(
    table: pd.DataFrame, groups: np.ndarray, seed: int, entities: np.ndarray | None
) -> Iterator[tuple[str, Estimate, np.ndarray]]:
    """Yield each column's name, mean AUC over folds and out-of-fold probabilities."""
    probed_groups = find_probed_groups(groups, entities)
    if len(probed_groups) < 2:
        return
    is_fitted = np.isin(groups, probed_groups)
    targets = np.where(is_fitted, np.searchsorted(probed_groups, groups), 0)
    person_codes = np.arange(len(groups)) if entities is None else pd.factorize(entities)[0]
    folds = np.full(len(groups), HELD_OUT_FOLD)
    folds[is_fitted] = _assign_folds(targets[is_fitted], person_codes[is_fitted], seed)
    weights = is_fitted / np.bincount(person_codes)[person_codes]
    fitted_entities = None if entities is None else entities[is_fitted]
    # Bessel's correction, since influences are centred within each group of each fold.
    strata = folds * len(probed_groups) + targets
    stratum_people = count_entities(strata, entities, strata.max() + 1)[strata].clip(2)
    scales = np.sqrt(FOLD_VARIANCE_FACTOR * stratum_people / (stratum_people - 1)) / FOLD_COUNT
    for name, column in table.items():
        probabilities = _predict_out_of_fold(column, targets, person_codes, folds, weights)
        aucs, influences = np.zeros(FOLD_COUNT), np.zeros(len(targets))
        for fold in range(FOLD_COUNT):
            in_fold = folds == fold
            aucs[fold], influences[in_fold] = compute_auc(probabilities[in_fold], targets[in_fold])
        influences *= scales
        if auc := build_auc_estimate(
            aucs.mean(), influences[is_fitted], targets[is_fitted], fitted_entities
        ):
            yield str(name), auc, probabilities


def _assign_folds(targets: np.ndarray, person_codes: np.ndarray, seed: int) -> np.ndarray:
    """Return a fold per row, stratified by group, with each person in one fold."""
    shuffle_keys = np.random.default_rng(seed).random(person_codes.max() + 1)[person_codes]
    # Smallest groups first, so that a person in two groups is stratified by the smaller one.
    order = np.lexsort((shuffle_keys, targets, np.bincount(targets)[targets]))
    folds = np.empty(len(targets), np.intp)
    folds[order] = pd.factorize(person_codes[order])[0] % FOLD_COUNT
    return folds


def _predict_out_of_fold(
    column: pd.Series,
    targets: np.ndarray,
    person_codes: np.ndarray,
    folds: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return group probabilities (rows, groups), with the binning chosen by nested validation.

    Ties within a bin are broken by the trend in rank, so a monotone proxy keeps its rank AUC.
    """
    binnings, ranks = _bin_column(column, person_codes)
    group_count, starts = targets.max() + 1, np.cumsum([0, *(b.max() + 1 for b in binnings)])
    bins = np.stack(binnings) + starts[:-1, None]  # numbered consecutively across the binnings
    shape = (FOLD_COUNT + 1, group_count, starts[-1])
    cells = np.ravel_multi_index((folds, targets, bins), shape).ravel()
    counts = np.bincount(cells, np.tile(weights, len(bins)), np.prod(shape)).reshape(shape)
    is_training = np.arange(FOLD_COUNT) != np.arange(FOLD_COUNT + 1)[:, None]
    totals = np.array([counts[:FOLD_COUNT][mask].sum(axis=0) for mask in is_training])
    best = np.zeros(FOLD_COUNT + 1, int)  # each fold's binning
    batches = make_chunks(len(best), MAX_BATCH_COUNTS // counts.size or 1)
    for batch in batches if len(binnings) > 1 else ():
        training = counts[:FOLD_COUNT] * is_training[batch, :, None, None]
        # Each binning's out-of-fold Brier score, minus a constant.
        inner = _compute_frequencies(totals[batch, None] - training)
        losses = training * ((inner**2).sum(axis=2, keepdims=True) - 2 * inner)
        best[batch] = np.add.reduceat(losses.sum(axis=(1, 2)), starts[:-1], 1).round(9).argmin(1)
    fit_weights = weights * (folds != np.arange(FOLD_COUNT + 1)[:, None])
    centred = ranks - (fit_weights @ ranks / fit_weights.sum(axis=1))[:, None]
    trends = fit_weights * centred
    slopes = np.sign([np.bincount(targets, trend) for trend in trends])
    row_bins = bins[best[folds], np.arange(len(folds))]
    tie_breaks = TIE_BREAK_SCALE * ranks[:, None] * slopes[folds]
    return _compute_frequencies(totals)[folds, :, row_bins] + tie_breaks


def _compute_frequencies(counts: np.ndarray) -> np.ndarray:
    """Return the group frequencies of `counts` (..., groups, bins), shrunk to the overall ones."""
    totals = counts.sum(axis=-1, keepdims=True)
    smoothed = counts + PSEUDOCOUNT * totals / totals.sum(axis=-2, keepdims=True)
    return smoothed / smoothed.sum(axis=-2, keepdims=True)


def _bin_column(column: pd.Series, person_codes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the candidate bin indices (rows,), coarsest first, and ranks between 0 and 1.

    Bin 0 holds missing values. The last candidate has a bin per distinct value, which also suits
    numeric codes. Categories have only that candidate, and a constant rank.
    """
    values = _read_numeric_values(distinct := DistinctValues(column))
    if values is None:
        codes = read_categories(column, distinct).codes
        return [_pool_unique_values(codes, person_codes)], np.zeros(len(column))
    is_missing = np.isnan(values)
    present = np.sort(values[~is_missing])
    ranks = (present.searchsorted(values) + present.searchsorted(values, "right")) / 2
    ranks /= max(len(present), 1)
    binnings = [np.where(is_missing, 0, 1 + (ranks * count).astype(int)) for count in BIN_COUNTS]
    binnings.append(_pool_unique_values(pd.factorize(values)[0], person_codes))
    return binnings, np.where(is_missing, 0.5, ranks)


def _pool_unique_values(codes: np.ndarray, person_codes: np.ndarray) -> np.ndarray:
    """Return bin 0 for code -1, bin 1 for a code that one person has, and a bin per other code."""
    is_shared = count_entities(codes, person_codes, int(codes.max()) + 1) > 1
    return np.append(np.where(is_shared, 1 + is_shared.cumsum(), 1), 0)[codes]


def _read_numeric_values(distinct: DistinctValues) -> np.ndarray | None:
    """Return numbers or dates as floats, also from text; None for a categorical column.

    Only their order matters, so infinite and ambiguous values are accepted.
    """
    column = distinct.column
    column_type = (
        "number" if column.dtype.kind == "f" else profile_column(column, None, distinct).kind
    )
    if column_type == "category":
        return None
    if (values := read_typed_column(column, column_type)) is not None:
        return values
    codes, candidates = distinct.factorized[0], distinct.parse(column_type)
    values = candidates.resolve_values(min(candidates.required_conventions, default=0))
    return np.append(values, np.nan)[codes]
