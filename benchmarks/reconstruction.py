"""Reconstruction for a user's boosted trees, and what its measured effect depends on."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.local_tables import LocalTable
from benchmarks.studies import SEEDS, SMOKE_ROW_COUNT, is_smoke_test, prepare_study, run_over_seeds
from evenhand import EvenhandWarning, Reconstructor
from evenhand.core.evaluation.attributions import sample_shapley_encoded
from evenhand.core.evaluation.shapley_sampling import sample_shapley
from evenhand.core.evaluation.value_functions import ValueFunction
from evenhand.core.metrics.attributions import compute_explanation_gap, compute_group_means
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.training.reconstruction.trainer import train_reconstruction

# US Census Bureau, ACS 2018, through fairadapt (GPL-3): GitHub dplecko/fairadapt, commit 2171b98.
ACS = LocalTable("acs_government/gov_census.csv", pd.read_csv, {})
ACS_ROW_COUNT, ACS_SALARY, ACS_TRAINING_ROW_COUNT = 40_000, 50_000, 34_000
ACS_RULES = dict.fromkeys(["age", "education_level"], "increase") | dict.fromkeys(
    ["race", "hispanic_origin", "citizenship", "nativity"], "fixed"
)
MINIMAL_RULES = dict.fromkeys(["age", "education-num"], "increase") | dict.fromkeys(
    ["race", "native-country"], "fixed"
)
MAX_EXPLAINED_ROWS, SMALL_ROW_COUNT, SMALL_BACKGROUND_SIZE = 10_000, 2000, 30

Split = tuple[pd.DataFrame, np.ndarray, np.ndarray]  # features, labels, groups


def load_splits(title: str, seed: int) -> tuple[Split, Split, Any]:
    """Return the non-test rows, the test rows and the rules. Categories have that dtype."""
    if title != "ACS":
        study = prepare_study(title, seed)
        train, test = (
            (rows.features.to_frame(), rows.labels, rows.groups)
            for rows in (study.non_test, study.test.dataset)
        )
        return (
            train,
            test,
            MINIMAL_RULES if title == "Adult" else study.parameters.reconstruction.rules,
        )
    row_count = 2 * SMOKE_ROW_COUNT if is_smoke_test() else ACS_ROW_COUNT
    table = ACS.read(ACS.locate_file()).sample(row_count, random_state=seed)
    X = table.drop(columns=["sex", "salary"])
    X = X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))
    arrays = X, (table["salary"] > ACS_SALARY).to_numpy(int), (table["sex"] == "male").to_numpy(int)
    size = row_count * ACS_TRAINING_ROW_COUNT // ACS_ROW_COUNT
    train, test = (tuple(a[rows] for a in arrays) for rows in (slice(size), slice(size, None)))
    return train, test, ACS_RULES


def explain_tables(
    predict: Callable[[np.ndarray], np.ndarray],
    tables: np.ndarray,
    background: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Return the Shapley magnitudes of `tables` (2, rows, columns), by Captum on `predict`.

    Both tables get the same draws, so most of their mixed rows are equal, and are predicted once.
    """
    multipliers = np.random.default_rng(0).integers(2**62, size=tables.shape[2], dtype=np.uint64)
    caches: dict[bytes, pd.Series] = {}

    def explain(table: np.ndarray) -> np.ndarray:
        def make_value_function(indices: np.ndarray) -> ValueFunction:
            def evaluate_coalitions(masks: np.ndarray) -> np.ndarray:
                rows = np.where(masks[:, None], table, background[indices]).reshape(
                    -1, len(masks.T)
                )
                bits = rows.view(np.uint64)
                codes, keys = pd.factorize((bits ^ bits >> 32) @ multipliers)
                row_indices, call = np.empty(len(keys), int), indices.tobytes() + masks.tobytes()
                row_indices[codes] = np.arange(len(rows))
                outputs = np.array(caches.get(call, pd.Series(dtype=float)).reindex(keys))
                if (is_new := np.isnan(outputs)).any():
                    outputs[is_new] = predict(rows[row_indices[is_new]])
                caches[call] = pd.Series(outputs, keys)
                return outputs[codes].reshape(len(masks), -1)

            return evaluate_coalitions

        sample = sample_shapley(make_value_function, table.shape, len(background), seed)
        return sample.estimate_magnitudes()[0]

    return np.array([explain(table) for table in tables])


def measure_gap(magnitudes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the explanation gap of each table of `magnitudes` (..., rows, columns)."""
    return compute_explanation_gap(compute_group_means(magnitudes, groups, 2))


def evaluate_trees(train: Split, test: Split, rules: Any, seed: int, **overrides: Any) -> dict:
    """Fit LightGBM and its reconstruction, and explain the trees themselves on `test`."""
    from lightgbm import LGBMClassifier

    (X, y, groups), (rows, labels, test_groups) = train, test
    trees = LGBMClassifier(n_estimators=60, random_state=seed, n_jobs=1, verbose=-1).fit(X, y)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        model = Reconstructor(trees, rules=rules, keep=list(X), random_state=seed, **overrides)
        model.fit(X, y, sensitive_features=groups)
        seconds, edited = time.process_time() - start, model.transform(rows)

    def to_matrix(table: pd.DataFrame) -> np.ndarray:
        """Return `table` as the trees see it, with the codes of the training categories."""
        codes = {
            name: X[name].cat.categories.get_indexer(table[name])
            for name in X.select_dtypes("category")
        }
        return np.ascontiguousarray(table.assign(**codes).to_numpy(float))

    tables = np.array([to_matrix(table) for table in (rows, edited)])
    predict = partial(trees.booster_.predict, raw_score=True, num_threads=1)
    magnitudes = explain_tables(predict, tables[:, :MAX_EXPLAINED_ROWS], to_matrix(X), seed)
    explained_groups = test_groups[:MAX_EXPLAINED_ROWS]
    before, after = measure_gap(magnitudes, explained_groups)
    permuted = np.random.default_rng(seed).permuted(np.tile(explained_groups, (10, 1)), axis=1)
    return {
        "Gap before": before,
        "Gap after": after,
        "Noise floor": np.mean([measure_gap(magnitudes[1], each) for each in permuted]),
        "Accuracy before (%)": 100 * trees.score(rows, labels),
        "Accuracy after (%)": 100 * trees.score(edited, labels),
        "Cells changed (%)": 100 * np.mean(tables[0] != tables[1]),
        "Fit (CPU s)": seconds,
    }


def evaluate_table(title: str, seed: int) -> dict[str, float]:
    return evaluate_trees(*load_splits(title, seed), seed)


def make_trees_table() -> dict[str, pd.DataFrame]:
    titles = ["Adult", "Dutch", *(["ACS"] if ACS.locate_file() else [])]
    rows = []
    for title in titles:
        (runs,) = run_over_seeds(
            evaluate_table, [(title,)], SEEDS if title == "Adult" else SEEDS[:2]
        )
        rows.append({"Table": title, **summarise_runs(pd.DataFrame(runs))})
    return {"reconstruction-trees": pd.DataFrame(rows)}


def summarise_runs(runs: pd.DataFrame) -> dict[str, Any]:
    """Return the means, their ratio of the gaps, and that ratio for each seed."""
    means, cuts = runs.mean(), runs["Gap before"] / runs["Gap after"]
    cut = f"{means['Gap before'] / means['Gap after']:.1f}"
    return {"Cut": cut, "Cut by seed": ", ".join(f"{each:.1f}" for each in cuts), **means}


def evaluate_explainers(seed: int) -> dict[str, dict[str, float]]:
    """Return the gaps of our own f on Adult, with one change at a time from the report's method."""
    import shap

    study, rng = prepare_study("Adult", seed), np.random.default_rng(seed)
    parameters = study.parameters.reconstruction.replace(rules=MINIMAL_RULES)
    model, undetected = (
        train_reconstruction(study.encoder, study.train, study.validation, each, seed)
        for each in (parameters, parameters.replace(detect_dependencies=False))
    )
    f, train, test = model.classifier, study.train.encoded, study.test.encoded
    groups, tables = study.test.dataset.groups, (test, model.reconstruct_encoded(test))
    few = rng.permutation(len(test))[:SMALL_ROW_COUNT]

    def explain(rows: EncodedFeatures, background: EncodedFeatures = train, g: Any = f) -> Any:
        return sample_shapley_encoded(g, rows, background, seed).estimate_magnitudes()[0]

    def explain_with_shap(rows: EncodedFeatures) -> np.ndarray:
        """shap mixes row indices, from which each column's bin and value are looked up."""
        pool = EncodedFeatures.concat([rows, small_background])
        indices = np.tile(np.arange(len(pool))[:, None], pool.index.shape[1])

        def predict(mixed: np.ndarray) -> np.ndarray:
            arrays = (np.take_along_axis(a, mixed.astype(int), 0) for a in (pool.index, pool.value))
            return f.predict_logits_float32(EncodedFeatures(*arrays))

        explainer = shap.PermutationExplainer(predict, indices[len(rows) :], seed=seed)
        explanation = explainer(indices[: len(rows)], max_evals=2 * len(indices.T) + 1, silent=True)
        return np.abs(explanation.values)

    def predict_probabilities(rows: EncodedFeatures) -> np.ndarray:
        return expit(f.predict_logits_float32(rows))

    small_background = train.take(rng.permutation(len(train))[:SMALL_BACKGROUND_SIZE])
    before, after = map(explain, tables)
    on_all_rows = {
        "As in the report": (before, after),
        "No detection of `follows`": (before, explain(undetected.reconstruct_encoded(test))),
        "Reconstructed background": (before, explain(tables[1], model.reconstruct_encoded(train))),
        f"Background of {SMALL_BACKGROUND_SIZE} rows": [
            explain(t, small_background) for t in tables
        ],
    }
    on_few_rows = {
        f"{SMALL_ROW_COUNT:,} rows": (before[few], after[few]),
        f"`shap`, {SMALL_ROW_COUNT:,} rows, background of {SMALL_BACKGROUND_SIZE}": [
            explain_with_shap(table.take(few)) for table in tables
        ],
        f"Probabilities, {SMALL_ROW_COUNT:,} rows": [
            explain(table.take(few), g=predict_probabilities) for table in tables
        ],
    }
    return {
        name: dict(
            zip(["Gap before", "Gap after"], measure_gap(np.array(pair), codes), strict=True)
        )
        for variants, codes in ((on_all_rows, groups), (on_few_rows, groups[few]))
        for name, pair in variants.items()
    }


def make_explainer_table() -> dict[str, pd.DataFrame]:
    (runs,) = run_over_seeds(evaluate_explainers, [()], SEEDS[:3])
    rows = [
        {"Measurement": name, **summarise_runs(pd.DataFrame([run[name] for run in runs]))}
        for name in runs[0]
    ]
    return {"reconstruction-explainers": pd.DataFrame(rows)}
