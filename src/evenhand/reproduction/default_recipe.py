"""The `default` recipe's models: the default representation with an M_y, and the classifier."""

from collections.abc import Sequence

import numpy as np
import torch

from evenhand.core.data.dataset import Dataset
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.layers import EnsembleRng, StackedMlp
from evenhand.core.nn.optimisation import Optimiser, Schedule
from evenhand.core.parameters.decision import DecisionParameters
from evenhand.core.parameters.disentanglement import DisentanglementParameters
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.parameters.representation import RepresentationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.stages.classifier import fit_classifier
from evenhand.core.training.representation.inputs import fit_linear_encoder
from evenhand.core.training.representation.network import HEAD_SIZE
from evenhand.core.training.representation.trainer import train_members
from evenhand.core.training.supervised import compute_label_loss

TUNING_STEP_COUNT, TUNING_LEARNING_RATE = 200, 0.01


def train_default_members(
    train: Dataset,
    validation: Dataset,
    held_out: Dataset,
    members: Sequence[MemberConfig],
    parameters: RepresentationParameters,
    encoding: EncodingParameters,
    seed: int,
    device: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Return z (members, rows, width) on `held_out`, and the logits of an M_y trained on z."""
    encoder = fit_linear_encoder(train, encoding)
    train_rows, validation_rows = (
        EncodedDataset(split, encoder.encode(split.features)) for split in (train, validation)
    )
    models = train_members(encoder, train_rows, validation_rows, members, parameters, seed, device)
    non_test = Dataset.concat([train, validation])
    inputs, held_out_inputs = (
        torch.tensor(np.array([m.transform_encoded(encoded) for m in models]), dtype=torch.float32)
        for encoded in map(encoder.encode, (non_test.features, held_out.features))
    )
    labels = torch.tensor(non_test.labels, dtype=torch.float32)
    head = StackedMlp((inputs.shape[2], HEAD_SIZE, 1), EnsembleRng([m.seed for m in members]))
    step_count = min(TUNING_STEP_COUNT, parameters.max_steps or TUNING_STEP_COUNT)
    schedule = Schedule(step_count, learning_rate=TUNING_LEARNING_RATE)
    optimiser = Optimiser([head], schedule)
    for factor, batch in schedule.iterate_batches(len(labels), seed, "Tuning"):
        optimiser.step(compute_label_loss(head(inputs[:, batch]), labels[batch]), factor)
    with torch.no_grad():
        return held_out_inputs.numpy(), head(held_out_inputs)[..., 0].numpy()


def train_default_classifier(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    max_parity_gap: float | None,
    max_steps: int | None,
    seed: int,
    device: str,
) -> EnsembleModel:
    """Return the default classifier, which is unconstrained if `max_parity_gap` is None."""
    targets, parameters = Targets(max_parity_gap=max_parity_gap or 1), DisentanglementParameters()
    parameters = parameters.replace(max_steps=max_steps or parameters.max_steps)
    return fit_classifier(
        encoder, train, validation, targets, DecisionParameters(), parameters, seed, device
    ).selected
