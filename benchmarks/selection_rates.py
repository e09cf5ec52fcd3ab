"""Impact ratios at a fixed selection rate, for each sensitive column separately."""

from typing import NamedTuple

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.speed.timing import format_boolean
from benchmarks.studies import CLASSIFIER_SEEDS, is_available, prepare_study, run_over_seeds
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.targets import Targets

MIN_IMPACT_RATIO = 0.8


class Case(NamedTuple):
    selection_rate: float
    reference_groups: dict[str, str]
    metric: str
    minimum: float  # of `metric`


CASES = {
    "Adult, sex and race": Case(0.3, {}, "Accuracy (%)", 81.5),
    "HMDA": Case(0.8, {"race": "White"}, "AUC", 0.805),
}


def evaluate_case(title: str, seed: int) -> pd.DataFrame:
    """Return the test metrics of the unconstrained and the selected model, a row for each."""
    study, case = prepare_study(title, seed), CASES[title]
    targets = Targets(
        min_impact_ratio=MIN_IMPACT_RATIO,
        grouping="separate",
        reference_groups=case.reference_groups,
    )
    model = study.fit_classifier(targets, DecisionParameters(selection_rate=case.selection_rate))
    test, rows = study.test.dataset, {}
    for name, candidate in {"No limit": model.baseline, "Selected": model.selected}.items():
        decisions, logits = candidate.predict(study.test.encoded)
        rows[name] = {
            "Selected (%)": 100 * decisions.mean(),
            "Accuracy (%)": 100 * (decisions == test.labels).mean(),
            "AUC": roc_auc_score(test.labels, logits),
        }
        for column, groups in test.sensitive.items():
            rates = pd.Series(decisions).groupby(groups).mean()
            reference = case.reference_groups.get(column, rates.idxmax())
            rows[name][column] = rates.min() / rates[reference]
    return pd.DataFrame(rows).T


def make_tables() -> dict[str, pd.DataFrame]:
    titles, rows = list(filter(is_available, CASES)), []
    results = run_over_seeds(evaluate_case, [(title,) for title in titles], CLASSIFIER_SEEDS)
    for title, runs in zip(titles, results, strict=True):
        case = CASES[title]
        for name, metrics in pd.concat(runs).groupby(level=0, sort=False):
            means, ratios = metrics.loc[:, :"AUC"].mean(), metrics.loc[:, "AUC":].iloc[:, 1:]
            row = {"Table": title, "Model": name, **means}
            row["Impact ratio (seeds within 0.8)"] = ", ".join(
                f"{column} {values.mean():.3f} ({(values >= MIN_IMPACT_RATIO).sum()}/{len(runs)})"
                for column, values in ratios.items()
            )
            if name == "Selected":
                is_fair = ratios.mean().min() >= MIN_IMPACT_RATIO
                row["Target"] = f"{case.metric} {case.minimum}"
                row["Met"] = format_boolean(is_fair and means[case.metric] >= case.minimum)
            rows.append(row)
    return {"selection-rates": pd.DataFrame(rows)}
