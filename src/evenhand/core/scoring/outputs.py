"""A fitted model's outputs for a parsed table, shared by the estimators, commands and nodes.

An incomplete row (`ParsedTable.is_incomplete`) gets no output, or is left unchanged.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Features
from evenhand.core.data.parsing import ParsedTable
from evenhand.core.data.rewriting import find_changed_values
from evenhand.core.data.schema import Schema
from evenhand.core.io.readers import slice_batches
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.explainer import Explainer
from evenhand.core.models.protocols import Predictions
from evenhand.core.models.reconstruction.model import Reconstruction
from evenhand.core.preprocessing.encoder import EncodedFeatures
from evenhand.core.scoring.inputs import DEFAULT_SCORE_NAME, build_parser, complete_schema
from evenhand.core.tasks import BinaryTask, MulticlassTask, Task
from evenhand.core.utils.text import clean_text, make_name_key
from evenhand.core.utils.threads import map_threads

# Further digits depend on the batch size, through floating-point rounding.
OUTPUT_DECIMALS = 10
MAX_EXPONENT = 709  # `exp` overflows above it


class ReconstructedRows(NamedTuple):
    """A raw table after reconstruction, with its parsed features before and after."""

    frame: pd.DataFrame
    original_features: Features
    features: Features

    def count_changes(self) -> Counter[str]:
        """Return the number of changed values in each column that has any."""
        counts = {
            name: int(find_changed_values(original, self.features.columns[name]).sum())
            for name, original in self.original_features.columns.items()
        }
        return +Counter(counts)


def compute_probabilities(logits: np.ndarray | float) -> np.ndarray:
    """Return the logistic function of `logits`. SciPy's is slow to import."""
    return 1 / (1 + np.exp(np.minimum(-logits, MAX_EXPONENT)))


def compute_probability_threshold(model: EnsembleModel) -> float:
    """Return the probability above which `predict_rows` gives the favourable decision."""
    # Without rounding, a threshold of 0.3 would return from log-odds as 0.30000000000000004.
    return float(f"{compute_probabilities(model.decision_rule.logit_threshold):.14g}")


def find_undecided_rows(parsed: ParsedTable, scores: np.ndarray | None = None) -> np.ndarray:
    """Return the mask of the rows that are incomplete, or have a missing value in `scores`."""
    if scores is None:
        return parsed.is_incomplete
    return parsed.is_incomplete | np.isnan(scores).any(axis=tuple(range(1, scores.ndim)))


def predict_rows(
    model: EnsembleModel, parsed: ParsedTable, scores: np.ndarray | None = None
) -> Predictions:
    """Return `model`'s predictions. A correction needs the existing model's `scores`.

    An undecided row has NaN logits, and the decision -1, or NaN for regression.
    """
    logits = model.predict_logits(_encode_rows(model, parsed, scores))
    if isinstance(model.task, BinaryTask):
        # Comparing logits could disagree, by a rounding error, with the probabilities users see.
        decisions = (compute_probabilities(logits) > compute_probability_threshold(model)).astype(
            np.int8
        )
    else:
        decisions = model.task.decide(logits)
    if np.count_nonzero(is_undecided := find_undecided_rows(parsed, scores)):
        decisions[is_undecided] = np.nan if decisions.dtype.kind == "f" else -1
        logits[is_undecided] = np.nan
    return Predictions(decisions, logits)


def explain_rows(
    explainer: Explainer, parsed: ParsedTable, scores: np.ndarray | None = None
) -> np.ndarray:
    """Return the (rows, columns) result of `Explainer.explain`, with NaN for an undecided row.

    A correction needs `scores`, and has one more column: `Explainer.compute_remainder`.
    """
    encoded = _encode_rows(explainer.model, parsed, scores)
    attributions = explainer.explain(encoded)
    if explainer.model.needs_scores:
        attributions = np.column_stack([attributions, explainer.compute_remainder(encoded)])
    attributions[find_undecided_rows(parsed, scores)] = np.nan
    return attributions


def make_remainder_name(score_columns: Sequence[str]) -> str:
    """Return the name of the last column of a correction's `explain_rows`."""
    return score_columns[0] if len(score_columns) == 1 else DEFAULT_SCORE_NAME


def make_output_names(task: Task, classes: Sequence[object] = ()) -> list[str]:
    """Return the names of the columns of `build_prediction_frame`."""
    if isinstance(task, BinaryTask):
        return ["favourable", "probability"]
    if isinstance(task, MulticlassTask):
        return ["prediction", *(f"probability_{clean_text(value)}" for value in classes)]
    return ["prediction"]


def build_prediction_frame(
    task: Task, predictions: Predictions, classes: Sequence[object] = ()
) -> pd.DataFrame:
    """Return what `evenhand predict` writes. `classes` has the value of each multiclass index."""
    decisions, logits = predictions
    columns: list[Any]
    if isinstance(task, BinaryTask):
        favourable = pd.arrays.IntegerArray(decisions.astype(np.int64), decisions < 0)
        columns = [favourable, compute_probabilities(logits).round(OUTPUT_DECIMALS)]
    elif isinstance(task, MulticlassTask):
        values = pd.Series(classes).convert_dtypes().array.take(decisions, allow_fill=True)
        columns = [values, *task.apply_link(logits).round(OUTPUT_DECIMALS).T]
    else:
        columns = [decisions.round(OUTPUT_DECIMALS - math.floor(math.log10(task.output_scale)))]
    return pd.DataFrame(dict(zip(make_output_names(task, classes), columns, strict=True)))


def _encode_rows(
    model: EnsembleModel, parsed: ParsedTable, scores: np.ndarray | None
) -> EncodedFeatures:
    encoded = model.encoder.encode(parsed.features)
    return encoded if scores is None else replace(encoded, scores=np.nan_to_num(scores))


def transform_rows(transform: Callable[[Features], np.ndarray], parsed: ParsedTable) -> np.ndarray:
    """Return the (rows, latent_size) output of `transform`, with NaN for an incomplete row."""
    latents = transform(parsed.features)
    latents[parsed.is_incomplete] = np.nan
    return latents


def reconstruct_rows(
    reconstruction: Reconstruction, schema: Schema, raw: pd.DataFrame, parsed: ParsedTable
) -> ReconstructedRows:
    """Apply `reconstruction` to the complete rows of `raw`, which `parsed` was parsed from.

    Changed values are written in their column's own format and units. `schema` must come from
    `complete_schema`.
    """
    original, features = parsed.features, reconstruction.reconstruct(parsed.features)
    if parsed.is_incomplete.any():
        row_indices = np.arange(len(features)) + len(features) * parsed.is_incomplete
        features = Features.concat([features, original]).take(row_indices)
    return ReconstructedRows(schema.rewrite(raw, original, features), original, features)


def reconstruct_tables(
    reconstruction: Reconstruction, schema: Schema, tables: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """Return the reconstructed rows of all `tables`, under the first table's column names.

    The tables are not validated: they must be those that the training dataset was built from.
    """
    encoder = reconstruction.encoder
    schema = complete_schema(schema, encoder)
    parser = build_parser(schema, encoder)
    names_by_key = {make_name_key(name): name for name in tables[0].columns}

    def reconstruct_batch(raw: pd.DataFrame) -> pd.DataFrame:
        parsed = parser.parse(raw, check_ranges=False, is_entire_table=True)
        frame = reconstruct_rows(reconstruction, schema, raw, parsed).frame
        return frame.rename(columns=lambda name: names_by_key.get(make_name_key(name), name))

    batches = [batch for table in tables for batch in slice_batches(table)]
    return pd.concat(map_threads(reconstruct_batch, batches), ignore_index=True)


def make_latent_names(latent_size: int) -> list[str]:
    """Return the column names of a representation: z0, z1 and so on."""
    return [f"z{index}" for index in range(latent_size)]
