"""Quick Shapley sampling on a frozen `EnsembleNetwork`, for training. No verdict rests on it."""

import numpy as np
import torch

from evenhand.core.models.shapley import sample_antithetic_permutations
from evenhand.core.nn.layers import Inputs
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.nn.threads import map_torch_threads
from evenhand.core.preprocessing.encoder import EncodedFeatures

CHUNK_SIZE = 512  # rows that share their background rows


def sample_shapley_values(
    network: EnsembleNetwork, encoded: EncodedFeatures, seed: int, path_count: int
) -> np.ndarray:
    """Return the (outputs, rows, columns) attributions of the members' mean, against `encoded`.

    A path leads from a background row to the explained row, one column at a time. Each member
    and chunk of rows has `path_count` paths of its own. `encoded` must be in random order: a
    chunk's true values then average zero, so centring it removes the background's main effects.
    """
    layer, member_count = network.body.columns, network.member_count
    members, paths = torch.arange(member_count), torch.arange(path_count)

    def explain_chunk(row_indices: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([seed, row_indices[0]])
        column_count = encoded.index.shape[1]
        permutations = torch.as_tensor(
            sample_antithetic_permutations(rng, path_count, column_count)
        )
        background_indices = rng.integers(len(encoded), size=member_count * path_count // 2)
        foreground, baselines = (
            layer.embed_columns(Inputs.from_encoded(encoded.take(indices)))
            for indices in (row_indices, background_indices.repeat(2))
        )
        # (members, paths, columns, width) and (members, columns, rows, width)
        baselines = baselines.unflatten(1, (member_count, path_count))[members, members]
        foreground = foreground.transpose(1, 2).contiguous()
        start = baselines.sum(2) + layer.bias
        embedding, previous = start[:, :, None], network.forward_from_embedding(start).mean(0)
        previous = previous[:, None]
        totals = torch.zeros(column_count, len(row_indices), network.config.outputs)
        for columns in permutations.T:
            embedding = foreground.index_select(1, columns).add_(embedding)
            embedding -= baselines[:, paths, columns, None]
            logits = network.forward_from_embedding(embedding.flatten(1, 2)).mean(0)
            logits = logits.unflatten(0, (path_count, -1))
            totals.index_add_(0, columns, logits - previous)
            previous = logits
        return ((totals - totals.mean(1, keepdim=True)) / path_count).permute(2, 1, 0).numpy()

    chunks = np.array_split(np.arange(len(encoded)), max(len(encoded) // CHUNK_SIZE, 1))
    return np.concatenate(map_torch_threads(explain_chunk, chunks), axis=1)
