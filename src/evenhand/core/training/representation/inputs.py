"""The rows as the representation trains on them: their encoding, sample and L_rec target."""

from itertools import pairwise

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset
from evenhand.core.data.entities import sample_one_row_per_entity
from evenhand.core.models.mlp import make_one_hot
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.binning import Histogram, merge_edges
from evenhand.core.preprocessing.column_encoders import NumericEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder, fit_encoder

QUANTILE_BIN_COUNT, MIN_QUANTILE_BIN_ROWS = 8, 100
# In L_rec's target: a categorical column's weight against a numeric one's, and the z-score limit.
CATEGORY_WEIGHT, MAX_Z_SCORE = 0.15, 10.0
RANK_WEIGHT = 0.25  # of a numeric column; the rest is on its z-score
MAX_TARGET_WIDTH = 64


def fit_linear_encoder(dataset: Dataset, parameters: EncodingParameters) -> Encoder:
    """Return an encoder whose numeric values are plain z-scores, with quantile bins added.

    Mode-specific values would compress a rare mode, such as all non-zero amounts, into one point.
    """
    encoder = fit_encoder(dataset.features, dataset.labels, parameters, dataset.entities)
    people = dataset.features.take(sample_one_row_per_entity(dataset.entities))
    columns = [
        _linearise_column(column, people, parameters) if column.kind == "number" else column
        for column in encoder.columns
    ]
    return Encoder(columns=columns, parameters=parameters)


def _linearise_column(
    column: NumericEncoder, features: Features, parameters: EncodingParameters
) -> NumericEncoder:
    if column.low == column.high:
        return column
    values = np.asarray(features.columns[column.name])
    values = np.sort(values[~np.isnan(values)]).clip(column.low, column.high)
    edges = merge_edges(
        values,
        np.array(column.edges),
        Histogram.from_sorted(values, QUANTILE_BIN_COUNT).edges,
        max(MIN_QUANTILE_BIN_ROWS, parameters.min_cell_rows),
    )
    by_bin, missing_fraction = np.split(values, values.searchsorted(edges)), column.frequencies[-1]
    frequencies = [len(part) / len(values) * (1 - missing_fraction) for part in by_bin]
    changes = {
        "edges": edges,
        "bin_to_mode": [0] * len(by_bin),
        "bin_means": [part.mean() for part in by_bin],
        "frequencies": [*frequencies, missing_fraction],
        "mode_means": [values.mean()],
        "mode_scales": [values.std()],
    }
    return NumericEncoder(**column.model_dump(by_alias=False) | changes)


def resample_by_weight(rows: EncodedDataset, seed: int) -> EncodedDataset:
    """Return as many rows, each repeated in proportion to its weight (systematic resampling)."""
    if (weights := rows.dataset.weights) is None or not len(rows):
        return rows
    positions = (np.arange(len(rows)) + np.random.default_rng(seed).random()) / len(rows)
    return rows.take(
        (weights.cumsum() / weights.sum()).searchsorted(positions).clip(max=len(rows) - 1)
    )


def build_reconstruction_targets(
    encoder: Encoder, encoded: EncodedFeatures, seed: int
) -> np.ndarray:
    """Return (rows, width) targets of total variance 1: z-scores, ranks and one-hot categories.

    More than `MAX_TARGET_WIDTH` components are projected at random, which preserves distances.
    """
    frequencies, column_count = encoder.frequencies, len(encoder.columns)
    bin_count = len(frequencies)
    # A bin adds its scale to one component; a column's z-score has the index of its first bin.
    components, scales = np.arange(bin_count), np.full(bin_count, CATEGORY_WEIGHT**0.5)
    for column, (start, stop) in zip(encoder.columns, pairwise(encoder.offsets), strict=True):
        if column.kind == "number":
            weights = frequencies[start : stop - 1] + 1e-12
            ranks = weights.cumsum() - weights / 2 - weights.sum() / 2
            components[start : stop - 1] = start
            scales[start : stop - 1] = ranks * (RANK_WEIGHT / (weights @ ranks**2 + 1e-12)) ** 0.5
    is_numeric = np.array([column.kind == "number" for column in encoder.columns])
    components = np.r_[components, bin_count + np.arange(column_count)]
    scales = np.r_[scales * (frequencies > 0), is_numeric * (1 - RANK_WEIGHT) ** 0.5]
    distinct, indices = np.unique(np.where(scales != 0, components, -1), return_inverse=True)
    if len(distinct) > MAX_TARGET_WIDTH:
        basis = np.random.default_rng(seed).normal(size=(len(distinct), MAX_TARGET_WIDTH))
    else:
        basis = np.eye(len(distinct))
    matrix = (scales[:, None] * basis[indices]).astype(np.float32)
    targets = make_one_hot(encoded, bin_count, np.float32) @ matrix[:bin_count]
    targets += encoded.value.clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32) @ matrix[bin_count:]
    targets -= targets.mean(0)
    return targets / (targets.var(0).sum() ** 0.5 + 1e-12)
