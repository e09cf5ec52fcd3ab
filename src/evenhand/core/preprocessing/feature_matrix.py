"""A table as a dense numeric matrix, for probes, clustering and UMAP."""

import numpy as np

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.preprocessing.encoder import Encoder

MAX_CATEGORIES = 30
MAX_Z_SCORE = 5


def build_feature_matrix(features: Features, encoder: Encoder, reference: Features) -> np.ndarray:
    """Return `features` as a (rows, dimensions) float32 matrix.

    Numeric columns are standardised with the statistics of `reference`. The `MAX_CATEGORIES` most
    frequent bins of a categorical column are one-hot encoded.
    """
    return np.hstack(build_column_matrices(features, encoder, reference))


def build_column_matrices(
    features: Features, encoder: Encoder, reference: Features
) -> list[np.ndarray]:
    """Return the block of `build_feature_matrix` for each column."""
    bins, frequencies = encoder.encode(features).index, encoder.frequencies
    matrices = []
    for j, name in enumerate(encoder.names):
        values, reference_values = features.columns[name], reference.columns[name]
        if isinstance(values, Categories) or isinstance(reference_values, Categories):
            start, stop = encoder.offsets[j : j + 2]
            top_bins = start + np.argsort(-frequencies[start:stop], kind="stable")[:MAX_CATEGORIES]
            matrix = bins[:, j, None] == top_bins
        else:
            matrix = _build_numeric_matrix(values, reference_values)
        matrices.append(matrix.astype(np.float32))
    return matrices


def _build_numeric_matrix(values: np.ndarray, reference_values: np.ndarray) -> np.ndarray:
    """Return a missing indicator and a clipped z-score, each only if the reference needs it."""
    is_missing = np.isnan(reference_values)
    dimensions = [np.isnan(values)] if is_missing.any() else []
    if not is_missing.all():
        observed = reference_values[~is_missing]
        z_scores = (values - observed.mean()) / (observed.std() or 1)
        dimensions.append(np.nan_to_num(z_scores).clip(-MAX_Z_SCORE, MAX_Z_SCORE))
    return np.stack(dimensions, axis=1)
