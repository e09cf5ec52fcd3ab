"""The fast path for one row, compared with the table parser."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from evenhand.core.data.schema import infer_schema
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.encoder import fit_encoder
from evenhand.core.scoring.inputs import build_parser, count_out_of_distribution
from evenhand.core.scoring.single_row import RowParser

VALUES = [
    *(np.nan, None, pd.NA, np.inf, -1, 0, 1, 2.0, 0.001, 40, 1e9, True, np.float32(0.1)),
    *("?", "north", " north", "NORTH", "unseen", "Y", "yes", "12%", "40", Decimal(1), date.min),
]


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "region": rng.choice(np.array(["north", "south", "?", None]), 300),
            "owner": rng.choice(["yes", "no"], 300),
            "code": rng.integers(3, size=300),
            "age": rng.integers(20, 70, 300),
            "income": np.where(rng.random(300) < 0.05, np.nan, rng.lognormal(size=300)),
            "is_member": rng.random(300) < 0.5,
        }
    )
    schema = infer_schema(table, {"code": "category"})
    encoder = fit_encoder(schema.apply(table), None, EncodingParameters())
    parser = build_parser(schema, encoder)
    return table, encoder, parser, RowParser(parser, encoder)


def test_row_parser_accepts_training_rows(fitted):
    table, *_, row_parser = fitted
    assert sum(row_parser.parse(table.iloc[[i]]) is not None for i in range(100)) > 90
    assert row_parser.parse(table[:2]) is None


def test_row_parser_agrees_with_table_parser_on_accepted_rows(fitted):
    table, encoder, parser, row_parser = fitted
    rng, accepted_count = np.random.default_rng(0), 0
    for record in pd.concat([table] * 4).to_dict("records"):
        for name in rng.choice(table.columns, rng.integers(1, 3)):
            record[name] = VALUES[rng.integers(len(VALUES))]
        row = pd.DataFrame([record])
        if (actual := row_parser.parse(row)) is None:
            continue
        accepted_count += 1
        expected = parser.read(row)
        assert not expected.is_incomplete and not count_out_of_distribution(encoder, expected)
        first, second = encoder.encode(actual.features), encoder.encode(expected.features)
        np.testing.assert_array_equal(first.index, second.index)
        np.testing.assert_array_equal(first.value, second.value)
    assert accepted_count > 50
