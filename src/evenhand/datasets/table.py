"""A table in the user's own columns and units, stored as Parquet."""

from typing import Any

import pandas as pd
from kedro.io import AbstractDataset

from evenhand.core.io.writers import write_table
from evenhand.core.utils.paths import expand_local_path


class TableDataset(AbstractDataset[pd.DataFrame, pd.DataFrame]):
    """A Parquet file. Unlike `pandas.ParquetDataset`, it saves columns of text and numbers."""

    def __init__(self, *, filepath: str) -> None:
        self._filepath = expand_local_path(filepath)

    def load(self) -> pd.DataFrame:
        return pd.read_parquet(self._filepath)

    def save(self, data: pd.DataFrame) -> None:
        write_table(data, self._filepath)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}
