"""Accuracy under a fairness constraint, compared with the peers on the same splits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from benchmarks.peer_frontiers import CASES, predict_peers
from benchmarks.speed.timing import format_boolean
from benchmarks.studies import CLASSIFIER_SEEDS, prepare_study, run_over_seeds
from evenhand.core.parameters.targets import Targets

# The accuracy (%) to deliver, by table, metric and limit, in the order of the tables' rows.
MIN_ACCURACIES = {
    ("Adult", "parity_gap", 0.02): 85.02,
    ("Adult", "parity_gap", 0.05): 85.68,
    ("Dutch", "parity_gap", 0.02): 76.64,
    ("Dutch", "parity_gap", 0.05): 77.83,
    ("Dutch", "opportunity_gap", 0.02): 81.96,
    ("Bank", "parity_gap", 0.05): 91.23,
    ("COMPAS", "parity_gap", 0.05): 58.12,
    ("Adult, sex by race", "parity_gap", 0.08): 85.66,
}
# The candidates' strengths differ by seed, so each seed's frontier is interpolated at these.
STRENGTHS = np.linspace(0, 2, 41)


def evaluate_case(
    title: str, metric: str, limits: Sequence[float], seed: int
) -> list[dict[str, pd.DataFrame]]:
    """Return, for each limit, each method's test metrics: a row per setting, delivered first."""
    study, results = prepare_study(title, seed), []
    for limit, decisions in zip(limits, predict_peers(study, metric, limits), strict=True):
        model = study.fit_classifier(Targets(**{f"max_{metric}": limit}))
        candidates = study.measure_test_gaps(model.predict_candidate_decisions(study.test.encoded))
        candidates["collapsed"] = model.frontier["collapsed"].astype(float)
        strengths = model.frontier["strength"]
        path = candidates.apply(lambda column, s=strengths: np.interp(STRENGTHS, s, column))
        result = {
            "Evenhand": pd.concat([candidates[model.frontier["chosen"]], path], ignore_index=True),
            "Evenhand, no limit": candidates[:1],
        }
        for peer, peer_decisions in decisions.items():
            result[peer] = study.measure_test_gaps(peer_decisions).assign(collapsed=0.0)
        results.append(result)
    return results


def format_best_accuracy(runs: pd.DataFrame, metric: str, limit: float) -> str:
    """Format the best accuracy among the settings whose mean test gap is within `limit`."""
    means = runs.groupby(level=0).mean()
    within = means[(means[metric] <= limit) & (means["collapsed"] == 0)]
    return f"{100 * within['accuracy'].max():.2f}" if len(within) else "none"


def format_delivered(runs: pd.DataFrame, metric: str, limit: float) -> str:
    accuracy, gap = runs[["accuracy", metric]].mean()
    return f"{100 * accuracy:.2f} at {gap:.3f} ({(runs[metric] <= limit).sum()}/{len(runs)})"


def make_tables() -> dict[str, pd.DataFrame]:
    results = {
        (title, metric, limit): {
            name: pd.concat([run[index][name] for run in runs]) for name in runs[0][index]
        }
        for (title, metric, limits), runs in zip(
            CASES, run_over_seeds(evaluate_case, CASES, CLASSIFIER_SEEDS), strict=True
        )
        for index, limit in enumerate(limits)
    }
    frontier_rows, delivered_rows, is_within = [], [], []
    for (title, metric, limit), min_accuracy in MIN_ACCURACIES.items():
        runs = results[title, metric, limit]
        unconstrained = {
            "Evenhand, no limit": runs.pop("Evenhand, no limit"),
            "Trees, no limit": runs.pop("Boosted trees"),
        }
        row = {"Table and limit": f"{title}, {metric.removesuffix('_gap')} {limit}"}
        frontier_rows.append(
            row
            | {n: format_best_accuracy(runs[n], metric, limit) for n in runs if n != "Fairlearn"}
            | {n: format_best_accuracy(frame, metric, 1.0) for n, frame in unconstrained.items()}
        )
        delivered = {name: frame.loc[[0]] for name, frame in runs.items()}
        is_within.append({name: frame[metric].mean() <= limit for name, frame in delivered.items()})
        is_accurate = 100 * delivered["Evenhand"]["accuracy"].mean() >= min_accuracy
        delivered_rows.append(
            row
            | {name: format_delivered(frame, metric, limit) for name, frame in delivered.items()}
            | {"Target (%)": min_accuracy}
            | {"Met": format_boolean(is_accurate and is_within[-1]["Evenhand"])}
        )
    outcomes = pd.DataFrame(is_within, dtype=float)
    totals = {name: f"{flags.sum():.0f} of {flags.count()}" for name, flags in outcomes.items()}
    delivered_rows.append({"Table and limit": "Mean gap within the limit"} | totals)
    return {"frontier": pd.DataFrame(frontier_rows), "delivered": pd.DataFrame(delivered_rows)}
