"""Shapley sampling for an `EnsembleMlp`. `core.nn.shapley` is the differentiable equivalent.

The first layer is a sum of one vector per column, so replacing a column's value replaces one
vector, and only the small layers after it are recomputed.
"""

import math

import numpy as np

from evenhand.core.models.mlp import EMBEDDING_BIAS, EnsembleMlp
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.threads import make_chunks, map_chunks

# Paths × members × rows in one forward pass, so that the activations fit the CPU cache.
FORWARD_BATCH_SIZE = 8192
CHUNK_SIZE = 512  # rows


def sample_antithetic_permutations(
    rng: np.random.Generator, path_count: int, column_count: int
) -> np.ndarray:
    """Return (paths, columns) permutations, each followed by its reverse to cancel its error."""
    forward = rng.random((math.ceil(path_count / 2), column_count)).argsort(1)
    return np.stack([forward, forward[:, ::-1]], 1).reshape(-1, column_count)[:path_count]


def compute_shapley_values(
    network: EnsembleMlp, encoded: EncodedFeatures, background: EncodedFeatures, seed: int
) -> np.ndarray:
    """Return the (members, rows, columns) attributions of each member's logit.

    A path leads from a background row to the explained row, one column at a time. Every row uses
    the same two antithetic paths from each background row, so its attributions do not depend on
    the other rows, and are exact for interactions of up to two columns.
    """
    column_count, path_count = encoded.index.shape[1], 2 * len(background)
    if not len(encoded):
        return np.zeros((network.member_count, 0, column_count), np.float32)
    rng = np.random.default_rng([seed, 0])
    permutations = sample_antithetic_permutations(rng, path_count, column_count)
    # (paths, columns, members, width, 1)
    baselines = np.moveaxis(network.embed_columns(background), 3, 0).repeat(2, axis=0)[..., None]

    def explain_chunk(chunk: slice) -> np.ndarray:
        foreground = network.embed_columns(encoded.take(chunk))
        batch_size = max(FORWARD_BATCH_SIZE // (network.member_count * foreground.shape[-1]), 1)
        contributions = [
            _sum_marginal_contributions(network, foreground, baselines[paths], permutations[paths])
            for paths in make_chunks(path_count, batch_size)
        ]
        return np.sum(contributions, 0).transpose(1, 2, 0) / path_count

    return np.concatenate(map_chunks(explain_chunk, len(encoded), CHUNK_SIZE), axis=1)


def _sum_marginal_contributions(
    network: EnsembleMlp, foreground: np.ndarray, baselines: np.ndarray, permutations: np.ndarray
) -> np.ndarray:
    """Return each column's change of the logit, (columns, members, rows), summed over the paths."""
    path_indices = np.arange(len(permutations))
    column_count, member_count, _, row_count = foreground.shape
    embedding = baselines.sum(1) + network.weights[EMBEDDING_BIAS].mT
    previous = network.forward_from_embedding(embedding)[:, :, 0]
    embedding = embedding.repeat(row_count, axis=3)
    contributions = np.empty((len(permutations), column_count, member_count, row_count), np.float32)
    for columns in permutations.T:
        embedding += foreground[columns]
        embedding -= baselines[path_indices, columns]
        logits = network.forward_from_embedding(embedding)[:, :, 0]
        contributions[path_indices, columns] = logits - previous
        previous = logits
    return contributions.sum(0)
