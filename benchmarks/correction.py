"""Correcting an existing model, against OxonFair, and the search for alternatives to one."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks import peers
from benchmarks.cache import call_cached
from benchmarks.peer_frontiers import OXONFAIR_FRACTIONS, compute_pair_limits
from benchmarks.speed.timing import format_boolean
from benchmarks.studies import (
    SEEDS,
    Study,
    is_available,
    is_smoke_test,
    prepare_study,
    run_over_seeds,
)
from evenhand import EvenhandWarning, FairPostProcessor
from evenhand.core.data.dataset import Dataset
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.stages.alternatives import evaluate_alternatives, fit_alternatives

PARITY_LIMIT, MIN_ACCURACY = 0.02, 85.0
SEARCH_SEEDS, SELECTION_RATE = range(3), 0.8
MIN_IMPACT_RATIO, MIN_AUC, MAX_SEARCH_SECONDS = 0.8, 0.8, 60
# These are named before the test rows are seen, so that none is picked for its test figures.
REPORTED_ALTERNATIVES = ("existing", "corrected", "retrained", "unconstrained", "without-proxy-1")


def split_features(study: Study) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features of the non-test rows and of the test rows, with the same categories."""
    table = Dataset.concat([study.non_test, study.test.dataset]).features.to_frame()
    return table[: len(study.non_test)], table[len(study.non_test) :]


def correct_boosted_trees(seed: int) -> pd.DataFrame:
    """Return each method's test metrics. Both correct the same trees, on their training rows."""
    study = prepare_study("Adult", seed)
    (features, test), rows = split_features(study), study.non_test
    trees = make_pipeline(
        FunctionTransformer(peers.to_matrix),
        peers.make_boosted_trees(seed, peers.get_categorical_mask(features)),
    ).fit(features, rows.labels)
    model = FairPostProcessor(trees, max_parity_gap=PARITY_LIMIT, test_size=0, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=EvenhandWarning):
        model.fit(features, rows.labels, sensitive_features=rows.sensitive)
        decisions = np.array([trees.predict(test), model.predict(test)], bool)
    limit = compute_pair_limits(rows, trees.predict(features), "parity_gap", PARITY_LIMIT)[0, 1]
    limits = np.array([limit, *(PARITY_LIMIT * OXONFAIR_FRACTIONS)])
    task = (features, rows.labels, rows.groups, "parity_gap", limits, test, seed)
    oxonfair = study.measure_test_gaps(call_cached(peers.predict_oxonfair_frontier, *task))
    results = pd.concat([study.measure_test_gaps(decisions), oxonfair[:1]])
    results.index = ["Boosted trees", "Evenhand", "OxonFair"]
    frontier, gap = oxonfair.sort_values("parity_gap"), results.loc["Evenhand", "parity_gap"]
    results.loc["OxonFair at Evenhand's gap", ["accuracy", "parity_gap"]] = (
        np.interp(gap, frontier["parity_gap"], frontier["accuracy"]),
        gap,
    )
    return results


def make_correction_table() -> dict[str, pd.DataFrame]:
    (runs,) = run_over_seeds(correct_boosted_trees, [()], SEEDS)
    by_method = pd.concat(runs).groupby(level=0, sort=False)
    gaps = by_method["parity_gap"]
    table = pd.DataFrame(
        {
            "Accuracy (%)": 100 * by_method["accuracy"].mean(),
            "Parity gap": gaps.mean(),
            "Seeds within 0.02": gaps.agg(lambda g: f"{(g <= PARITY_LIMIT).sum()}/{len(g)}"),
        }
    )
    accuracy, gap, _ = table.loc["Evenhand"]
    minimum = max(MIN_ACCURACY, table["Accuracy (%)"].iloc[-1])
    table.loc["Evenhand", "Met"] = format_boolean(accuracy >= minimum and gap <= PARITY_LIMIT)
    return {"correction": table.reset_index(names="Method")}


def add_lightgbm_scores(study: Study) -> Study:
    """Return `study` with out-of-fold scores, and for the test rows those of one whole fit."""
    from lightgbm import LGBMClassifier

    (features, test), labels = split_features(study), study.non_test.labels
    trees = LGBMClassifier(random_state=study.parameters.seed, n_jobs=1, verbose=-1)
    scores = np.r_[
        cross_val_predict(trees, features, labels, method="predict_proba")[:, 1],
        trees.fit(features, labels).predict_proba(test)[:, 1],
    ]
    splits = (study.train, study.validation, study.test)
    train, validation, test_rows = (
        EncodedDataset(replace(rows.dataset, scores=part), rows.encoded)
        for rows, part in zip(
            splits, np.split(scores, [len(study.train), len(labels)]), strict=True
        )
    )
    return replace(study, train=train, validation=validation, test=test_rows)


def search_hmda(seed: int) -> pd.DataFrame:
    """Return each alternative's test metrics, and the time of the correction and the search."""
    study = add_lightgbm_scores(prepare_study("HMDA", seed))
    targets = Targets(min_impact_ratio=MIN_IMPACT_RATIO, reference_groups={"race": "White"})
    decision, run = DecisionParameters(selection_rate=SELECTION_RATE), study.parameters
    start = time.perf_counter()
    search = fit_alternatives(
        study.fit_classifier(targets, decision),
        *(study.train, study.validation, targets, decision),
        *(run.alternatives, run.disentanglement, seed, run.device),
    )
    metrics, _ = evaluate_alternatives(
        search, study.train, study.test, targets, run.alternatives, run.evaluation, seed
    )
    seconds, models = time.perf_counter() - start, metrics["alternatives"]["models"]
    rows = {
        model["name"]: {
            "Selected (%)": 100 * model["selection_rate"]["value"],
            "AUC": model["auc"]["value"],
            "Bad rate (%)": 100 * model["bad_rate"]["value"] if model["bad_rate"] else np.nan,
            "Impact ratio": model["impact_ratio"]["value"],
            "seconds": seconds,
        }
        for model in models
    }
    return pd.DataFrame(rows).T


def make_alternatives_table() -> dict[str, pd.DataFrame]:
    if not is_available("HMDA"):
        return {}
    # One seed at a time, so that the search has every core.
    runs = [search_hmda(seed) for seed in SEARCH_SEEDS[: 1 if is_smoke_test() else None]]
    results = pd.concat(runs)
    seconds = results.pop("seconds").max()
    means = results.groupby(level=0).mean().reindex(REPORTED_ALTERNATIVES).dropna(how="all")
    is_met = (means["AUC"] >= MIN_AUC) & (means["Impact ratio"] >= MIN_IMPACT_RATIO)
    table = means.assign(Met=is_met.map(format_boolean)).reset_index(names="Model")
    table.loc[len(table), ["Model", "Met"]] = (
        f"Whole search, {max(map(len, runs)) - 1} alternatives: at most {seconds:.0f} s",
        format_boolean(seconds <= MAX_SEARCH_SECONDS),
    )
    return {"alternatives": table}
