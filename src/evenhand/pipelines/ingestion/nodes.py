from __future__ import annotations

from typing import TYPE_CHECKING

from evenhand.core.exceptions import InputError
from evenhand.core.stages import dataset as stages

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.core.data.roles import Roles
    from evenhand.core.io.chunks import ChunkedTable
    from evenhand.core.parameters.data import DataParameters, SplitParameters


def read_roles(
    table: pd.DataFrame | ChunkedTable,
    test_table: pd.DataFrame | None,
    data: DataParameters,
    split: SplitParameters,
    sample_rows: int | None,
    seed: int,
    scheduler: str | None,
) -> Roles:
    """Read the labels, groups and people of the raw tables, or of a large table's sample."""
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        if sample_rows and len(table) > sample_rows:
            raise InputError(
                f"sample_rows is {sample_rows:,}, but only a Parquet or delimited source.table can "
                "be sampled. Convert the table, or remove sample_rows."
            )
        return stages.read_roles(table, test_table, data)
    from evenhand.core.streaming.sampling import read_sampled_roles
    from evenhand.core.utils.cluster import use_cluster

    with use_cluster(scheduler):
        return read_sampled_roles(table, test_table, data, split.test, seed, sample_rows)
