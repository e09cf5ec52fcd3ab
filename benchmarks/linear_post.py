"""LinearPost (Xian and Zhao) on two LightGBM models, written from its equations.

It maximises the sum of π[i, k] P(k | x_i) over row-stochastic π, subject to
|mean_i(π[i, k] P(g | x_i) / P(g)) - q[k]| <= limit / 2 for a free q. The dual values of those
constraints give the cost of each class for each group, with which a new row is classified.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import optimize, sparse

# The linear programme is solved on rows that the two models did not see, as in the paper.
PROGRAMME_FRACTION, MAX_PROGRAMME_ROWS = 0.25, 20_000


@dataclass(frozen=True)
class LinearPost:
    """The models of the label and the group, and the `sample` of rows for the programme."""

    label_model: LGBMClassifier
    group_model: LGBMClassifier
    sample: pd.DataFrame

    @classmethod
    def fit(
        cls, features: pd.DataFrame, labels: np.ndarray, groups: np.ndarray, seed: int, threads: int
    ) -> Self:
        sample_size = min(round(PROGRAMME_FRACTION * len(features)), MAX_PROGRAMME_ROWS)
        sampled, rest = np.split(
            np.random.default_rng(seed).permutation(len(features)), [sample_size]
        )
        label_model, group_model = (
            LGBMClassifier(random_state=seed, n_jobs=threads, verbose=-1).fit(
                features.iloc[rest], target[rest]
            )
            for target in (labels, groups)
        )
        return cls(label_model, group_model, features.iloc[sampled])

    def solve(self, limit: float) -> np.ndarray:
        """Return the costs (groups, classes) per unit of P(g | x)."""
        utilities = self.label_model.predict_proba(self.sample)
        memberships = self.group_model.predict_proba(self.sample)
        (row_count, class_count), frequencies = utilities.shape, memberships.mean(0)
        identity = sparse.eye_array(class_count)
        # The variables are π by row, then q. Both sides are multiplied by `row_count`.
        deviations = sparse.hstack(
            [
                sparse.kron((memberships / frequencies).T, identity),
                sparse.kron(np.full((len(frequencies), 1), -row_count), identity),
            ]
        )
        row_sums = sparse.kron(sparse.eye_array(row_count), np.ones((1, class_count)))
        result = optimize.linprog(
            np.r_[-utilities.ravel(), np.zeros(class_count)],
            A_ub=sparse.vstack([deviations, -deviations]),
            b_ub=np.full(2 * deviations.shape[0], row_count * limit / 2),
            A_eq=sparse.hstack([row_sums, sparse.csr_array((row_count, class_count))]),
            b_eq=np.ones(row_count),
            method="highs-ipm",
        )
        upper, lower = -result.ineqlin.marginals.reshape(2, -1, class_count)
        return (upper - lower) / frequencies[:, None]

    def predict(self, features: pd.DataFrame, costs: np.ndarray) -> np.ndarray:
        utilities = self.label_model.predict_proba(features)
        return (utilities - self.group_model.predict_proba(features) @ costs).argmax(1)
