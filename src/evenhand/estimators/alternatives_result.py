"""The result of `FairPostProcessor.search_alternatives`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evenhand.core.evaluation.alternative_results import AlternativesMetrics
from evenhand.core.reporting.alternatives import describe_alternative, format_search_summary

MEASURES = ("auc", "bad_rate", "impact_ratio")


@dataclass(frozen=True, repr=False)
class AlternativesResult:
    """An existing model beside its alternatives. Printing it gives the finding.

    Attributes
    ----------
    metrics : dict
        The keys `alternatives` and `score_check`, as in a run's metrics.json.
    models : dict
        By name, each alternative as a fitted estimator, which `save` writes.

    Examples
    --------
    >>> import evenhand
    >>> from sklearn.naive_bayes import GaussianNB
    >>> table = evenhand.load_study("adult")[0].head(2000)
    >>> X, y = table[["age", "education-num", "hours-per-week"]], table["income"] == ">50K"
    >>> existing = GaussianNB().fit(X, y)
    >>> model = evenhand.FairPostProcessor(existing, disentanglement={"max_steps": 20})
    >>> search = model.search_alternatives(X, y, sensitive_features=table["sex"])
    >>> search.models["unconstrained"].save("saved-model")
    """

    metrics: AlternativesMetrics
    models: dict[str, Any]

    @property
    def found(self) -> list[str]:
        """The names of the alternatives that lower the disparity at no measurable cost."""
        return self.metrics["alternatives"]["found"]

    @property
    def table(self) -> pd.DataFrame:
        """A row per model: its test figures, and each difference with its paired 95% interval."""
        models = self.metrics["alternatives"]["models"]
        rows = {
            model["name"]: {"description": describe_alternative(model)} | _list_figures(model)
            for model in models
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def __repr__(self) -> str:
        return format_search_summary(self.metrics)[0]


def _list_figures(model: Mapping[str, Any]) -> dict[str, Any]:
    undefined = dict.fromkeys(["value", "low", "high"], np.nan)
    figures = {key: (model[key] or undefined)["value"] for key in ("selection_rate", *MEASURES)}
    difference = model["difference"] or {}
    for key in MEASURES:
        for bound, value in (difference.get(key) or undefined).items():
            figures[f"{key}_difference_{bound}".removesuffix("_value")] = value
    return figures | {
        "lowers_disparity": difference.get("lowers_disparity", False),
        "cost": difference.get("cost"),
        "verdict": model["verdict"],
    }
