"""A fitted representation that conceals the group from downstream models."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.threads import make_chunks

DISTANCE_BATCH_SIZE = 4096


@dataclass(frozen=True)
class VectorQuantiser:
    """A map from a vector to its nearest centroid's cluster. A cluster may have many centroids."""

    centroids: np.ndarray  # (centroids, width)
    centroid_to_cluster: np.ndarray  # (centroids,)
    codebook: np.ndarray  # (clusters, width): the output for every row of a cluster

    def assign_clusters(self, latents: np.ndarray) -> np.ndarray:
        """Return the (rows,) cluster indices of `latents` (rows, width)."""
        from scipy.spatial.distance import cdist  # Slow to import, and `predict` does not use it.

        nearest = [
            cdist(latents[chunk], self.centroids, "sqeuclidean").argmin(1)
            for chunk in make_chunks(len(latents), DISTANCE_BATCH_SIZE)
        ]
        return self.centroid_to_cluster[np.concatenate(nearest)]

    def to_bundle(self) -> Bundle:
        arrays = {
            "centres": self.centroids,
            "cell_of_patch": self.centroid_to_cluster,
            "codes": self.codebook,
        }
        return Bundle({}, arrays)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays["centres"], bundle.arrays["cell_of_patch"], bundle.arrays["codes"])


@dataclass(frozen=True)
class Representation:
    """The latent vector of `model`, rounded to the steps in `grid` (width,) or quantised.

    `certified_gap` bounds the parity gap of any model of the quantised vector.
    """

    model: EnsembleModel
    quantiser: VectorQuantiser | None = None
    certified_gap: float | None = None
    grid: np.ndarray | None = None

    @property
    def cluster_count(self) -> int | None:
        return None if self.quantiser is None else len(self.quantiser.codebook)

    def transform(self, features: Features) -> np.ndarray:
        """Return (rows, width) latent vectors; with a quantiser, the mean of each row's cluster."""
        return self.transform_encoded(self.model.encoder.encode(features))

    def transform_encoded(self, encoded: EncodedFeatures) -> np.ndarray:
        latents = self.model.predict_latent(encoded)
        if self.grid is not None:
            latents = (latents / self.grid).round() * self.grid + 0.0  # no negative zero
        if self.quantiser is None:
            return latents
        return self.quantiser.codebook[self.quantiser.assign_clusters(latents)]

    def to_bundle(self) -> Bundle:
        quantiser = Bundle() if self.quantiser is None else self.quantiser.to_bundle()
        children = {"scorer": self.model.to_bundle(), "rounding": quantiser}
        grid = None if self.grid is None else self.grid.tolist()
        return Bundle.nest(children, certified_gap=self.certified_gap, grid=grid)

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        quantiser = bundle.get_child("rounding")
        return cls(
            EnsembleModel.from_bundle(bundle.get_child("scorer")),
            VectorQuantiser.from_bundle(quantiser) if quantiser.arrays else None,
            bundle.meta["certified_gap"],
            np.array(grid) if (grid := bundle.meta.get("grid")) else None,
        )
