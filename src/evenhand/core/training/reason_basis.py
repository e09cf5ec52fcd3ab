"""Find the related columns and the reference rows of a binary classifier's reasons."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from scipy.stats import rankdata

from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.explainer import BACKGROUND_ROW_COUNT, make_synthetic_background
from evenhand.core.models.reason_basis import ReasonBasis
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder

MIN_ASSOCIATION = 0.6  # the mean over the pairs that joining two sets of columns adds
REFERENCE_FRACTION = 0.1
MAX_CATEGORIES = 12
MAX_ROWS, MIN_ROWS, MAX_VALUES = 20_000, 500, 400_000


def fit_reason_basis(model: EnsembleModel, rows: EncodedDataset) -> ReasonBasis | None:
    """Return the basis from the training `rows`, or None if the task has no adverse outcome."""
    if model.task.name != "binary":
        return None
    encoded = rows.take_one_row_per_person().encoded
    size = np.clip(MAX_VALUES // len(model.encoder.columns), MIN_ROWS, MAX_ROWS)
    encoded = encoded.take(np.random.default_rng(0).permutation(len(encoded))[:size])
    count = max(round(REFERENCE_FRACTION * len(encoded)), BACKGROUND_ROW_COUNT)
    best = encoded.take(np.argsort(-model.predict_logits(encoded), kind="stable")[:count])
    return ReasonBasis(
        find_related_columns(model.encoder, encoded), make_synthetic_background(best, seed=0)
    )


def find_related_columns(encoder: Encoder, encoded: EncodedFeatures) -> list[list[str]]:
    """Return the clusters of more than one column, by average linkage of their associations."""
    if len(encoder.columns) < 2:
        return []
    distances = squareform(1 - compute_associations(encoder, encoded).clip(0, 1), checks=False)
    tree = hierarchy.linkage(distances, "average")
    clusters: dict[int, list[str]] = {}
    labels = hierarchy.fcluster(tree, 1 - MIN_ASSOCIATION, "distance")
    for name, label in zip(encoder.names, labels, strict=True):
        clusters.setdefault(label, []).append(name)
    return [names for names in clusters.values() if len(names) > 1]


def compute_associations(encoder: Encoder, encoded: EncodedFeatures) -> np.ndarray:
    """Return (columns, columns): Spearman's |r|, the correlation ratio or Cramér's V, by types.

    Each is the root mean square of the canonical correlations, here less what chance gives.
    """
    bases = []
    for column, bins, values in zip(encoder.columns, encoded.index.T, encoded.value.T, strict=True):
        if column.kind == "number":
            matrix = rankdata(values)[:, None]
        else:
            matrix = bins[:, None] == np.argsort(-np.bincount(bins), kind="stable")[:MAX_CATEGORIES]
        vectors, lengths, _ = np.linalg.svd(matrix - matrix.mean(0), full_matrices=False)
        # A constant column keeps one vector of zeros.
        bases.append((vectors * (lengths > 1e-6))[:, : max(np.sum(lengths > 1e-6), 1)])
    sizes, stacked = np.array([b.shape[1] for b in bases]), np.hstack(bases, dtype=np.float32)
    squares = (stacked.T @ stacked) ** 2 - 1 / len(encoded)
    for axis in (0, 1):
        squares = np.add.reduceat(squares, sizes.cumsum() - sizes, axis)
    return np.sqrt(squares.clip(0) / np.minimum.outer(sizes, sizes))
