"""scikit-learn's own estimator checks, through wrappers that supply the groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import _safe_indexing
from sklearn.utils.estimator_checks import parametrize_with_checks

from evenhand import FairClassifier, FairRegressor, FairRepresentation, Reconstructor, TableEncoder
from evenhand.estimators.arguments import read_frame

pytestmark = pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")


class RandomGroupsMixin:
    """Supply random groups, which the checks lack, and repeat their few rows up to 80."""

    def fit(self, X, y=None):
        return self.fit_with_groups(X, y)

    def fit_with_groups(self, X, y, **arguments):
        row_count = len(read_frame(X))
        if 1 < row_count < 80 and (y is None or len(np.asarray(y)) == row_count):
            row_indices = np.resize(np.arange(row_count), 80)
            arguments = {
                name: np.asarray(value)[row_indices]
                if value is not None and len(np.asarray(value)) == row_count
                else value
                for name, value in arguments.items()
            }
            row_count = 80
            X = X.toarray() if hasattr(X, "toarray") else X
            X = _safe_indexing(X if isinstance(X, pd.DataFrame) else np.asarray(X), row_indices)
            y = None if y is None else np.asarray(y)[row_indices]
        groups = np.random.default_rng(0).permutation(row_count) % 2
        return super().fit(X, y, sensitive_features=groups, **arguments)


class WeightedGroupsMixin(RandomGroupsMixin):
    def fit(self, X, y=None, sample_weight=None):
        return self.fit_with_groups(X, y, sample_weight=sample_weight)


class GroupedClassifier(WeightedGroupsMixin, FairClassifier):
    pass


class GroupedRegressor(WeightedGroupsMixin, FairRegressor):
    pass


class GroupedRepresentation(RandomGroupsMixin, FairRepresentation):
    pass


class GroupedReconstructor(RandomGroupsMixin, Reconstructor):
    pass


ESTIMATORS = [
    GroupedClassifier(
        max_parity_gap=1.0,
        disentanglement={"max_steps": 3, "small_table": 0},
    ),
    GroupedRegressor(max_parity_gap=1.0, disentanglement={"max_steps": 3, "small_table": 0}),
    GroupedRepresentation(representation={"max_steps": 2, "lambda_1": 1.0}),
    GroupedReconstructor(reconstruction={"steps": 2, "classifier_steps": 2}),
    TableEncoder(),
]


def get_expected_failures(estimator):
    if not isinstance(estimator, FairClassifier | FairRegressor):
        return {}
    reason = "Folds and batches are drawn by row, so weights equal repeated rows in expectation."
    return {
        "check_classifiers_classes": "Two text classes need pos_label: it is never guessed.",
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(
    ESTIMATORS, expected_failed_checks=get_expected_failures, xfail_strict=True
)
def test_estimator_check(estimator, check):
    check(estimator)
