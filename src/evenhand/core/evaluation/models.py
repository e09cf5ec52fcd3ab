"""Evaluation of one fitted model on test rows: its decisions and its explanations."""

from collections.abc import Callable

import numpy as np

from evenhand.core.constraints import Grouping
from evenhand.core.data.dataset import Dataset
from evenhand.core.evaluation.decisions import (
    ExplanationsByColumns,
    make_outcomes,
    measure_decisions,
)
from evenhand.core.evaluation.explanations import ExplainedRows
from evenhand.core.evaluation.groupings import list_compared_groups, select_compared_groups
from evenhand.core.evaluation.path_cache import PathCache
from evenhand.core.evaluation.results import (
    AccuracyEvaluation,
    ExplanationEvaluation,
    ModelEvaluation,
)
from evenhand.core.evaluation.shapley_sampling import MAX_ROWS, sample_row_indices
from evenhand.core.metrics.group_counts import GroupCounts, count_groups
from evenhand.core.models.ensemble import EnsembleModel
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.models.protocols import Predictions
from evenhand.core.parameters.evaluation import EvaluationParameters
from evenhand.core.parameters.targets import Targets
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import EncodedFeatures

# Shapley sampling takes time proportional to rows × columns², so a wide table gets fewer rows.
MAX_SHAPLEY_COST = 10_000_000
MIN_EXPLAINED_ROWS = 2000


def evaluate_predictions(
    predictions: Predictions,
    dataset: Dataset,
    targets: Targets,
    policy: DecisionPolicy,
    explanations: ExplanationsByColumns | None = None,
) -> ModelEvaluation:
    """Evaluate the `predictions` for `dataset` of a model that was not trained on those rows."""
    return measure_decisions(
        predictions.decisions,
        dataset.labels,
        dataset.sensitive,
        logits=predictions.logits,
        expected_groups=_get_group_keys(dataset),
        entities=dataset.entities,
        weights=dataset.weights,
        targets=targets,
        metadata=dataset.metadata,
        policy=policy,
        explanations=explanations,
        task=dataset.metadata.make_task(),
        classes=dataset.metadata.classes,
    )


def measure_test_accuracy(predictions: Predictions, dataset: Dataset) -> AccuracyEvaluation:
    """Return accuracy and log-loss, or for a regression R², RMSE and MAE."""
    counts, task = count_dataset_groups(dataset), dataset.metadata.make_task()
    outcomes = make_outcomes(
        predictions.decisions, dataset.labels, predictions.logits, counts, task
    )
    return outcomes.measure_accuracy()


def explain_groupings(
    model: EnsembleModel,
    train: EncodedDataset,
    test: EncodedDataset,
    targets: Targets,
    parameters: EvaluationParameters,
    seed: int,
) -> ExplanationsByColumns:
    """Return the explanation gap of each grouping of `targets`. `train` is only the background."""
    dataset = test.dataset
    groupings = list_compared_groups(count_dataset_groups(dataset), targets, dataset.metadata)
    return _explain_rows(model, train, test, parameters, seed).measure_gaps(groupings)


def evaluate_explanations(
    model: EnsembleModel | Callable[[EncodedFeatures], np.ndarray],
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
    row_fraction: float = 1.0,
    grouping: Grouping | None = None,
    cache: PathCache | None = None,
) -> ExplanationEvaluation:
    """Return the explanation gap of `model`, or of any function from encoded rows to logits.

    `row_fraction` scales the number of explained rows, for a function that is slow to call.
    The default `grouping` is all pairs of the intersections.
    """
    metadata = test.dataset.metadata
    compared = select_compared_groups(
        count_dataset_groups(test.dataset),
        grouping or Grouping(tuple(metadata.sensitive)),
        metadata,
    )
    explained = _explain_rows(model, train, test, parameters, seed, row_fraction, cache)
    return explained.measure_gap(compared)


def count_dataset_groups(dataset: Dataset) -> GroupCounts:
    """Count the groups of `dataset`, including those that occur only in its other splits."""
    keys = _get_group_keys(dataset)
    return count_groups(dataset.sensitive, keys, dataset.entities, dataset.weights)


def _explain_rows(
    model: EnsembleModel | Callable[[EncodedFeatures], np.ndarray],
    train: EncodedDataset,
    test: EncodedDataset,
    parameters: EvaluationParameters,
    seed: int,
    row_fraction: float = 1.0,
    cache: PathCache | None = None,
) -> ExplainedRows:
    # Imported here because it loads PyTorch.
    from evenhand.core.evaluation.attributions import sample_shapley_encoded

    columns = list(test.dataset.features.columns)
    default_row_count = np.clip(MAX_SHAPLEY_COST // len(columns) ** 2, MIN_EXPLAINED_ROWS, MAX_ROWS)
    max_rows = int(row_fraction * (parameters.explained_rows or default_row_count))
    row_indices = sample_row_indices(len(test), seed, max_rows)
    task, encoded = test.dataset.metadata.make_task(), test.encoded.take(row_indices)
    sample = sample_shapley_encoded(
        model, encoded, train.encoded, seed, train.dataset.weights, task, cache
    )
    surrogate_r2 = None
    if isinstance(model, EnsembleModel) and model.needs_scores:
        surrogate_r2 = _measure_surrogate(model, encoded)
    entities = train.dataset.entities
    return ExplainedRows(sample, row_indices, columns, entities, parameters, seed, surrogate_r2)


def _measure_surrogate(model: EnsembleModel, encoded: EncodedFeatures) -> float:
    """Return the R² of `model.surrogate` for the corrected logits, centred over any classes."""
    assert model.surrogate is not None
    logits, fitted = model.predict_logits(encoded), model.surrogate.predict_logits(encoded)
    if model.task.output_shape:
        logits, fitted = (each - each.mean(1, keepdims=True) for each in (logits, fitted))
    variance = logits.var(0).sum()
    return float(1 - np.square(logits - fitted).mean(0).sum() / variance) if variance else 0.0


def _get_group_keys(dataset: Dataset) -> list[tuple[str, ...]]:
    return [group.key for group in dataset.metadata.groups]
