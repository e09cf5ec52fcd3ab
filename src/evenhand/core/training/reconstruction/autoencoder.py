"""The autoencoder: it encodes a row as Z, and decodes Z into a probability for each edit."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.models.mlp import NetworkConfig
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import Optimiser, Schedule, spawn_seeds
from evenhand.core.parameters.reconstruction import ReconstructionParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.reconstruction.drift import Clusterings, DriftMultipliers
from evenhand.core.training.reconstruction.losses import (
    compute_drift_loss,
    compute_prototype_loss,
    make_label_masks,
)
from evenhand.core.training.reconstruction.objective import (
    GradientAveragedEqualLoss,
    Objective,
    select_batch,
)

INITIAL_EDIT_LOGIT = -3.0  # The untrained autoencoder is close to the identity.
MAX_LOGIT = 30.0
FINAL_LOGIT_SCALE = 6.0  # The inverse softmax temperature is annealed from 1 to this value.
GRADIENT_WINDOW_FRACTION = 0.7  # of all steps, over which L_Equal's gradient is averaged


def compute_edit_probabilities(
    logits: Tensor, feasible_mask: Tensor, edit_to_block: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply a masked softmax to each primary column's edits and a no-op with logit 0.

    Return the probabilities (members, edits, rows) and the mean entropy per row (members,).
    `edit_to_block` is one-hot, (edits, primary columns).
    """
    logits = logits.clamp(-MAX_LOGIT, MAX_LOGIT)
    odds, blocks = logits.exp() * feasible_mask, edit_to_block.expand(len(logits), -1, -1)
    normalisers = 1 + blocks.mT @ odds
    probabilities = odds * (blocks @ normalisers.reciprocal())
    entropy = normalisers.log().sum((1, 2)) - (probabilities * logits).sum((1, 2))
    return probabilities, entropy / logits.shape[2]


def make_autoencoder_config(parameters: ReconstructionParameters, outputs: int) -> NetworkConfig:
    return NetworkConfig(
        hidden=(parameters.get_size("width"),),
        latent_size=parameters.get_size("code_size"),
        head=(parameters.get_size("width"),),
        outputs=outputs,
        standardise=True,  # Otherwise, scaling down the latent vectors would minimise L_Proto.
    )


def train_autoencoder(
    encoder: Encoder,
    data: EncodedDataset,
    edits: EditSet,
    feasible_masks: np.ndarray,
    objective: Objective,
    clusterings: Clusterings | None,
    parameters: ReconstructionParameters,
    schedule: Schedule,
    seed: int,
    device: str,
) -> EnsembleNetwork:
    """Return a frozen ensemble on the CPU that scores `edits`.

    `feasible_masks` is (methods, rows, edits). All members have the same initial weights, so that
    they differ only by their objective.
    """
    weight_seed, batch_seed = spawn_seeds(seed, 2)
    config = make_autoencoder_config(parameters, len(edits))
    member_count = len(objective.method_indices)
    network = EnsembleNetwork(encoder, config, EnsembleRng([weight_seed] * member_count))
    torch.nn.init.constant_(network.get_parameter("head.layers.1.bias"), INITIAL_EDIT_LOGIT)
    network, objective = network.to(device), objective.to(device)
    inputs = Inputs.from_encoded(data.encoded, device)
    label_masks = make_label_masks(data.dataset).to(device)
    frequencies = torch.tensor(encoder.frequencies, dtype=torch.float32, device=device)
    masks = torch.as_tensor(feasible_masks, device=device)
    edit_to_block = functional.one_hot(torch.as_tensor(edits.edit_to_block)).float().to(device)

    optimiser = Optimiser([network], schedule)
    decay = float(np.exp(-1 / (GRADIENT_WINDOW_FRACTION * schedule.step_count)))
    equal_loss = GradientAveragedEqualLoss(objective, decay)
    multipliers = None
    if clusterings is not None:
        multipliers = DriftMultipliers(clusterings, edits, member_count, device)

    batches = schedule.iterate_batches(len(data), batch_seed, "Reconstruction", device)
    for learning_rate_factor, row_indices in batches:
        batch = inputs.take(row_indices)
        latents = network.compute_latent(batch)
        logit_scale = 1 + (FINAL_LOGIT_SCALE - 1) * (1 - learning_rate_factor) ** 2
        logits = network.head(latents).mT * logit_scale
        mask = select_batch(masks, row_indices).float().index_select(0, objective.method_indices)
        probabilities, entropy = compute_edit_probabilities(logits, mask, edit_to_block)
        cost, importances = objective.compute_expectations(probabilities, row_indices)
        if multipliers:
            drift_costs = multipliers.update_and_compute_costs(probabilities, row_indices)
            cost = cost + (drift_costs * probabilities).sum((1, 2)) / len(row_indices)
        deltas = objective.compute_frequency_deltas(
            probabilities, batch.bin_indices, len(frequencies)
        )
        drift_loss = compute_drift_loss(deltas, frequencies)
        prototype_loss = compute_prototype_loss(
            latents, label_masks.index_select(1, row_indices), parameters.prototype_size
        )
        losses = (
            cost
            + objective.beta_4 * equal_loss(importances)
            + parameters.beta_2 * prototype_loss
            + parameters.drift_weight * drift_loss
            - parameters.temperature * learning_rate_factor * entropy
        )
        optimiser.step(losses, learning_rate_factor)

    network.freeze_body(inputs)
    return network.select_members()
