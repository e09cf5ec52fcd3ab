"""Fit the encoder, encode the rows and partition them by split."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.core.data.dataset import Dataset
    from evenhand.core.parameters.encoding import EncodingParameters
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder


def fit_encoding(dataset: Dataset, parameters: EncodingParameters) -> Encoder:
    """Fit an encoder on the training rows of `dataset`."""
    from evenhand.core.data.dataset import Split
    from evenhand.core.preprocessing.encoder import fit_encoder

    train = dataset.select_splits(Split.TRAIN)
    return fit_encoder(train.features, train.labels, parameters, train.entities)


def encode_rows(dataset: Dataset, encoder: Encoder) -> EncodedFeatures:
    """Encode the features of every row of `dataset`."""
    return encoder.encode(dataset.features)


def split_rows(
    dataset: Dataset, encoded: EncodedFeatures
) -> tuple[EncodedDataset, EncodedDataset, EncodedDataset]:
    """Return the training, validation and test rows, after checking their group coverage."""
    from evenhand.core.preprocessing.encoded_dataset import split_encoded_dataset

    return split_encoded_dataset(dataset, encoded)


def prepare_splits(
    dataset: Dataset, parameters: EncodingParameters
) -> tuple[Encoder, EncodedDataset, EncodedDataset, EncodedDataset]:
    """Run the stages above. Return the encoder, and the training, validation and test rows."""
    encoder = fit_encoding(dataset, parameters)
    return encoder, *split_rows(dataset, encode_rows(dataset, encoder))
