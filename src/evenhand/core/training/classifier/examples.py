"""The rows that step II learns from, and synthetic ones that extend a small table."""

from typing import NamedTuple

import numpy as np

from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.training.classifier.estimation import Estimates
from evenhand.core.training.classifier.solver import Solver

# Synthetic rows fill a table up to this many rows, or encoded values.
MIN_ROW_COUNT, MAX_VALUE_COUNT = 30_000, 2_000_000
SWAP_PROBABILITY = 0.25


class Examples(NamedTuple):
    """Rows with the logits to learn: step I's and the corrected ones, along the axis of size 2."""

    encoded: EncodedFeatures
    weights: np.ndarray  # (members, rows), zero where a member holds the row out
    offsets: np.ndarray  # (members, rows, 2, ...): the part that the network need not learn
    logits: np.ndarray  # (members, rows, 2, ...)


def add_synthetic_examples(
    examples: Examples, estimates: Estimates, solver: Solver, seed: int
) -> Examples:
    """Append rows that mix the columns of two rows of one fold, labelled by the multiclass solver.

    Its shifts are far from linear, so a few thousand rows do not teach them to the student.
    """
    encoded, rng = examples.encoded, np.random.default_rng(seed)
    (row_count, column_count), members = encoded.index.shape, estimates.folds.members
    count = min(MIN_ROW_COUNT, MAX_VALUE_COUNT // column_count) - row_count
    if count <= 0:
        return examples
    first, by_fold, sizes = (
        rng.integers(row_count, size=count),
        members.argsort(),
        np.bincount(members),
    )
    second = by_fold[(sizes.cumsum() - sizes)[members[first]] + rng.integers(sizes[members[first]])]
    is_swapped = rng.random((count, column_count)) < SWAP_PROBABILITY
    sources = np.where(is_swapped, second[:, None], first[:, None]), np.arange(column_count)
    synthetic = EncodedFeatures(encoded.index[sources], encoded.value[sources])

    offsets, labels = estimates.additive.predict(synthetic), slice(estimates.task.output_count)
    logits = estimates.network.predict_outputs(synthetic) + offsets
    corrected = logits[..., labels] + solver.compute_class_shifts(logits)
    additions = (
        examples.weights[:, first],
        np.stack([offsets[..., labels]] * 2, 2),
        np.stack([logits[..., labels], corrected], 2),
    )
    return Examples(
        EncodedFeatures.concat([encoded, synthetic]),
        *(np.concatenate(pair, 1) for pair in zip(examples[1:], additions, strict=True)),
    )
