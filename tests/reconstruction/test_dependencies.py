"""Columns that determine each other, without a rule that says so."""

import numpy as np
import pandas as pd
import pytest

from evenhand import Reconstructor
from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.parameters.reconstruction import Rule
from evenhand.core.training.reconstruction.dependencies import find_dependencies

SCHEDULE = {"steps": 40, "classifier_steps": 60, "learning_rate": 0.03, "beta_4": 100}


def make_table(seed, row_count=1500):
    rng = np.random.default_rng(seed)
    group = rng.integers(2, size=row_count)
    z = rng.normal(size=(6, row_count)) * (0.4 + 1.2 * group)
    age, shift = (45 + 6 * z[0]).round(), np.digitize(z[4], [-0.6, 0.6])
    table = pd.DataFrame(
        {
            "age": age,
            "born": 2020 - age,
            "band": pd.Series(age // 5).map("band {:.0f}".format),
            "salary": (30 + 3 * z[1]).round(),
            "bonus": (10 + z[2]).round(),
            "pay": np.exp(z[3] / 3),
            **{f"shift_{index}": (shift == index).astype(float) for index in range(3)},
            "hours": (40 + 3 * z[5]).round(),
            "rare": (rng.random(row_count) < 0.02).astype(float),
        }
    )
    table = table.assign(total=table.salary + table.bonus, log_pay=np.log(table.pay))
    return table, rng.logistic(size=row_count) < z.sum(0), group


def detect(table, **rules):
    features = Features(
        {
            name: column.to_numpy()
            if column.dtype.kind == "f"
            else Categories.from_pandas(column.astype("category"))
            for name, column in table.items()
        }
    )
    rules = {name: Rule.from_mapping(rules.get(name, {})) for name in table}
    return find_dependencies(features, rules, range(len(rules)), seed=0)


@pytest.mark.parametrize("seed", range(4))
def test_detection_finds_functions_and_linear_identities_only(seed):
    table = make_table(seed)[0]
    table.loc[::17, ["born", "bonus", "log_pay"]] = np.nan
    in_identity = ["salary", "bonus", "total", "shift_0", "shift_1", "shift_2"]
    expected = {"born": "age", "band": "age", "log_pay": "pay"} | dict.fromkeys(in_identity)
    assert detect(table) == expected


def test_detection_prefers_column_with_rule_and_omits_stated_followers():
    table = make_table(0)[0][["age", "born", "band"]]
    assert detect(table, born={"direction": "decrease"}, band={"follows": "born"}) == {
        "age": "born"
    }


@pytest.mark.parametrize("row_count", [12, 60, 2000])
def test_independent_columns_have_no_dependency(row_count):
    rng = np.random.default_rng(row_count)
    columns = {f"n{size}": rng.integers(size, size=row_count) / 1 for size in (1, 2, 5, 50, 10**6)}
    columns |= {f"c{size}": rng.integers(size, size=row_count).astype(str) for size in (2, 9, 900)}
    assert detect(pd.DataFrame(columns | {"empty": np.nan})) == {}


@pytest.mark.filterwarnings("ignore::evenhand.EvenhandWarning")
@pytest.mark.parametrize("rules", [{}, {"born": "decrease"}, {"band": "fixed"}], ids=str)
def test_default_fit_gives_no_contradictory_row(rules):
    X, y, group = make_table(0)
    model = Reconstructor(rules=rules, reconstruction=SCHEDULE, keep=list(X))
    model.fit(X, y, sensitive_features=group)
    for recipe in ("baseline", "default"):
        edited = model.set_params(recipe=recipe).transform(X)
        assert (edited.age != X.age).any()
        assert edited.born.equals(2020 - edited.age)
        assert edited.band.equals((edited.age // 5).map("band {:.0f}".format))
        assert edited.total.equals(edited.salary + edited.bonus)
        assert np.allclose(edited.log_pay, np.log(edited.pay))
        assert edited.filter(like="shift").sum(axis=1).eq(1).all()
    assert "born" not in rules or (edited.born <= X.born).all()
    assert "band" not in rules or edited.band.equals(X.band)
