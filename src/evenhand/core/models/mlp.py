"""The forward pass of a trained ensemble in NumPy. `core.nn.network` is its PyTorch equivalent.

Activations are (..., members, width, rows): with layers this narrow, NumPy is fast only when its
inner loops run along the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy
from numpy.typing import DTypeLike
from pydantic import BaseModel, Field

from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.threads import map_chunks

NEGATIVE_SLOPE = 0.2  # of Gurovich et al.'s Leaky-ReLU
CHUNK_SIZE = 2048  # rows whose activations fit the CPU cache
# Up to this many values, a dense lookup is faster than importing and building a sparse matrix.
MAX_DENSE_LOOKUP_SIZE = 100_000

# Stored keys of the weights. A linear layer's are `<prefix>.<depth>.weight` and `.bias`.
EMBEDDINGS = "body.columns.table"
NUMERIC_WEIGHTS = "body.columns.slopes"
EMBEDDING_BIAS = "body.columns.bias"
LOWER_BOUNDS, UPPER_BOUNDS = "body.columns.low", "body.columns.high"
LATENT_MEAN, LATENT_SCALE = "standardise.mean", "standardise.scale"
BODY_PREFIX, HEAD_PREFIX = "body.rest.layers", "head.layers"

# A weight (members, outputs, inputs) and a bias (members, outputs, 1), in float64.
_Layer = tuple[np.ndarray, np.ndarray]


class NetworkConfig(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The layer widths of one member: `hidden`, `latent_size`, `head` and `outputs`, in order."""

    hidden: tuple[int, ...] = (32,)
    latent_size: int = Field(default=8, validation_alias="code", serialization_alias="code")
    head: tuple[int, ...] = (32,)
    outputs: int = 1
    standardise: bool = False

    @property
    def body_sizes(self) -> tuple[int, ...]:
        return (*self.hidden, self.latent_size)

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return (self.latent_size, *self.head, self.outputs)


def get_member_axis(key: str) -> int | None:
    """Return the member axis of the weight stored as `key`, or None if all members share it."""
    return {EMBEDDINGS: 1, NUMERIC_WEIGHTS: 1, LOWER_BOUNDS: None, UPPER_BOUNDS: None}.get(key, 0)


def select_member_weights(
    weights: dict[str, np.ndarray], member_indices: Sequence[int] | np.ndarray
) -> dict[str, np.ndarray]:
    """Return a copy of `weights` with only the members in `member_indices`."""
    return {
        key: array.copy()
        if (axis := get_member_axis(key)) is None
        else array.take(member_indices, axis)
        for key, array in weights.items()
    }


def make_one_hot(
    encoded: EncodedFeatures, bin_count: int, dtype: DTypeLike
) -> "scipy.sparse.csr_array":
    """Return the (rows, bins) indicators of `encoded`."""
    row_count, column_count = encoded.index.shape
    row_starts = np.arange(row_count + 1) * column_count
    values = np.ones(encoded.index.size, dtype)
    return scipy.sparse.csr_array(
        (values, encoded.index.ravel(), row_starts), (row_count, bin_count)
    )


def apply_leaky_relu(x: np.ndarray) -> np.ndarray:
    scaled = NEGATIVE_SLOPE * x
    return np.maximum(x, scaled, out=scaled)


def _apply_layers(layers: Sequence[_Layer], x: np.ndarray) -> np.ndarray:
    """Apply Leaky-ReLU and then the linear map of each of `layers`, in the dtype of `x`."""
    for weight, bias in layers:
        x = weight.astype(x.dtype, copy=False) @ apply_leaky_relu(x)
        x += bias.astype(x.dtype, copy=False)
    return x


@dataclass(frozen=True, eq=False)
class EnsembleMlp:
    """Independent MLPs of one `config`, each a body that yields a latent vector, and a head.

    `weights` holds float32 arrays by stored key.
    """

    encoder: Encoder
    config: NetworkConfig
    weights: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        for key, shape in self._compute_weight_shapes().items():
            if self.weights[key].shape != shape:
                raise ValueError(f"weight {key} has shape {self.weights[key].shape}, not {shape}")

    @property
    def member_count(self) -> int:
        return len(self.weights[LATENT_MEAN])

    def predict_outputs(
        self, encoded: EncodedFeatures, dtype: DTypeLike = np.float32
    ) -> np.ndarray:
        """Return every member's outputs, (members, rows, outputs), computed in `dtype`."""
        return self._predict(self.output_layers, encoded, dtype)

    def predict_member_latents(
        self, encoded: EncodedFeatures, dtype: DTypeLike = np.float32
    ) -> np.ndarray:
        """Return every member's latent vectors, (members, rows, latent_size)."""
        return self._predict(self._latent_layers, encoded, dtype)

    def forward_from_embedding(self, embedding: np.ndarray) -> np.ndarray:
        """Return (..., members, outputs, rows) from the first layer's output."""
        return _apply_layers(self.output_layers, embedding)

    def embed_columns(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return each column's term of the first layer, (columns, members, width, rows).

        Their sum over the columns, plus the bias, is the first layer's output.
        """
        values = self._clip_to_training_range(encoded.value, np.float32).T[:, None, None]
        embeddings = self.weights[EMBEDDINGS][encoded.index].transpose(1, 2, 3, 0)
        return np.add(embeddings, self.weights[NUMERIC_WEIGHTS][..., None] * values, order="C")

    def to_bundle(self) -> Bundle:
        meta = {"encoder": self.encoder.to_bundle().meta}
        return Bundle(meta | {"shape": self.config.model_dump(mode="json")}, dict(self.weights))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "EnsembleMlp":
        return EnsembleMlp(
            Encoder.from_bundle(bundle.get_child("encoder")),
            NetworkConfig.model_validate(bundle.meta["shape"]),
            {key: array for key, array in bundle.arrays.items() if "/" not in key},
        )

    def _predict(
        self, layers: list[_Layer], encoded: EncodedFeatures, dtype: DTypeLike
    ) -> np.ndarray:
        def predict_chunk(chunk: slice) -> np.ndarray:
            return _apply_layers(layers, self._embed(encoded, chunk, dtype))

        return np.concatenate(map_chunks(predict_chunk, len(encoded), CHUNK_SIZE), axis=2).mT

    def _embed(self, encoded: EncodedFeatures, chunk: slice, dtype: DTypeLike) -> np.ndarray:
        """Return the first layer's output. A sparse one-hot product is a fast embedding bag."""
        weights = self._float64_weights if np.dtype(dtype) == np.float64 else self.weights
        rows, (bin_count, member_count, width) = encoded.take(chunk), weights[EMBEDDINGS].shape
        table = weights[EMBEDDINGS].reshape(bin_count, -1)
        if encoded.index.size <= MAX_DENSE_LOOKUP_SIZE:
            embedding = np.zeros((len(rows), member_count * width), dtype)
            for bins in rows.index.T:
                embedding += table.take(bins, axis=0)
        else:
            embedding = make_one_hot(rows, bin_count, dtype) @ table
        values = self._clip_to_training_range(rows.value, dtype)
        embedding += values @ weights[NUMERIC_WEIGHTS].reshape(values.shape[1], -1)
        embedding += weights[EMBEDDING_BIAS].ravel()
        return embedding.T.reshape(member_count, width, len(rows))

    @cached_property
    def _latent_layers(self) -> list[_Layer]:
        """The body's layers after the first, with the standardisation folded into the last."""
        *layers, (weight, bias) = self._read_layers(BODY_PREFIX, len(self.config.hidden))
        if self.config.standardise:
            mean, scale = (self._float64_weights[key].mT for key in (LATENT_MEAN, LATENT_SCALE))
            weight, bias = weight * scale, (bias - mean) * scale
        return [*layers, (weight, bias)]

    @cached_property
    def output_layers(self) -> list[_Layer]:
        """All layers after the first. No activation precedes the head, so two layers merge."""
        *body, (latent_weight, latent_bias) = self._latent_layers
        (weight, bias), *head = self._read_layers(HEAD_PREFIX, len(self.config.head) + 1)
        return [*body, (weight @ latent_weight, weight @ latent_bias + bias), *head]

    def _read_layers(self, prefix: str, layer_count: int) -> list[_Layer]:
        weights = self._float64_weights
        return [
            (weights[f"{prefix}.{depth}.weight"].mT, weights[f"{prefix}.{depth}.bias"].mT)
            for depth in range(layer_count)
        ]

    def _clip_to_training_range(self, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        bounds = self._float64_weights[LOWER_BOUNDS], self._float64_weights[UPPER_BOUNDS]
        return values.clip(*bounds).astype(dtype, copy=False)

    @cached_property
    def _float64_weights(self) -> dict[str, np.ndarray]:
        return {key: array.astype(np.float64) for key, array in self.weights.items()}

    def _compute_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        config, member_count = self.config, self.member_count
        column_count, width = len(self.encoder.columns), config.hidden[0]
        shapes: dict[str, tuple[int, ...]] = {
            EMBEDDINGS: (self.encoder.offsets[-1], member_count, width),
            NUMERIC_WEIGHTS: (column_count, member_count, width),
            EMBEDDING_BIAS: (member_count, 1, width),
            **dict.fromkeys((LOWER_BOUNDS, UPPER_BOUNDS), (column_count,)),
            **dict.fromkeys((LATENT_MEAN, LATENT_SCALE), (member_count, 1, config.latent_size)),
        }
        for prefix, sizes in ((BODY_PREFIX, config.body_sizes), (HEAD_PREFIX, config.head_sizes)):
            for depth, (input_size, output_size) in enumerate(pairwise(sizes)):
                shapes[f"{prefix}.{depth}.weight"] = (member_count, input_size, output_size)
                shapes[f"{prefix}.{depth}.bias"] = (member_count, 1, output_size)
        return shapes


def combine_outputs(network: EnsembleMlp, matrix: np.ndarray, bias: float = 0.0) -> EnsembleMlp:
    """Return the network whose outputs are those of `network` times `matrix`, plus `bias`."""
    prefix, weights = f"{HEAD_PREFIX}.{len(network.config.head)}", dict(network.weights)
    for key, offset in ((f"{prefix}.weight", 0.0), (f"{prefix}.bias", bias)):
        weights[key] = (weights[key] @ matrix + offset).astype(np.float32)
    config = network.config.model_copy(update={"outputs": matrix.shape[1]})
    return EnsembleMlp(network.encoder, config, weights)


def concatenate_members(networks: Sequence[EnsembleMlp]) -> EnsembleMlp:
    """Return one ensemble with the members of all `networks`, which share a configuration."""
    weights = {
        key: array
        if (axis := get_member_axis(key)) is None
        else np.concatenate([network.weights[key] for network in networks], axis)
        for key, array in networks[0].weights.items()
    }
    return EnsembleMlp(networks[0].encoder, networks[0].config, weights)


def remove_last_layer(network: EnsembleMlp) -> EnsembleMlp:
    """Return the network whose outputs are the last hidden layer's, before its activation."""
    *head, width = network.config.head
    config = network.config.model_copy(update={"head": tuple(head), "outputs": width})
    return EnsembleMlp(network.encoder, config, network.weights)
