"""The two strongest peers that, like Evenhand, decide without seeing the group.

Both work on boosted trees, and take a DataFrame whose text columns are pandas categories.
Any change to this file invalidates the entries of `benchmarks.cache`.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier


def make_boosted_trees(seed: int, categories: Any = "from_dtype") -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        categorical_features=categories, early_stopping=True, random_state=seed
    )


def predict_boosted_trees(
    features: pd.DataFrame, labels: np.ndarray, test: pd.DataFrame, seed: int
) -> np.ndarray:
    """Return the unconstrained decisions on the rows of `features`, then on those of `test`."""
    trees = make_boosted_trees(seed).fit(features, labels)
    return np.concatenate([trees.predict(features), trees.predict(test)]).astype(bool)


def fit_exponentiated_gradient(
    features: pd.DataFrame,
    labels: np.ndarray,
    groups: np.ndarray,
    metric: str,
    pair_limits: np.ndarray,
    seed: int,
) -> Any:
    """Fit Fairlearn's reduction. `pair_limits` (groups, groups) bound the gap of each pair."""
    from fairlearn import reductions

    is_parity = metric == "parity_gap"
    # Fairlearn bounds a group's distance from the overall rate, not from the other groups.
    counts = np.bincount(groups if is_parity else groups[labels == 1])
    if len(counts) == 2:
        bounds = np.full(2, pair_limits[0, 1] * counts.max() / counts.sum())
    else:
        bounds = pair_limits.diagonal() / 2

    class Moment(reductions.DemographicParity if is_parity else reductions.TruePositiveRateParity):
        def bound(self) -> pd.Series:
            group_ids = self.index.get_level_values("group_id").astype(int)
            return pd.Series(bounds[group_ids], self.index)

    model = reductions.ExponentiatedGradient(
        make_boosted_trees(seed, get_categorical_mask(features)), Moment()
    )
    model.fit(to_matrix(features), labels, sensitive_features=groups)
    return model


def predict_exponentiated_gradient(
    features: pd.DataFrame,
    labels: np.ndarray,
    groups: np.ndarray,
    metric: str,
    pair_limits: np.ndarray,
    test: pd.DataFrame,
    seed: int,
) -> np.ndarray:
    """Return the reduction's randomised decisions on `test`."""
    model = fit_exponentiated_gradient(features, labels, groups, metric, pair_limits, seed)
    return np.asarray(model.predict(to_matrix(test), random_state=seed), bool)


def fit_oxonfair(
    features: pd.DataFrame,
    labels: np.ndarray,
    groups: np.ndarray,
    metric: str,
    limit: float,
    seed: int,
) -> Any:
    """Fit OxonFair with inferred groups, and the two models that it needs."""
    from oxonfair import DataDict, FairPredictor

    matrix, categories = to_matrix(features), get_categorical_mask(features)
    with warnings.catch_warnings(action="ignore"):
        model = FairPredictor(
            make_boosted_trees(seed, categories).fit(matrix, labels),
            DataDict(labels, matrix, groups),
            inferred_groups=make_boosted_trees(seed, categories).fit(matrix, groups),
            use_fast="hybrid",
        )
        model.fit(*_get_oxonfair_objectives(metric), limit)
    return model


def predict_oxonfair_frontier(
    features: pd.DataFrame,
    labels: np.ndarray,
    groups: np.ndarray,
    metric: str,
    limits: Sequence[float],
    test: pd.DataFrame,
    seed: int,
) -> np.ndarray:
    """Return OxonFair's decisions on `test`, (limits, rows), from one search."""
    from oxonfair import DataDict

    model = fit_oxonfair(features, labels, groups, metric, limits[0], seed)
    matrix, decisions = to_matrix(test), []
    # Every limit scores the same rows, so each model's probabilities are computed once.
    for trees in (model.predictor, model.inferred_groups):
        probabilities = trees.predict_proba(matrix)
        trees.predict_proba = lambda _, stored=probabilities: stored.copy()
    for limit in limits:
        model.fit(*_get_oxonfair_objectives(metric), limit, recompute=False)
        decisions.append(model.predict(DataDict(np.zeros(len(matrix)), matrix)))
    return np.array(decisions, bool)


def _get_oxonfair_objectives(metric: str) -> tuple[Any, Any]:
    from oxonfair import group_metrics

    rate = group_metrics.pos_pred_rate if metric == "parity_gap" else group_metrics.recall
    return group_metrics.accuracy, rate.max_diff


def get_categorical_mask(features: pd.DataFrame) -> list[bool]:
    return [isinstance(dtype, pd.CategoricalDtype) for dtype in features.dtypes]


def to_matrix(features: pd.DataFrame) -> np.ndarray:
    columns = zip(
        (column for _, column in features.items()), get_categorical_mask(features), strict=True
    )
    return np.column_stack(
        [column.cat.codes if is_categorical else column for column, is_categorical in columns]
    ).astype(float)
