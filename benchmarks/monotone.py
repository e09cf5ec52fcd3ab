"""The rows whose score moves against a monotone column, with and without the constraint."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.speed.timing import format_boolean
from benchmarks.studies import CLASSIFIER_SEEDS, prepare_study, run_over_seeds
from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets

# By table: the limit on the parity gap, and the direction of each monotone column.
CASES = {
    "Adult": (0.02, {"capital-gain": 1, "hours-per-week": 1, "education-num": 1}),
    "COMPAS": (0.05, {"priors_count": -1, "juv_fel_count": -1}),
}
GRID_SIZE = 8
TOLERANCE = 1e-9  # in logits, for rounding in float64


def find_violations(
    model: EnsembleModel, features: Features, directions: dict[str, int]
) -> np.ndarray:
    """Return (rows,): True where a higher value of one column moves the logit the wrong way.

    Each row is tried at its own value, that value plus 1, and a grid beyond the column's range.
    """
    is_violated = np.zeros(len(features), bool)
    for name, direction in directions.items():
        own = np.asarray(features.columns[name], float)
        grid = np.quantile(np.unique(own), np.linspace(0, 1, GRID_SIZE - 2))
        grid = np.r_[grid[0] - 1, grid, 2 * grid[-1]]
        values = np.sort(np.vstack([own, own + 1, np.tile(grid[:, None], len(own))]), axis=0)
        logits = [
            model.predict_logits(
                model.encoder.encode(replace(features, columns=features.columns | {name: column}))
            )
            for column in values
        ]
        is_violated |= (direction * np.diff(logits, axis=0) < -TOLERANCE).any(0)
    return is_violated


def evaluate_case(title: str, is_monotone: bool, seed: int) -> dict[str, float]:
    study, (limit, directions) = prepare_study(title, seed), CASES[title]
    decision = DecisionParameters(monotone=directions if is_monotone else {})
    model = study.fit_classifier(Targets(max_parity_gap=limit), decision).selected
    # The control only has to show that violations are found, so the test rows suffice.
    rows = Dataset.concat([study.test.dataset, *[study.non_test] * is_monotone])
    is_violated = find_violations(model, rows.features, directions)
    gaps = study.measure_test_gaps(model.predict(study.test.encoded).decisions[None]).iloc[0]
    return {"rows": len(rows), "violations": is_violated.sum(), **gaps}


def make_tables() -> dict[str, pd.DataFrame]:
    cases, rows = [(title, is_monotone) for title in CASES for is_monotone in (False, True)], []
    for (title, is_monotone), runs in zip(
        cases, run_over_seeds(evaluate_case, cases, CLASSIFIER_SEEDS), strict=True
    ):
        metrics, (limit, directions) = pd.DataFrame(runs), CASES[title]
        row_count, violation_count = metrics[["rows", "violations"]].sum()
        rows.append(
            {
                "Table and limit": f"{title}, parity {limit}",
                "Monotone columns": ", ".join(directions) if is_monotone else "none",
                "Rows with a violation, all seeds": f"{violation_count:,} of {row_count:,}",
                "Accuracy (%)": 100 * metrics["accuracy"].mean(),
                "Parity gap": metrics["parity_gap"].mean(),
                "Met": format_boolean(not violation_count) if is_monotone else "",
            }
        )
    return {"monotone": pd.DataFrame(rows)}
