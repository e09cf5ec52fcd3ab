"""The edits that a reconstruction can make to a row.

An edit assigns a value to one primary column, and the matching value to each column that follows
it (`Rule.follows`). Field aliases are the keys in a saved model, and must not change.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.preprocessing.encoder import EncodedFeatures


class ColumnAssignment(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The value that an edit assigns to one column, both encoded and in the column's own units."""

    column: Annotated[int, Field(alias="column")]
    bin_index: Annotated[int, Field(alias="cell")]
    encoded_value: Annotated[float, Field(alias="value")]
    raw_value: Annotated[float | str, Field(alias="entry")]


class AssignmentArrays(NamedTuple):
    """The assignments of all edits in order, as (assignments,) arrays."""

    edit: np.ndarray
    column: np.ndarray
    bin_index: np.ndarray
    encoded_value: np.ndarray
    raw_value: np.ndarray


class EditSet(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """Edits grouped by primary column, which is the column of an edit's first assignment."""

    edits: Annotated[list[list[ColumnAssignment]], Field(alias="moves")]

    def __len__(self) -> int:
        return len(self.edits)

    @cached_property
    def assignments(self) -> AssignmentArrays:
        assignments = [assignment for edit in self.edits for assignment in edit]
        return AssignmentArrays(
            np.array([index for index, edit in enumerate(self.edits) for _ in edit], int),
            np.array([assignment.column for assignment in assignments], int),
            np.array([assignment.bin_index for assignment in assignments], int),
            np.array([assignment.encoded_value for assignment in assignments], float),
            np.array([assignment.raw_value for assignment in assignments], object),
        )

    @cached_property
    def blocks(self) -> list[slice]:
        """The edits of each primary column. At most one edit per block is applied to a row."""
        starts = np.flatnonzero(np.diff([edit[0].column for edit in self.edits], prepend=-1))
        return list(map(slice, starts.tolist(), [*starts[1:].tolist(), len(self)]))

    @cached_property
    def edit_to_block(self) -> np.ndarray:
        sizes = [block.stop - block.start for block in self.blocks]
        return np.repeat(np.arange(len(sizes)), sizes)

    def take(self, edit_indices: np.ndarray) -> "EditSet":
        return EditSet(edits=[self.edits[index] for index in edit_indices])

    def get_block_columns(self, block: slice) -> list[int]:
        """Return the primary column of `block`, then the columns that follow it."""
        return [assignment.column for assignment in self.edits[block.start]]

    def compute_column_mask(self, column_count: int) -> np.ndarray:
        """Return (edits, columns): whether each edit assigns each column."""
        mask = np.zeros((len(self), column_count), bool)
        mask[self.assignments.edit, self.assignments.column] = True
        return mask

    def apply_encoded(
        self, encoded: EncodedFeatures, row_indices: np.ndarray, edit_indices: np.ndarray
    ) -> EncodedFeatures:
        """Return a copy of `encoded` with edit `edit_indices[i]` made in row `row_indices[i]`."""
        row_indices, applied = self._expand_to_assignments(row_indices, edit_indices)
        index, value = encoded.index.copy(), encoded.value.copy()
        columns = self.assignments.column[applied]
        index[row_indices, columns] = self.assignments.bin_index[applied]
        value[row_indices, columns] = self.assignments.encoded_value[applied]
        return EncodedFeatures(index, value)

    def apply(
        self,
        features: Features,
        column_names: Sequence[str],
        row_indices: np.ndarray,
        edit_indices: np.ndarray,
    ) -> Features:
        """Return a copy of `features` with edit `edit_indices[i]` made in row `row_indices[i]`.

        `column_names` are the encoder's, in its order.
        """
        row_indices, applied = self._expand_to_assignments(row_indices, edit_indices)
        assignments, columns = self.assignments, dict(features.columns)
        for j in np.unique(assignments.column):
            candidates = np.flatnonzero(assignments.column == j)
            is_in_column = assignments.column[applied] == j
            columns[column_names[j]] = _assign_values(
                columns[column_names[j]],
                row_indices[is_in_column],
                assignments.raw_value[candidates],
                candidates.searchsorted(applied[is_in_column]),
            )
        return Features(columns)

    def _expand_to_assignments(
        self, row_indices: np.ndarray, edit_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Convert (row, edit) pairs to (row, assignment) pairs."""
        sizes = np.bincount(self.assignments.edit)
        pair, offset = np.nonzero(np.arange(sizes.max(initial=0)) < sizes[edit_indices, None])
        return row_indices[pair], (sizes.cumsum() - sizes)[edit_indices[pair]] + offset


def _assign_values(
    column: np.ndarray | Categories,
    row_indices: np.ndarray,
    values: np.ndarray,
    value_indices: np.ndarray,
) -> np.ndarray | Categories:
    """Return a copy of `column` with `values[value_indices]` at `row_indices`."""
    if isinstance(column, Categories):
        # Appending the values as rows gives their codes, under the column's own spelling.
        appended = [Categories(np.zeros(1, int), [str(value)]) for value in values]
        joined = Categories.concat([column, Categories.concat(appended)])
        joined.codes[row_indices] = joined.codes[len(column) :][value_indices]
        return joined[: len(column)]
    numbers = column.copy()
    numbers[row_indices] = values.astype(float)[value_indices]
    return numbers
