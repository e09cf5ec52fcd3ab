"""Degenerate tables give finite logits and a usable model, without NumPy warnings."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def keep_columns(table, *names):
    return table[[*names, "team", "label", "probability"]]


def remove_values(table):
    rng = np.random.default_rng(0)
    names = ["merit", "proxy", "town"]
    return table.assign(**{n: table[n].mask(rng.random(len(table)) < 0.3) for n in names})


# By name: the number of rows, and the transform of the table.
TABLES = {
    "one number": (600, lambda table: keep_columns(table, "merit")),
    "one category": (
        600,
        lambda table: keep_columns(table).assign(sign=np.where(table.merit > 0, "plus", "minus")),
    ),
    "constant columns": (600, lambda table: table.assign(spread=1.0, town="north")),
    "40 rows": (40, lambda table: table),
    "tied scores": (600, lambda table: keep_columns(table).assign(merit=(table.merit > 0) * 1)),
    "missing values": (600, remove_values),
    "separable label": (600, lambda table: table.assign(label=(table.merit > 0) * 1)),
    "group without positives": (600, lambda table: table.assign(label=table.label * table.team)),
}
SETTINGS = {
    "default": {},
    "selection rate": {"decision": {"selection_rate": 0.4}, "max_score_gap": 0.05},
    "certified odds": {"max_odds_gap": 0.05, "confidence": 0.9},
    "explanations": {"max_explanation_gap": 0.05, "max_parity_gap": 0.05},
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", TABLES)
def test_degenerate_table_gives_usable_model(simulate, name, setting):
    row_count, transform = TABLES[name]
    simulation = simulate(row_count, transform=transform)
    model = simulation.fit_model(parameters={"max_steps": 20}, **SETTINGS[setting])
    encoded, labels = simulation.encoded.take(slice(2000)), simulation.fresh["label"][:2000]
    assert np.isfinite(model.predict_candidate_logits(encoded)).all()
    assert model.frontier["chosen"].sum() == 1
    assert roc_auc_score(labels, model.baseline.predict_logits(encoded)) > 0.55
    assert 0 < model.selected.predict(encoded).decisions.mean() < 1
