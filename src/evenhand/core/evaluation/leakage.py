"""How well the group can be predicted from the columns, or from values computed from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.core.data.dataset import Dataset
from evenhand.core.metrics.geometry import NeighbourhoodBalance, measure_neighbourhoods
from evenhand.core.metrics.probes import Leakage, measure_leakage
from evenhand.core.metrics.proxies import Proxy, encode_proxies, find_raw_proxies
from evenhand.core.metrics.sampling import sample_rows
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset

type Transform = Callable[[EncodedDataset], np.ndarray]  # returns (rows, dimensions)


@dataclass(frozen=True)
class ProbeSample:
    """Rows of known group: probes are fitted on `train` and scored on `test`."""

    train: EncodedDataset
    test: EncodedDataset
    parameters: EvaluationParameters
    seed: int

    @classmethod
    def from_splits(
        cls,
        train: EncodedDataset,
        test: EncodedDataset,
        parameters: EvaluationParameters,
        seed: int,
    ) -> Self:
        """Sample at most `parameters.probe_rows` rows of each split."""
        train, test = (
            split.take(sample_rows(split.dataset.groups >= 0, parameters.probe_rows, seed))
            for split in (train, test)
        )
        return cls(train, test, parameters, seed)

    def find_proxies(self) -> list[Proxy]:
        """Return each raw column's cross-validated AUC for the group, over both splits."""
        dataset = self._concat_splits()
        table = dataset.features.to_frame()
        return find_raw_proxies(table, dataset.groups, self.seed, dataset.entities)

    def measure_leakage(
        self, transform: Transform, *, add_proxies: bool = False
    ) -> tuple[Leakage | None, NeighbourhoodBalance | None]:
        """Return the probes' scores and the neighbourhood balance of the output of `transform`.

        With `add_proxies`, the probes also get the output of `encode_proxies`.
        """
        train, test = self.train.dataset, self.test.dataset
        test_values = transform(self.test)
        inputs = np.vstack([transform(self.train), test_values])
        if add_proxies:
            inputs = np.hstack([inputs, self._encode_proxies()])
        leakage = measure_leakage(
            inputs[: len(train)],
            train.groups,
            inputs[len(train) :],
            test.groups,
            seed=self.seed,
            max_rows=self.parameters.probe_rows,
            fit_entities=train.entities,
            entities=test.entities,
        )
        balance = measure_neighbourhoods(
            test_values,
            test.groups,
            test.metadata.make_task().stratify(np.asarray(test.labels)),
            neighbour_count=self.parameters.neighbours,
            max_people=self.parameters.sample_rows,
            seed=self.seed,
            entities=test.entities,
        )
        return leakage, balance

    def _encode_proxies(self) -> np.ndarray:
        """Encode the rows of both splits, with tables fitted on people who are not in `test`."""
        dataset = self._concat_splits()
        is_fitted = np.arange(len(dataset)) < len(self.train)
        if dataset.entities is not None:
            is_fitted &= ~np.isin(dataset.entities, dataset.entities[len(self.train) :])
        groups = np.where(is_fitted, dataset.groups, -1)
        return encode_proxies(dataset.features.to_frame(), groups, self.seed, dataset.entities)

    def _concat_splits(self) -> Dataset:
        return Dataset.concat([self.train.dataset, self.test.dataset])
