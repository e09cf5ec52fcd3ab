"""Build the dataset: read each column's role, assign the splits, then infer the features."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from evenhand.core.data.dataset import Dataset
    from evenhand.core.data.roles import Roles
    from evenhand.core.parameters.data import DataParameters, SplitParameters


def read_roles(table: pd.DataFrame, test_table: pd.DataFrame | None, data: DataParameters) -> Roles:
    """Read the labels, groups and people of the raw tables."""
    from evenhand.core.data.roles import Roles

    return Roles.from_table(table, test_table, data)


def assign_splits(roles: Roles, split: SplitParameters, seed: int) -> np.ndarray:
    """Assign each row to train, validation or test, stratified by group and label."""
    from evenhand.core.data import splitting

    return splitting.assign_splits(roles, split, seed)


def build_dataset(roles: Roles, splits: np.ndarray, seed: int) -> Dataset:
    """Infer the schema without the test rows, and parse the features of all rows with it."""
    from evenhand.core.data import assembly

    return assembly.build_dataset(roles, splits, seed)


def prepare_dataset(roles: Roles, split: SplitParameters, seed: int) -> Dataset:
    """Run `assign_splits` and `build_dataset`."""
    return build_dataset(roles, assign_splits(roles, split, seed), seed)
