from functools import cache

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.assembly import build_dataset
from evenhand.core.data.roles import Roles
from evenhand.core.data.splitting import assign_splits
from evenhand.core.parameters.data import SplitParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoded_dataset import split_encoded_dataset
from evenhand.core.preprocessing.encoder import fit_encoder


@cache
def build_study(row_count=9000, group_count=2, offset=0.0, signal=1.5):
    """Simulate a study: `proxy` predicts group and label; the scale of `spread` grows by group."""
    rng = np.random.default_rng(0)
    group = rng.integers(group_count, size=row_count)
    rank = group / (group_count - 1)
    table = pd.DataFrame(
        {
            "merit": rng.normal(size=row_count),
            "proxy": rng.normal(3 * rank - 1.5),
            "spread": rng.normal(0, 0.3 + rank),
            "town": rng.choice(["north", "south", "east"], row_count),
        }
    )
    score = table.merit + 0.4 * table.proxy + 0.5 * table.spread + 0.3 * (table.town == "east")
    labels = (rng.logistic(size=row_count) < signal * score + offset).to_numpy().astype(int)
    roles = Roles.from_columns(
        table,
        labels,
        pd.DataFrame({"team": group.astype(str)}),
        types={},
        include_sensitive=False,
    )
    dataset = build_dataset(roles, assign_splits(roles, SplitParameters(test=0.4), seed=0), seed=0)
    train = dataset.select_splits(0)
    encoder = fit_encoder(train.features, train.labels, EncodingParameters())
    return encoder, *split_encoded_dataset(dataset, encoder.encode(dataset.features))


@pytest.fixture(scope="session")
def make_study():
    """Return a cached factory of (encoder, train, validation, test)."""
    return build_study
