"""Step I of Gurovich et al., and the conversions of parameters and rows that trainers share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.models.mlp import NetworkConfig
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.losses import compute_attribute_loss
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import Schedule, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.disentanglement import NetworkParameters, TrainerParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.supervised import fit_network, subsample_evenly


def make_schedule(
    parameters: NetworkParameters, row_count: int, step_fraction: float = 1.0
) -> Schedule:
    """Return the schedule for `row_count` rows, shortened to `step_fraction` of its steps."""
    return Schedule(
        max(round(step_fraction * parameters.compute_step_count(row_count)), 1),
        parameters.batch_size,
        parameters.learning_rate,
        parameters.decay,
        parameters.momentum,
        parameters.weight_decay,
    )


def make_network_config(parameters: NetworkParameters, outputs: int = 1) -> NetworkConfig:
    return NetworkConfig(
        hidden=parameters.hidden,
        latent_size=parameters.code_size,
        head=parameters.head,
        outputs=outputs,
        standardise=parameters.standardise,
    )


def count_constrained_groups(rows: EncodedDataset) -> int:
    return sum(group.constrained for group in rows.dataset.metadata.groups)


def make_memberships(rows: EncodedDataset, device: str) -> Tensor:
    """Return (rows, 1, groups) one-hot groups, all zero for a row in no constrained group."""
    groups = torch.as_tensor(rows.dataset.constrained_groups, device=device)
    return functional.one_hot(groups + 1, count_constrained_groups(rows) + 1)[:, None, 1:].float()


@limit_to_one_thread()
def train_attribute_network(
    encoder: Encoder,
    train: EncodedDataset,
    validation: EncodedDataset,
    parameters: TrainerParameters,
    seeds: Sequence[int],
    device: str = "cpu",
) -> EnsembleNetwork:
    """Return F_a and M_a, trained on L_a with a member for each of `seeds`, frozen on the CPU."""
    (batch_seed,) = spawn_seeds(seeds[0], 1)
    rng = EnsembleRng([spawn_seeds(seed, 3)[2] for seed in seeds], batch_seed, device)
    group_count = count_constrained_groups(train)
    config = make_network_config(parameters.replace(standardise=False), group_count)
    network = EnsembleNetwork(encoder, config, rng, parameters.dropout).to(device)

    def make_tensors(rows: EncodedDataset) -> tuple[Inputs, Tensor]:
        return Inputs.from_encoded(rows.encoded, device), make_memberships(rows, device)[:, 0]

    early_stopping = parameters.stop_early and len(validation) > 0
    fit_network(
        network,
        compute_attribute_loss,
        make_tensors(train),
        make_tensors(subsample_evenly(validation)) if early_stopping else None,
        make_schedule(parameters, len(train)),
        batch_seed,
        "Step I",
    )
    return network.select_members()
