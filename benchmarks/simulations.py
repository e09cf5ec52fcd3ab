"""The true gap of the delivered model, in simulated populations."""

import pandas as pd

from benchmarks.population import Population
from benchmarks.speed.timing import format_boolean
from benchmarks.studies import CLASSIFIER_SEEDS, run_over_seeds
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.parameters.targets import Targets

POPULATIONS = {
    "Two groups": Population(),
    "Categories of 600 and 400 values": Population(category_counts=(600, 400)),
    "Four groups": Population(group_count=4),
}
# A population, the number of rows to train on, a metric and its limit.
CASES = [
    ("Two groups", 2000, "parity_gap", 0.05),
    ("Two groups", 20_000, "parity_gap", 0.03),
    ("Two groups", 9000, "opportunity_gap", 0.04),
    ("Two groups", 9000, "odds_gap", 0.05),
    ("Two groups", 9000, "score_gap", 0.05),
    ("Two groups", 9000, "impact_ratio", 0.9),
    ("Categories of 600 and 400 values", 9000, "parity_gap", 0.03),
    ("Categories of 600 and 400 values", 9000, "opportunity_gap", 0.04),
    ("Four groups", 20_000, "parity_gap", 0.05),
]


def evaluate_case(title: str, row_count: int, metric: str, limit: float, seed: int) -> pd.DataFrame:
    """Return the true metrics of the unconstrained model, then of the selected one."""
    population = POPULATIONS[title]
    study = population.sample_study(row_count, 0, seed)
    model = study.fit_classifier(Targets(**{METRICS[metric].parameter_name: limit}))
    models = [model.baseline, model.selected]
    return population.measure_true_gaps(study, models, METRICS[metric].uses_scores)


def make_tables() -> dict[str, pd.DataFrame]:
    rows, results = [], run_over_seeds(evaluate_case, CASES, CLASSIFIER_SEEDS)
    for (title, row_count, metric, limit), runs in zip(CASES, results, strict=True):
        baseline, selected = (pd.concat(runs).loc[[index]] for index in (0, 1))
        slacks = METRICS[metric].sign * (limit - selected[metric])
        rows.append(
            {
                "Population": title,
                "Rows": f"{row_count:,}",
                "Limit": f"{METRICS[metric].name} {limit}",
                "No limit": baseline[metric].mean(),
                "Mean true value": selected[metric].mean(),
                "Seeds within": f"{(slacks >= 0).sum()}/{len(runs)}",
                "Accuracy (%)": 100 * selected["accuracy"].mean(),
                "No limit (%)": 100 * baseline["accuracy"].mean(),
                "Met": format_boolean(slacks.mean() >= 0),
            }
        )
    return {"simulations": pd.DataFrame(rows)}
