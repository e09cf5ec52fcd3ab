"""Predict all held-out rows of a sampled table, and reduce them to what the figures need."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.data.bins import bin_numeric_column
from evenhand.core.data.dataset import Dataset, DatasetMetadata, Split
from evenhand.core.data.entities import complete_entities
from evenhand.core.data.groups import encode_groups
from evenhand.core.data.labels import find_labelled_rows, read_labels
from evenhand.core.data.multiclass_labels import read_known_classes
from evenhand.core.data.parsing import TableParser
from evenhand.core.data.regression_labels import read_numeric_labels
from evenhand.core.data.role_columns import concat_sensitive, get_label_edges
from evenhand.core.data.sample import TableSample
from evenhand.core.data.scores import read_complete_scores
from evenhand.core.data.weights import parse_weights, read_weights, rescale_weights
from evenhand.core.evaluation.held_out import HeldOutPredictions, PredictedRows
from evenhand.core.evaluation.performance import MAX_LOG_LOSS
from evenhand.core.io.chunks import ChunkedTable
from evenhand.core.models.classifier import FairModel
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.protocols import Predictions
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.streaming.cells import (
    MIN_BIN_COUNT,
    CellGrid,
    choose_bin_count,
    choose_edges,
    sum_tables,
)
from evenhand.core.streaming.people import hash_people
from evenhand.core.streaming.sampling import (
    find_held_out_rows,
    make_batch_reader,
    make_group_codebooks,
)
from evenhand.core.streaming.survey import BatchReader, Codebook, survey_table
from evenhand.core.tasks import Task

# Indices into the selected model and the baseline. Each has its own cells, and so has the pair.
_MODEL_INDICES = ((0,), (1,), (0, 1))


class _Rows(NamedTuple):
    group_codes: list[np.ndarray]
    labels: np.ndarray
    predictions: list[Predictions]
    weights: np.ndarray | None
    entities: np.ndarray | None


def predict_held_out_rows(model: FairModel, test: EncodedDataset) -> HeldOutPredictions | None:
    """Return the predictions of all rows that `test` is a sample of, or None if it is none."""
    metadata = test.dataset.metadata
    if (sample := metadata.sample) is None or not sample.test_fraction:
        return None
    data, task = sample.data, metadata.make_task()
    table = ChunkedTable.open(Path(sample.path), data.required_columns, data)
    reader = make_batch_reader(table.read_preview(), data)
    # A continuous label is binned a batch at a time, which needs no other row.
    has_classes = task.name != "regression" and not get_label_edges(data)
    survey = survey_table(table, reader, [*data.sensitive, *[data.label] * has_classes])
    codebooks, label_codebook = make_group_codebooks(survey, data), None
    if has_classes:
        excerpt = survey.excerpts[data.label]
        label_codebook = excerpt.make_codebook(
            Categories(_read_labels(excerpt.column, metadata), [])
        )
    models = [model.selected, model.baseline]
    predictions = [each.predict(test.encoded) for each in models]
    examples = _Rows([], np.asarray(test.dataset.labels), predictions, None, None)
    no_rows = _Rows(
        [np.empty(0, int)] * len(codebooks),
        examples.labels[:0],
        [Predictions(decisions[:0], logits[:0]) for decisions, logits in predictions],
        np.empty(0) if data.weight else None,
        np.empty(0, np.uint64),
    )
    predictor = _Predictor(models, metadata, sample, reader, codebooks, label_codebook, no_rows)
    if sample.has_repeated_people:
        rows = _concatenate_rows(list(table.map_chunks(predictor.predict_chunk)))
        rows = rows._replace(entities=complete_entities(pd.factorize(np.asarray(rows.entities))[0]))
        views = [
            rows._replace(predictions=[rows.predictions[i] for i in each])
            for each in _MODEL_INDICES
        ]
    else:
        grids = [
            _make_grid(task, examples, indices, codebooks, len(metadata.groups))
            for indices in _MODEL_INDICES
        ]
        totals = _add_sums(table.map_chunks(_Counter(predictor, grids).count_chunk))
        views = [
            _decode_rows(task, *each) for each in zip(grids, totals, _MODEL_INDICES, strict=True)
        ]
    return HeldOutPredictions(
        *(_make_predicted_rows(rows, codebooks, test.dataset) for rows in views)
    )


@dataclass(frozen=True)
class _Predictor:
    models: Sequence[EnsembleModel]
    metadata: DatasetMetadata
    sample: TableSample
    reader: BatchReader
    codebooks: Mapping[str, Codebook]
    label_codebook: Codebook | None
    no_rows: _Rows

    def predict_chunk(self, batches: Iterator[pd.DataFrame]) -> _Rows:
        return _concatenate_rows([self.predict_batch(batch) for batch in batches])

    def predict_batch(self, batch: pd.DataFrame) -> _Rows:
        """Return the held-out rows that have a label and a weight other than 0."""
        sample, metadata, reader = self.sample, self.metadata, self.reader
        people, data = hash_people(batch, sample.key_columns), sample.data
        is_held_out = find_held_out_rows(people, sample.test_fraction, sample.seed)
        batch, people = batch[is_held_out], people[is_held_out]
        column = reader.select_column(batch, data.label)
        if column.isna().all():
            return self.no_rows
        labels = (
            self.label_codebook.encode(column)
            if self.label_codebook
            else _read_labels(column, metadata)
        )
        is_used = find_labelled_rows(labels)
        if data.weight:
            is_used &= parse_weights(reader.select_column(batch, data.weight)) != 0
        if not is_used.any():
            return self.no_rows
        batch = batch[is_used]
        batch.attrs = dict(reader.attrs)
        features = TableParser(metadata.schema_.columns).parse(batch, check_ranges=False).features
        encoded = self.models[0].encoder.encode(features)
        if metadata.score_columns:
            scores = read_complete_scores(batch, metadata.score_columns, metadata.task)
            encoded = replace(encoded, scores=scores)
        return _Rows(
            reader.encode_columns(batch, self.codebooks),
            labels[is_used],
            [model.predict(encoded) for model in self.models],
            read_weights(reader.select_column(batch, data.weight)) if data.weight else None,
            people[is_used],
        )


@dataclass(frozen=True)
class _Counter:
    predictor: _Predictor
    grids: Sequence[CellGrid]

    def count_chunk(self, batches: Iterator[pd.DataFrame]) -> list[pd.DataFrame]:
        return _add_sums(map(self._count_batch, batches))

    def _count_batch(self, batch: pd.DataFrame) -> list[pd.DataFrame]:
        rows, task = self.predictor.predict_batch(batch), self.predictor.metadata.make_task()
        return [
            grid.count_rows(*_encode_rows(task, rows, indices), rows.weights)
            for grid, indices in zip(self.grids, _MODEL_INDICES, strict=True)
        ]


def _read_labels(column: pd.Series, metadata: DatasetMetadata) -> np.ndarray:
    assert metadata.sample
    edges = get_label_edges(metadata.sample.data)
    if metadata.task == "regression":
        return read_numeric_labels(column)
    if metadata.task == "multiclass":
        return read_known_classes(column, edges, metadata.classes or [])
    if not edges:
        return read_labels(column, metadata.favourable, require_all_values=False)
    # `read_labels` rejects a column without a favourable value, as a batch can be.
    bins = bin_numeric_column(column, edges)
    labels = read_labels(pd.Series(bins.values), metadata.favourable, require_all_values=False)
    return np.append(labels, -1)[bins.codes]


def _add_sums(parts: Iterator[list[pd.DataFrame]]) -> list[pd.DataFrame]:
    totals = next(parts)
    for part in parts:
        totals = [sum_tables(pair) for pair in zip(totals, part, strict=True)]
    return totals


def _encode_rows(
    task: Task, rows: _Rows, indices: Sequence[int]
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the codes and the numbers that the figures of the models at `indices` depend on."""
    first, *others = predictions = [rows.predictions[index] for index in indices]
    if task.name == "regression":
        values = [rows.labels, *(other.decisions for other in others)]
        return rows.group_codes, [first.decisions, *(first.decisions - each for each in values)]
    codes = [*rows.group_codes, rows.labels, *(each.decisions for each in predictions)]
    if others:
        return codes, []
    if task.name == "binary":
        return codes, [first.logits]
    losses = task.compute_losses(first.logits, task.encode_labels(rows.labels))
    return codes, [losses.clip(0, MAX_LOG_LOSS)]


def _decode_rows(task: Task, grid: CellGrid, sums: pd.DataFrame, indices: Sequence[int]) -> _Rows:
    """Invert `_encode_rows`, with a row for each cell."""
    codes, numbers, weights, frequencies, _ = grid.decode_cells(sums)
    if task.name == "regression":
        labels, *others = (numbers[0] - differences for differences in numbers[1:])
        predictions = [Predictions(each, each) for each in (numbers[0], *others)]
        return _Rows(codes, labels, predictions, weights, frequencies)
    labels, *decisions = codes[-1 - len(indices) :]
    logits = numbers[0] if numbers else np.zeros(len(labels))
    if numbers and task.name == "multiclass":
        # Only the loss is evaluated, so the other classes share the remaining probability.
        remainders = -np.expm1(-logits).clip(max=-1e-300) / (task.output_count - 1)
        is_label = labels[:, None] == np.arange(task.output_count)
        logits = np.where(is_label, -logits[:, None], np.log(remainders)[:, None])
    predictions = [Predictions(each, logits) for each in decisions]
    return _Rows(codes[: -1 - len(indices)], labels, predictions, weights, frequencies)


def _make_grid(
    task: Task,
    examples: _Rows,
    indices: Sequence[int],
    codebooks: Mapping[str, Codebook],
    group_count: int,
) -> CellGrid:
    codes, numbers = _encode_rows(task, examples, indices)
    outcome_counts = [max(task.output_count, 2)] * len(codes)
    combination_count = (
        group_count * math.prod(outcome_counts) * MIN_BIN_COUNT ** max(len(numbers) - 1, 0)
    )
    bin_counts = [
        choose_bin_count(combination_count),
        MIN_BIN_COUNT * 2 // len(indices),
        MIN_BIN_COUNT,
    ]
    if len(numbers) == 3:
        bin_counts[0] = MIN_BIN_COUNT // 2
    return CellGrid(
        [*(len(codebook.categories) for codebook in codebooks.values()), *outcome_counts],
        [choose_edges(values, count) for values, count in zip(numbers, bin_counts, strict=False)],
    )


def _concatenate_rows(parts: Sequence[_Rows]) -> _Rows:
    codes, labels, predictions, weights, entities = zip(*parts, strict=True)
    return _Rows(
        [np.concatenate(column) for column in zip(*codes, strict=True)],
        np.concatenate(labels),
        [
            Predictions(*map(np.concatenate, zip(*each, strict=True)))
            for each in zip(*predictions, strict=True)
        ],
        None if weights[0] is None else np.concatenate(weights),
        np.concatenate(entities),
    )


def _make_predicted_rows(
    rows: _Rows, codebooks: Mapping[str, Codebook], test: Dataset
) -> PredictedRows:
    columns = zip(test.sensitive, codebooks.values(), rows.group_codes, strict=True)
    sensitive = pd.DataFrame({name: codebook.decode(codes) for name, codebook, codes in columns})
    sensitive = concat_sensitive(test.sensitive.head(0), sensitive)
    # Small groups are sampled whole, so a value that the sample lacks is one person's.
    for name, column in test.sensitive.items():
        sensitive[name] = sensitive[name].cat.set_categories(column.cat.categories)
    codes, keys = encode_groups(sensitive)
    index_by_key = {group.key: index for index, group in enumerate(test.metadata.groups)}
    dataset = Dataset(
        Features({}),
        sensitive,
        rows.labels,
        np.array([*(index_by_key.get(key, -1) for key in keys), -1])[codes],
        np.full(len(codes), Split.TEST, np.int8),
        test.metadata,
        rows.entities,
        None if rows.weights is None else rescale_weights(rows.weights),
    )
    return PredictedRows(dataset, rows.predictions)
