"""The benchmark's tables, split and encoded as `kedro run` does it."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import delayed

from benchmarks.local_tables import LOCAL_TABLES
from evenhand.core.data.dataset import Dataset
from evenhand.core.data.roles import Roles
from evenhand.core.metrics.fairness import measure_gaps
from evenhand.core.models.classifier import FairModel
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.run import RunParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.stages.dataset import prepare_dataset
from evenhand.core.stages.preprocessing import prepare_splits
from evenhand.core.studies.loading import load_study
from evenhand.core.studies.sources import DATA_VARIABLE
from evenhand.core.training.supervised import subsample_evenly
from evenhand.core.utils.cluster import execute_jobs
from evenhand.hooks.configuration import load_parameters

# Set by `--smoke`. It is an environment variable so that worker processes inherit it.
SMOKE_VARIABLE = "EVENHAND_BENCHMARK_SMOKE"
SMOKE_ROW_COUNT = 2000
SEEDS, CLASSIFIER_SEEDS = range(5), range(10)
RARER_RACES = ["Amer-Indian-Eskimo", "Asian-Pac-Islander", "Other"]
SEX_BY_RACE = {"sensitive": ["sex", "race"], "merge": {"race": {"other": RARER_RACES}}}
SEX_AND_RACE = SEX_BY_RACE | {"merge": {"race": {"other": [*RARER_RACES, "Black"]}}}
LOCAL_TEST_FRACTION = 0.3
# By title: the Kedro environment, and the parameter overrides.
STUDIES: dict[str, tuple[str, dict[str, Any]]] = {
    "Adult": ("adult", {}),
    "Adult, sex by race": ("adult", {"data": SEX_BY_RACE}),
    "Adult, sex and race": ("adult", {"data": SEX_AND_RACE}),
    "Dutch": ("dutch", {}),
    "Bank": ("bank", {}),
    "COMPAS": ("compas", {}),
    "Communities": ("communities", {}),
}


@dataclass(frozen=True)
class Study:
    parameters: RunParameters
    encoder: Encoder
    train: EncodedDataset
    validation: EncodedDataset
    test: EncodedDataset

    @property
    def non_test(self) -> Dataset:
        """The training and validation rows."""
        return Dataset.concat([self.train.dataset, self.validation.dataset])

    def fit_classifier(
        self, targets: Targets, decision: DecisionParameters | None = None, **overrides: Any
    ) -> FairModel:
        """Train without the test rows. `overrides` replace `disentanglement` parameters."""
        return fit_classifier(
            self.encoder,
            self.train,
            self.validation,
            targets,
            decision or DecisionParameters(),
            self.parameters.disentanglement.replace(**overrides),
            self.parameters.seed,
            self.parameters.device,
        )

    def measure_test_gaps(self, decisions: np.ndarray) -> pd.DataFrame:
        """Return one row of metrics per candidate; `decisions` has shape (candidates, rows)."""
        groups = self.test.dataset.groups
        labels = self.test.dataset.labels
        return pd.DataFrame(measure_gaps(decisions, labels, groups, groups.max() + 1))


def is_smoke_test() -> bool:
    return SMOKE_VARIABLE in os.environ


def is_available(title: str) -> bool:
    """Return whether the table can be read, and print a message if it is skipped."""
    if title in LOCAL_TABLES and LOCAL_TABLES[title].locate_file() is None:
        print(
            f"Skipped {title}: {DATA_VARIABLE} lacks {LOCAL_TABLES[title].path}.", file=sys.stderr
        )
        return False
    return True


def prepare_study(title: str, seed: int) -> Study:
    if local := LOCAL_TABLES.get(title):
        parameters = RunParameters(seed=seed, data=local.data, split={"test": LOCAL_TEST_FRACTION})
        return build_study(local.read(local.locate_file()), None, parameters)
    env, overrides = STUDIES[title]
    parameters = load_parameters(env, overrides | {"seed": seed})
    return build_study(*load_study(parameters.source.study, seed), parameters)


def build_study(
    table: pd.DataFrame, test_table: pd.DataFrame | None, parameters: RunParameters
) -> Study:
    """Split and encode the tables. A smoke test uses a few training rows, and no test row."""
    roles = Roles.from_table(table, test_table, parameters.data)
    dataset = prepare_dataset(roles, parameters.split, parameters.seed)
    encoder, train, validation, test = prepare_splits(dataset, parameters.encoding)
    if is_smoke_test():
        train, validation = (subsample_evenly(r, SMOKE_ROW_COUNT) for r in (train, validation))
        test = validation
    return Study(parameters, encoder, train, validation, test)


def run_over_seeds(
    evaluate: Callable[..., Any], cases: Iterable[tuple[Any, ...]], seeds: range = SEEDS
) -> list[list[Any]]:
    """Return `evaluate(*case, seed)` by case and seed, computed locally or on the cluster."""
    seeds = seeds[:1] if is_smoke_test() else seeds
    jobs = [delayed(evaluate)(*case, seed) for case in cases for seed in seeds]
    results = [result for _, result in sorted(execute_jobs(jobs))]
    return [results[start : start + len(seeds)] for start in range(0, len(results), len(seeds))]
