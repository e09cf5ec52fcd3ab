"""A network's logits on rows that are mixed with background rows, for Shapley sampling.

An antithetic pair of permutations has two paths: the columns join the coalition in one order, and
then leave it in that order. The first layer is a sum over the columns, so a step adds one term on
the first path and subtracts it on the second. A row skips the columns that equal its background's.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.mlp import NEGATIVE_SLOPE
from evenhand.core.nn.layers import Inputs
from evenhand.core.nn.network import EnsembleNetwork
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.threads import make_chunks

# First-layer outputs in one forward pass: enough to amortise its overhead, and within the cache.
MAX_PASS_VALUES = 300_000


def compute_path_logits(
    model: EnsembleModel,
    network: EnsembleNetwork,
    foreground: EncodedFeatures,
    background: EncodedFeatures,
    permutation: list[int],
) -> np.ndarray:
    """Return `model`'s logits (2, columns + 1, rows, ...) after each step of both paths.

    `network` is `model` as a network.
    """
    order = np.array(permutation)
    logits = _compute_network_logits(model, network, foreground, background, order)
    if model.additive is not None:
        both = EncodedFeatures.concat([replace(background, scores=None), foreground])
        before, after = np.split(model.additive.compute_contributions(both).swapaxes(0, 1), 2, 1)
        changes = np.cumulative_sum(
            (after - before)[order], axis=0, dtype=float, include_initial=True
        )
        totals = before.sum(0, dtype=float)
        logits[0] += totals + changes
        logits[1] += totals + changes[-1] - changes
    return logits


def make_path_value_function(
    logits: np.ndarray, permutation: list[int]
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the value function of `compute_path_logits`, for prefixes and suffixes only."""
    ranks = np.argsort(permutation).astype(np.int16)

    def evaluate_coalitions(coalitions: np.ndarray) -> np.ndarray:
        is_suffix = coalitions[:, permutation[-1]]
        prefixes = coalitions ^ is_suffix[:, None]
        step_counts = prefixes.sum(1, dtype=np.int16)
        if not np.array_equal(prefixes, ranks < step_counts[:, None]):
            raise ValueError("`coalitions` must be prefixes or suffixes of `permutation`")
        return logits[is_suffix.astype(int), step_counts]

    return evaluate_coalitions


def _compute_network_logits(
    model: EnsembleModel,
    network: EnsembleNetwork,
    foreground: EncodedFeatures,
    background: EncodedFeatures,
    order: np.ndarray,
) -> np.ndarray:
    """Return `compute_path_logits` without the additive term."""
    layer, (row_count, column_count) = network.body.columns, foreground.index.shape
    ends = [Inputs.from_encoded(background), Inputs.from_encoded(foreground)]
    before, after = (layer.clip_to_training_range(end.values) for end in ends)
    value_changes = (after - before).numpy()
    is_step = ((foreground.index != background.index) | (value_changes != 0))[:, order]
    step_counts = np.count_nonzero(is_step, axis=1).clip(min=1)
    vectors = torch.cat([layer.embeddings, layer.numeric_weights]).flatten(1)
    width, output_shape = vectors.shape[1], model.task.output_shape
    logits = np.empty((2, column_count + 1, row_count, *output_shape), np.float32)
    member_weights = model.member_weights.astype(np.float32)
    layers = [[torch.tensor(array).float() for array in pair] for pair in model.output_layers]

    # Rows with a similar number of steps share a chunk.
    sorted_rows = step_counts.argsort(kind="stable")
    chunks = make_chunks(row_count, MAX_PASS_VALUES // (2 * width) or 1)
    for chunk in chunks if row_count else ():
        rows = sorted_rows[chunk]
        step_count = step_counts[rows].max()
        # (steps, rows). The last step leads to the other path's start, so it is not computed.
        columns = order[(~is_step[rows]).argsort(1, kind="stable").T[: step_count - 1]]
        cells = rows * column_count + columns
        # A step is one weighted lookup of three vectors: two bins and the numeric weights.
        bins = foreground.index.take(cells), background.index.take(cells)
        indices = np.stack([*bins, len(layer.embeddings) + columns], 2)
        factors = np.empty(indices.shape, np.float32)
        factors[..., 0], factors[..., 1], factors[..., 2] = 1, -1, value_changes.take(cells)

        starts = [layer(end.take(torch.from_numpy(rows))).transpose(0, 1) for end in ends]
        states = torch.stack(starts).flatten(2)[:, None]  # (2, steps, rows, width)
        outputs = [_predict(layers, member_weights, states)]
        batch_size = MAX_PASS_VALUES // states.numel() or 1
        for start in range(0, step_count - 1, batch_size):
            steps = slice(start, start + batch_size)
            terms = functional.embedding_bag(
                torch.from_numpy(indices[steps].reshape(-1, 3)),
                vectors,
                mode="sum",
                per_sample_weights=torch.from_numpy(factors[steps].reshape(-1, 3)),
            ).view(-1, len(rows), width)
            if batch_size > 1:
                states = states[:, -1:].repeat(1, len(terms), 1, 1)
                for previous, term in pairwise(terms.numpy()):
                    term += previous
            states[0] += terms
            states[1] -= terms
            outputs.append(_predict(layers, member_weights, states))
        path = np.concatenate([*outputs, outputs[0][::-1]], axis=1)
        positions = np.cumulative_sum(is_step[rows].T, axis=0, dtype=int, include_initial=True)
        cells = positions * len(rows) + np.arange(len(rows))
        logits[:, :, chunk] = path.reshape(2, -1, *output_shape).take(cells, axis=1)
    return logits.take(sorted_rows.argsort(), axis=2)


def _predict(layers: list[list[Tensor]], member_weights: np.ndarray, states: Tensor) -> np.ndarray:
    """Return the logits (..., outputs) from all members' first-layer outputs (..., width).

    `layers` are the model's `output_layers`, which are one fewer than the network's.
    """
    x = states.flatten(0, -2).unflatten(1, (len(member_weights), -1)).permute(1, 2, 0)
    for weight, bias in layers:
        x = torch.baddbmm(bias, weight, functional.leaky_relu(x, NEGATIVE_SLOPE))
    return (member_weights @ x.mT.flatten(1).numpy()).reshape(*states.shape[:-1], x.shape[1])
