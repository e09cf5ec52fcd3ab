"""A small table with every column type, and different feature importances in each group."""

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.training.reconstruction.trainer import sweep_beta_4, train_reconstruction

GRADES = ["low", "middle", "high", "top"]


class Study:
    grades = GRADES

    def __init__(self, row_count=1500, group_count=2, seed=0, include_sensitive=False):
        rng = np.random.default_rng(seed)
        group = rng.integers(group_count, size=row_count)
        scale = 0.4 + 1.2 * group / (group_count - 1)

        def sample_normal():
            return rng.normal(size=row_count) * scale

        grade = np.digitize(sample_normal(), [-1, 0, 1])
        table = pd.DataFrame(
            {
                "age": (45 + 8 * sample_normal()).round(),
                "pay": (3000 + 500 * sample_normal()).round(2),
                "grade": np.array(GRADES)[grade],
                "years": 8 + 2 * grade,
                "band": (9 + np.digitize(sample_normal(), [-1, 1])).astype(str),
                "job": np.array(["chef", "clerk", "pilot"])[np.digitize(sample_normal(), [-1, 1])],
            }
        )
        logits = (table.age - 45) / 8 + (table.pay - 3000) / 500 + grade - 1.5
        logits += table.band.astype(int) - 10 + table.job.map({"chef": -1, "clerk": 0, "pilot": 1})
        labels = (rng.logistic(size=row_count) < logits).to_numpy().astype(int)
        for name in ("age", "job", "years"):
            table[name] = table[name].mask(rng.random(row_count) < 0.04)
        table.loc[:2, "job"] = ["diver", "judge", "miner"]
        sensitive = pd.DataFrame({"team": pd.Series(group).map("team {}".format)})
        sensitive = sensitive.mask(rng.random((row_count, 1)) < 0.05)
        roles = Roles.from_columns(
            table.join(sensitive) if include_sensitive else table,
            labels,
            sensitive,
            types={"band": "category"},
            include_sensitive=include_sensitive,
        )
        dataset = build_dataset(roles, assign_splits(roles, SplitParameters(test=0.3), seed), seed)
        splits = prepare_splits(dataset, EncodingParameters())
        self.encoder, self.train, self.validation, self.test = splits

    def make_parameters(self, **overrides):
        defaults = {"steps": 40, "classifier_steps": 40, "batch_size": 128, "learning_rate": 0.03}
        return ReconstructionParameters.from_mapping(defaults | overrides)

    def fit(self, seed=0, **overrides):
        parameters = self.make_parameters(**overrides)
        return train_reconstruction(self.encoder, self.train, self.validation, parameters, seed)

    def sweep_beta_4(self, values, **overrides):
        parameters = self.make_parameters(**overrides)
        return sweep_beta_4(self.encoder, self.train, self.validation, parameters, values, 0)


@pytest.fixture(scope="session")
def make_study():
    return Study


@pytest.fixture(scope="session")
def study():
    return Study()


@pytest.fixture(scope="session")
def fitted(study):
    return study.fit()
