"""Train the fair representation."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evenhand.core.data.dataset import Dataset
    from evenhand.core.models.representation import Representation
    from evenhand.core.parameters.disentanglement import DisentanglementParameters
    from evenhand.core.parameters.encoding import EncodingParameters
    from evenhand.core.parameters.representation import RepresentationParameters


def learn_representation(
    dataset: Dataset,
    encoding: EncodingParameters,
    parameters: RepresentationParameters,
    seed: int,
    device: str,
    disentanglement: DisentanglementParameters | None = None,
) -> Representation:
    """Train a representation on `dataset`, which must contain no test rows.

    `disentanglement` has the recipe, and the λ values and K that `parameters` leaves null.
    """
    from evenhand.core.training.representation.fitting import train_representation

    return train_representation(dataset, parameters, seed, device, encoding, disentanglement)


def describe_inactive_weights(
    dataset: Dataset,
    parameters: RepresentationParameters,
    disentanglement: DisentanglementParameters,
) -> str | None:
    """Return a warning if the user set parameters of Eq. 11 that cannot act on `dataset`."""
    merged = disentanglement.replace(**parameters.select_network_overrides())
    warning = None
    if dataset.labels is None:
        names = ["lambda_3", "lambda_2", "neighbours"][: 3 if merged.recipe == "published" else 1]
        warning = merged.describe_inactive("a representation without labels", names)
    return warning or merged.describe_inactive_neighbours()
