"""Cross-fitting: which member holds out each row, and how that member must see the row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.core.data.dataset import Split
from evenhand.core.data.entities import count_entities
from evenhand.core.data.splitting import assign_folds
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder


@dataclass(frozen=True, eq=False)
class Folds:
    """The member that holds out each row, and the rows as `held_out` people would be encoded.

    A category with exactly the minimum of people has its own bin only because each of them is
    there. For a new person it would be a rare one, and so it is for the member that holds them
    out; otherwise out-of-fold gaps would be too small on columns with many categories.
    """

    count: int
    members: np.ndarray  # (rows,)
    encoded: EncodedFeatures
    held_out: EncodedFeatures
    recoded_rows: np.ndarray  # the indices at which the two encodings differ

    @classmethod
    def from_rows(
        cls, encoder: Encoder, train: EncodedDataset, rows: EncodedDataset, count: int, seed: int
    ) -> Self:
        """Assign `rows` to `count` folds. `encoder` was fitted on `train`."""
        dataset, index = rows.dataset, rows.encoded.index.copy()
        for j, column in enumerate(encoder.columns):
            if isinstance(column, CategoricalEncoder):
                start, other = encoder.offsets[j], len(column.categories)
                bins = train.encoded.index[:, j] - start
                people = count_entities(bins, train.dataset.entities, other + 2)
                is_marginal = people == encoder.parameters.min_cell_rows
                is_marginal[other:] = False
                is_recoded = is_marginal[index[:, j] - start] & (dataset.splits == Split.TRAIN)
                index[is_recoded, j] = start + other
        strata = dataset.metadata.make_task().stratify(np.asarray(dataset.labels))
        return cls(
            count,
            assign_folds(strata, dataset.groups, count, seed, dataset.entities),
            rows.encoded,
            EncodedFeatures(index, rows.encoded.value),
            np.flatnonzero((index != rows.encoded.index).any(1)),
        )

    @property
    def train_masks(self) -> np.ndarray:
        """(members, rows): whether each member trains on each row."""
        return self.members != np.arange(self.count)[:, None]

    def select_out_of_fold(self, values: np.ndarray) -> np.ndarray:
        """Return each row's entry of `values` (members, rows, ...) from its held-out member."""
        return _select_members(values, self.members)

    def split_scores(self, values: np.ndarray) -> np.ndarray:
        """Return (3, rows, ...) from (members, rows, ...): out of fold, in fold, and the mean."""
        in_fold = _select_members(values, (self.members + 1) % self.count)
        return np.stack([self.select_out_of_fold(values), in_fold, values.mean(0)])

    @property
    def score_weights(self) -> np.ndarray:
        """The combination of a rate on `split_scores` that estimates the mean's on new rows.

        Out of fold, only a member can be measured, and its noise dilutes a gap. So the difference
        between the mean and an average member on all rows is added: both memorised them equally.
        """
        return np.array([1 - 1 / self.count, 1 / self.count - 1, 1])

    def predict(self, function: Callable[[EncodedFeatures], np.ndarray]) -> np.ndarray:
        """Return `function` (members, rows, ...) of the rows, as each member must see them."""
        values, rows = function(self.encoded), self.recoded_rows
        if len(rows):
            recoded = function(self.held_out.take(rows))
            values[self.members[rows], rows] = recoded[self.members[rows], np.arange(len(rows))]
        return values


def _select_members(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return each row's entry of `values` (members, rows, ...) from its one of `members`."""
    indices = members.astype(np.intp) * len(members) + np.arange(len(members))
    return values.reshape(-1, *values.shape[2:]).take(indices, 0)
