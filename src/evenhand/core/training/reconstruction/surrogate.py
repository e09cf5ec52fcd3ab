"""A network that imitates a user's model, which has no gradients of its own."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evenhand.core.models.decision import DecisionRule
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.mlp import NetworkConfig, combine_outputs
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import Schedule, resolve_device
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.training.supervised import fit_network

CONFIG = NetworkConfig(hidden=(48,), latent_size=16, head=(32,))
LEARNING_RATE = 0.01


@limit_to_one_thread()
def fit_surrogate(
    encoder: Encoder,
    decision_rule: DecisionRule,
    encoded: EncodedFeatures,
    logits: np.ndarray,
    step_count: int,
    seed: int,
    device: str = "cpu",
) -> EnsembleModel:
    """Return a network fitted by least squares to a model's `logits` (rows, outputs) on `encoded`.

    Shapley values depend on a model's output on mixtures of two rows, so `encoded` must hold some.
    """
    device, mean, scale = resolve_device(device), float(logits.mean()), float(logits.std()) or 1.0
    config = CONFIG.model_copy(update={"outputs": logits.shape[1]})
    network = EnsembleNetwork(encoder, config, EnsembleRng([seed])).to(device)
    targets = torch.tensor((logits - mean) / scale, dtype=torch.float32, device=device)

    def compute_loss(outputs: Tensor, batch_targets: Tensor) -> Tensor:
        return (outputs - batch_targets).square().mean((1, 2))

    schedule = Schedule(step_count, learning_rate=LEARNING_RATE)
    train = Inputs.from_encoded(encoded, device), targets
    fit_network(network, compute_loss, train, None, schedule, seed, "Surrogate")
    model = network.to_model([1.0])
    weights = combine_outputs(model, scale * np.eye(config.outputs), mean).weights
    return replace(model, weights=weights, decision_rule=decision_rule)
