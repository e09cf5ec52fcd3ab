"""How evenly groups mix in a representation, and reconstructed rows with the original ones."""

from typing import TypedDict

import numpy as np

from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.metrics.sampling import sample_people

CLUSTER_COUNTS = (2, 3, 4, 5)


class NeighbourhoodBalance(TypedDict):
    own_group_share: float
    expected_share: float  # the value of `own_group_share` if the groups are evenly mixed
    neighbours: int
    rows: int


class ClusterFractions(TypedDict):
    """One K-means clustering, with the largest cluster first."""

    clusters: int
    sizes: list[int]
    original_shares: list[float | None]


def measure_neighbourhoods(
    values: np.ndarray,
    groups: np.ndarray,
    labels: np.ndarray,
    *,
    neighbour_count: int,
    max_people: int,
    seed: int,
    entities: np.ndarray | None = None,
) -> NeighbourhoodBalance | None:
    """Return the fraction of a person's neighbours in their group (Gurovich's local fairness).

    Neighbours are the nearest people with the same label, in standardised `values` (rows,
    dimensions). One row of each person is used. Return None if there are too few people.
    """
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import StandardScaler

    row_indices = sample_people(groups >= 0, entities, max_people, seed)
    if len(row_indices) <= neighbour_count:
        return None
    values = StandardScaler().fit_transform(values[row_indices].astype(float))
    groups, labels = groups[row_indices], labels[row_indices]
    # Without jitter, equal rows (quantised or repeated) would all have the same neighbours.
    values += np.random.default_rng(seed).normal(scale=1e-4, size=values.shape)
    observed, expected = [], []
    for label in np.unique(labels):
        codes = groups[labels == label]
        if len(codes) > neighbour_count:
            search = NearestNeighbors(n_neighbors=neighbour_count).fit(values[labels == label])
            neighbours = search.kneighbors(return_distance=False)
            observed.append((codes[neighbours] == codes[:, None]).mean(axis=1))
            expected.append((np.bincount(codes)[codes] - 1) / (len(codes) - 1))
    row_count = sum(map(len, observed))
    if row_count < MIN_REPORTABLE_GROUP_SIZE:
        return None
    return {
        "own_group_share": float(np.concatenate(observed).mean()),
        "expected_share": float(np.concatenate(expected).mean()),
        "neighbours": neighbour_count,
        "rows": row_count,
    }


def measure_cluster_fractions(
    original: np.ndarray, reconstructed: np.ndarray, seed: int, min_people: int = 0
) -> list[ClusterFractions]:
    """Return the fraction of original rows in each K-means cluster (Wang and Wu, Table I).

    Both tables are clustered together, so 0.5 everywhere means that the clusters do not separate
    them. Row i of each is person i. The fraction is None for fewer than `min_people`.
    """
    from sklearn.cluster import KMeans

    stacked = np.concatenate([original, reconstructed]).astype(float)
    distinct_row_count = len({row.tobytes() for row in stacked})
    results: list[ClusterFractions] = []
    for cluster_count in CLUSTER_COUNTS:
        if cluster_count > distinct_row_count:
            continue
        clusters = KMeans(cluster_count, n_init=1, random_state=seed).fit_predict(stacked)
        before, after = clusters[: len(original)], clusters[len(original) :]
        sizes = np.bincount(clusters, minlength=cluster_count)
        original_counts = np.bincount(before, minlength=cluster_count)
        people_counts = sizes - np.bincount(before[before == after], minlength=cluster_count)
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        results.append(
            {
                "clusters": cluster_count,
                "sizes": sizes[order].tolist(),
                "original_shares": [
                    float(original_counts[index] / sizes[index])
                    if people_counts[index] >= min_people
                    else None
                    for index in order
                ],
            }
        )
    return results
