"""Digests of the input tables, whichever dataset type the catalog gives them."""

import logging
from typing import TYPE_CHECKING

from kedro.io import DataCatalog, DatasetError, MemoryDataset

from evenhand.core.exceptions import InputError
from evenhand.core.utils.digests import hash_frame
from evenhand.datasets.source import SourceDataset

if TYPE_CHECKING:
    import pandas as pd

SOURCE_NAMES = ("table", "test_table")


def snapshot_source(catalog: DataCatalog, name: str) -> dict[str, str]:
    """Return the digests of the input table `name`, keyed by file name or else by `name`.

    A dataset of any type but `SourceDataset` is loaded once, and replaced in `catalog` by the
    loaded frame. All nodes then read the hashed rows, even if a database changes during the run.
    """
    if isinstance(dataset := catalog[name], SourceDataset):
        return dataset.compute_digests()
    frame = _load_frame(catalog, name)
    # Kedro logs a warning whenever an entry is replaced.
    logger = logging.getLogger("kedro.io.data_catalog")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        catalog[name] = MemoryDataset(frame, copy_mode="assign")
    finally:
        logger.setLevel(previous_level)
    return {name: hash_frame(frame)}


def _load_frame(catalog: DataCatalog, name: str) -> "pd.DataFrame":
    import pandas as pd

    try:
        data = catalog.load(name)
    except DatasetError as error:
        raise InputError(f"Cannot load the catalog entry {error}") from None
    if not isinstance(data, pd.DataFrame) and hasattr(data, "to_pandas"):  # Arrow, Polars, Ibis
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame):
        raise InputError(
            f"The catalog entry {name} loads a {type(data).__name__}, but must load one pandas "
            "DataFrame, or a table with a `to_pandas` method."
        )
    return data.reset_index(drop=True)
