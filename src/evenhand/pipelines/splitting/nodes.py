from __future__ import annotations

from typing import TYPE_CHECKING

from evenhand.core.exceptions import InputError
from evenhand.core.stages import dataset as dataset_stages
from evenhand.core.stages import preprocessing as preprocessing_stages

if TYPE_CHECKING:
    import numpy as np

    from evenhand.core.data.dataset import Dataset
    from evenhand.core.data.roles import Roles
    from evenhand.core.parameters.data import SplitParameters
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.preprocessing.encoder import EncodedFeatures


def assign_splits(roles: Roles, split: SplitParameters, seed: int) -> np.ndarray:
    """Return the split of each row. Unlike an estimator, a run requires test rows."""
    if roles.test_features is None and not split.test:
        raise InputError("A run needs test rows. Set split.test above 0, or give a test table.")
    return dataset_stages.assign_splits(roles, split, seed)


def split_rows(
    dataset: Dataset, encoded: EncodedFeatures, splits: np.ndarray
) -> tuple[EncodedDataset, EncodedDataset, EncodedDataset]:
    """Return the training, validation and test rows that `splits` defines."""
    import numpy as np

    # Only --load-versions can pair these two. The encoder would have been fitted on test rows.
    if not np.array_equal(splits, dataset.splits):
        raise InputError(
            "The loaded version of cohort has other splits than this run's seed and split "
            "parameters give. Use the parameters of its run, or run ingestion again."
        )
    return preprocessing_stages.split_rows(dataset, encoded)
