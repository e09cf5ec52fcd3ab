"""Fitting a `VectorQuantiser`, and the bound on the parity gap that quantisation allows."""

import math
import warnings

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from evenhand.core.data.entities import compute_effective_sizes
from evenhand.core.metrics.auc import compute_weighted_auc
from evenhand.core.models.representation import VectorQuantiser

CONFIDENCE = 0.95
MIN_CENTROID_ROWS = 10
MAX_FIT_ROWS = 10_000
REASSIGNMENT_PASS_COUNT = 4
# The parts of the balance weight in merging, and in reassignment.
WARD_FACTOR, REASSIGNMENT_FACTOR = 0.1, 0.15


def fit_centroids(latents: np.ndarray, centroid_count: int, seed: int) -> VectorQuantiser:
    """Return a K-means quantiser of `latents` (rows, width), with one cluster per centroid.

    A centroid of fewer than `MIN_CENTROID_ROWS` rows would disclose those rows, and is dropped.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    latents = latents[:: math.ceil(len(latents) / MAX_FIT_ROWS)]
    centroid_count = max(min(centroid_count, len(latents) // (2 * MIN_CENTROID_ROWS)), 1)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than centroids
        kmeans = KMeans(centroid_count, n_init=1, max_iter=20, random_state=seed).fit(latents)
    sizes = np.bincount(kmeans.labels_, minlength=centroid_count)
    centroids = kmeans.cluster_centers_[sizes >= min(MIN_CENTROID_ROWS, int(sizes.max()))]
    return VectorQuantiser(centroids, np.arange(len(centroids)), centroids)


def merge_clusters(
    quantiser: VectorQuantiser,
    soft_group_counts: np.ndarray,
    cluster_count: int,
    group_balance_weight: float,
) -> VectorQuantiser:
    """Merge clusters by Ward's criterion until `cluster_count` remain, then reassign them.

    `soft_group_counts` is (clusters, groups). `group_balance_weight` rewards merging clusters of
    different group proportions, which makes the result less informative about the group.
    """
    sizes = soft_group_counts.sum(1) + 1e-9
    group_scales = np.sqrt(soft_group_counts.sum(0) / sizes.sum() + 1e-9)
    group_proportions = soft_group_counts / sizes[:, None] / group_scales
    width = quantiser.codebook.shape[1]
    points = np.hstack([quantiser.codebook, group_proportions])
    # The cost is a sum of squares within the clusters, in which the proportions count negatively.
    metric = np.r_[
        np.full(width, 1 / width), np.full(len(group_scales), -WARD_FACTOR * group_balance_weight)
    ]
    clusters = _merge_by_ward(points, sizes, metric, cluster_count)
    imbalances = soft_group_counts / soft_group_counts.sum(0).clip(min=1e-9) * sizes.sum()
    imbalances = (imbalances - sizes[:, None]) * group_scales
    codebook = _reassign_points(
        quantiser.codebook, sizes, REASSIGNMENT_FACTOR * group_balance_weight * imbalances, clusters
    )
    return VectorQuantiser(quantiser.centroids, clusters[quantiser.centroid_to_cluster], codebook)


def _merge_by_ward(
    points: np.ndarray, sizes: np.ndarray, metric: np.ndarray, cluster_count: int
) -> np.ndarray:
    """Return each point's cluster, after merging the cheapest pair until `cluster_count` remain."""
    means, sizes, roots = points.copy(), sizes.copy(), np.arange(len(sizes))

    def compute_costs(index: int) -> np.ndarray:
        costs = (means - means[index]) ** 2 @ metric / (1 / sizes + 1 / sizes[index])
        return np.where((roots == np.arange(len(roots))) & (roots != index), costs, np.inf)

    costs = np.array([*map(compute_costs, range(len(sizes)))])
    for _ in range(len(sizes) - cluster_count):
        target, source = pair = list(divmod(int(costs.argmin()), len(sizes)))
        means[target] = np.average(means[pair], 0, sizes[pair])
        sizes[target] += sizes[source]
        roots[roots == source] = target
        costs[target] = costs[:, target] = compute_costs(target)
        costs[source] = costs[:, source] = np.inf
    return np.unique_inverse(roots).inverse_indices


def _reassign_points(
    points: np.ndarray, sizes: np.ndarray, imbalances: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """Move each point to its cheapest of `clusters` in place (Hartigan), and return their means.

    A cluster costs its sum of squares plus the norm of its summed `imbalances` (points, groups).
    Like the certificate, that norm is linear, so it spares a small cluster that is far from others.
    """
    width = points.shape[1]
    statistics = np.column_stack([sizes, sizes[:, None] * points, imbalances])
    totals = np.eye(clusters.max() + 1)[clusters].T @ statistics

    # Sums the squares of the points' statistics, over `width`, and those of the imbalances.
    is_imbalance = np.arange(statistics.shape[1] - 1) >= width
    summation = np.column_stack([~is_imbalance / width, is_imbalance])

    def compute_costs(totals: np.ndarray) -> np.ndarray:
        explained, squared_norms = (totals[:, 1:] ** 2 @ summation).T
        return np.sqrt(squared_norms) - explained / totals[:, 0]

    for index in np.tile(np.arange(len(sizes)), REASSIGNMENT_PASS_COUNT):
        if np.count_nonzero(clusters == clusters[index]) > 1:
            totals[clusters[index]] -= statistics[index]
            changes = compute_costs(totals + statistics[index]) - compute_costs(totals)
            clusters[index] = changes.argmin()
            totals[clusters[index]] += statistics[index]
    return totals[:, 1 : 1 + width] / totals[:, :1]


def measure_cluster_leakage(clusters: np.ndarray, groups: np.ndarray) -> float:
    """Return the two-fold cross-validated AUC of predicting `groups` from `clusters`."""
    clusters, groups = clusters[groups >= 0], groups[groups >= 0]
    present_groups, group_sizes = np.unique(groups, return_counts=True)
    if len(present_groups) < 2:
        return 0.5
    folds = np.arange(len(clusters)) % 2
    counts = np.zeros((2, clusters.max() + 1, groups.max() + 1))
    np.add.at(counts, (folds, clusters, groups), 1)
    probabilities = (counts / counts.sum(2, keepdims=True).clip(min=1))[1 - folds, clusters]
    scores = [
        compute_weighted_auc(probabilities[:, group], (groups == group).astype(int))
        for group in present_groups
    ]
    return float(np.average(scores, weights=group_sizes))


def compute_certified_gap(
    clusters: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> float:
    """Return a 95% upper bound on the parity gap of every model whose only input is the cluster.

    That gap is at most the total variation distance between two groups' cluster distributions. Its
    estimate is biased upwards, so McDiarmid's one-sided term suffices, with a union bound over the
    pairs. The rows must not have been used to fit the clusters. With `entities`, a person is the
    independent unit. With `weights`, the sizes are Kish's.
    """
    counts = np.zeros((group_count, clusters.max(initial=0) + 1))
    has_group = groups >= 0
    amounts = 1 if weights is None else weights[has_group]
    np.add.at(counts, (groups[has_group], clusters[has_group]), amounts)
    row_counts = counts.sum(1)
    if not row_counts.all():
        return 1.0
    frequencies = counts / row_counts[:, None]
    first, second = np.triu_indices(group_count, 1)
    total_variation = cdist(frequencies, frequencies, "cityblock")[first, second] / 2
    error_rate = (1 - CONFIDENCE) / len(first)
    sizes = compute_effective_sizes(groups, entities, group_count, weights)
    deviation = np.sqrt(np.log(1 / error_rate) / 2 * (1 / sizes[first] + 1 / sizes[second]))
    return float(min((total_variation + deviation).max(), 1.0))
