"""A term of the logit that is a sum of one function per column."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.bundle import Bundle


@dataclass(frozen=True, eq=False)
class AdditiveBasis:
    """A coefficient per bin of `encoder`, then one per segment between a column's `knots`.

    A segment's coefficient is the rise of a piecewise linear function of the raw number over that
    segment, so the function is monotone if those coefficients have one sign. It is constant beyond
    the outer knots.
    """

    encoder: Encoder
    knots: dict[int, np.ndarray]  # increasing, by the index of a numeric column

    @property
    def segment_to_column(self) -> np.ndarray:
        counts = [len(knots) - 1 for knots in self.knots.values()]
        return np.repeat(np.array(list(self.knots), int), counts)

    def compute_ramps(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (rows, segments): the fraction of each segment that lies below the number."""
        ramps = [
            ((numbers[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
            for numbers, knots in zip(self._decode(encoded), self.knots.values(), strict=True)
        ]
        return np.hstack([np.empty((len(encoded), 0)), *ramps], dtype=np.float32)

    def compute_contributions(
        self,
        encoded: EncodedFeatures,
        coefficients: np.ndarray,
        heights: dict[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return each column's term of the logit, (rows, columns, ...).

        `coefficients` is (coefficients, ...), with a last axis for the classes of multiclass.
        `heights` is their `compute_heights`, if the caller has it.
        """
        contributions = coefficients[encoded.index]
        for j, terms in self.interpolate(encoded, heights or self.compute_heights(coefficients)):
            contributions[:, j] += terms
        return contributions

    def compute_heights(self, coefficients: np.ndarray) -> dict[int, np.ndarray]:
        """Return each piecewise linear function at its knots, (knots, ...), by column index."""
        rises, columns = coefficients[self.encoder.offsets[-1] :], self.segment_to_column
        origin = np.zeros((1, *coefficients.shape[1:]))
        return {j: np.concatenate([origin, rises[columns == j].cumsum(0)]) for j in self.knots}

    def interpolate(
        self, encoded: EncodedFeatures, heights: dict[int, np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the index of each column with knots, and its function's values, (rows, ...)."""
        for numbers, (j, knots) in zip(self._decode(encoded), self.knots.items(), strict=True):
            if heights[j].ndim == 1:
                yield j, np.interp(numbers, knots, heights[j])
            else:
                yield j, np.stack([np.interp(numbers, knots, each) for each in heights[j].T], 1)

    def _decode(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the raw numbers of the columns with knots, (columns, rows)."""
        columns, offset, slope, mean = self._decoding_terms
        bins = encoded.index.T[columns].astype(np.intp)
        return mean[bins] + (encoded.value.T[columns] - offset[bins]) / slope[bins]

    @cached_property
    def _decoding_terms(self) -> tuple[np.ndarray, ...]:
        """The columns with knots, and their `affine_coefficients` by bin of the encoder.

        A missing number decodes as the middle knot.
        """
        terms, offsets = np.ones((3, self.encoder.offsets[-1])), self.encoder.offsets
        for j, knots in self.knots.items():
            column: Any = self.encoder.columns[j]
            terms[:, offsets[j] : offsets[j + 1]] = column.affine_coefficients[1:]
            terms[:, offsets[j + 1] - 1] = 0, np.inf, np.median(knots)
        return np.array(list(self.knots), int), *terms


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """An `AdditiveBasis` with its fitted `coefficients`."""

    basis: AdditiveBasis
    coefficients: np.ndarray

    def compute_contributions(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (rows, columns). Less their means over a background, they are Shapley values."""
        return self.basis.compute_contributions(encoded, self.coefficients, self._heights)

    def compute_logits(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the sum of `compute_contributions` over the columns."""
        logits = self.coefficients.take(encoded.index.T, axis=0).sum(0)
        for _, terms in self.basis.interpolate(encoded, self._heights):
            logits += terms
        return logits

    @cached_property
    def _heights(self) -> dict[int, np.ndarray]:
        return self.basis.compute_heights(self.coefficients)

    def to_bundle(self) -> Bundle:
        knots = [[j, knots.tolist()] for j, knots in self.basis.knots.items()]
        return Bundle({"knots": knots}, {"coefficients": self.coefficients})

    @classmethod
    def from_bundle(cls, bundle: Bundle, encoder: Encoder) -> Self:
        knots = {j: np.array(values) for j, values in bundle.meta["knots"]}
        return cls(AdditiveBasis(encoder, knots), bundle.arrays["coefficients"])
