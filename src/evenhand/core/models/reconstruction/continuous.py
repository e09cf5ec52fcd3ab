"""The autoencoder of the `published` recipe at inference: its decoder outputs every value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from pydantic import BaseModel

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.models.mlp import EnsembleMlp, NetworkConfig
from evenhand.core.parameters.reconstruction import Direction
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.bundle import Bundle

OUTPUT_DECIMALS = 8  # of a number in [0, 1]. Further digits depend on the batch size.


class ColumnLimits(BaseModel, frozen=True):
    """The hard rule of one column. Field names are the keys in a saved model."""

    direction: Direction
    ranks: list[float] | None = None  # of the categories, if they are ordered

    def compute_allowed_mask(self, bins: np.ndarray, category_count: int) -> np.ndarray:
        """Return (rows, categories): the categories that a row in each of `bins` may get."""
        ranks = np.arange(category_count) if self.ranks is None else np.array(self.ranks)
        deltas = ranks - ranks[bins.clip(max=category_count - 1), None]
        is_allowed = deltas == 0
        if self.direction in ("free", "increase"):
            is_allowed |= deltas > 0
        if self.direction in ("free", "decrease"):
            is_allowed |= deltas < 0
        return is_allowed


def compute_output_offsets(encoder: Encoder) -> np.ndarray:
    """Return each column's first output, then the total: one for a number or a category."""
    sizes = [c.regular_bin_count if c.kind == "category" else 1 for c in encoder.columns]
    return np.cumsum([0, *sizes])


@dataclass(frozen=True)
class ContinuousDecoder:
    """Outputs a number scaled to [0, 1] by the training range, and a logit for each category.

    Missing values and rare or unseen categories are returned unchanged.
    """

    network: EnsembleMlp  # one member
    limits: list[ColumnLimits]

    @cached_property
    def _offsets(self) -> np.ndarray:
        return compute_output_offsets(self.network.encoder)

    def reconstruct_encoded(self, encoded: EncodedFeatures) -> EncodedFeatures:
        encoder = self.network.encoder
        return encoder.encode(self.reconstruct(encoder.decode(encoded)))

    def reconstruct(self, features: Features) -> Features:
        """Return X̂ with continuous numbers, and the most probable category of each column."""
        columns = dict(features.columns)
        for column, outputs in zip(
            self.network.encoder.columns, self.predict_columns(features), strict=True
        ):
            original = columns[column.name]
            if not (isinstance(column, CategoricalEncoder) and isinstance(original, Categories)):
                columns[column.name] = outputs[:, 0]
            elif column.categories:
                decoded = Categories(outputs.argmax(1), column.categories)
                row_indices = np.arange(len(features)) + len(features) * outputs.any(1)
                columns[column.name] = Categories.concat([original, decoded])[row_indices]
        return Features(columns)

    def predict_columns(self, features: Features) -> list[np.ndarray]:
        """Return for each column its (rows, 1) numbers, or its (rows, categories) probabilities.

        A missing or rare category has only zeros.
        """
        encoder = self.network.encoder
        encoded = encoder.encode(features)
        outputs = np.empty((0, self._offsets[-1]))
        if len(features):
            outputs = self.network.predict_outputs(encoded, np.float64)[0]
        blocks = np.split(outputs, self._offsets[1:-1], axis=1)
        for j, (column, limits) in enumerate(zip(encoder.columns, self.limits, strict=True)):
            if isinstance(column, NumericEncoder):
                original = np.asarray(features.columns[column.name])[:, None]
                blocks[j] = _decode_numbers(column, limits.direction, blocks[j], original)
            elif category_count := column.regular_bin_count:
                bins = encoded.index[:, j] - encoder.offsets[j]
                is_allowed = limits.compute_allowed_mask(bins, category_count)
                probabilities = scipy.special.softmax(
                    np.where(is_allowed, blocks[j], -np.inf), axis=1
                )
                blocks[j] = probabilities * (bins < category_count)[:, None]
        return blocks

    def to_bundle(self) -> Bundle:
        network = Bundle(self.network.config.model_dump(mode="json"), dict(self.network.weights))
        return Bundle.nest({"network": network}, limits=[each.model_dump() for each in self.limits])

    @classmethod
    def from_bundle(cls, bundle: Bundle, encoder: Encoder) -> Self:
        network = bundle.get_child("network")
        return cls(
            EnsembleMlp(encoder, NetworkConfig.model_validate(network.meta), network.arrays),
            [ColumnLimits.model_validate(each) for each in bundle.meta["limits"]],
        )


def _decode_numbers(
    column: NumericEncoder, direction: Direction, outputs: np.ndarray, original: np.ndarray
) -> np.ndarray:
    numbers = column.low + outputs.clip(0, 1).round(OUTPUT_DECIMALS) * (column.high - column.low)
    lower = original if direction in ("fixed", "increase") else -np.inf
    upper = original if direction in ("fixed", "decrease") else np.inf
    return np.where(np.isnan(original), np.nan, numbers.clip(lower, upper))
