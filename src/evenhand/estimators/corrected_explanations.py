"""Shapley values of an estimator plus its correction, for which the estimator scores mixed rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Features
from evenhand.core.data.dataset import Dataset, Split
from evenhand.core.data.schema import Schema
from evenhand.core.evaluation.decisions import ExplanationsByColumns
from evenhand.core.evaluation.explanations import ExplainedRows
from evenhand.core.evaluation.groupings import list_compared_groups
from evenhand.core.evaluation.models import count_dataset_groups
from evenhand.core.evaluation.shapley_sampling import (
    MAX_LOGIT,
    sample_row_indices,
    sample_shapley,
)
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.explainer import Explainer
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.utils.names import match_names
from evenhand.estimators.base import accept_synthetic_rows
from evenhand.estimators.existing_model import ExistingModel
from evenhand.estimators.fit_settings import FitSettings
from evenhand.estimators.model_inputs import ModelInput, read_model_input

MAX_BATCH_VALUES = 2_000_000  # rows × coalitions × columns in one call of the estimator
MAX_TEST_VALUES, MIN_TEST_ROWS = 60_000, 1000  # The estimator scores 32 rows for each value.
ROUNDING_TOLERANCE, MIN_WHOLE_FRACTION = 1e-9, 0.8


class _Rows(NamedTuple):
    """The same rows as the estimator and as the correction take them."""

    raw: ModelInput
    encoded: EncodedFeatures

    def take(self, row_indices: np.ndarray) -> Self:
        return type(self)(self.raw.take(row_indices), self.encoded.take(row_indices))


@dataclass(frozen=True)
class _CorrectedFunction:
    model: EnsembleModel
    existing: ExistingModel
    feature_positions: list[int]  # of the correction's columns among the raw ones

    @classmethod
    def from_frame(cls, model: EnsembleModel, existing: ExistingModel, frame: pd.DataFrame) -> Self:
        columns = frame.columns.tolist()
        return cls(
            model, existing, [*map(columns.index, match_names(model.encoder.names, columns))]
        )

    def compute_logits(self, rows: _Rows, background: _Rows, masks: np.ndarray) -> np.ndarray:
        """Return (masks, rows, ...), with `background`'s values where a mask is False."""
        row_count, is_own = len(masks) * len(rows.encoded), masks[:, self.feature_positions]
        with accept_synthetic_rows():
            table = rows.raw.make_coalition_table(background.raw, masks)
            scores = self.existing.compute_scores(table, row_count)
        index = np.where(is_own, rows.encoded.index[:, None], background.encoded.index[:, None])
        value = np.where(is_own, rows.encoded.value[:, None], background.encoded.value[:, None])
        mixed = EncodedFeatures(index.reshape(row_count, -1), value.reshape(row_count, -1), scores)
        logits = self.model.predict_logits(mixed)
        return logits.reshape(-1, len(masks), *self.model.task.output_shape).swapaxes(0, 1)

    def predict_classes(self, rows: _Rows) -> np.ndarray | None:
        """Return the class that is explained in each row, or None unless the task is multiclass."""
        if not self.model.task.output_shape:
            return None
        masks = np.ones((1, len(rows.raw.column_names)), bool)
        return self.compute_logits(rows, rows, masks)[0].argmax(-1)


def explain_corrected_rows(
    explainer: Explainer,
    existing: ExistingModel,
    schema: Schema,
    X: Any,
    frame: pd.DataFrame,
    features: Features,
) -> np.ndarray:
    """Return (rows, features) attributions. `frame` and `features` are `X` as read and as parsed.

    Each background row has one permutation, the same for every row, so that a row's values do not
    depend on the batch.
    """
    model = explainer.model
    function = _CorrectedFunction.from_frame(model, existing, frame)
    rows = _Rows(read_model_input(X), model.encoder.encode(features))
    attributions = np.zeros(rows.encoded.index.shape)
    if not len(frame):
        return attributions
    background = _build_background(explainer, schema, rows.raw, frame, features)
    background_count, feature_count = background.encoded.index.shape
    rng = np.random.default_rng(0)
    permutations = [rng.permutation(feature_count) for _ in range(background_count // 2)]
    permutations += [feature_count - 1 - ranks for ranks in permutations]
    batch_size = max(MAX_BATCH_VALUES // ((feature_count + 1) * frame.shape[1]), 1)
    for start in range(0, len(frame), batch_size):
        indices = np.arange(start, min(start + batch_size, len(frame)))
        batch = rows.take(indices)
        classes = function.predict_classes(batch)
        for background_index, ranks in enumerate(permutations):
            masks = np.ones((feature_count + 1, frame.shape[1]), bool)
            masks[:, function.feature_positions] = ranks < np.arange(feature_count + 1)[:, None]
            baseline = background.take(np.full(len(indices), background_index))
            logits = function.compute_logits(batch, baseline, masks)
            if classes is not None:
                logits = logits[:, np.arange(len(indices)), classes] - logits.mean(-1)
            attributions[indices] += np.diff(logits, axis=0)[ranks].T
    return model.task.output_scale * attributions / len(permutations)


def explain_test_rows(
    existing: ExistingModel,
    frame: pd.DataFrame,
    raw_rows: ModelInput,
    dataset: Dataset,
    settings: FitSettings,
    model: EnsembleModel,
) -> ExplanationsByColumns:
    """Return the explanation gaps on the test rows, over every column that the estimator gets.

    `frame` is `X` as read, and `raw_rows` are the rows of `dataset` in its container.
    """
    seed, columns = settings.seed, raw_rows.column_names
    function = _CorrectedFunction.from_frame(model, existing, frame)
    rows = _Rows(raw_rows, model.encoder.encode(dataset.features))
    train, test = (np.flatnonzero(dataset.splits == split) for split in (Split.TRAIN, Split.TEST))
    sampled = sample_row_indices(
        len(test), seed, max(MAX_TEST_VALUES // len(columns), MIN_TEST_ROWS)
    )
    explained, background = rows.take(test[sampled]), dataset.take(train)
    sample = sample_shapley(
        lambda indices: partial(function.compute_logits, explained, rows.take(train[indices])),
        (len(sampled), len(columns)),
        len(train),
        seed,
        background_weights=background.weights,
        classes=function.predict_classes(explained),
        max_logit=MAX_LOGIT if model.task.name == "binary" else np.inf,
    )
    counts = count_dataset_groups(dataset.take(test))
    return ExplainedRows(
        sample, sampled, columns, background.entities, EvaluationParameters(), seed
    ).measure_gaps(list_compared_groups(counts, settings.targets, dataset.metadata))


def _build_background(
    explainer: Explainer, schema: Schema, rows: ModelInput, frame: pd.DataFrame, features: Features
) -> _Rows:
    """Return the saved synthetic background, written in the dtypes and spellings of `frame`."""
    encoder, index = explainer.model.encoder, explainer.background.index.copy()
    for j, column in enumerate(encoder.columns):
        # The estimator cannot score the bin of the rare categories, so it becomes the commonest.
        if isinstance(column, CategoricalEncoder) and column.categories:
            rare_bin, offset = len(column.categories), encoder.offsets[j]
            commonest_bin = np.argmax(column.frequencies[:rare_bin])
            index[index[:, j] == offset + rare_bin, j] = offset + commonest_bin
    decoded = encoder.decode(replace(explainer.background, index=index))
    for name, label in zip(
        encoder.names, match_names(encoder.names, frame.columns.tolist()), strict=True
    ):
        # A stored value is a mean of several, but the estimator may read whole numbers as codes.
        if isinstance(numbers := decoded.columns[name], np.ndarray):
            is_whole = ~(np.abs(numbers - numbers.round()) > ROUNDING_TOLERANCE)
            if frame[label].dtype.kind in "biu" or is_whole.mean() > MIN_WHOLE_FRACTION:
                decoded.columns[name] = numbers.round()
    row_indices = np.r_[np.arange(len(frame)), np.zeros(len(index), int)]
    after = Features.concat([features, decoded])
    table = schema.rewrite(frame.iloc[row_indices], features.take(row_indices), after)
    return _Rows(rows.read_background(table.iloc[len(frame) :]), encoder.encode(decoded))
