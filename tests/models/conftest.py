import numpy as np
import pytest

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoder import fit_encoder


@pytest.fixture(scope="session")
def make_rows():
    """Return a factory of an encoder and its rows, with three numeric columns and a categorical."""

    def make(row_count=200, missing_fraction=0.0):
        rng = np.random.default_rng(0)
        columns = {name: rng.normal(size=row_count) for name in "abc"}
        categories = Categories(rng.integers(3, size=row_count), list("xyz"))
        columns["b"][rng.random(row_count) < missing_fraction] = np.nan
        features = Features(columns | {"d": categories})
        encoder = fit_encoder(features, None, EncodingParameters())
        return encoder, encoder.encode(features)

    return make
