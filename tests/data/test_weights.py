"""The weight column of a table."""

import numpy as np
import pandas as pd
import pytest

from evenhand import InputError
from evenhand.core.data.dataset import Dataset
from evenhand.core.parameters.data import DataParameters, SplitParameters
from evenhand.core.stages.dataset import prepare_dataset, read_roles


def make_table(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.normal(size=row_count).round(3),
            "sex": rng.choice(["f", "m"], row_count),
            "outcome": rng.integers(0, 2, row_count),
            "weight": rng.integers(1, 4, row_count) / 2,
        }
    )


def read_dataset(table, test_table=None, **values):
    defaults = {"label": "outcome", "favourable": 1, "sensitive": "sex", "weight": "Weight"}
    roles = read_roles(table, test_table, DataParameters.from_mapping(defaults | values))
    return prepare_dataset(roles, SplitParameters(), seed=0)


def test_weight_column_is_read_from_both_tables_and_is_no_feature():
    table, test_table = make_table(), make_table(50, seed=1)
    dataset = read_dataset(table, test_table, types={"weight": "number"})
    np.testing.assert_array_equal(dataset.weights, [*table["weight"], *test_table["weight"]])
    assert dataset.metadata.schema_.names == ["income"]
    assert dataset.metadata.schema_.notes[-1].action == "weight"


def test_weight_text_follows_decimal_mark():
    table = make_table()
    text = table["weight"].map("{:.3f}".format).str.replace(".", ",")
    dataset = read_dataset(table.assign(weight=text), decimal=",")
    np.testing.assert_array_equal(dataset.weights, table["weight"])


@pytest.mark.parametrize("seed", range(3))
def test_zero_weights_equal_dropped_rows(seed):
    table = make_table(seed=seed)
    is_dropped = np.random.default_rng(seed).random(len(table)) < 0.3
    table.loc[is_dropped, ["weight", "sex", "income"]] = 0.0, "x", 1e9
    actual, expected = (read_dataset(t).to_bundle() for t in (table, table[~is_dropped]))
    assert actual.meta == expected.meta
    np.testing.assert_equal(actual.arrays, expected.arrays)
    assert len(Dataset.from_bundle(actual).weights) == (~is_dropped).sum()


@pytest.mark.parametrize("is_test_table", [False, True])
@pytest.mark.parametrize(
    ("value", "fault"),
    [(-1, "negative"), (None, "missing"), ("heavy", "not a number"), (np.inf, "infinite")],
)
def test_invalid_weight_raises(value, fault, is_test_table):
    table = make_table().assign(weight=lambda t: pd.Series([value, *t["weight"][1:]]))
    prefix = "In the test table: " if is_test_table else "^"
    with pytest.raises(InputError, match=rf"{prefix}`data.weight` .*'weight'. is {fault} in 1 row"):
        read_dataset(*([make_table(seed=1), table] if is_test_table else [table]))


def test_unlabelled_row_needs_no_weight():
    table = make_table().astype({"outcome": float})
    table.loc[0, ["outcome", "weight"]] = np.nan
    np.testing.assert_array_equal(read_dataset(table).weights, table["weight"][1:])


def test_weight_column_absent_or_all_zero_raises():
    with pytest.raises(InputError, match=r"In the test table: .* no column 'Weight'"):
        read_dataset(make_table(), make_table(seed=1).drop(columns="weight"))
    with pytest.raises(InputError, match="zero in every row"):
        read_dataset(make_table().assign(weight=0))


@pytest.mark.parametrize("values", [{"weight": "outcome"}, {"id": "weight"}, {"keep": "weight"}])
def test_weight_column_with_another_role_raises(values):
    with pytest.raises(InputError, match=r"`data\.weight` names"):
        read_dataset(make_table(), **values)
