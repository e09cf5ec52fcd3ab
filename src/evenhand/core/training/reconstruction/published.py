"""The `published` recipe: a plain autoencoder whose continuous output minimises Eq. 8 or Eq. 9.

X is the table with each number scaled to [0, 1] and each category one-hot. f takes categories, so
it gets each column's most probable one, and the gradient passes straight through that choice.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.models.mlp import EnsembleMlp
from evenhand.core.models.reconstruction.continuous import (
    ColumnLimits,
    ContinuousDecoder,
    compute_output_offsets,
)
from evenhand.core.nn.layers import EnsembleRng, Inputs
from evenhand.core.nn.losses import compute_equal_loss
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.optimisation import Optimiser, Schedule, spawn_seeds
from evenhand.core.parameters.reconstruction import Method, ReconstructionParameters, Rule
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.training.reconstruction import losses
from evenhand.core.training.reconstruction.autoencoder import make_autoencoder_config
from evenhand.core.training.reconstruction.expected_gradients import Background
from evenhand.core.training.reconstruction.frozen_models import FrozenModel
from evenhand.core.training.reconstruction.rules import compute_category_ranks
from evenhand.core.training.supervised import normalise_weights

PRETRAINING_STEP_FACTOR, PRETRAINING_NUMBER_WEIGHT = 2, 5.0
FINE_TUNING_RATE_FACTOR = 0.2
# The paper sums L_AE, L_Proto and L_DS over rows. A fixed count keeps `batch_size` out of them.
SUMMED_ROW_COUNT = 500
MASKED_LOGIT = -1e4
MIN_PROBABILITY = 1e-12  # Smaller ones give subnormal gradients, which are very slow.


class DecodedBatch(NamedTuple):
    vectors: Tensor  # (rows, columns, width) f's column vectors at X̂
    autoencoder_losses: Tensor  # (rows,) L_AE
    deviations: Tensor  # (rows, columns) d of Eq. 6


class OutputLayout:
    """The decoder's outputs for the rows of `data`: their targets, and their meaning to f."""

    def __init__(self, model: FrozenModel, data: EncodedDataset) -> None:
        encoder = model.encoder
        self.model, self.encoded, self.offsets = (
            model,
            data.encoded,
            compute_output_offsets(encoder),
        )
        self.bins = data.encoded.index - np.array(encoder.offsets[:-1])
        self.is_regular = torch.as_tensor(
            self.bins < [c.regular_bin_count for c in encoder.columns]
        )
        numbers = {j: c for j, c in enumerate(encoder.columns) if isinstance(c, NumericEncoder)}
        self.numeric_indices = list(numbers)
        self.categorical_indices = [
            j for j, c in enumerate(encoder.columns) if j not in numbers and c.regular_bin_count
        ]
        self.numbers = torch.zeros(len(data), len(numbers))
        # Row i has category i of each column. Rows 0 and 1 have each number's lowest and highest.
        size = max(2, *np.diff(self.offsets))
        index = np.minimum(np.arange(size)[:, None], np.diff(encoder.offsets) - 1)
        value = np.zeros(index.shape)
        for position, (j, column) in enumerate(numbers.items()):
            shifted = np.asarray(data.dataset.features.columns[column.name]) - column.low
            scaled = np.nan_to_num(shifted / (column.high - column.low or 1))
            self.numbers[:, position] = torch.as_tensor(scaled.clip(0, 1))
            index[:2, j], value[:2, j] = column.encode(np.array([column.low, column.high]))
        index = (index + encoder.offsets[:-1]).astype(np.int32)
        self.vectors = model.embed_columns(EncodedFeatures(index, value))

    def compute_pretraining_loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        """Return L_AE with cross-entropy for the categories, whose gradient does not vanish."""
        is_regular, numbers = self.is_regular[rows], self.numbers[rows]
        errors = outputs[:, self.offsets[self.numeric_indices]] - numbers
        # An output beyond a bound is clipped to it, and so is exact for a number at that bound.
        is_exact = ((numbers == 0) & (errors < 0)) | ((numbers == 1) & (errors > 0))
        errors = errors * (is_regular[:, self.numeric_indices] & ~is_exact)
        loss = PRETRAINING_NUMBER_WEIGHT * functional.smooth_l1_loss(
            errors, torch.zeros_like(errors), reduction="sum", beta=0.02
        )
        blocks = outputs.split(np.diff(self.offsets).tolist(), 1)
        for j in self.categorical_indices:
            bins = torch.where(is_regular[:, j], torch.as_tensor(self.bins[rows, j]), -1)
            loss = loss + functional.cross_entropy(
                blocks[j], bins, ignore_index=-1, reduction="sum"
            )
        return loss / len(rows)

    def decode(self, outputs: Tensor, rows: Tensor, limits: Sequence[ColumnLimits]) -> DecodedBatch:
        """Apply `limits` to `outputs` as `ContinuousDecoder` does, differentiably."""
        is_regular, indices = self.is_regular[rows], self.numeric_indices
        original = self.model.embed_columns(self.encoded.take(rows.numpy()))
        vectors, deviations = list(original.unbind(1)), [torch.zeros(len(rows))] * len(limits)

        numbers, directions = self.numbers[rows], np.array([limits[j].direction for j in indices])
        lower = numbers * torch.as_tensor(np.isin(directions, ["fixed", "increase"]))
        upper = numbers.where(torch.as_tensor(np.isin(directions, ["fixed", "decrease"])), 1.0)
        decoded = _ClipInwards.apply(outputs[:, self.offsets[indices]], lower, upper)
        errors = (decoded - numbers) * is_regular[:, indices]
        numeric_vectors = self.vectors[0, indices].lerp(
            self.vectors[1, indices], decoded[..., None]
        )
        for j, vector, error in zip(
            indices, numeric_vectors.unbind(1), errors.unbind(1), strict=True
        ):
            vectors[j], deviations[j] = vector, error
        autoencoder_losses = errors.square().sum(1)

        blocks = outputs.split(np.diff(self.offsets).tolist(), 1)
        for j in self.categorical_indices:
            count, bins = blocks[j].shape[1], self.bins[rows, j]
            is_allowed = torch.as_tensor(limits[j].compute_allowed_mask(bins, count))
            probabilities = blocks[j].where(is_allowed, MASKED_LOGIT).softmax(1)
            probabilities = functional.threshold(probabilities, MIN_PROBABILITY, 0)
            one_hot = functional.one_hot(torch.as_tensor(bins).long().clamp(max=count - 1), count)
            errors = (probabilities - one_hot) * is_regular[:, j, None]
            autoencoder_losses = autoencoder_losses + errors.square().sum(1)
            if (ranks := limits[j].ranks) is None:
                deviations[j] = -(errors * one_hot).sum(1)
            else:
                deviations[j] = errors @ torch.tensor(ranks) / (max(ranks) or 1)
            mixtures = probabilities @ self.vectors[:count, j]
            vectors[j] = self.vectors[probabilities.argmax(1), j] + mixtures - mixtures.detach()
        return DecodedBatch(
            torch.stack(vectors, 1).where(is_regular[..., None], original),
            autoencoder_losses,
            torch.stack(deviations, 1),
        )


class _ClipInwards(torch.autograd.Function):
    """Clipping whose gradient can move a clipped value back inside the bounds."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        clipped = values.clamp(lower, upper)
        ctx.save_for_backward(values - clipped, lower < upper)
        return clipped

    @staticmethod
    def backward(ctx: Any, gradients: Tensor) -> tuple[Tensor, None, None]:
        excess, is_free = ctx.saved_tensors
        return gradients * ((gradients * excess >= 0) & is_free), None, None


def train_continuous_decoders(
    model: FrozenModel,
    data: EncodedDataset,
    groups: np.ndarray,
    rules: dict[Method, list[Rule]],
    members: Sequence[tuple[Method, float]],
    parameters: ReconstructionParameters,
    seed: int,
) -> list[ContinuousDecoder]:
    """Return an autoencoder for each of `members`, a method and a β4, from one pretrained one.

    `model.encoder` must have one bin for each number, so that a column vector is linear in it.
    """
    encoder, task, layout = model.encoder, model.decision_rule.task, OutputLayout(model, data)
    weight_seed, batch_seed, background_seed = spawn_seeds(seed, 3)
    config = make_autoencoder_config(parameters, int(layout.offsets[-1]))
    pretrained = EnsembleNetwork(encoder, config, EnsembleRng([weight_seed]))
    inputs, step_count = Inputs.from_encoded(data.encoded), parameters.get_size("steps")
    schedule = Schedule(
        PRETRAINING_STEP_FACTOR * step_count, parameters.batch_size, parameters.learning_rate
    )
    optimiser = Optimiser([pretrained], schedule)
    for factor, rows in schedule.iterate_batches(len(data), batch_seed, "Autoencoder"):
        outputs = pretrained(inputs.take(rows))[0]
        optimiser.step(layout.compute_pretraining_loss(outputs, rows), factor)

    label_masks = losses.make_label_masks(data.dataset)
    labels = torch.as_tensor(task.encode_labels(np.asarray(data.dataset.labels))).view(
        len(data), -1
    )
    weights = torch.as_tensor(normalise_weights(data.dataset))
    membership = weights * torch.as_tensor(np.arange(groups.max() + 1)[:, None] == groups)
    learning_rate = FINE_TUNING_RATE_FACTOR * parameters.learning_rate
    schedule = Schedule(step_count, parameters.batch_size, learning_rate)

    def train_member(method: Method, beta_4: float) -> ContinuousDecoder:
        network = pretrained.select_members().train().requires_grad_(True)
        optimiser, limits = Optimiser([network], schedule), _make_limits(encoder, rules[method])
        background = Background(model, data.encoded, data.dataset.weights, background_seed)
        up, down = torch.tensor([(rule.up, rule.down) for rule in rules[method]]).T
        for factor, rows in schedule.iterate_batches(len(data), batch_seed, "Reconstruction"):
            latents = network.compute_latent(inputs.take(rows))
            batch = layout.decode(network.head(latents)[0], rows, limits)
            logits = model.forward(model.pool(batch.vectors))
            magnitudes = background.explain(batch.vectors, logits)[0].abs()
            totals = membership[:, rows].sum(1, keepdim=True)
            importances = (membership[:, rows] / totals)[totals[:, 0] > 0] @ magnitudes
            if method == "baseline":
                deviation_losses = losses.compute_regularisation_loss(batch.deviations)
            else:
                deviation_losses = losses.compute_feature_specific_loss(batch.deviations, up, down)
            row_losses = SUMMED_ROW_COUNT * (
                parameters.beta_1 * batch.autoencoder_losses
                + parameters.beta_3 * deviation_losses.sum(1)
            ) + parameters.beta_5 * losses.compute_prediction_loss(task, logits, labels[rows])
            prototype_loss = losses.compute_prototype_loss(
                latents, label_masks[:, rows], parameters.prototype_size
            )
            loss = (
                (weights[rows] * row_losses).mean()
                + parameters.beta_2 * prototype_loss
                + beta_4 * compute_equal_loss(importances[None])
            )
            optimiser.step(loss, factor)
        network.freeze_body(inputs)
        return ContinuousDecoder(EnsembleMlp(encoder, config, network.export_weights()), limits)

    return [train_member(*member) for member in members]


def _make_limits(encoder: Encoder, rules: Sequence[Rule]) -> list[ColumnLimits]:
    limits = []
    for column, rule in zip(encoder.columns, rules, strict=True):
        if isinstance(column, CategoricalEncoder):
            ranks, is_constant = compute_category_ranks(column, rule), False
        else:
            ranks, is_constant = None, column.low == column.high
        limits.append(
            ColumnLimits(
                direction="fixed" if is_constant else rule.direction,
                ranks=None if ranks is None else np.argsort(np.argsort(ranks)).tolist(),
            )
        )
    return limits
