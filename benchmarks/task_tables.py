"""The tables of the multiclass and regression benchmarks, split 70/30 by seed."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.local_tables import LOCAL_TABLES
from benchmarks.studies import LOCAL_TEST_FRACTION, SMOKE_ROW_COUNT, is_smoke_test
from evenhand import load_study

SALARY_EDGES = [25_000, 41_000, 56_000, 80_000]


class Rows(NamedTuple):
    features: pd.DataFrame  # Text columns are pandas categories.
    labels: np.ndarray  # class indices, or floats for regression
    groups: np.ndarray

    @property
    def is_regression(self) -> bool:
        return self.labels.dtype.kind == "f"


def split_rows(title: str, seed: int) -> tuple[Rows, Rows]:
    """Return the training and the test rows of the table `title`."""
    parts = train_test_split(*_read_rows(title), test_size=LOCAL_TEST_FRACTION, random_state=seed)
    train, test = Rows(*parts[::2]), Rows(*parts[1::2])
    if is_smoke_test():  # It uses no test row.
        return (Rows(*(part[:SMOKE_ROW_COUNT] for part in train)),) * 2
    return train, test


@cache
def _read_rows(title: str) -> Rows:
    if title == "Dropout":
        table = load_study("dropout")[0]
        labels, groups = pd.factorize(table.pop("Target"), sort=True)[0], table.pop("Gender")
    elif title == "Law school":
        table = load_study("law_school")[0]
        labels, groups = table.pop("ugpa").to_numpy(), table.pop("race")
    else:
        table = pd.read_csv(LOCAL_TABLES["ACS government"].locate_file())
        salaries, sex, race = (table.pop(name) for name in ("salary", "sex", "race"))
        groups = race if title.endswith("race") else sex
        is_log = "log salary" in title
        labels = np.log(salaries.to_numpy()) if is_log else np.searchsorted(SALARY_EDGES, salaries)
    categories = dict.fromkeys(table.select_dtypes(exclude="number"), "category")
    return Rows(table.astype(categories), labels, pd.factorize(groups, sort=True)[0])
