"""How often `confidence` ends in `met` or in a certificate, and how often wrongly."""

import numpy as np
import pandas as pd

from benchmarks.population import FRESH_ROWS_PER_GROUP, Population
from benchmarks.speed.timing import format_boolean
from benchmarks.studies import run_over_seeds
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.parameters.targets import Targets
from evenhand.core.stages.evaluation import evaluate_classifier

POPULATION, SEEDS = Population(), range(100)
CONFIDENCE, STANDARD_ERROR_COUNT, TEST_FRACTION = 0.95, 4, 0.2
MIN_MET, MAX_WRONGLY_MET = 0.9, 0.05
CASES = [("parity_gap", 10_000), ("opportunity_gap", 10_000)]


def compute_limit(metric: str, row_count: int) -> float:
    """Return `STANDARD_ERROR_COUNT` standard errors of the gap on a table's test rows.

    Both groups are given the overall rate of the best unconstrained decisions.
    """
    table = POPULATION.sample_table(FRESH_ROWS_PER_GROUP, seed=0)
    rated = table if metric == "parity_gap" else table[table["outcome"] == 1]
    sizes = rated["group"].value_counts() / len(table) * row_count * TEST_FRACTION
    rate = (rated["probability"] > 0.5).mean()
    return round(STANDARD_ERROR_COUNT * float(np.sqrt(rate * (1 - rate) * (1 / sizes).sum())), 3)


def evaluate_run(metric: str, row_count: int, limit: float, seed: int) -> dict[str, float]:
    study = POPULATION.sample_study(row_count, TEST_FRACTION, seed)
    targets = Targets(**{METRICS[metric].parameter_name: limit}, confidence=CONFIDENCE)
    model, parameters = study.fit_classifier(targets), study.parameters.evaluation
    metrics = evaluate_classifier(
        model, study.train, study.test, targets, parameters, seed, always_explain=False
    )
    true_gap = POPULATION.measure_true_gaps(study, [model.selected])[metric].item()
    return {"met": metrics["verdict"] == "met", "certified": model.is_certified, "gap": true_gap}


def make_tables() -> dict[str, pd.DataFrame]:
    cases, rows = [(*case, compute_limit(*case)) for case in CASES], []
    for (metric, row_count, limit), runs in zip(
        cases, run_over_seeds(evaluate_run, cases, SEEDS), strict=True
    ):
        met, certified, gaps = (column for _, column in pd.DataFrame(runs).items())
        wrongly_met = (met & (gaps > limit)).mean()
        rows.append(
            {
                "Limit": f"{METRICS[metric].name} {limit}",
                "Rows": f"{row_count:,}",
                "Mean true gap": gaps.mean(),
                "`met`": f"{met.mean():.0%}",
                "Wrongly `met`": f"{wrongly_met:.0%}",
                "Certified": f"{certified.mean():.0%}",
                "Wrongly certified": f"{(certified & (gaps > limit)).mean():.0%}",
                "Met": format_boolean(met.mean() >= MIN_MET and wrongly_met <= MAX_WRONGLY_MET),
            }
        )
    return {"confidence": pd.DataFrame(rows)}
