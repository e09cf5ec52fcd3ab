"""A dataset together with the encoding of its features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.entities import sample_one_row_per_entity
from evenhand.core.data.splitting import check_group_coverage
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True)
class EncodedDataset:
    """A dataset and its encoded features, aligned by row."""

    dataset: Dataset
    encoded: EncodedFeatures

    def __post_init__(self) -> None:
        if self.dataset.scores is not None:
            object.__setattr__(self, "encoded", replace(self.encoded, scores=self.dataset.scores))

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, row_indices: np.ndarray) -> "EncodedDataset":
        return EncodedDataset(self.dataset.take(row_indices), self.encoded.take(row_indices))

    def take_one_row_per_person(self) -> "EncodedDataset":
        """Return the rows from which a statistic that is stored in a model may be computed."""
        entities = self.dataset.entities
        return (
            self if entities is None else self.take(np.asarray(sample_one_row_per_entity(entities)))
        )

    @classmethod
    def concat(cls, datasets: "list[EncodedDataset]") -> "EncodedDataset":
        return cls(
            Dataset.concat([item.dataset for item in datasets]),
            EncodedFeatures.concat([item.encoded for item in datasets]),
        )

    def to_bundle(self) -> Bundle:
        return Bundle.nest(
            {"cohort": self.dataset.to_bundle(), "encoded": self.encoded.to_bundle()}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls(
            Dataset.from_bundle(bundle.get_child("cohort")),
            EncodedFeatures.from_bundle(bundle.get_child("encoded")),
        )


def split_encoded_dataset(
    dataset: Dataset, encoded: EncodedFeatures
) -> tuple[EncodedDataset, EncodedDataset, EncodedDataset]:
    """Return the training, validation and test rows, after checking their group coverage."""
    check_group_coverage(dataset)
    all_rows = EncodedDataset(dataset, encoded)
    train, validation, test = (
        all_rows.take(np.flatnonzero(dataset.splits == split)) for split in Split
    )
    return train, validation, test
