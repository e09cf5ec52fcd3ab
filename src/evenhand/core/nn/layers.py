"""Layers with a member axis, so that a whole ensemble trains as one model.

Members are independent: each is initialised from its own seed, and no statistic crosses the axis.
Activations are (members, rows, width).
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evenhand.core.models.mlp import NEGATIVE_SLOPE
from evenhand.core.nn.lookup import sum_embeddings
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder

# A narrower layer is twice as fast with a result that is contiguous along the rows. Any other keeps
# the layout of its input, so that its gradient needs no transposition.
MIN_ROW_MAJOR_WIDTH = 16


class Inputs(NamedTuple):
    """Encoded rows as tensors, each (rows, columns)."""

    bin_indices: Tensor
    values: Tensor

    @classmethod
    def from_encoded(
        cls, encoded: EncodedFeatures, device: str = "cpu", dtype: torch.dtype = torch.float32
    ) -> "Inputs":
        # A finite number must stay finite in float32; the layers clip further.
        values = torch.tensor(encoded.value, dtype=dtype, device=device).clamp_(-1e30, 1e30)
        return cls(torch.tensor(encoded.index, device=device), values)

    def take(self, row_indices: Tensor) -> "Inputs":
        return Inputs(*(tensor.index_select(0, row_indices) for tensor in self))


class EnsembleRng:
    """One generator per member for its initial weights, and a shared one for dropout.

    All members get the same dropout mask, so that no member depends on the size of the ensemble.
    """

    def __init__(self, seeds: Sequence[int], shared_seed: int = 0, device: str = "cpu") -> None:
        self.member_generators = [np.random.default_rng(seed) for seed in seeds]
        self.shared_generator = torch.Generator(device).manual_seed(shared_seed)

    def sample_uniform(self, bound: float, *shape: int) -> Tensor:
        """Return (members, *shape) samples between `-bound` and `bound`."""
        samples = np.stack([rng.uniform(-bound, bound, shape) for rng in self.member_generators])
        return torch.tensor(samples, dtype=torch.float32)


class ColumnEmbedding(nn.Module):
    """A first layer that sums one vector per column: its bin's embedding plus value × weights."""

    low: Tensor
    high: Tensor

    def __init__(self, encoder: Encoder, width: int, rng: EnsembleRng) -> None:
        super().__init__()
        column_count = len(encoder.columns)
        embeddings = rng.sample_uniform(0.3 / column_count**0.5, encoder.offsets[-1], width)
        numeric_weights = rng.sample_uniform(0.3 / column_count**0.5, column_count, width)
        # The member axis is second here, so that one lookup serves every member.
        self.embeddings = nn.Parameter(embeddings.transpose(0, 1).contiguous())
        self.numeric_weights = nn.Parameter(numeric_weights.transpose(0, 1).contiguous())
        self.bias = nn.Parameter(rng.sample_uniform(0.1, 1, width))
        low, high = torch.tensor([c.bounds for c in encoder.columns], dtype=torch.float32).T
        self.register_buffer("low", low.clone())
        self.register_buffer("high", high.clone())

    def forward(self, inputs: Inputs) -> Tensor:
        total = sum_embeddings(self.embeddings.flatten(1), inputs.bin_indices)
        values = self.clip_to_training_range(inputs.values)
        total = total.addmm_(values, self.numeric_weights.flatten(1)).add_(self.bias.flatten())
        return total.unflatten(1, self.embeddings.shape[1:]).transpose(0, 1)

    def clip_to_training_range(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

    def embed_columns(self, inputs: Inputs) -> Tensor:
        """Return (members, rows, columns, width); the sum over columns plus `bias` is `forward`."""
        embeddings = sum_embeddings(self.embeddings.flatten(1), inputs.bin_indices.reshape(-1, 1))
        vectors = embeddings.unflatten(0, inputs.bin_indices.shape).addcmul(
            self.clip_to_training_range(inputs.values)[..., None], self.numeric_weights.flatten(1)
        )
        return vectors.unflatten(2, self.embeddings.shape[1:]).permute(2, 0, 1, 3)

    @torch.no_grad()
    def impute_unseen_bins(self, encoder: Encoder) -> None:
        """Set the embedding of each bin without training rows to its column's weighted mean."""
        embeddings, frequencies = self.embeddings.detach().cpu().numpy(), encoder.frequencies
        weighted = embeddings * frequencies.astype(embeddings.dtype)[:, None, None]
        means = np.add.reduceat(weighted, encoder.offsets[:-1])
        unseen_bins = np.flatnonzero(frequencies == 0)
        embeddings[unseen_bins] = means[encoder.bin_to_column[unseen_bins]]
        self.embeddings.copy_(torch.from_numpy(embeddings).to(self.embeddings))


class StackedLinear(nn.Module):
    """One linear layer per member."""

    def __init__(self, input_size: int, output_size: int, rng: EnsembleRng) -> None:
        super().__init__()
        self.weight = nn.Parameter(rng.sample_uniform(input_size**-0.5, input_size, output_size))
        self.bias = nn.Parameter(rng.sample_uniform(input_size**-0.5, 1, output_size))

    def forward(self, x: Tensor) -> Tensor:
        if x.stride(-1) == 1 and self.weight.shape[-1] >= MIN_ROW_MAJOR_WIDTH:
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.baddbmm(self.bias.mT, self.weight.mT, x.mT).mT


class StackedMlp(nn.Module):
    """Linear layers of the given `sizes`, with Leaky-ReLU and dropout between them."""

    def __init__(self, sizes: Sequence[int], rng: EnsembleRng, dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(a, b, rng) for a, b in pairwise(sizes))
        self.dropout, self.generator = dropout, rng.shared_generator if dropout else None

    def apply_activation(self, x: Tensor) -> Tensor:
        """Apply Leaky-ReLU and, in training mode, dropout."""
        x = functional.leaky_relu(x, NEGATIVE_SLOPE)
        if self.training and self.dropout:
            samples = torch.rand(x.shape[1:], generator=self.generator, device=x.device)
            x = x * ((samples >= self.dropout) / (1 - self.dropout))
        return x

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = layer(self.apply_activation(x) if depth else x)
        return x


class ColumnMlp(nn.Module):
    """An MLP on encoded rows. `sizes` are the hidden widths, then the output width."""

    def __init__(
        self, encoder: Encoder, sizes: Sequence[int], rng: EnsembleRng, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.columns = ColumnEmbedding(encoder, sizes[0], rng)
        self.hidden_layers = StackedMlp(sizes, rng, dropout)

    def forward_from_embedding(self, embedding: Tensor) -> Tensor:
        return self.hidden_layers(self.hidden_layers.apply_activation(embedding))

    def forward(self, inputs: Inputs) -> Tensor:
        return self.forward_from_embedding(self.columns(inputs))


class Standardise(nn.Module):
    """Zero mean and unit variance for each member, on the rows last passed to `calibrate`."""

    mean: Tensor
    scale: Tensor

    def __init__(self, member_count: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(member_count, 1, width))
        self.register_buffer("scale", torch.ones(member_count, 1, width))

    def calibrate(self, x: Tensor) -> None:
        self.mean = x.mean(1, keepdim=True)
        self.scale = ((x - self.mean).square().mean(1, keepdim=True) + 1e-8).rsqrt()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale
