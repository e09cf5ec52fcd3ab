"""The representation: its leakage, its use for tasks that it never saw, and its ablation."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.peers import make_boosted_trees
from benchmarks.studies import Study, is_available, prepare_study, run_over_seeds
from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.probes import measure_leakage
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix
from evenhand.core.training.representation.fitting import train_representation

# By title: the columns that a raw baseline keeps (None for all), or the labels and the overrides.
RAW_COLUMNS: dict[str, list[str] | None] = {
    "All raw columns": None,
    "Four raw columns": ["age", "education-num", "capital-gain", "capital-loss"],
}
VARIANTS: dict[str, tuple[bool, dict[str, Any]]] = {
    "No labels": (False, {}),
    "No labels, 32 cells": (False, {"cells": 32}),
    "No labels, 64 cells": (False, {"cells": 64}),
    "Labels": (True, {}),
    "Labels, 32 cells": (True, {"cells": 32}),
    "No labels, no L_rec": (False, {"lambda_rec": 0}),
    "No labels, no L_adv": (False, {"lambda_1": 0}),
    "No labels, no L_local": (False, {"lambda_2": 0}),
}
OTHER_STUDIES = ("Dutch", "ACS government")
OTHER_VARIANTS = ("All raw columns", "No labels", "No labels, 32 cells", "Labels")
# By title: the columns that are held out of the inputs, and the positive class of the first.
DOWNSTREAM_TASKS = {
    "Married": (["marital-status", "relationship"], lambda c: c == "Married-civ-spouse"),
    "Professional or manager": (
        ["occupation"],
        lambda c: c.isin(["Prof-specialty", "Exec-managerial"]),
    ),
    "Over 40 hours": (["hours-per-week"], lambda c: c > 40),
    "Government employee": (["workclass"], lambda c: c.str.endswith("-gov")),
}
DOWNSTREAM_VARIANTS = (*RAW_COLUMNS, "No labels", "Labels")
SECONDARY_SEEDS, DOWNSTREAM_SEEDS = range(3), range(2)

_prepare_study = lru_cache(maxsize=5)(prepare_study)


def measure_leakage_auc(study: Study, non_test: np.ndarray, test: np.ndarray, seed: int) -> float:
    groups = study.non_test.groups, study.test.dataset.groups
    leakage = measure_leakage(
        non_test, groups[0], test, groups[1], seed=seed, max_rows=len(non_test)
    )
    return leakage["auc"]["value"]


def compute_values(
    study: Study, variant: str, seed: int, held_out: list[str]
) -> tuple[np.ndarray, np.ndarray, float | None]:
    """Return the non-test and test values of `variant` without `held_out`, and its certificate."""
    non_test, test = study.non_test, study.test.dataset
    names = [n for n in RAW_COLUMNS.get(variant) or study.encoder.names if n not in held_out]

    def select_columns(dataset: Dataset) -> Features:
        return Features({name: dataset.features.columns[name] for name in names})

    inputs = select_columns(non_test), select_columns(test)
    if variant in RAW_COLUMNS:
        columns = [column for column in study.encoder.columns if column.name in names]
        encoder = type(study.encoder)(columns=columns, parameters=study.encoder.parameters)
        return *(build_feature_matrix(rows, encoder, inputs[0]) for rows in inputs), None
    uses_labels, overrides = VARIANTS[variant]
    model = train_representation(
        replace(non_test, features=inputs[0], labels=non_test.labels if uses_labels else None),
        study.parameters.representation.replace(**{"cells": None} | overrides),
        seed,
    )
    return *map(model.transform, inputs), model.certified_gap


def evaluate_variant(title: str, variant: str, seed: int) -> dict[str, Any]:
    study = _prepare_study(title, seed)
    non_test, test, certified_gap = compute_values(study, variant, seed, [])
    scores = make_boosted_trees(seed).fit(non_test, study.non_test.labels).predict_proba(test)[:, 1]
    gaps = study.measure_test_gaps(scores[None] > 0.5).iloc[0]
    return {
        "Leakage": measure_leakage_auc(study, non_test, test, seed),
        "AUC": roc_auc_score(study.test.dataset.labels, scores),
        "Accuracy (%)": 100 * gaps["accuracy"],
        "Parity gap": gaps["parity_gap"],
        "Certified gap": certified_gap or np.nan,
    }


def evaluate_downstream(variant: str, task: str, seed: int) -> float:
    study, (held_out, is_positive) = _prepare_study("Adult", seed), DOWNSTREAM_TASKS[task]
    non_test, test, _ = compute_values(study, variant, seed, held_out)
    labels = [
        is_positive(rows.features.to_frame()[held_out[0]]).fillna(False).astype(bool)
        for rows in (study.non_test, study.test.dataset)
    ]
    scores = make_boosted_trees(seed).fit(non_test, labels[0]).predict_proba(test)[:, 1]
    return roc_auc_score(labels[1], scores)


def make_adult_table() -> dict[str, pd.DataFrame]:
    cases = [("Adult", variant) for variant in (*RAW_COLUMNS, *VARIANTS)]
    return {"representation": _summarise(cases, range(5)).drop(columns="Table")}


def make_other_table() -> dict[str, pd.DataFrame]:
    titles = filter(is_available, OTHER_STUDIES)
    cases = [(title, variant) for title in titles for variant in OTHER_VARIANTS]
    return {"representation-others": _summarise(cases, SECONDARY_SEEDS)}


def make_downstream_table() -> dict[str, pd.DataFrame]:
    cases = [(variant, task) for variant in DOWNSTREAM_VARIANTS for task in DOWNSTREAM_TASKS]
    means = np.mean(run_over_seeds(evaluate_downstream, cases, DOWNSTREAM_SEEDS), 1)
    table = pd.DataFrame(
        means.reshape(len(DOWNSTREAM_VARIANTS), -1), DOWNSTREAM_VARIANTS, list(DOWNSTREAM_TASKS)
    )
    return {"representation-downstream": table.reset_index(names="Values")}


def _summarise(cases: list[tuple[str, str]], seeds: range) -> pd.DataFrame:
    """Return each case's means over `seeds`, with the worst seed's leakage and AUC."""
    runs = map(pd.DataFrame, run_over_seeds(evaluate_variant, cases, seeds))
    return pd.DataFrame(
        {"Table": title, "Values": variant, **run.mean()}
        | {"Highest leakage": run["Leakage"].max(), "Lowest AUC": run["AUC"].min()}
        for (title, variant), run in zip(cases, runs, strict=True)
    )
