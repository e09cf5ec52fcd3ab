"""Plane coordinates of reconstructed and original rows, and of representations by group."""

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from evenhand.core.evaluation.models import count_dataset_groups
from evenhand.core.metrics.group_counts import format_group
from evenhand.core.metrics.sampling import sample_people
from evenhand.core.models.classifier import FairModel
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.models.representation import Representation
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.reconstruction import Method
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.feature_matrix import build_feature_matrix
from evenhand.core.utils.threads import limit_blas_threads

MIN_ROWS = 20
PANEL_TITLES: dict[Method, str] = {
    "feature_specific": "Feature-specific loss",
    "baseline": "L1 + L2 baseline",
}
POINT_DTYPES = {
    **dict.fromkeys(["figure", "panel", "series"], "str"),
    **dict.fromkeys(["x", "y"], "float32"),
    "projection": "str",
}


def compute_embeddings(
    test: EncodedDataset,
    model: FairModel,
    representation: Representation,
    reconstruction: Reconstruction,
    parameters: EvaluationParameters,
    seed: int,
) -> pd.DataFrame:
    """Return one row per plotted point, for a sample of the people in `test`.

    The projection is UMAP if `parameters.umap` is True, and PCA if it is None. The result is empty
    if it is False or the sample has fewer than `MIN_ROWS` rows.
    """
    counts = count_dataset_groups(test.dataset)
    row_indices = sample_people(
        counts.reportable_codes >= 0, counts.entities, parameters.umap_rows, seed
    )
    if parameters.umap is False or len(row_indices) < MIN_ROWS:
        return pd.DataFrame(columns=list(POINT_DTYPES)).astype(POINT_DTYPES)
    projection, embed = (
        ("umap", compute_umap_embedding) if parameters.umap else ("pca", compute_pca_embedding)
    )
    sample, encoder = test.take(row_indices), model.selected.encoder
    features = sample.dataset.features
    groups = np.array([format_group(group) for group in counts.groups])[counts.codes[row_indices]]

    frames = []
    tables = [features, *(reconstruction.reconstruct(features, method) for method in PANEL_TITLES)]
    matrix = np.vstack(
        [build_feature_matrix(table, encoder, test.dataset.features) for table in tables]
    )
    original, *reconstructed = np.split(embed(matrix, seed), len(tables))
    for panel, points in zip(PANEL_TITLES.values(), reconstructed, strict=True):
        frames.append(_make_frame("reconstruction", panel, "Original rows", original))
        frames.append(_make_frame("reconstruction", panel, "Reconstructed rows", points))
    for panel, values in {
        "Inside the chosen model (z)": model.selected.predict_latent(sample.encoded),
        "The representation to hand on": representation.transform(features),
    }.items():
        scale = values.std(axis=0)
        points = embed(values / np.where(scale > 0, scale, 1), seed)
        frames.append(
            _make_frame("representation", panel, groups, _jitter_duplicates(points, seed))
        )
    return pd.concat(frames, ignore_index=True).assign(projection=projection).astype(POINT_DTYPES)


def compute_pca_embedding(values: np.ndarray, seed: int) -> np.ndarray:
    """Return the (rows, 2) principal components. Duplicate rows get identical coordinates."""
    from sklearn.utils.extmath import randomized_svd

    distinct, inverse = np.unique(values - values.mean(axis=0), axis=0, return_inverse=True)
    with limit_blas_threads():
        *_, components = randomized_svd(distinct[inverse], 2, random_state=seed)
        points = distinct @ components.T
    return np.pad(points, [(0, 0), (0, 2 - len(components))])[inverse]


def compute_umap_embedding(values: np.ndarray, seed: int) -> np.ndarray:
    """Return (rows, 2) coordinates. Duplicate rows of `values` get identical coordinates."""
    from umap import UMAP

    distinct, inverse = np.unique(values, axis=0, return_inverse=True)
    if len(distinct) < 4:
        return np.column_stack([inverse, np.zeros(len(inverse))])
    reducer = UMAP(
        n_neighbors=min(15, len(distinct) - 1),
        n_epochs=200,
        init="pca" if values.shape[1] > 1 else "random",
        random_state=seed,
        n_jobs=1,
        compatibility_layout=True,
    )
    with threadpool_limits(1):
        return reducer.fit_transform(distinct)[inverse]


def _jitter_duplicates(points: np.ndarray, seed: int) -> np.ndarray:
    """Add noise to duplicate `points`, such as one quantiser cluster, to avoid overplotting."""
    _, inverse, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    noise_scale = 0.004 * np.ptp(points, axis=0) * np.sqrt(counts[inverse, None] - 1)
    return points + noise_scale * np.random.default_rng(seed).normal(size=points.shape)


def _make_frame(
    figure: str, panel: str, series: str | np.ndarray, points: np.ndarray
) -> pd.DataFrame:
    x, y = points.T
    return pd.DataFrame({"figure": figure, "panel": panel, "series": series, "x": x, "y": y})
