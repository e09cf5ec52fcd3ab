"""The encoding of a table as one (bin index, value) pair per column.

Time and memory scale with the number of columns, not of categories. `Encoder.to_dense` gives
CTGAN's one-hot layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.data.entities import sample_one_row_per_entity, select_distinct_pairs
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder, NumericEncoder
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.threads import map_chunks

CHUNK_SIZE = 8192  # rows whose encoding fits the CPU cache

MIN_WIDE_COLUMN_COUNT = 500
ColumnEncoder = Annotated[CategoricalEncoder | NumericEncoder, Field(discriminator="kind")]


@dataclass(frozen=True)
class EncodedFeatures:
    """Encoded rows. Bins are numbered consecutively across all columns."""

    index: np.ndarray  # (rows, columns) int32 bin indices
    value: np.ndarray  # (rows, columns) float64; zero for a category or a missing value
    # An existing model's output for each row, as `Dataset.scores`. Only a correction reads it.
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def get_scores(self) -> np.ndarray:
        if self.scores is None:
            raise ValueError("the model corrects an existing model, so it needs `scores`")
        return self.scores

    def take(self, row_indices: np.ndarray | slice) -> "EncodedFeatures":
        scores = None if self.scores is None else self.scores[row_indices]
        return EncodedFeatures(self.index[row_indices], self.value[row_indices], scores)

    @classmethod
    def concat(cls, batches: "Sequence[EncodedFeatures]") -> Self:
        has_scores = batches[0].scores is not None
        return cls(
            np.vstack([batch.index for batch in batches]),
            np.vstack([batch.value for batch in batches]),
            np.concatenate([batch.get_scores() for batch in batches]) if has_scores else None,
        )

    def to_bundle(self) -> Bundle:
        """`scores` is not stored here: `EncodedDataset` restores it from its dataset."""
        return Bundle({}, {"index": self.index, "value": self.value})

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls(bundle.arrays["index"], bundle.arrays["value"])


class Encoder(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A deterministic encoder, invertible except that rare categories decode as `(other)`.

    Field aliases are the keys in a saved model, and must not change.
    """

    columns: Annotated[list[ColumnEncoder], Field(alias="columns")]
    parameters: Annotated[EncodingParameters, Field(alias="parameters")]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def offsets(self) -> list[int]:
        """The bins of column j are `range(offsets[j], offsets[j + 1])`."""
        return np.cumsum([0, *(len(column.frequencies) for column in self.columns)]).tolist()

    @property
    def frequencies(self) -> np.ndarray:
        """The (bins,) fraction of training rows in each bin; they sum to one in each column."""
        return np.concatenate([column.frequencies for column in self.columns])

    @property
    def bin_to_column(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.columns)), np.diff(self.offsets))

    def encode(self, features: Features) -> EncodedFeatures:
        inputs: list[Any] = [features.columns[column.name] for column in self.columns]
        for j, column in enumerate(self.columns):
            if column.kind == "category":  # Its distinct values are looked up once, not per chunk.
                inputs[j] = column.encode(inputs[j])[0]
        shape = (len(features), len(self.columns))
        encoded = EncodedFeatures(np.empty(shape, np.int32), np.empty(shape))

        def encode_chunk(chunk: slice) -> None:
            by_column = encoded.index[chunk].shape[::-1]
            index, value = np.empty(by_column, np.int32), np.zeros(by_column)
            for j, column in enumerate(self.columns):
                if column.kind == "category":
                    index[j] = inputs[j][chunk]
                else:
                    index[j], value[j] = column.encode(inputs[j][chunk])
            np.add(index.T, np.array(self.offsets[:-1], np.int32), out=encoded.index[chunk])
            encoded.value[chunk] = value.T

        if len(features) > CHUNK_SIZE:
            map_chunks(encode_chunk, len(features), CHUNK_SIZE)
        else:
            encode_chunk(slice(None))
        return encoded

    def decode(self, encoded: EncodedFeatures) -> Features:
        bins, values = encoded.index, encoded.value
        return Features(
            {
                column.name: column.decode(bins[:, j] - self.offsets[j], values[:, j])
                for j, column in enumerate(self.columns)
            }
        )

    def count_out_of_distribution(self, features: Features) -> dict[str, int]:
        """Return each column's non-zero count of rare, unseen or far out-of-range values."""
        inputs: dict[str, Any] = features.columns
        counts = {
            column.name: column.count_out_of_distribution(inputs[column.name])
            for column in self.columns
        }
        return {name: count for name, count in counts.items() if count}

    def to_dense(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (rows, bins + numeric columns): the one-hot bins, then the numeric values."""
        matrix = np.zeros((len(encoded), self.offsets[-1] + len(self._numeric_indices)))
        np.put_along_axis(matrix, encoded.index, 1.0, axis=1)
        matrix[:, self.offsets[-1] :] = encoded.value[:, self._numeric_indices]
        return matrix

    def from_dense(self, matrix: np.ndarray) -> EncodedFeatures:
        """Invert `to_dense`, with the argmax of each column's one-hot block as its bin."""
        *blocks, numeric_values = np.split(matrix, self.offsets[1:], axis=1)
        index = np.stack([block.argmax(1) for block in blocks], axis=1) + self.offsets[:-1]
        value = np.zeros(index.shape)
        value[:, self._numeric_indices] = numeric_values
        return EncodedFeatures(index.astype(np.int32), value)

    @property
    def dense_names(self) -> list[str]:
        """The names of the columns that `to_dense` returns."""
        names = [f"{column.name}={name}" for column in self.columns for name in column.bin_names]
        return names + [self.columns[j].name for j in self._numeric_indices]

    @property
    def _numeric_indices(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.kind == "number"]

    def to_bundle(self) -> Bundle:
        return Bundle(self.model_dump(mode="json"))

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        return cls.model_validate(bundle.meta)


def fit_encoder(
    features: Features,
    labels: np.ndarray | None,
    parameters: EncodingParameters,
    entities: np.ndarray | None = None,
) -> Encoder:
    """Return an encoder of `features`, which must be training rows: the bins depend on `labels`.

    With `entities`, `min_cell_rows` counts people, and numeric columns are fitted on one row per
    person. In a wide table with more columns than rows, each numeric column has one mode.
    """
    row_indices = sample_one_row_per_entity(entities)
    labels = None if labels is None else labels[row_indices]
    numeric_parameters = parameters
    if len(features.columns) > max(len(features), MIN_WIDE_COLUMN_COUNT):
        numeric_parameters = parameters.replace(max_modes=1)
    return Encoder(
        columns=[
            _fit_categorical_encoder(name, column, parameters.min_cell_rows, entities)
            if isinstance(column, Categories)
            else NumericEncoder.fit(name, column[row_indices], labels, numeric_parameters)
            for name, column in features.columns.items()
        ],
        parameters=parameters,
    )


def _fit_categorical_encoder(
    name: str, column: Categories, min_people: int, entities: np.ndarray | None
) -> CategoricalEncoder:
    if entities is None:
        return CategoricalEncoder.fit(name, column, min_people)
    encoder = CategoricalEncoder.fit(
        name, column[select_distinct_pairs(column.codes, entities)], min_people
    )
    row_counts = np.bincount(encoder.encode(column)[0], minlength=len(encoder.frequencies))
    return encoder.model_copy(update={"frequencies": (row_counts / len(column)).tolist()})
