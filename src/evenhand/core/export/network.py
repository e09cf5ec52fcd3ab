"""`Encoder.encode` and `EnsembleModel.predict_logits` in ONNX, in float64."""

from collections.abc import Mapping
from functools import reduce
from operator import add

import numpy as np

from evenhand.core.data.schema import Schema
from evenhand.core.export.categories import encode_categories
from evenhand.core.export.graph import INT64, Tensor
from evenhand.core.models import mlp
from evenhand.core.models.additive import AdditiveModel
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.preprocessing.column_encoders import NumericEncoder


def compute_logits(inputs: Mapping[str, Tensor], model: EnsembleModel, schema: Schema) -> Tensor:
    """Return the (rows, outputs) logits, without those of the model that `model` corrects."""
    encoder, columns = model.encoder, {column.name: column for column in schema.columns}
    weights = {key: array.astype(float) for key, array in model.weights.items()}
    embeddings = weights[mlp.EMBEDDINGS].reshape(encoder.offsets[-1], -1)
    embedding_terms, bins = [], []
    for j, column in enumerate(encoder.columns):
        raw = inputs[column.name]
        if isinstance(column, NumericEncoder):
            indices, values = _encode_numbers(raw, column)
            values = values.clip(weights[mlp.LOWER_BOUNDS][j], weights[mlp.UPPER_BOUNDS][j])
            embedding_terms.append(values * weights[mlp.NUMERIC_WEIGHTS][j].ravel())
        else:
            indices = encode_categories(raw, column, columns[column.name].boolean_spellings)
        bins.append(indices.apply("Squeeze", [1]))
        embedding_terms.append(bins[j].look_up(embeddings[slice(*encoder.offsets[j : j + 2])]))

    # Activations are (members, rows, width).
    x = reduce(add, embedding_terms) + weights[mlp.EMBEDDING_BIAS].ravel()
    x = x.apply("Reshape", [0, model.member_count, model.config.hidden[0]])
    x = x.apply("Transpose", perm=[1, 0, 2])
    for weight, bias in model.output_layers:
        x = x.apply("Max", x * mlp.NEGATIVE_SLOPE) @ weight.mT + bias.mT
    logits = (x * model.member_weights[:, None, None]).apply("ReduceSum", [0], keepdims=0)
    if model.additive is None:
        return logits
    return reduce(add, _compute_additive_terms(inputs, bins, model.additive), logits)


def _encode_numbers(numbers: Tensor, encoder: NumericEncoder) -> tuple[Tensor, Tensor]:
    """Return the (rows, 1) bin indices and encoded values."""
    edges, offset, slope, mean = encoder.affine_coefficients
    is_missing = numbers.apply("IsNaN")
    bins = (numbers >= np.r_[edges, np.nan]).count_true(1).cast(INT64)  # NaN: `edges` may be empty.
    values = bins.look_up(offset) + bins.look_up(slope) * (numbers - bins.look_up(mean))
    return is_missing.select(encoder.regular_bin_count, bins), is_missing.select(0.0, values)


def _compute_additive_terms(
    inputs: Mapping[str, Tensor], bins: list[Tensor], additive: AdditiveModel
) -> list[Tensor]:
    """Return terms of shape (rows, outputs): one for each column's bin, and one for its knots."""
    encoder = additive.basis.encoder
    coefficients = additive.coefficients.reshape(len(additive.coefficients), -1).astype(float)
    *tables, rises = np.split(coefficients, encoder.offsets[1:])
    terms = [indices.look_up(table) for indices, table in zip(bins, tables, strict=True)]
    for j, knots in additive.basis.knots.items():
        numbers = inputs[encoder.names[j]]
        numbers = numbers.apply("IsNaN").select(np.median(knots), numbers)
        ramps = ((numbers - knots[:-1]) / np.diff(knots)).clip(0.0, 1.0)
        terms.append(ramps @ rises[additive.basis.segment_to_column == j])
    return terms
