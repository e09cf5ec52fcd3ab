"""The unconstrained AUC on small samples of public tables, against tuned logistic regression."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.speed.timing import format_boolean, format_duration, time_call
from benchmarks.studies import CLASSIFIER_SEEDS, is_available, prepare_study, run_over_seeds
from evenhand import FairClassifier
from evenhand.core.training.supervised import subsample_evenly

TITLES = ("Adult", "Bank", "COMPAS", "Dutch", "Communities", "Dropout", "HMDA")
ROW_COUNTS = (500, 2000)
MAX_TEST_ROWS = 10_000
MAX_AUC_LOSS, MAX_SECONDS = 0.003, 1.0


def make_logistic_regression() -> Pipeline:
    """Return a pipeline whose ridge penalty is selected by five-fold cross-validation."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")), remainder=categories
        ),
        LogisticRegressionCV(alphas=np.logspace(-2, 3, 11), scoring="neg_log_loss", max_iter=300),
    )


def evaluate_samples(title: str, seed: int) -> pd.DataFrame:
    """Return a row per sample size. Both models get the same rows and default parameters."""
    study, rows = prepare_study(title, seed), []
    non_test, test = study.non_test, subsample_evenly(study.test, MAX_TEST_ROWS).dataset
    order, X_test = np.random.default_rng(seed).permutation(len(non_test)), test.features.to_frame()
    for row_count in ROW_COUNTS:
        sample = non_test.take(order[:row_count])
        X, y = sample.features.to_frame(), sample.labels
        model = FairClassifier(max_parity_gap=1.0, keep=list(X), random_state=seed)
        fit = partial(model.set_range_check(False).fit, X, y, sensitive_features=sample.sensitive)
        with warnings.catch_warnings(action="ignore"):
            seconds = time_call(fit, repeats=1)
            our_auc, peer_auc = (
                roc_auc_score(test.labels, fitted.predict_proba(X_test)[:, 1])
                for fitted in (model, make_logistic_regression().fit(X, y))
            )
        rows.append({"rows": len(sample), "ours": our_auc, "peer": peer_auc, "seconds": seconds})
    return pd.DataFrame(rows)


def make_tables() -> dict[str, pd.DataFrame]:
    titles, rows = list(filter(is_available, TITLES)), []
    results = run_over_seeds(evaluate_samples, [(title,) for title in titles], CLASSIFIER_SEEDS)
    for title, runs in zip(titles, results, strict=True):
        for _, metrics in pd.concat(runs).groupby(level=0):
            differences, seconds = metrics["ours"] - metrics["peer"], metrics["seconds"].median()
            rows.append(
                {
                    "Table": title,
                    "Rows": f"{metrics['rows'].max():,}",
                    "Evenhand": metrics["ours"].mean(),
                    "Logistic regression": metrics["peer"].mean(),
                    "Difference ± SE": f"{differences.mean():+.4f} ± {differences.sem():.4f}",
                    "AUC met": format_boolean(differences.mean() >= -MAX_AUC_LOSS),
                    "Fit time": format_duration(seconds),
                    "Time met": format_boolean(seconds <= MAX_SECONDS),
                }
            )
    return {"small-auc": pd.DataFrame(rows)}
