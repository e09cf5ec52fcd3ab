"""`Dataset`: the parsed features of a table, with each row's label, group, person and split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from evenhand.core.columns.arrays import Categories, Features, RowSelector
from evenhand.core.data.sample import TableSample
from evenhand.core.data.schema import Schema
from evenhand.core.parameters.data import TaskName
from evenhand.core.tasks import Task, make_task
from evenhand.core.utils.bundle import Bundle

# The two largest groups are constrained from this many people, so that small tables work.
_MIN_LARGEST_GROUP_SIZE = 10

# The stored key of each per-row array of `Dataset`. An array that is listed here is selected,
# concatenated and stored with the others.
_ROW_ARRAY_KEYS = {
    "labels": "labels",
    "groups": "groups",
    "splits": "parts",
    "entities": "entities",
    "weights": "weights",
    "scores": "scores",
}


class Split(IntEnum):
    """The values of `Dataset.splits`."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class Group(BaseModel):
    """A group: `key` has a value per sensitive column; `count` is its people in all splits."""

    model_config = ConfigDict(frozen=True)

    key: tuple[str, ...]
    count: int
    constrained: bool

    @property
    def name(self) -> str:
        return ", ".join(self.key)


class RoleMetadata(BaseModel):
    """The metadata that is known before the split. Field names are keys of `metrics.json`."""

    model_config = ConfigDict(frozen=True)

    task: TaskName = "binary"
    label: str | None = None
    favourable: list[str] = []
    unfavourable: dict[str, int] = {}
    # The label's value for each class index; for the binary task unfavourable, then favourable.
    classes: list[bool | int | float | str] | None = None
    score_columns: list[str] = []  # the columns of `Dataset.scores`, if they came from a table
    sensitive: list[str]
    include_sensitive: bool = False
    cut: dict[str, list[float]] = {}
    merge: dict[str, dict[str, list[str]]] = {}
    min_group_rows: int
    rows_read: int  # without the rows of weight zero
    has_test_table: bool = False
    sample: TableSample | None = Field(None, exclude_if=lambda sample: sample is None)

    def make_task(self) -> Task:
        """Return the unfitted task of the label."""
        return make_task(self.task, len(self.classes or ()))

    @property
    def min_largest_group_size(self) -> int:
        """The number of people that each of the two largest groups needs outside the test split."""
        return min(_MIN_LARGEST_GROUP_SIZE, self.min_group_rows)


class DatasetMetadata(RoleMetadata):
    """The schema, groups and row counts of a dataset. It contains no person's row."""

    schema_: Schema
    groups: list[Group]
    rows_unlabelled: int = 0
    rows_unknown_group: int = 0
    id_column: str | None = None
    people: int | None = None  # None if every row is a different person


@dataclass(frozen=True, eq=False)
class Dataset:
    """Parsed features, and arrays of shape (rows,) that are aligned with them.

    Attributes:
        features: The columns of `metadata.schema_`.
        sensitive: One categorical column per sensitive attribute, NaN where unknown.
        labels: 1 where favourable and 0 otherwise, an index into `metadata.classes` (both int8),
            or a float, by `metadata.task`. None if there is no label.
        groups: An index into `metadata.groups`, or -1 where the group is unknown.
        splits: A `Split` value per row.
        metadata: A description of the entire dataset, which every subset shares.
        entities: A code per person, or None if every row is a different person.
        weights: A positive sample weight per row, or None if all rows count alike.
        scores: An existing model's output, which is to be corrected, or None: the probability
            of the favourable outcome, (rows, classes) probabilities, or the predicted number.
    """

    features: Features
    sensitive: pd.DataFrame
    labels: np.ndarray | None
    groups: np.ndarray
    splits: np.ndarray
    metadata: DatasetMetadata
    entities: np.ndarray | None = None
    weights: np.ndarray | None = None
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def constrained_groups(self) -> np.ndarray:
        """Codes 0..G-1 over the groups large enough to constrain, and -1 for other rows."""
        constrained = np.array([group.constrained for group in self.metadata.groups] + [False])
        return np.where(constrained, constrained.cumsum(dtype=np.int64) - 1, -1)[self.groups]

    @property
    def strata(self) -> np.ndarray | None:
        """The label as small integers, by which splits and folds are balanced."""
        return None if self.labels is None else self.metadata.make_task().stratify(self.labels)

    def take(self, rows: RowSelector) -> Self:
        """Return the selected rows."""
        return replace(
            self,
            features=self.features.take(rows),
            sensitive=self.sensitive.iloc[rows].reset_index(drop=True),
            **{name: array[rows] for name, array in self._get_row_arrays().items()},
        )

    def select_splits(self, *splits: Split) -> Self:
        """Return the rows that are in any of `splits`."""
        return self.take(np.flatnonzero(np.isin(self.splits, splits)))

    @classmethod
    def concat(cls, subsets: Sequence[Self]) -> Self:
        """Concatenate subsets of one dataset."""
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(subset, name) for subset in subsets])
            for name in subsets[0]._get_row_arrays()
        }
        return replace(
            subsets[0],
            features=Features.concat([subset.features for subset in subsets]),
            sensitive=pd.concat([subset.sensitive for subset in subsets], ignore_index=True),
            **arrays,
        )

    def to_bundle(self) -> Bundle:
        sensitive = Features(
            {name: Categories.from_pandas(column) for name, column in self.sensitive.items()}
        )
        arrays = {
            _ROW_ARRAY_KEYS[name]: np.ascontiguousarray(array)
            for name, array in self._get_row_arrays().items()
        }
        return Bundle.nest(
            {
                "features": self.features.to_bundle(),
                "sensitive": sensitive.to_bundle(),
                "rows": Bundle(arrays=arrays),
            },
            description=self.metadata.model_dump(mode="json"),
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        stored = bundle.get_child("rows").arrays
        arrays: dict[str, Any] = {name: stored.get(key) for name, key in _ROW_ARRAY_KEYS.items()}
        return cls(
            features=Features.from_bundle(bundle.get_child("features")),
            sensitive=Features.from_bundle(bundle.get_child("sensitive")).to_frame(),
            metadata=DatasetMetadata.model_validate(bundle.meta["description"]),
            **arrays,
        )

    def _get_row_arrays(self) -> dict[str, Any]:
        """Return the per-row arrays that are not None, by attribute name."""
        return {n: array for n in _ROW_ARRAY_KEYS if (array := getattr(self, n)) is not None}
