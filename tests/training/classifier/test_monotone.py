"""Monotone columns, for every row and every candidate."""

import numpy as np
import pytest

from evenhand.core.exceptions import InputError

GRID = np.r_[-50, np.linspace(-5, 5, 41), 50]
TOLERANCE = 1e-9


def compute_min_rises(simulation, model, column, direction):
    """Return each candidate's lowest change of logit, times `direction`, as `column` rises."""
    table = simulation.fresh[:200]
    swept = table.loc[table.index.repeat(len(GRID))].assign(**{column: np.tile(GRID, len(table))})
    encoded = simulation.encode_table(swept.reset_index(drop=True))
    logits = [
        model.build_candidate(index).predict_logits(encoded) for index in model.frontier.index
    ]
    return (direction * np.diff(np.reshape(logits, (len(logits), len(table), -1)))).min((1, 2))


def keep_numbers(table):
    return table.drop(columns="town")


def remove_values(table):
    return table.assign(merit=table["merit"].mask(table.index % 7 == 0))


CASES = {
    "one column": ({}, {"merit": 1}, {}),
    "small table": ({"row_count": 800}, {"merit": 1}, {}),
    "proxy": ({}, {"proxy": 1}, {}),
    "against the data": ({}, {"spread": -1}, {}),
    "all columns": ({"transform": keep_numbers}, {"merit": 1, "proxy": 1, "spread": 1}, {}),
    "missing values": ({"transform": remove_values}, {"merit": 1}, {}),
    "explanation limit": ({}, {"spread": 1, "proxy": 1}, {"max_explanation_gap": 0.06}),
}


@pytest.mark.parametrize("name", CASES)
def test_every_candidate_is_monotone_on_every_row(simulate, name):
    population, directions, targets = CASES[name]
    simulation = simulate(**population)
    model = simulation.fit_model({"monotone": directions}, max_parity_gap=0.06, **targets)
    assert len(model.frontier) > 1
    for column, direction in directions.items():
        assert compute_min_rises(simulation, model, column, direction).min() >= -TOLERANCE
    before, after = map(simulation.measure_gaps, (model.baseline, model.selected))
    assert after["parity_gap"] < (0.12 if name == "small table" else 0.08) < before["parity_gap"]
    assert after["accuracy"] > 0.7


def test_undeclared_proxy_is_not_monotone(simulate):
    model = simulate().fit_model(max_parity_gap=0.06)
    assert compute_min_rises(simulate(), model, "proxy", 1)[model.frontier["chosen"]] < -0.01


def test_monotone_category_raises_input_error(simulate):
    with pytest.raises(InputError, match=r"decision\.monotone names 'town'"):
        simulate(800).fit_model({"monotone": {"town": 1}})
