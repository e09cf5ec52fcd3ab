"""Public tables that are not studies. They are read from `EVENHAND_DATA`, never downloaded."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from evenhand.core.studies.sources import DATA_VARIABLE


class LocalTable(NamedTuple):
    """A file's `path` under `EVENHAND_DATA`, its reader, and its `data` parameters."""

    path: str
    read: Callable[[Path], pd.DataFrame]
    data: dict[str, Any]

    def locate_file(self) -> Path | None:
        """Return the plain or gzipped file, or None if there is neither."""
        if not (directory := os.environ.get(DATA_VARIABLE)):
            return None
        paths = (Path(directory, self.path + suffix) for suffix in ("", ".gz"))
        return next(filter(Path.is_file, paths), None)


def _read_hmda(path: Path) -> pd.DataFrame:
    """Return every applicant. One who is neither Black nor White has an unknown group."""
    table = pd.read_csv(path)
    race = pd.Series(index=table.index, dtype="str")
    race[table["white"] == 1] = "White"
    race[table["black"] == 1] = "Black"
    return table.loc[:, "term_360":].assign(race=race)


def _read_dropout(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep=";").rename(columns=str.strip)


def _read_acs_sample(path: Path) -> pd.DataFrame:
    """Return a fixed sample of 40,000 rows, with whether the salary exceeds 56,000 as the label."""
    table = pd.read_csv(path).sample(40_000, random_state=0, ignore_index=True)
    return table.assign(salary=(table["salary"] > 56_000).astype(int))


LOCAL_TABLES = {
    # US Census Bureau, ACS 2018: GitHub dplecko/fairadapt, commit 2171b98, converted to CSV.
    "ACS government": LocalTable(
        "acs_government/gov_census.csv",
        _read_acs_sample,
        {"label": "salary", "favourable": 1, "sensitive": "sex"},
    ),
    # Prepared by Patrick Hall, CC BY 4.0: GitHub jphall663/GWU_rml, commit 040d569.
    "HMDA": LocalTable(
        "hmda/hmda_train_preprocessed.csv",
        _read_hmda,
        {"label": "high_priced", "favourable": 0, "sensitive": "race"},
    ),
    # Realinho et al., UCI data set 697, CC BY 4.0.
    "Dropout": LocalTable(
        "dropout/data.csv",
        _read_dropout,
        {"label": "Target", "favourable": ["Enrolled", "Graduate"], "sensitive": "Gender"},
    ),
}
