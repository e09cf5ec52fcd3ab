"""Integer sample weights compared with repeated rows, on a sample of Adult."""

import warnings

import numpy as np
import pandas as pd

from benchmarks.studies import CLASSIFIER_SEEDS, prepare_study, run_over_seeds
from evenhand import FairClassifier
from evenhand.core.data.dataset import Dataset

ROW_COUNT, PARITY_GAP = 10_000, 0.05
REFERENCE = "Weights"


def draw_weights(dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Return weights from 1 to 4 that depend on the label and the group, so that they matter."""
    return rng.integers(1, 3, len(dataset)) + dataset.labels * (1 + dataset.groups)


def evaluate_variants(seed: int) -> pd.DataFrame:
    """Return a row per variant, measured on test rows that are weighted by the same rule."""
    study, rng = prepare_study("Adult", seed), np.random.default_rng(seed)
    sample = study.non_test.take(rng.permutation(len(study.non_test))[:ROW_COUNT])
    weights, test = draw_weights(sample, rng), study.test.dataset
    test = test.take(np.arange(len(test)).repeat(draw_weights(test, rng)))
    people = np.arange(len(sample)).repeat(weights)
    variants = {
        REFERENCE: (sample, {"sample_weight": weights}),
        "Repeated rows": (sample.take(people), {}),
        "Repeated rows with `entity_ids`": (sample.take(people), {"entity_ids": people}),
        "Weights ignored (control)": (sample, {}),
    }
    X_test, rows = test.features.to_frame(), {}
    for name, (dataset, arguments) in variants.items():
        model = FairClassifier(
            max_parity_gap=PARITY_GAP, test_size=0, keep=["race"], random_state=seed
        )
        with warnings.catch_warnings(action="ignore"):
            X, y = dataset.features.to_frame(), dataset.labels
            model.fit(X, y, sensitive_features=dataset.sensitive, **arguments)
            probabilities = model.predict_proba(X_test)[:, 1]
        decisions = probabilities > model.threshold_
        rows[name] = {
            "Accuracy (%)": 100 * np.mean(decisions == test.labels),
            "Selected (%)": 100 * decisions.mean(),
            "Mean probability (%)": 100 * probabilities.mean(),
            "Parity gap (%)": 100 * np.ptp(pd.Series(decisions).groupby(test.groups).mean()),
        }
    return pd.DataFrame(rows).T


def make_tables() -> dict[str, pd.DataFrame]:
    """Return the weighted fit's metrics, then each variant's paired difference from them."""
    (runs,) = run_over_seeds(evaluate_variants, [()], CLASSIFIER_SEEDS)
    means = pd.DataFrame(run.loc[REFERENCE] for run in runs).mean()
    rows = [{"Fitted with": REFERENCE, **means.map("{:.2f}".format)}]
    differences = pd.concat(run.drop(REFERENCE) - run.loc[REFERENCE] for run in runs)
    for name, frame in differences.groupby(level=0, sort=False):
        cells = frame.apply(lambda column: f"{column.mean():+.2f} ± {column.sem():.2f}")
        rows.append({"Fitted with": name, **cells})
    return {"weights": pd.DataFrame(rows)}
