"""Step II and the fine-tuning of M_y as the paper states them, for a whole ensemble at once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.cuda_graphs import LearningRateFactor, capture_cuda_graph
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.network import EnsembleNetwork, predict_in_batches
from evenhand.core.nn.optimisation import Optimiser, spawn_seeds
from evenhand.core.nn.threads import limit_to_one_thread
from evenhand.core.parameters.disentanglement import TrainerParameters
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.training.auxiliary import make_memberships, make_network_config, make_schedule
from evenhand.core.training.disentanglement.terms import DisentanglementLoss
from evenhand.core.training.supervised import compute_label_loss


@limit_to_one_thread()
def train_ensemble(
    attribute_network: EnsembleNetwork,
    train: EncodedDataset,
    members: Sequence[MemberConfig],
    parameters: TrainerParameters,
    seed: int,
    device: str = "cpu",
) -> EnsembleNetwork:
    """Return the frozen F_z and M_y of `members`, on the CPU, given step I's network."""
    trainer = EnsembleTrainer(attribute_network, train, members, parameters, seed, device)
    trainer.train_step_two()
    if train.dataset.labels is not None:
        trainer.fine_tune_head()
    return trainer.network.select_members()


class EnsembleTrainer:
    """The network, loss terms and training tensors that the phases of `train_ensemble` share."""

    def __init__(
        self,
        attribute_network: EnsembleNetwork,
        train: EncodedDataset,
        members: Sequence[MemberConfig],
        parameters: TrainerParameters,
        seed: int,
        device: str,
    ) -> None:
        to_tensor = partial(torch.tensor, dtype=torch.float32, device=device)
        self.device, self.row_count, encoder = device, len(train), attribute_network.encoder
        shared_seed, sketch_seed, self.batch_seed, self.tuning_seed = spawn_seeds(seed, 4)
        rng = EnsembleRng([member.seed for member in members], shared_seed, device)
        self.generator = rng.shared_generator

        self.inputs = Inputs.from_encoded(train.encoded, device)
        self.memberships = make_memberships(train, device)[:, 0]
        labels = train.dataset.labels
        self.labels = to_tensor(np.zeros(len(train)) if labels is None else labels)
        self.attribute_latents = to_tensor(
            predict_in_batches(attribute_network.compute_latent, train.encoded)
        )
        self.attribute_model_indices = torch.tensor(
            [member.attribute_model_index for member in members], device=device
        )
        self.label_weights = to_tensor([m.lambda_3 * (labels is not None) for m in members])

        self.parameters, self.schedule = parameters, make_schedule(parameters, len(train))
        config = make_network_config(parameters)
        self.network = EnsembleNetwork(encoder, config, rng, parameters.dropout).to(device)
        group_sizes = self.memberships.sum(0).clamp(min=1)
        self.disentanglement = DisentanglementLoss(
            encoder,
            members,
            group_sizes / group_sizes.sum(),
            parameters,
            self.schedule,
            rng,
            sketch_seed,
            by_label=False,
        )

    def train_step_two(self) -> None:
        """Minimise L_full (Eq. 11) over F_z, M_y and G, then freeze F_z."""
        optimiser = Optimiser([self.network, self.disentanglement.decoder], self.schedule)
        interval, batch_size = self.parameters.hiding_every, self.parameters.hiding_rows

        def train_step(factor: LearningRateFactor, row_indices: Tensor, regularise: bool) -> None:
            z, label_losses = self._compute_label_losses(row_indices)
            losses = self.label_weights * label_losses
            if regularise:
                losses = losses + interval * self._compute_disentanglement_losses(
                    z[:, :batch_size], row_indices[:batch_size], factor
                )
            optimiser.step(losses, factor)

        run_step = capture_cuda_graph(train_step, self.device, self.generator)
        batches = self.schedule.iterate_batches(
            self.row_count, self.batch_seed, "Step II", self.device
        )
        for step, batch in enumerate(batches):
            run_step(*batch, step % interval == 0)
        self.network.freeze_body(self.inputs)

    def fine_tune_head(self) -> None:
        """Minimise L_y (Eq. 10) over M_y, on the frozen F_z."""
        schedule = make_schedule(self.parameters, self.row_count, self.parameters.tuning_share)
        optimiser = Optimiser([self.network.head.train()], schedule)

        def train_step(factor: LearningRateFactor, row_indices: Tensor) -> None:
            optimiser.step(self._compute_label_losses(row_indices)[1], factor)

        run_step = capture_cuda_graph(train_step, self.device, self.generator)
        for batch in schedule.iterate_batches(
            self.row_count, self.tuning_seed, "Tuning", self.device
        ):
            run_step(*batch)

    def _compute_disentanglement_losses(
        self, z: Tensor, row_indices: Tensor, factor: LearningRateFactor
    ) -> Tensor:
        attribute_latents = self.attribute_latents.index_select(1, row_indices)
        return self.disentanglement.compute_loss(
            z,
            attribute_latents.index_select(0, self.attribute_model_indices),
            self.inputs.take(row_indices),
            self.memberships[row_indices],
            self.labels[row_indices],
            factor,
        )

    def _compute_label_losses(self, row_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return z, and each member's L_y."""
        z = self.network.compute_latent(self.inputs.take(row_indices))
        return z, compute_label_loss(self.network.head(z), self.labels.index_select(0, row_indices))
