"""The `published` recipe: one model of Eq. 11, with the paper's own losses and settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from evenhand.core.data.dataset import Dataset
from evenhand.core.exceptions import InputError
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.members import MemberConfig
from evenhand.core.models.mlp import EMBEDDINGS
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import resolve_device, spawn_seeds
from evenhand.core.parameters.disentanglement import DisentanglementParameters, TrainerParameters
from evenhand.core.preprocessing.column_encoders import NumericEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import ColumnEncoder, Encoder
from evenhand.core.training.auxiliary import train_attribute_network
from evenhand.core.training.disentanglement.trainer import train_ensemble

WEIGHT_NAMES = {"lambda_rec", "lambda_1", "lambda_2", "lambda_3"}


def check_published_recipe(
    dataset: Dataset, parameters: DisentanglementParameters, is_set: Mapping[str, bool]
) -> None:
    """Raise InputError for each setting that Eq. 11 lacks. `is_set` has the caller's, by name."""
    applicable = WEIGHT_NAMES | TrainerParameters.model_fields.keys()
    settings = {
        f"data.task={dataset.metadata.task!r}": dataset.metadata.task != "binary",
        "data.weight": dataset.weights is not None,
        "data.score": dataset.scores is not None,
        **{f"disentanglement.{n}": n not in applicable for n in parameters.select_overrides()},
        **is_set,
    }
    if names := [name for name, is_refused in settings.items() if is_refused]:
        raise InputError(
            f"{', '.join(names)} cannot apply to the published recipe, which trains only the "
            "paper's Eq. 11 on an unweighted binary label. Unset it, or use the default recipe."
        )


@dataclass(frozen=True)
class PublishedTraining:
    """Step I's F_a, which reads `rows`: they have one bin for each mode of `encoder`."""

    encoder: Encoder
    rows: EncodedDataset
    attribute_network: EnsembleNetwork

    @classmethod
    def from_step_one(
        cls,
        encoder: Encoder,
        dataset: Dataset,
        parameters: DisentanglementParameters,
        seed: int,
        device: str,
    ) -> Self:
        """Train F_a and M_a on L_a (Eq. 5)."""
        columns = [_merge_bins_by_mode(column) for column in encoder.columns]
        mode_encoder = Encoder(columns=columns, parameters=encoder.parameters)
        rows = EncodedDataset(dataset, mode_encoder.encode(dataset.features))
        network = train_attribute_network(
            mode_encoder,
            rows,
            rows,
            _make_trainer_parameters(parameters),
            spawn_seeds(seed, 1),
            resolve_device(device),
        )
        return cls(encoder, rows, network)

    def train_step_two(
        self, parameters: DisentanglementParameters, seed: int, device: str, add_baseline: bool
    ) -> EnsembleModel:
        """Return F_z and M_y on `encoder`, after a member on L_y alone if `add_baseline`."""
        _, member_seed, ensemble_seed = spawn_seeds(seed, 3)
        weights = parameters.model_dump(include=WEIGHT_NAMES)
        if self.rows.dataset.labels is None:
            weights["lambda_2"] = 0.0  # Eq. 9 needs the labels.
        members = [MemberConfig(seed=member_seed)] if add_baseline else []
        members.append(MemberConfig(seed=member_seed, **weights))
        network = train_ensemble(
            self.attribute_network,
            self.rows,
            members,
            _make_trainer_parameters(parameters),
            ensemble_seed,
            resolve_device(device),
        )
        model = network.to_model(np.full(len(members), 1 / len(members)))
        mode_indices = [
            offset + _get_mode_indices(column)
            for column, offset in zip(self.encoder.columns, model.encoder.offsets, strict=False)
        ]
        embeddings = model.weights[EMBEDDINGS][np.concatenate(mode_indices)]
        return replace(
            model, encoder=self.encoder, weights=model.weights | {EMBEDDINGS: embeddings}
        )


def _make_trainer_parameters(parameters: DisentanglementParameters) -> TrainerParameters:
    values = parameters.model_dump(include=set(TrainerParameters.model_fields))
    return TrainerParameters(**values, stop_early=False)


def _get_mode_indices(column: ColumnEncoder) -> np.ndarray:
    """Return, for each bin of `column`, its index after `_merge_bins_by_mode`."""
    if column.kind == "category":
        return np.arange(len(column.frequencies))
    return np.array([*column.bin_to_mode, len(column.mode_means)])


def _merge_bins_by_mode(column: ColumnEncoder) -> ColumnEncoder:
    """Return `column` without its label-aware bins, which the paper does not have."""
    if column.kind == "category":
        return column
    changes = {
        "edges": np.array(column.edges)[np.diff(column.bin_to_mode) != 0],
        "bin_to_mode": range(len(column.mode_means)),
        "bin_means": column.mode_means,
        "frequencies": np.bincount(_get_mode_indices(column), column.frequencies),
    }
    return NumericEncoder(**column.model_dump(by_alias=False) | changes)
