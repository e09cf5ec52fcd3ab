"""The attributions of the frozen model f, and the effect of each edit on them and on f.

An edit changes the vectors of its own columns only, so the others are pooled once for each block.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evenhand.core.metrics.attributions import compute_group_means
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.training.reconstruction.frozen_models import FrozenModel
from evenhand.core.utils.threads import make_chunks

PATH_COUNT = 12
ROW_BATCH_SIZE = 512
MAX_BATCH_VECTORS = 16_384  # column vectors, or edited rows, in one batch
MAX_MEAN_VECTORS = 200_000  # column vectors from which the background's mean is computed
MIN_SIGNIFICANT_GAP = 3  # in units of `margin` standard errors


@dataclass(frozen=True)
class ExpectedGradients:
    """The outputs of f on the original rows."""

    model: FrozenModel
    encoded: EncodedFeatures
    logits: Tensor  # (rows, outputs)
    attributions: Tensor  # (rows, columns)
    gradients: Tensor  # (rows, size) with respect to the pooled vectors, averaged over the paths

    @torch.no_grad()
    def iterate_edit_effects(self, edits: EditSet) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield each batch of rows, and the effect of applying each edit alone.

        The effects are f's logits (rows, edits, outputs), and the increase in the absolute
        attribution of each assigned column (rows, assignments).
        """
        model, assignments, indices = self.model, edits.assignments, np.arange(len(edits))
        column_count, columns = self.attributions.shape[1], torch.as_tensor(assignments.column)
        column_mask = torch.as_tensor(edits.compute_column_mask(column_count)).float()
        examples = edits.apply_encoded(self.encoded.take(0 * indices), indices, indices)
        vectors = model.embed_columns(examples)
        pooled_edits = model.pool(vectors * column_mask[..., None])
        pooled_assignments = torch.cat(
            [
                model.pool(vectors[edit, None], torch.eye(1, column_count).roll(column, 1))[0]
                for edit, column in zip(assignments.edit, columns.tolist(), strict=True)
            ]
        )
        unchanged_mask = 1 - column_mask[[block.start for block in edits.blocks]]
        edit_to_block = torch.as_tensor(edits.edit_to_block)

        batch_size = max(MAX_BATCH_VECTORS // max(len(edits), column_count), 1)
        for rows in make_chunks(len(self.logits), batch_size):
            original, gradients = model.embed_columns(self.encoded.take(rows)), self.gradients[rows]
            pooled = model.pool(original, unchanged_mask).index_select(1, edit_to_block)
            logits = model.forward(pooled.add_(pooled_edits).flatten(0, 1))
            removed = model.multiply_columns(gradients, original).index_select(1, columns)
            before = self.attributions[rows].index_select(1, columns)
            deltas = (before + gradients @ pooled_assignments.T - removed).abs() - before.abs()
            yield rows, logits.unflatten(0, pooled.shape[:2]), deltas


class Background:
    """The rows against which f is explained, sampled in proportion to their `weights`."""

    def __init__(
        self, model: FrozenModel, encoded: EncodedFeatures, weights: np.ndarray | None, seed: int
    ) -> None:
        self.model, self.rng = model, np.random.default_rng(seed)
        size = max(MAX_MEAN_VECTORS // encoded.index.shape[1], 100)
        # Systematic sampling: it has far less noise than independent draws.
        order = self.rng.permutation(len(encoded))
        totals = np.cumsum(np.ones(len(encoded)) if weights is None else weights[order])
        row_indices = order[totals.searchsorted((np.arange(size) + 0.5) / size * totals[-1])]
        self.vectors = model.embed_columns(encoded.take(row_indices))
        self.mean = self.vectors.mean(0)

    def explain(self, vectors: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected gradients (Erion et al.) of rows, and their mean gradient.

        The expectation of gradient × (row - background row) is split into a term with the
        background's known mean and a covariance, so that few paths suffice. The attributions are
        differentiable in `vectors`, with the gradients held constant.
        """
        model = self.model
        starts = self.vectors[self.rng.integers(len(self.vectors), size=PATH_COUNT)]
        alphas = ((torch.arange(PATH_COUNT) + 0.5) / PATH_COUNT)[:, None, None]
        points = model.pool(starts)[:, None].lerp(model.pool(vectors.detach()), alphas)
        output_weights = compute_output_weights(logits.detach()).repeat(PATH_COUNT, 1)
        gradients = model.compute_gradients(points.flatten(0, 1), output_weights).view_as(points)
        deviations = (starts - starts.mean(0))[:, None]
        covariances = model.multiply_columns(gradients, deviations).sum(0) / (PATH_COUNT - 1)
        mean_gradients = gradients.mean(0)
        attributions = model.multiply_columns(mean_gradients, vectors - self.mean) - covariances
        return attributions, mean_gradients


def compute_output_weights(logits: Tensor) -> Tensor:
    """Return the (rows, outputs) weights whose product with `logits` is the explained output.

    With several classes, that is the predicted class's logit less the mean over the classes.
    """
    output_count = logits.shape[1]
    if output_count == 1:
        return torch.ones_like(logits)
    return torch.eye(output_count)[logits.argmax(1)] - 1 / output_count


def compute_expected_gradients(
    model: FrozenModel,
    encoded: EncodedFeatures,
    seed: int,
    weights: np.ndarray | None = None,
    background_rows: EncodedFeatures | None = None,
) -> ExpectedGradients:
    """Return the expected gradients of `encoded`, which is the default background."""
    background, batches = Background(model, background_rows or encoded, weights, seed), []
    for rows in make_chunks(len(encoded), int(np.clip(len(encoded) // 64, 32, ROW_BATCH_SIZE))):
        vectors = model.embed_columns(encoded.take(rows))
        logits = model.forward(model.pool(vectors)).detach()
        batches.append((logits, *background.explain(vectors, logits)))
    return ExpectedGradients(model, encoded, *map(torch.cat, zip(*batches, strict=True)))


def shrink_group_importances(
    attributions: np.ndarray, groups: np.ndarray, margin: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return FI (groups, columns), with each group shrunk towards the pooled importance.

    A difference within `margin` standard errors becomes zero, and a much larger one is almost
    unchanged: removing a gap that is only sampling noise would create one on new rows. Some column
    always exceeds `margin` by chance, so all differences become zero unless one exceeds it by the
    factor `MIN_SIGNIFICANT_GAP`.
    """
    weights = np.ones(len(groups)) if weights is None else weights
    is_known = groups >= 0
    magnitudes, weights, groups = (
        np.abs(attributions[is_known]),
        weights[is_known],
        groups[is_known],
    )
    totals, squares = (np.bincount(groups, weights**power)[:, None] for power in (1, 2))
    importances = compute_group_means(magnitudes, groups, len(totals), weights)
    pooled = np.average(magnitudes, 0, weights)
    # Of a group's weighted mean less the pooled one. Without weights it is 1 / n_g - 1 / n.
    variance_factors = squares * (1 / totals - 1 / totals.sum()) ** 2
    variance_factors += (squares.sum() - squares) / totals.sum() ** 2
    variance = np.average((magnitudes - pooled) ** 2, 0, weights) * variance_factors
    difference = importances - pooled
    noise_ratio = margin**2 * variance / np.maximum(difference**2, 1e-30)
    if noise_ratio.min() > MIN_SIGNIFICANT_GAP**-2:
        return np.broadcast_to(pooled, importances.shape)
    return pooled + difference * (1 - noise_ratio.clip(max=1) ** 2)
