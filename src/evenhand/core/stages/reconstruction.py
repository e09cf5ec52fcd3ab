"""Train the reconstruction."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.core.data.dataset import Dataset
    from evenhand.core.models.reconstruction.model import Reconstruction
    from evenhand.core.parameters.reconstruction import ReconstructionParameters
    from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
    from evenhand.core.preprocessing.encoder import Encoder
    from evenhand.core.training.reconstruction.frozen_models import FrozenModel


def check_column_rules(dataset: Dataset, parameters: ReconstructionParameters) -> None:
    """Raise InputError for an invalid column rule. This needs no model, so it runs early."""
    from evenhand.core.training.reconstruction.rules import check_rules

    check_rules(dataset, parameters)


def learn_reconstruction(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    parameters: ReconstructionParameters,
    seed: int,
    device: str,
    user_model: FrozenModel | None = None,
) -> Reconstruction:
    """Train f, unless it is `user_model`, and the autoencoder that equalises its explanations."""
    from evenhand.core.training.reconstruction.trainer import train_reconstruction

    return train_reconstruction(encoder, train, validation, parameters, seed, device, user_model)
