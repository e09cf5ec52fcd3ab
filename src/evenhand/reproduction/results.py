"""Queries on the jobs' records, and their means over seeds."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.reproduction import paper_values
from evenhand.reproduction.configurations import RECIPES
from evenhand.reproduction.sweeps import LossSetting

STUDY_NAMES = {
    "adult": "Adult",
    "compas": "COMPAS",
    "bank": "Bank",
    "communities": "Communities (race)",
    "communities_income": "Communities (income)",
    "dutch": "Dutch",
}
METHOD_NAMES = {
    "original": "Original rows",
    "baseline": "L1 + L2 baseline",
    "feature_specific": "Feature-specific",
}
# A model that gives the same decision to more than this fraction of rows has collapsed.
COLLAPSE_THRESHOLD = 0.99


class Mean(NamedTuple):
    """A mean over seeds and its standard error."""

    value: float
    error: float

    @classmethod
    def from_values(cls, values: pd.Series) -> "Mean":
        numbers = values.astype(float)
        return cls(numbers.mean(), numbers.sem())

    def __format__(self, format_spec: str) -> str:
        """Apply `format_spec` to both numbers; "%" means percentages with one decimal."""
        if np.isnan(self.value):
            return "–"
        scale, format_spec = (100, ".1f") if format_spec == "%" else (1, format_spec)
        error = "" if np.isnan(self.error) else f" ± {scale * self.error:{format_spec}}"
        return f"{scale * self.value:z{format_spec}}{error}"


class Results:
    """A view of results.json, which `plan.reproduce` returns."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.parameters, self.seed = data["parameters"], data["seed"]
        self.recipes, self.cpu_seconds = data["recipes"], data["cpu_seconds"]
        self.gpus, self.stale_experiments = data.get("gpus", {}), data.get("older_code", [])
        self.training_rows = data["training_rows"]
        self._records = data["records"]

    def select_records(self, kind: str, **filters: Any) -> pd.DataFrame:
        """Return the records of `kind` that equal `filters`; an empty frame has no columns."""
        filters["kind"] = kind
        return pd.DataFrame(
            [
                record
                for record in self._records
                if all(record.get(key) == value for key, value in filters.items())
            ]
        )

    def select_sweep(self, recipe: str, setting: LossSetting, **filters: Any) -> pd.DataFrame:
        """Return one record per seed for `setting`; `filters` default to Table 1's values."""
        defaults = {
            "study": "synthetic",
            "neighbours": paper_values.NEIGHBOURS,
            "bias": paper_values.BIAS,
        }
        return self.select_records(
            "sweep", recipe=recipe, **defaults | filters, **setting._asdict()
        )

    def select_reconstruction(self, study: str, method: str) -> pd.DataFrame:
        """Return one record per seed for `method`, at the β4 of the study's parameters."""
        return self.select_records("rebuilt", study=study, method=method, main=True)

    def compute_mean(self, metric: str, kind: str, **filters: Any) -> Mean:
        return _compute_column_mean(self.select_records(kind, **filters), metric)

    def compute_sweep_mean(
        self, metric: str, recipe: str, setting: LossSetting, **filters: Any
    ) -> Mean:
        return _compute_column_mean(self.select_sweep(recipe, setting, **filters), metric)

    def compute_sweep_means(
        self, metric: str, recipe: str, settings: Iterable[LossSetting], **filters: Any
    ) -> list[Mean]:
        return [self.compute_sweep_mean(metric, recipe, setting, **filters) for setting in settings]

    def list_recipes(self, *experiments: str) -> list[str]:
        """Return the recipes with results for any of `experiments`."""
        return [
            recipe
            for recipe in RECIPES
            if any(self.has_experiment(f"{recipe}/{name}") for name in experiments)
        ]

    def has_experiment(self, experiment: str) -> bool:
        return self.cpu_seconds.get(experiment) is not None

    @property
    def reconstructed_studies(self) -> list[str]:
        studies = paper_values.TABLE_3
        return [study for study in studies if self.has_experiment(f"default/rebuild_{study}")]


def count_collapsed(records: pd.DataFrame) -> int:
    """Return the number of models in `records` whose decisions are nearly constant."""
    if not len(records):
        return 0
    rates = records["selection_rate"]
    return int((~rates.between(1 - COLLAPSE_THRESHOLD, COLLAPSE_THRESHOLD)).sum())


def _compute_column_mean(records: pd.DataFrame, column: str) -> Mean:
    return Mean.from_values(records[column]) if len(records) else Mean(np.nan, np.nan)
