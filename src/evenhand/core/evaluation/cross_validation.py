"""Cross-validated predictions, which replace the test rows' on a small table."""

from dataclasses import dataclass
from typing import Self

from evenhand.core.data.dataset import Dataset
from evenhand.core.models.protocols import Predictions
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """A prediction for each row of `dataset`, from a complete fit that did not see that row."""

    dataset: Dataset
    fold_count: int
    selected: Predictions
    baseline: Predictions

    def to_bundle(self) -> Bundle:
        return Bundle.nest(
            {
                "dataset": self.dataset.to_bundle(),
                "selected": Bundle(arrays=self.selected._asdict()),
                "baseline": Bundle(arrays=self.baseline._asdict()),
            },
            fold_count=self.fold_count,
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls(
            Dataset.from_bundle(bundle.get_child("dataset")),
            bundle.meta["fold_count"],
            Predictions(**bundle.get_child("selected").arrays),
            Predictions(**bundle.get_child("baseline").arrays),
        )
