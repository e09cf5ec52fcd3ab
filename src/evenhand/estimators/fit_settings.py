"""The validated parameters of one `fit` of a `FairEstimator`, and the dataset that they define."""

from typing import NamedTuple

import numpy as np

from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.roles import Roles
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.stages.classifier import check_named_columns
from evenhand.core.stages.cross_validation import needs_cross_validation
from evenhand.core.stages.dataset import assign_splits, build_dataset
from evenhand.estimators.fitting import warn_about_dataset
from evenhand.estimators.messages import warn_at_caller


class FitSettings(NamedTuple):
    targets: Targets
    decision: DecisionParameters
    limits: dict[str, float]
    split: SplitParameters
    encoding: EncodingParameters
    parameters: DisentanglementParameters
    seed: int

    def build_dataset(
        self, roles: Roles, *, has_entity_ids: bool, keeps_test_rows: bool = False
    ) -> Dataset:
        """Split and parse the rows, and warn about them.

        If cross-validation gives the whole verdict, there are test rows only if `keeps_test_rows`.
        """
        targets, splits = self.targets, assign_splits(roles, self.split, self.seed)
        test_row_count = int(np.count_nonzero(splits == Split.TEST))
        if (
            test_row_count
            and not keeps_test_rows
            and targets.max_explanation_gap is None
            and needs_cross_validation(test_row_count, False, targets)
        ):
            splits = assign_splits(roles, self.split.replace(test=0), self.seed)
        dataset = build_dataset(roles, splits, self.seed)
        warn_about_dataset(dataset, has_entity_ids)
        check_named_columns(dataset, targets, self.decision)
        if not targets.explicit_limits:
            limits = self.limits.items()
            texts = (f"{METRICS[k].name} {METRICS[k].format_limit(v)}" for k, v in limits)
            warn_at_caller(f"No target was named, so the defaults apply: {' and '.join(texts)}.")
        return dataset
