"""The loss terms of step II that remove the group from z and preserve everything else."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.cuda_graphs import LearningRateFactor
from evenhand.core.nn.layers import EnsembleRng, Inputs, StackedMlp
from evenhand.core.nn.optimisation import Optimiser, Schedule
from evenhand.core.parameters.disentanglement import NetworkParameters
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.disentanglement import losses

LOCAL_LOSSES = {"norm": losses.compute_local_norm_loss, "share": losses.compute_local_share_loss}


class ReconstructionTarget(nn.Module):
    """The target of the decoder G: a row's one-hot bins and values, or a random projection of them.

    The projection, of width `sketch_size`, preserves distances between rows at a cost that is
    independent of the number of categories.
    """

    bin_projection: Tensor
    value_projection: Tensor

    def __init__(self, encoder: Encoder, sketch_size: int | None, seed: int) -> None:
        super().__init__()
        bin_count, is_numeric = encoder.offsets[-1], [c.kind == "number" for c in encoder.columns]
        if sketch_size is None:
            # The paper scales values to the unit interval, as CTGAN's four deviations do.
            matrix = np.diag(np.r_[np.ones(bin_count), np.full(sum(is_numeric), 0.25)])
        else:
            shape = (bin_count + sum(is_numeric), sketch_size)
            matrix = np.random.default_rng(seed).normal(size=shape)
            matrix /= sketch_size * np.sqrt(len(is_numeric))
        value_matrix = np.zeros((len(is_numeric), matrix.shape[1]))
        value_matrix[is_numeric] = matrix[bin_count:]
        self.register_buffer("bin_projection", torch.tensor(matrix[:bin_count]).float())
        self.register_buffer("value_projection", torch.tensor(value_matrix).float())
        self.scale = float(sketch_size or 1)

    def forward(self, inputs: Inputs) -> Tensor:
        target = functional.embedding_bag(inputs.bin_indices, self.bin_projection, mode="sum")
        return target.addmm_(inputs.values.clamp(-4, 4), self.value_projection) * self.scale


class DisentanglementLoss:
    """L_rec + λ1 L_adv + λ2 L_local of Eq. 11, with the decoder G and the adversary d.

    With `by_label`, the adversary also receives the label, so z conceals the group given the label.
    """

    def __init__(
        self,
        encoder: Encoder,
        members: Sequence[MemberConfig],
        group_frequencies: Tensor,
        parameters: NetworkParameters,
        schedule: Schedule,
        rng: EnsembleRng,
        seed: int,
        by_label: bool,
    ) -> None:
        self.parameters, self.by_label = parameters, by_label
        self.group_frequencies = group_frequencies
        device, group_count = group_frequencies.device, len(group_frequencies)
        self.reconstruction_weights, self.adversarial_weights, self.local_weights = (
            losses.get_loss_weights(members, name, device)
            for name in ("lambda_rec", "lambda_1", "lambda_2")
        )
        self.target = ReconstructionTarget(encoder, parameters.sketch_size, seed).to(device)
        latent_size, target_size = parameters.code_size, self.target.bin_projection.shape[1]
        decoder_sizes = (2 * latent_size, *parameters.hidden[::-1], target_size)
        self.decoder = StackedMlp(decoder_sizes, rng, parameters.dropout).to(device)
        adversary_sizes = (latent_size + by_label, *parameters.head, group_count)
        self.adversary = StackedMlp(adversary_sizes, rng, parameters.dropout).to(device)
        self.adversary_optimiser = Optimiser([self.adversary], schedule)
        self.largest_group = functional.one_hot(group_frequencies.argmax(), group_count).float()

    def compute_loss(
        self,
        z: Tensor,
        attribute_latent: Tensor,
        inputs: Inputs,
        membership: Tensor,
        labels: Tensor,
        learning_rate_factor: LearningRateFactor,
    ) -> Tensor:
        """Update the adversary on this batch, and return each member's weighted sum of terms."""
        total = z.new_zeros(len(z))
        if self.reconstruction_weights is not None:
            reconstructed = self.decoder(torch.cat([attribute_latent, z], -1))
            loss = losses.compute_reconstruction_loss(reconstructed, self.target(inputs))
            total = total + self.reconstruction_weights * loss / self.target.scale
        if self.adversarial_weights is not None:
            loss = self._compute_adversarial_loss(z, membership, labels, learning_rate_factor)
            total = total + self.adversarial_weights * loss
        if self.local_weights is not None:
            loss = LOCAL_LOSSES[self.parameters.local_form](
                z, membership, labels, self.group_frequencies, self.parameters.neighbours
            )
            total = total + self.local_weights * loss
        return total

    def _compute_adversarial_loss(
        self,
        z: Tensor,
        membership: Tensor,
        labels: Tensor,
        learning_rate_factor: LearningRateFactor,
    ) -> Tensor:
        weights = losses.compute_balanced_weights(membership, labels if self.by_label else None)
        if self.by_label:
            z = torch.cat([z, labels[None, :, None].expand(len(z), -1, -1)], -1)
        detached = z.detach()
        for _ in range(self.parameters.adversary_steps):
            adversary_losses = losses.compute_discriminator_loss(self.adversary(detached), weights)
            self.adversary_optimiser.step(adversary_losses, learning_rate_factor)
        if self.parameters.confusion == "reversed":
            return -losses.compute_discriminator_loss(self.adversary(z), weights)
        return losses.compute_adversarial_loss(self.adversary(z), weights, self.largest_group)
