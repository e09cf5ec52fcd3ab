"""Multiclass and regression, beside LinearPost and Fairlearn's adversarial estimators."""

import warnings
from functools import partial
from itertools import combinations
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from lightgbm import LGBMRegressor
from scipy.stats import ks_2samp
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.linear_post import LinearPost
from benchmarks.speed.timing import format_boolean, format_duration, time_call
from benchmarks.studies import is_available, is_smoke_test, run_over_seeds
from benchmarks.task_tables import Rows, split_rows
from evenhand import FairClassifier, FairRegressor
from evenhand.core.training.classifier.rate_constraints import Margin

ACS_CLASSES, ACS_SALARY = "ACS, five classes, sex", "ACS, log salary, sex"
# By table: the parity limit, and the target for accuracy or R², in percent.
CASES = {
    "Dropout": (0.05, 70.9),
    ACS_CLASSES: (0.02, 51.7),
    "ACS, five classes, race": (0.05, None),
    "Law school": (0.05, 24.0),
    ACS_SALARY: (0.03, 62.0),
}
QUALITY = "Accuracy or R² (%)"
ADVERSARY_WEIGHTS, ADVERSARY_STEPS, ADVERSARY_BATCH_SIZE = (1, 5), 600, 256
EXPLANATION_LIMIT = 0.06


def fit_evenhand(train: Rows, seed: int, **settings: Any) -> FairClassifier | FairRegressor:
    estimator_class = FairRegressor if train.is_regression else FairClassifier
    settings = {"test_size": 0, "keep": list(train.features), "random_state": seed} | settings
    with warnings.catch_warnings(action="ignore"):
        return estimator_class(**settings).fit(*train[:2], sensitive_features=train.groups)


def measure_predictions(predictions: np.ndarray, test: Rows) -> dict[str, float]:
    if test.is_regression:
        by_group = [predictions[test.groups == group] for group in np.unique(test.groups)]
        gap = max(ks_2samp(*pair, method="asymp").statistic for pair in combinations(by_group, 2))
    else:
        gap = np.ptp(pd.crosstab(test.groups, predictions, normalize="index").to_numpy(), 0).max()
    score = r2_score if test.is_regression else accuracy_score
    return {QUALITY: 100 * score(test.labels, predictions), "Parity gap": gap}


def predict_adversarial(train: Rows, test: Rows, weight: float, seed: int) -> np.ndarray:
    """Return the predictions of Fairlearn's adversarial estimator, which takes no limit."""
    from fairlearn import adversarial

    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
    )
    mean, scale = (train.labels.mean(), train.labels.std()) if train.is_regression else (0, 1)
    kind = "Regressor" if train.is_regression else "Classifier"
    estimator = getattr(adversarial, f"AdversarialFairness{kind}")(
        backend="torch",
        predictor_model=[32, "leaky_relu"],
        adversary_model=[16, "leaky_relu"],
        learning_rate=0.005,
        alpha=weight,
        batch_size=ADVERSARY_BATCH_SIZE,
        epochs=-(-ADVERSARY_STEPS * ADVERSARY_BATCH_SIZE // len(train.labels)),
        random_state=seed,
    )
    labels = (train.labels - mean) / scale if train.is_regression else train.labels
    estimator.fit(encoder.fit_transform(train.features), labels, sensitive_features=train.groups)
    return mean + scale * np.ravel(estimator.predict(encoder.transform(test.features)))


def subtract_margin(limit: float, train: Rows) -> float:
    """Return `limit` less Evenhand's margin for the two largest groups and the largest class."""
    sizes, margin = np.sort(np.bincount(train.groups)), Margin(1)
    rate = np.bincount(train.labels).max() / len(train.labels)
    error = np.sqrt(rate * (1 - rate) * (1 / sizes[-2:]).sum())
    return limit - min(
        margin.widen(len(sizes), train.labels.max() + 1) * error, margin.max_fraction * limit
    )


def evaluate_methods(title: str, seed: int) -> pd.DataFrame:
    (train, test), limit = split_rows(title, seed), CASES[title][0]
    model = fit_evenhand(train, seed, max_parity_gap=limit)
    with warnings.catch_warnings(action="ignore"):
        predictions = {"Evenhand": model.predict(test.features)}
        predictions["Evenhand, unconstrained"] = model.select_candidate(0).predict(test.features)
        without_margin = fit_evenhand(train, seed, max_parity_gap=limit, margin=0)
        predictions["Evenhand, `margin=0`"] = without_margin.predict(test.features)
        if train.is_regression:
            trees = LGBMRegressor(random_state=seed, n_jobs=1, verbose=-1).fit(*train[:2])
        else:
            peer = LinearPost.fit(*train, seed, threads=1)
            limits = {"same margin": subtract_margin(limit, train), "limit 0": 0.0}
            for name, value in limits.items():
                predictions[f"LinearPost, {name}"] = peer.predict(test.features, peer.solve(value))
            trees = peer.label_model
        predictions["LightGBM, unconstrained"] = trees.predict(test.features)
        for weight in ADVERSARY_WEIGHTS:
            name = f"Fairlearn adversarial, α = {weight}"
            predictions[name] = predict_adversarial(train, test, weight, seed)
    shuffled = np.random.default_rng(seed).permutation(predictions["Evenhand"])
    predictions["Shuffled predictions, whose gap is noise"] = shuffled
    return pd.DataFrame({name: measure_predictions(p, test) for name, p in predictions.items()}).T


def make_parity_table() -> dict[str, pd.DataFrame]:
    titles = [t for t in CASES if not t.startswith("ACS") or is_available("ACS government")]
    rows = []
    for title, results in zip(titles, run_over_seeds(evaluate_methods, zip(titles)), strict=True):
        (limit, target), means = CASES[title], sum(results) / len(results)
        cells = means.apply(lambda row: f"{row[QUALITY]:.1f} at {row['Parity gap']:.3f}", axis=1)
        quality, gap = means.loc["Evenhand"]
        is_met = format_boolean(quality >= target and gap <= limit) if target else None
        rows.append(pd.Series({**cells, "Target": target, "Met": is_met}, name=f"{title}, {limit}"))
    table = pd.concat(rows, axis=1).rename_axis(f"{QUALITY} at gap")
    return {"tasks": table.reset_index()}


def evaluate_explanation_target(title: str, seed: int) -> pd.DataFrame:
    """Return the figures that `fit` reports for its held-out rows, without and with the limit."""
    train, test = split_rows(title, seed)
    rows = Rows(
        pd.concat([train.features, test.features], ignore_index=True),
        *map(np.concatenate, zip(train[1:], test[1:], strict=True)),
    )
    figures = []
    for limit in (0.99, EXPLANATION_LIMIT):
        model = fit_evenhand(rows, seed, max_explanation_gap=limit, test_size=0.3).metrics_["model"]
        quality = model["r2" if rows.is_regression else "accuracy"]["value"]
        figures.append({"quality": 100 * quality, "gap": model["explanation_gap"]["value"]})
    return pd.DataFrame(figures)


def make_explanation_table() -> dict[str, pd.DataFrame]:
    titles = [ACS_CLASSES, ACS_SALARY] if is_available("ACS government") else []
    rows, all_results = [], run_over_seeds(evaluate_explanation_target, zip(titles))
    for title, results in zip(titles, all_results, strict=True):
        before, after = (sum(results) / len(results)).itertuples()
        cut, loss = before.gap / after.gap, 100 * (1 - after.quality / before.quality)
        rows.append(
            {
                "Table": title,
                "Explanation gap": f"{before.gap:.3f} to {after.gap:.3f}",
                "Times smaller": f"{cut:.1f}",
                QUALITY: f"{before.quality:.2f} to {after.quality:.2f}",
                "Relative loss (%)": loss,
                "Cut 3 times for 1%": format_boolean(cut >= 3 and loss <= 1),
            }
        )
    return {"task-explanations": pd.DataFrame(rows)}


def make_time_table() -> dict[str, pd.DataFrame]:
    """Return the shortest of two fits of each method, one at a time; use an idle machine."""
    if not is_available("ACS government"):
        return {}
    (train, _), limit, rows = split_rows(ACS_CLASSES, 0), CASES[ACS_CLASSES][0], []
    original_thread_count, repeats = torch.get_num_threads(), 1 if is_smoke_test() else 2
    for thread_count in sorted({1, joblib.cpu_count()}):
        torch.set_num_threads(thread_count)
        with threadpool_limits(thread_count):
            ours = time_call(partial(fit_evenhand, train, 0, max_parity_gap=limit), repeats)
            trees = time_call(partial(LinearPost.fit, *train, 0, thread_count), repeats)
            peer = LinearPost.fit(*train, 0, thread_count)
            programme = time_call(partial(peer.solve, limit), repeats)
        rows.append(
            {
                "Threads": thread_count,
                "Evenhand": format_duration(ours),
                "LinearPost": format_duration(trees + programme),
                "Of which LightGBM": format_duration(trees),
                "Times as fast": f"{(trees + programme) / ours:.2f}",
                "Twice as fast": format_boolean(trees + programme >= 2 * ours),
            }
        )
    torch.set_num_threads(original_thread_count)
    return {"task-time": pd.DataFrame(rows)}
