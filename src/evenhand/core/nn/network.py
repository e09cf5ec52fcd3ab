"""The trainable ensemble, and its conversion to and from the NumPy model."""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.core.models import mlp
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.mlp import EnsembleMlp, NetworkConfig, select_member_weights
from evenhand.core.nn.layers import ColumnMlp, EnsembleRng, Inputs, StackedMlp, Standardise
from evenhand.core.nn.threads import map_torch_threads
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.threads import make_chunks

MAX_CALIBRATION_ROWS = 50_000
PREDICTION_BATCH_SIZE = 4096

# The stored key for each prefix of a `state_dict` name.
STORED_KEYS = {
    "body.columns.embeddings": mlp.EMBEDDINGS,
    "body.columns.numeric_weights": mlp.NUMERIC_WEIGHTS,
    "body.columns.bias": mlp.EMBEDDING_BIAS,
    "body.columns.low": mlp.LOWER_BOUNDS,
    "body.columns.high": mlp.UPPER_BOUNDS,
    "body.hidden_layers.layers": mlp.BODY_PREFIX,
    "standardise.mean": mlp.LATENT_MEAN,
    "standardise.scale": mlp.LATENT_SCALE,
    "head.layers": mlp.HEAD_PREFIX,
}


def get_stored_key(name: str) -> str:
    """Return the key under which the `state_dict` entry `name` is stored."""
    (prefix,) = (prefix for prefix in STORED_KEYS if name.startswith(prefix))
    return STORED_KEYS[prefix] + name.removeprefix(prefix)


class EnsembleNetwork(nn.Module):
    """A `body` F and a `head` M (Gurovich et al.): F_a, M_a in step I and F_z, M_y in step II."""

    def __init__(
        self, encoder: Encoder, config: NetworkConfig, rng: EnsembleRng, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.encoder, self.config = encoder, config
        self.body = ColumnMlp(encoder, config.body_sizes, rng, dropout)
        self.standardise = Standardise(len(rng.member_generators), config.latent_size)
        self.head = StackedMlp(config.head_sizes, rng, dropout)

    @property
    def member_count(self) -> int:
        return len(self.standardise.mean)

    def forward_from_embedding(self, embedding: Tensor) -> Tensor:
        """Return the logits (members, rows, outputs) from the first layer's output."""
        latent = self.body.forward_from_embedding(embedding)
        return self.head(self.standardise(latent) if self.config.standardise else latent)

    def compute_latent(self, inputs: Inputs) -> Tensor:
        """Return (members, rows, latent_size), standardised on the batch in training mode."""
        latent = self.body(inputs)
        if not self.config.standardise:
            return latent
        if self.training:
            self.standardise.calibrate(latent)
        return self.standardise(latent)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.compute_latent(inputs))

    @torch.no_grad()
    def freeze_body(self, train_inputs: Inputs) -> None:
        """Fix the body and its standardisation, so that a latent vector depends only on its row."""
        self.eval().body.requires_grad_(False)
        self.body.columns.impute_unseen_bins(self.encoder)
        stride = math.ceil(len(train_inputs.bin_indices) / MAX_CALIBRATION_ROWS)
        subsample = Inputs(*(tensor[::stride] for tensor in train_inputs))
        self.standardise.calibrate(self.body(subsample))

    def export_weights(self, member_indices: Sequence[int] | None = None) -> dict[str, np.ndarray]:
        """Return float32 copies of the weights of `member_indices` (default all), by stored key."""
        weights = {
            get_stored_key(name): tensor.float().cpu().numpy()
            for name, tensor in self.state_dict().items()
        }
        return select_member_weights(
            weights, range(self.member_count) if member_indices is None else member_indices
        )

    @classmethod
    def from_weights(
        cls, encoder: Encoder, config: NetworkConfig, weights: dict[str, np.ndarray]
    ) -> Self:
        """Return a frozen network on the CPU, from `weights` by stored key."""
        network = cls(encoder, config, EnsembleRng(range(len(weights[mlp.LATENT_MEAN]))))
        network.load_state_dict(
            {name: torch.tensor(weights[get_stored_key(name)]) for name in network.state_dict()}
        )
        return network.eval().requires_grad_(False)

    @classmethod
    def from_model(cls, model: EnsembleMlp) -> Self:
        """Return a frozen network on the CPU with the weights of the NumPy `model`."""
        return cls.from_weights(model.encoder, model.config, model.weights)

    def to_model(self, member_weights: Sequence[float] | np.ndarray) -> EnsembleModel:
        """Return the NumPy model with `member_weights`, without the members of weight zero."""
        model = EnsembleModel(
            self.encoder, self.config, self.export_weights(), np.asarray(member_weights, float)
        )
        return model.with_member_weights(member_weights)

    def select_members(self, member_indices: Sequence[int] | None = None) -> Self:
        """Return a frozen copy on the CPU of `member_indices` (default all)."""
        return self.from_weights(self.encoder, self.config, self.export_weights(member_indices))


def predict_in_batches(forward: Callable[[Inputs], Tensor], encoded: EncodedFeatures) -> np.ndarray:
    """Return (members, rows, width) from the `forward` function of a frozen network on the CPU."""

    def predict_batch(batch: slice) -> np.ndarray:
        return forward(Inputs.from_encoded(encoded.take(batch))).numpy()

    batches = make_chunks(len(encoded), PREDICTION_BATCH_SIZE)
    return np.concatenate(map_torch_threads(predict_batch, batches), axis=1)
