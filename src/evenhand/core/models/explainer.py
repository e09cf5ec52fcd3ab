"""Per-row explanations from a saved model, which holds no training row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.shapley import compute_shapley_values
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.bundle import Bundle

BACKGROUND_ROW_COUNT = 64
POOLED_ROW_COUNT = 5
MAX_QUANTILE_ROWS = 50_000


@dataclass(frozen=True)
class Explainer:
    """A model and the background rows that its Shapley values are measured against."""

    model: EnsembleModel
    background: EncodedFeatures

    def explain(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (rows, columns) attributions that sum to the output less the background's mean.

        The output is the favourable log-odds, the predicted class's logit less the mean over the
        classes, or the predicted number. For a correction it is that of its surrogate.
        """
        model = self.model.surrogate or self.model
        if not model.task.output_shape:
            return model.task.output_scale * self._explain_logit(model, encoded)
        attributions = np.zeros(encoded.index.shape)
        classes = self.model.predict(encoded).decisions
        for class_index in np.unique(classes):
            rows = np.flatnonzero(classes == class_index)
            attributions[rows] = self._explain_logit(
                model.select_class(class_index), encoded.take(rows)
            )
        return attributions

    def compute_remainder(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return a correction's output less its surrogate's, (rows,): what no column explains."""
        assert self.model.surrogate is not None
        logits = self.model.predict_logits(encoded)
        remainders = logits - self.model.surrogate.predict_logits(encoded)
        if self.model.task.output_shape:
            return remainders[np.arange(len(logits)), logits.argmax(1)] - remainders.mean(1)
        return self.model.task.output_scale * remainders

    def _explain_logit(self, model: EnsembleModel, encoded: EncodedFeatures) -> np.ndarray:
        values = compute_shapley_values(model, encoded, self.background, seed=0)
        attributions = np.tensordot(model.member_weights, values, 1)
        if (additive := model.additive) is not None:
            attributions += additive.compute_contributions(encoded)
            attributions -= additive.compute_contributions(self.background).mean(0)
        return attributions

    def to_bundle(self) -> Bundle:
        return Bundle.nest(
            {"scorer": self.model.to_bundle(), "background": self.background.to_bundle()}
        )

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls(
            EnsembleModel.from_bundle(bundle.get_child("scorer")),
            EncodedFeatures.from_bundle(bundle.get_child("background")),
        )


def make_synthetic_background(encoded: EncodedFeatures, seed: int) -> EncodedFeatures:
    """Return synthetic rows that follow each column's marginal distribution in `encoded`.

    Each column contributes its quantiles, shuffled independently of the other columns. A quantile
    is the mean of `POOLED_ROW_COUNT` values, so that no person's value is stored.
    """
    rng = np.random.default_rng(seed)
    if len(encoded) > MAX_QUANTILE_ROWS:
        encoded = encoded.take(rng.choice(len(encoded), MAX_QUANTILE_ROWS, replace=False))
    quantiles = (np.arange(BACKGROUND_ROW_COUNT) + 0.5) / BACKGROUND_ROW_COUNT
    ranks = (quantiles * len(encoded)).astype(int)
    index_columns, value_columns = [], []
    for levels, values in zip(encoded.index.T, encoded.value.T, strict=True):
        order = np.lexsort((values, levels))
        levels, values = levels[order], values[order]
        shuffled_ranks = rng.permutation(ranks)
        level_starts, level_stops = (
            levels.searchsorted(levels[shuffled_ranks], side) for side in ("left", "right")
        )
        window_starts = np.maximum(
            np.minimum(shuffled_ranks - POOLED_ROW_COUNT // 2, level_stops - POOLED_ROW_COUNT),
            level_starts,
        )
        windows = window_starts[:, None] + np.arange(POOLED_ROW_COUNT)
        means = values.take(windows, mode="clip").mean(1)
        index_columns.append(levels[shuffled_ranks])
        value_columns.append(np.where(level_stops - level_starts >= POOLED_ROW_COUNT, means, 0.0))
    return EncodedFeatures(np.stack(index_columns, 1), np.stack(value_columns, 1))
