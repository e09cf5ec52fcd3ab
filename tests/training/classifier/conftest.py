"""Simulated tables, and large fresh samples on which a model's true gaps are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from evenhand.core.data.roles import Roles
from evenhand.core.metrics.fairness import measure_gaps
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.stages.preprocessing import prepare_splits

FRESH_ROW_COUNT = 40_000
NON_FEATURES = ["team", "region", "label", "probability", "weight"]


@dataclass(frozen=True)
class Simulation:
    """A population with two sensitive columns, and `row_count` rows of it to train on.

    `proxy` predicts `team` and the label, and the scale of `spread` grows with `team`. `town`
    predicts `region` and the label. `transform` edits every sample, and may add a `weight`.
    """

    row_count: int = 9000
    group_count: int = 2
    intercept: float = 0.0
    signal: float = 1.5
    sensitive: tuple[str, ...] = ("team",)
    transform: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame.copy
    seed: int = 0

    def sample_table(self, row_count, seed):
        rng = np.random.default_rng(seed)
        team, region = rng.integers([[self.group_count], [2]], size=(2, row_count))
        rank, town = team / (self.group_count - 1), rng.binomial(3, 0.25 + 0.5 * region)
        merit, proxy, spread = rng.normal([0 * rank, 3 * rank - 1.5, 0 * rank])
        spread *= 0.3 + rank
        score = merit + 0.4 * proxy + 0.5 * spread + 0.4 * (town - 1.5)
        probability = expit(self.signal * score + self.intercept)
        table = {"merit": merit, "proxy": proxy, "spread": spread}
        table["town"] = np.array(["north", "east", "south", "west"])[town]
        table |= {"team": team, "region": region, "probability": probability}
        return self.transform(pd.DataFrame(table).assign(label=rng.binomial(1, probability)))

    @cached_property
    def splits(self):
        """The encoder, and the training and validation rows."""
        table = self.sample_table(self.row_count, [self.seed, 0])
        roles = Roles.from_columns(
            table.drop(columns=NON_FEATURES, errors="ignore"),
            table["label"].to_numpy(),
            table[list(self.sensitive)].astype(str),
            sample_weight=table.get("weight"),
        )
        dataset = prepare_dataset(roles, SplitParameters(test=0), self.seed)
        return prepare_splits(dataset, EncodingParameters())[:3]

    @cached_property
    def fresh(self):
        return self.sample_table(FRESH_ROW_COUNT, [self.seed, 1])

    @cached_property
    def encoded(self):
        """The features of `fresh`."""
        return self.encode_table(self.fresh)

    def encode_table(self, table):
        encoder, train, _ = self.splits
        return encoder.encode(train.dataset.metadata.schema_.apply(table))

    def fit_model(self, decision=None, parameters=None, **targets):
        return fit_classifier(
            *self.splits,
            Targets(**targets),
            DecisionParameters(**decision or {}),
            DisentanglementParameters(**parameters or {}),
            self.seed,
            "cpu",
        )

    def predict_decisions(self, model):
        return model.predict(self.encoded).decisions == 1

    def measure_gaps(self, model, columns=("team",)):
        """Return the metrics of `model` on `fresh`, over the intersections of `columns`."""
        groups = self.fresh.groupby(list(columns)).ngroup().to_numpy()
        labels = self.fresh["label"].to_numpy()
        return measure_gaps(self.predict_decisions(model), labels, groups, groups.max() + 1)


@pytest.fixture(scope="session")
def simulate():
    """Return a cached factory of `Simulation`."""
    return cache(Simulation)
